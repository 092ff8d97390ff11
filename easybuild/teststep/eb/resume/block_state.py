"""What a step can change in the process of `eb`: the easyblock, its easyconfig, the variables and the working folder.

The changes are stored as JSON. Values other than text and numbers are pickled, and only the same EasyBuild and
easyblock read them again.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import EasyConfig
from easybuild.framework.extension import Extension
from easybuild.teststep.eb.resume.inputs import TEST_PARAMETER
from easybuild.teststep.eb.resume.manifest import COMPILE_AGAIN
from easybuild.teststep.errors import InputError
from easybuild.tools.environment import get_changes
from easybuild.tools.module_generator import ModuleGenerator
from easybuild.tools.modules import ModuleLoadEnvironment, ModulesTool
from easybuild.tools.toolchain.toolchain import Toolchain

VARIABLE = "variable"
_PARAMETER = "parameter"
# Each `eb` makes these anew, and they refer to each other.
_LIVE = (EasyBlock, Extension, EasyConfig, ModuleGenerator, ModuleLoadEnvironment, ModulesTool, Toolchain)
# These belong to one `eb`, or to steps that a resume repeats.
_IGNORED_ATTRIBUTES = frozenset(
    [
        "cached_build_env",
        "current_step",
        "exts",
        "ext_instances",
        "hooks",
        "initial_environ",
        "log",
        "logfile",
        "reset_environ",
        "silent",
        "test_step_plan",
    ]
)
_SEPARATORS = ": \n"


class NotStorable(Exception):
    """A step has made a value that cannot be written to a file."""


class Change(NamedTuple):
    holder: str
    name: str
    # "set" with the value, "extend" with the text before and after the old value, or "remove".
    action: str
    value: Any = None
    # For a parameter, the value that was replaced.
    old: Any = None


class _Unstored(NamedTuple):
    type_name: str
    identity: int


class _Holder(NamedTuple):
    values: Mapping[str, Any]
    assign: Callable[[str, Any], None]
    remove: Callable[[str], object] | None = None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, _LIVE):
            raise pickle.PicklingError
        return NotImplemented


def freeze(value: object) -> Any:
    """Return a copy for JSON: text, a number, or a list with one pickle. Return `_Unstored` if that is impossible."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    if not isinstance(value, _LIVE):
        pickler = _Pickler(file := io.BytesIO(), protocol=0)
        pickler.fast = True  # Otherwise equal values can give different text.
        with suppress(Exception):  # A class may raise anything here.
            pickler.dump(value)
            return [file.getvalue().decode("latin-1")]
    return _Unstored(type(value).__name__, id(value))


def thaw(stored: Any) -> Any:
    return pickle.loads(stored[0].encode("latin-1")) if isinstance(stored, list) else stored


def require_storable(frozen: Any, name: str) -> Any:
    if isinstance(frozen, _Unstored):
        raise NotStorable(f"{name} has a value of the type {frozen.type_name}, which cannot be stored")
    return frozen


class BlockState:
    """The state of some easyblocks, at the moment when this object was made."""

    def __init__(self, blocks: Sequence[Any], hooks: Mapping[str, Any]) -> None:
        self._blocks, self._hooks = blocks, hooks
        self._before = self._read()

    def _read(self) -> dict[str, dict[str, Any]]:
        holders = _find_holders(self._blocks, self._hooks).items()
        return {title: {name: freeze(value) for name, value in holder.values.items()} for title, holder in holders}

    def list_changes(self) -> Iterator[Change]:
        for holder, values in self._read().items():
            before = self._before.get(holder, {})
            if values != before:
                yield from (Change(holder, name, "remove") for name in before if name not in values)
                for name, value in values.items():
                    if name not in before or value != before[name]:
                        yield _describe_change(holder, name, before.get(name), value)


def _describe_change(holder: str, name: str, old: Any, new: Any) -> Change:
    """Prefer an extension of the old text, which also fits another search path, or other test options."""
    require_storable(new, f"the {holder} {name}")
    is_parameter = holder.endswith(_PARAMETER)
    if isinstance(old, str) and isinstance(new, str):
        if is_parameter and not old and new.endswith(" "):  # As `EasyConfig.update` leaves it.
            return Change(holder, name, "extend", ["", new])
        start, found, end = new.partition(old) if old else ("", "", "")
        if found and (start[-1:] in _SEPARATORS or old[0] == " ") and (end[:1] in _SEPARATORS or old[-1] == " "):
            return Change(holder, name, "extend", [start, end])
    return Change(holder, name, "set", new, old if is_parameter else None)


def apply_changes(changes: Sequence[Change], blocks: Sequence[Any], hooks: Mapping[str, Any]) -> None:
    holders = _find_holders(blocks, hooks) if changes else {}
    for change in changes:
        holder, name = holders[change.holder], change.name
        if change.action == "extend":
            holder.assign(name, _extend(holder.values.get(name) or "", *change.value))
        elif change.action == "remove":
            if holder.remove and name in holder.values:
                holder.remove(name)
        elif not _is_edited(change, holder.values.get(name)):
            holder.assign(name, thaw(change.value))
        elif not TEST_PARAMETER.fullmatch(name):
            raise InputError(f"{name} has changed, and an earlier step has used it. Undo that, or {COMPILE_AGAIN}")


def _extend(text: Any, start: str, end: str) -> Any:
    if not isinstance(text, str):
        return text
    # An empty entry in a search path means the working folder.
    return start + text + end if text else ":".join(filter(None, [start.removesuffix(":"), end.removeprefix(":")]))


def _is_edited(change: Change, value: object) -> bool:
    """Return True if the user has changed a parameter that a step replaces. EasyBuild's own begin with `_`."""
    return change.holder.endswith(_PARAMETER) and not change.name.startswith("_") and value != thaw(change.old)


def _find_holders(blocks: Sequence[Any], hooks: Mapping[str, Any]) -> dict[str, _Holder]:
    holders = {
        VARIABLE: _hold(os.environ),
        # EasyBuild writes these to the installation's development module.
        "variable for the development module": _hold(get_changes()),
    }
    if hooks:
        holders["global name of the hooks"] = _hold_data(getattr(next(iter(hooks.values())), "__globals__", {}))
    for number, block in enumerate(blocks):
        whose = f"part {number}'s " if number else ""
        with block.cfg.disable_templating():
            holders[whose + _PARAMETER] = _Holder(block.cfg.asdict(), block.cfg.__setitem__)
        attributes = {name: value for name, value in vars(block).items() if not _is_ignored(name, value)}
        holders[f"{whose}attribute"] = _hold(vars(block))._replace(values=attributes)
        holders[f"{whose}template"] = _hold(block.cfg.template_values)
        if hasattr(block, "module_load_environment"):
            holders[f"{whose}module setting"] = _hold_data(vars(block.module_load_environment))
        for each in type(block).__mro__:
            if each.__module__.startswith("easybuild.easyblocks."):
                holders[f"global name of {each.__module__}"] = _hold_data(vars(sys.modules[each.__module__]))
                holders[f"attribute of {each.__name__}"] = _Holder(_select_data(vars(each)), partial(setattr, each))
    return holders


def _is_ignored(name: str, value: object) -> bool:
    """Return True also for the methods that we replace on an instance."""
    return name in _IGNORED_ATTRIBUTES or (callable(value) and hasattr(value, "__wrapped__"))


def _hold(values: MutableMapping[str, Any]) -> _Holder:
    return _Holder(values, values.__setitem__, values.pop)


def _hold_data(values: MutableMapping[str, Any]) -> _Holder:
    return _hold(values)._replace(values=_select_data(values))


def _select_data(values: Mapping[str, Any]) -> dict[str, Any]:
    code = (ModuleType, property, staticmethod, classmethod)
    return {
        name: value
        for name, value in values.items()
        if not (callable(value) or isinstance(value, code) or name.startswith("__"))
    }
