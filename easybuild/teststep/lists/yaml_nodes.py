"""Turns a file into a tree of text, lists and mappings that remember their line.

Scalars stay as typed: YAML 1.1 would read `10:00` as 600, `no` as false and `2.10` as 2.1.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from easybuild.teststep.errors import InputError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 20
# Counted with aliases expanded.
MAX_VALUES = 100_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What copying from a web page or a word processor brings along.
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None}
_YAML_SYNTAX = re.compile(r"[-\[{%!&|>]|[^:]*:(?:\s|$)")


@dataclass(frozen=True)
class Value:
    content: str | list[Value] | list[tuple[Value, Value]] | None
    origin: str
    is_mapping: bool = False
    size: int = 1

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.origin}: {problem}")


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Name a readable YAML file.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is larger than {MAX_BYTES // 2**20} MB. Use wildcards instead of single names.")
    text = _decode(data, path).translate(_INVISIBLE).replace("\r\n", "\n").replace("\r", "\n")
    if control := re.search(r"[\x00-\x08\x0b-\x1f\x7f]", text.rstrip("\x1a")):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{path}, line {line}: holds the control character {control[0]!r}. Save it as UTF-8 text.")
    return text.rstrip("\x1a")


def _decode(data: bytes, path: Path) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        try:
            return data.decode(candidate)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path}: is not text in a known encoding. Save it as UTF-8.")


def parse(text: str, path: Path) -> Value:
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n")]
    entries = [(number, line) for number, line in enumerate(lines, 1) if line not in ("", "---", "...")]
    if len(entries) > MAX_VALUES:
        raise InputError(f"{path}: has more than {MAX_VALUES} entries. Use wildcards instead of single names.")
    if not any(_YAML_SYNTAX.match(line) for _, line in entries):
        return Value([Value(line.strip("'\""), f"{path}, line {number}") for number, line in entries], str(path))
    try:
        return _Builder(text, path).document()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text, path) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML ({str(error).splitlines()[0]}). Save it as UTF-8 text.") from None


def _explain(error: yaml.MarkedYAMLError, text: str, path: Path) -> InputError:
    mark = error.problem_mark or error.context_mark
    lines = text.rstrip("\n").split("\n")
    index = min(mark.line if mark else 0, len(lines) - 1)
    if re.match(r"[ -]*\t", lines[index]):
        problem = "is indented with a tab, which YAML does not allow. Indent with spaces."
    elif "alias" in (error.context or ""):
        problem = _UNQUOTED_STAR
    else:
        start = error.context_mark
        where = f" {error.context} from line {start.line + 1}" if start and start.line != index else ""
        problem = (
            f"is not valid YAML ({error.problem}{where}). "
            "Check the indentation and brackets, and put quotes around values with special characters."
        )
    return InputError(f"{path}, line {index + 1}: {problem}")


_UNQUOTED_STAR = 'YAML reads a leading * as a reference to an anchor. Put quotes around a pattern, like "*large*".'


class _Builder:
    """Builds from the parser's events, so that no tag is ever acted on and limits apply while reading."""

    def __init__(self, text: str, path: Path) -> None:
        self.events: Iterator[yaml.Event] = yaml.parse(re.sub(r"[ \t]+$", "", text, flags=re.M), Loader=_Parser)
        self.path = path
        self.anchors: dict[str, Value] = {}
        self.count = 0

    def document(self) -> Value:
        starts = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        values = [value for _ in starts if (value := self.value(next(self.events), 0)).content is not None]
        if len(values) > 1:
            raise values[1].error("a second YAML document starts here. Remove the '---' and join the two.")
        return values[0] if values else Value(None, str(self.path))

    def value(self, event: yaml.Event, depth: int) -> Value:
        here = Value(None, f"{self.path}, line {event.start_mark.line + 1 if event.start_mark else 1}")
        if depth > MAX_DEPTH:
            raise here.error(f"is nested more than {MAX_DEPTH} levels deep. Check the brackets and the indentation.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.error(_UNQUOTED_STAR)
            return self.counted(self.anchors[event.anchor], self.anchors[event.anchor].size, here)
        if tag := getattr(event, "tag", None):
            raise here.error(f"YAML tags such as '{tag}' are not supported. Remove it, or put quotes around the value.")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value = Value(None if is_null else event.value, here.origin)
        else:
            value = self.collection(here.origin, isinstance(event, yaml.MappingStartEvent), depth)
        if anchor := getattr(event, "anchor", None):
            self.anchors[anchor] = value
        return self.counted(value, 1, here)

    def collection(self, origin: str, is_mapping: bool, depth: int) -> Value:
        items = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self.value(event, depth + 1))
        size = 1 + sum(item.size for item in items)
        return Value(list(zip(items[::2], items[1::2])) if is_mapping else items, origin, is_mapping, size)

    def counted(self, value: Value, size: int, here: Value) -> Value:
        self.count += size
        if self.count > MAX_VALUES:
            raise here.error(f"the file grows past {MAX_VALUES} values here. Use wildcards, and fewer aliases.")
        return value
