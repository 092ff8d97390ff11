"""Reads the values of a document as the types that a key calls for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from easybuild.teststep.errors import InputError, did_you_mean
from easybuild.teststep.lists.yaml_nodes import Value
from easybuild.teststep.units import parse_bytes

T = TypeVar("T")
_MAX_BYTES = 2**36
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def read_mapping(value: Value | None, keys: Sequence[str] | None, what: str) -> dict[str, Value]:
    """Return a mapping. Keys may have any letter case, and `-` or `_`. A key without a value is omitted."""
    if value is None or value.content is None:
        return {}
    if not value.is_mapping:
        raise value.error(
            f"{what} must be 'key: value' pairs" + (f", with the keys {', '.join(keys)}." if keys else ".")
        )
    found: dict[str, Value] = {}
    merged: dict[str, Value] = {}
    for key_value, item in cast("list[tuple[Value, Value]]", value.content):
        typed = read_text(key_value)
        key = re.sub(r"[-\s]+", "_", typed.lower())
        if key == "<<":
            for parent in reversed(read_items(item)):
                merged.update(read_mapping(parent, keys, what))
        elif keys is not None and key not in keys:
            raise key_value.error(f"{what} has no key '{typed}'.{did_you_mean(key, keys)} Its keys: {', '.join(keys)}.")
        elif key in found:
            raise key_value.error(f"'{typed}' is given twice in {what}. Join the two, or remove one.")
        else:
            found[key] = item
    return {key: item for key, item in {**merged, **found}.items() if item.content is not None}


def read_items(value: Value | None) -> list[Value]:
    """Return a list without its empty entries. A single value counts as a list of one."""
    if value is None:
        return []
    is_list = isinstance(value.content, list) and not value.is_mapping
    entries = cast("list[Value]", value.content) if is_list else [value]
    return [entry for entry in entries if isinstance(entry.content, list) or (entry.content or "").strip()]


def read_text(value: Value) -> str:
    if value.is_mapping:
        raise value.error("text is expected here, but ': ' makes it a key and a value. Put quotes around it.")
    if not isinstance(value.content, str):
        raise value.error("one value is expected here. Remove the brackets or dashes, or put quotes around it.")
    return value.content.strip()


def convert_text(value: Value, convert: Callable[[str], T]) -> T:
    typed = read_text(value)
    try:
        return convert(typed)
    except InputError as error:
        raise value.error(str(error)) from None


def read_boolean(value: Value | None) -> bool:
    if value is None:
        return False
    if read_text(value).lower() not in _BOOLEANS:
        raise value.error(f"'{read_text(value)}' is neither true nor false. Write one of the two.")
    return _BOOLEANS[read_text(value).lower()]


def read_count(value: Value | None, minimum: int = 0, default: int = 0) -> int:
    if value is None:
        return default
    if not re.fullmatch("[0-9]{1,9}", read_text(value)) or int(read_text(value)) < minimum:
        raise value.error(f"'{read_text(value)}' is not a whole number of {minimum} or more. Write one, like 2.")
    return int(read_text(value))


def read_choices(value: Value | None, allowed: dict[str, str], what: str) -> tuple[str, ...]:
    """Return the meanings of a list of words. `allowed` maps each accepted spelling to its meaning."""
    for entry in read_items(value):
        if (typed := read_text(entry)).lower() not in allowed:
            known = ", ".join(dict.fromkeys(allowed.values()))
            raise entry.error(f"'{typed}' is not a known {what}.{did_you_mean(typed, allowed)} Use one of: {known}.")
    return tuple(allowed[read_text(entry).lower()] for entry in read_items(value))


def read_choice(value: Value | None, allowed: Sequence[str], what: str) -> str:
    """Return one of the allowed words. The first is the default."""
    if value is None:
        return allowed[0]
    if not read_text(value):
        raise value.error(f"the {what} is empty. Use one of: {', '.join(allowed)}.")
    return read_choices(value, {name: name for name in allowed}, what)[0]


def read_positive_number(value: Value) -> float:
    typed = read_text(value)
    try:
        number = float(typed)
    except ValueError:
        number = 0
    if not 0 < number < math.inf:
        raise value.error(f"'{typed}' is not a number above 0. Write one, like 0.01.")
    return number


def read_name(value: Value) -> str:
    typed = read_text(value)
    if not re.fullmatch(r"\w[\w.+-]{0,79}", typed, re.A):
        raise value.error(f"'{typed}' cannot be a name. Use up to 80 letters, digits, '-', '_' and '.'.")
    return typed


def read_pairs(value: Value | None, what: str) -> list[tuple[Value, Value]]:
    """Return the pairs of a mapping whose keys the user chooses."""
    if value is None or value.content is None:
        return []
    if not value.is_mapping:
        raise value.error(f"{what} must be 'name: value' pairs.")
    return cast("list[tuple[Value, Value]]", value.content)


def read_named(value: Value | None, what: str) -> dict[str, Value]:
    """Return a mapping whose keys are names, which keep their spelling."""
    found: dict[str, Value] = {}
    for key, item in read_pairs(value, what):
        if read_name(key) in found:
            raise key.error(f"'{read_name(key)}' is given twice in {what}. Remove one.")
        found[read_name(key)] = item
    return found


def read_pattern(value: Value) -> str:
    """Return a regular expression. Spaces at its ends are kept."""
    typed = value.content if isinstance(value.content, str) else read_text(value)
    try:
        return re.compile(typed).pattern
    except re.error as error:
        raise value.error(f"this is no regular expression ({error}). Correct it.") from None


def read_byte_count(value: Value) -> int:
    typed = read_text(value)
    size = parse_bytes(typed)
    if not 0 < size <= _MAX_BYTES:
        raise value.error(f"'{typed}' is not a size from 1 byte to 64G. Write one like 512, 64K or 4M.")
    return size
