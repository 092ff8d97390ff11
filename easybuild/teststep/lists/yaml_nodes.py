"""Turns a file into a tree of text, lists and mappings that remember their line.

Scalars stay as typed: YAML 1.1 would read `10:00` as 600, `no` as false and `2.10` as 2.1.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, cast

import yaml

from easybuild.teststep.errors import InputError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 20
# Counted with aliases expanded.
MAX_VALUES = 100_000
MAX_ALIAS_BYTES = 16 * 2**20

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
# Characters that come with text copied from a web page or a word processor.
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None}
# What `surrogateescape` leaves for a byte that is not UTF-8: that byte's character in Windows-1252.
_STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "surrogateescape") for byte in range(0x80, 0x100)}
_YAML_SYNTAX = re.compile(r"[-\[{%!&|>]|[^:]*:(?:\s|$)")


@dataclass(frozen=True)
class Value:
    """A node of a file."""

    node: yaml.Node
    path: Path

    @property
    def origin(self) -> str:
        return _format_origin(self.path, self.node.start_mark)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @cached_property
    def content(self) -> str | list[Value] | list[tuple[Value, Value]] | None:
        node = self.node
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        if self.is_mapping:
            return [(Value(key, self.path), Value(item, self.path)) for key, item in node.value]
        return [Value(item, self.path) for item in node.value]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.origin}: {problem}")


@dataclass
class AliasAllowance:
    """How much more text aliases may add. A file shares it with the files that it includes."""

    bytes_left: int = MAX_ALIAS_BYTES


def _format_origin(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}" if mark else str(path)


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Name a readable YAML file.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is larger than {MAX_BYTES // 2**20} MB. Use wildcards instead of single names.")
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise _make_encoding_error(path, error.object[: error.start].decode(error.encoding, "replace")) from None
    text = text.translate(_STRAY_BYTES).translate(_INVISIBLE).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if undefined := re.search(r"[\udc00-\udcff]", text):
        raise _make_encoding_error(path, text[: undefined.start()])
    if control := re.search(r"[\x00-\x08\x0b-\x1f\x7f]", text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(f"{path}, line {line}: has the control character {control[0]!r}. Save it as UTF-8 text.")
    return text


def _make_encoding_error(path: Path, text_before: str) -> InputError:
    line = text_before.count("\n") + 1
    return InputError(f"{path}, line {line}: is not text in a known encoding. Save it as UTF-8.")


def parse(text: str, path: Path, allowance: AliasAllowance | None = None) -> Value:
    """Return the root of a YAML document, or of a plain list with one name on each line."""
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n")]
    entries = [(number, line) for number, line in enumerate(lines, 1) if line not in ("", "---", "...")]
    if len(entries) > MAX_VALUES:
        raise InputError(f"{path}: has more than {MAX_VALUES} entries. Use wildcards instead of single names.")
    if not any(_YAML_SYNTAX.match(line) for _, line in entries):
        return Value(yaml.SequenceNode("", [_make_line_node(number, line) for number, line in entries]), path)
    try:
        return _Composer(text, path, allowance or AliasAllowance()).read_only_document()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text, path) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML ({str(error).splitlines()[0]}). Save it as UTF-8 text.") from None


def _make_line_node(number: int, line: str) -> yaml.Node:
    return yaml.ScalarNode("", line.strip("'\""), yaml.Mark("", 0, number - 1, 0, None, 0), style='"')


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


class _Composer(_Parser, yaml.composer.Composer):  # type: ignore[misc, valid-type]
    """PyYAML's composer with our limits, which apply while it reads."""

    def __init__(self, text: str, path: Path, allowance: AliasAllowance) -> None:
        _Parser.__init__(self, "\n".join(line.rstrip(" \t") for line in text.split("\n")))
        self.anchors = {}
        self._path = path
        self._allowance = allowance
        self._depth = self._count = self._bytes = 0
        # How many values and bytes each node with an anchor stands for.
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}

    def read_only_document(self) -> Value:
        values = []
        # The C parser has methods with these names too, which would bypass `compose_node`.
        while yaml.composer.Composer.check_node(self):
            values.append(Value(cast(yaml.Node, self.compose_document()), self._path))
        values = [value for value in values if value.content is not None]
        if len(values) > 1:
            raise values[1].error("a second YAML document starts here. Remove the '---' and join the two.")
        return values[0] if values else Value(yaml.ScalarNode("", ""), self._path)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, count_before, bytes_before = self.peek_event(), self._count, self._bytes
        is_alias = isinstance(event, yaml.AliasEvent)
        if self._depth > MAX_DEPTH:
            self._refuse(event, f"is nested more than {MAX_DEPTH} levels deep. Check the brackets and the indentation.")
        if tag := getattr(event, "tag", None):
            self._refuse(
                event, f"YAML tags such as '{tag}' are not supported. Remove it, or put quotes around the value."
            )
        if is_alias and event.anchor not in self.anchors:
            self._refuse(event, _UNQUOTED_STAR)
        anchor = None
        if not is_alias:
            # Register the anchor when the node is complete. PyYAML would allow a loop, and refuse a reused name.
            anchor, event.anchor = event.anchor, None
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        self._add_size(event, node)
        if anchor:
            self.anchors[anchor] = node
            self._sizes[node] = (self._count - count_before, self._bytes - bytes_before)
        return node

    def _add_size(self, event: yaml.Event, node: yaml.Node) -> None:
        if isinstance(event, yaml.AliasEvent):
            count, size = self._sizes[node]
            self._allowance.bytes_left -= size
        else:
            count, size = 1, len(node.value.encode(errors="replace")) if isinstance(node, yaml.ScalarNode) else 0
        self._count += count
        self._bytes += size
        if self._count > MAX_VALUES:
            self._refuse(event, f"the file grows past {MAX_VALUES} values here. Use wildcards, and fewer aliases.")
        if self._allowance.bytes_left < 0:
            limit = f"{MAX_ALIAS_BYTES // 2**20} MB"
            self._refuse(event, f"aliases add more than {limit} of text here. Use shorter values, or fewer aliases.")

    def _refuse(self, event: yaml.Event, problem: str) -> NoReturn:
        raise InputError(f"{_format_origin(self._path, event.start_mark)}: {problem}")
