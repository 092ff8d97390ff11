"""Values of a workload file that test lists have no need of."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import cast

from easybuild.teststep.lists import fields
from easybuild.teststep.lists.yaml_nodes import Value

_MAX_BYTES = 2**36


def byte_count(value: Value) -> int:
    typed = fields.text(value)
    match = re.fullmatch(r"([0-9]{1,12}) *(?:([kmg])i?)?b?", typed.lower())
    count = int(match[1]) * 1024 ** " kmg".index(match[2] or " ") if match else 0
    if not 0 < count <= _MAX_BYTES:
        raise value.error(f"'{typed}' is not a size from 1 byte to 64G. Write one like 512, 64K or 4M.")
    return count


def positive_number(value: Value) -> float:
    typed = fields.text(value)
    try:
        number = float(typed)
    except ValueError:
        number = 0
    if not 0 < number < math.inf:
        raise value.error(f"'{typed}' is not a number above 0. Write one, like 0.01.")
    return number


def count(value: Value | None, default: int, minimum: int = 1) -> int:
    return default if value is None else fields.count(value, minimum)


def choice(value: Value | None, allowed: Sequence[str], what: str) -> str:
    """The first one is the default."""
    if value is None:
        return allowed[0]
    if not fields.text(value):
        raise value.error(f"the {what} is empty. Use one of: {', '.join(allowed)}.")
    return fields.choices(value, {name: name for name in allowed}, what)[0]


def name(value: Value) -> str:
    typed = fields.text(value)
    if not re.fullmatch(r"\w[\w.+-]{0,79}", typed, re.A):
        raise value.error(f"'{typed}' cannot be a name. Use up to 80 letters, digits, '-', '_' and '.'.")
    return typed


def named(value: Value | None, what: str) -> dict[str, Value]:
    """A mapping whose keys are the user's own names, and so keep their spelling."""
    if value is None or value.content is None:
        return {}
    if not value.is_mapping:
        raise value.error(f"{what} must be 'name: value' pairs.")
    found: dict[str, Value] = {}
    for key, item in cast("list[tuple[Value, Value]]", value.content):
        if name(key) in found:
            raise key.error(f"'{name(key)}' is given twice in {what}. Remove one.")
        found[name(key)] = item
    return found
