"""Checks the seams and wraps them."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import easybuild.easyblocks
from easybuild.framework_patches.seams import EASYBLOCKS, MAIN, SEAMS
from easybuild.tools.build_log import EasyBuildError, EasyBuildExit
from easybuild.tools.version import VERSION

_wrapped: set[str] = set()


def check_seams() -> None:
    """Stop `eb` if its EasyBuild lacks a seam, or has one with other parameters."""
    for module, seams in SEAMS.items():
        try:
            look_up = _look_up_in_source(module) if module.startswith(EASYBLOCKS) else _look_up_in_module(module)
        except ImportError as error:
            raise make_unsupported_error(str(error)) from error
        for seam in seams:
            if seam.is_optional:
                continue
            try:
                found = look_up(seam.name)
            except (AttributeError, KeyError):
                raise make_unsupported_error(f"{module}.{seam.name} is missing; it is needed to {seam.why}") from None
            if seam.parameters is not None and not _takes_parameters(found, seam.parameters):
                raise make_unsupported_error(f"{module}.{seam.name} no longer takes ({seam.parameters})")


def wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a seam's function. `wrapper` gets the original before the arguments."""
    modules = [module for module, seams in SEAMS.items() if any(seam.name == name for seam in seams)]
    if not modules or name in _wrapped:
        raise ValueError(f"{name} is not a seam, or is wrapped already. Shared seams belong in checkpoints.py.")
    _wrapped.add(name)
    owners: list[object] = list(map(importlib.import_module, modules))
    # `eb` runs a second copy of easybuild.main.
    if MAIN in modules and getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == MAIN:
        owners.append(sys.modules["__main__"])
    *classes, attribute = name.split(".")
    for owner in (functools.reduce(getattr, classes, each) for each in owners):
        if hasattr(owner, attribute):  # Only an optional seam can be missing here.
            setattr(owner, attribute, _bind_original(wrapper, getattr(owner, attribute)))


def make_unsupported_error(problem: str) -> EasyBuildError:
    return EasyBuildError(
        "easybuild-teststep cannot extend EasyBuild %s: %s. "
        "Upgrade easybuild-teststep, use an EasyBuild that it supports, or run `pip uninstall easybuild-teststep`.",
        VERSION,
        problem,
        exit_code=EasyBuildExit.OPTION_ERROR,
    )


def _bind_original(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wrapped


def _look_up_in_module(module: str) -> Callable[[str], object]:
    """Import a module, and return a function that looks up the code of a name in that module.

    This also imports easybuild.main before any patch, so it is patched even if a program imports it only later.
    """
    loaded: Any = importlib.import_module(module)
    return lambda name: getattr(inspect.unwrap(functools.reduce(getattr, name.split("."), loaded)), "__code__", None)


def _look_up_in_source(module: str) -> Callable[[str], object]:
    """Like `_look_up_in_module`, but from byte code. Importing an easyblock now would break `--include-easyblocks`."""
    file = module.removeprefix(EASYBLOCKS).replace(".", "/") + ".py"
    path = next(filter(os.path.isfile, (os.path.join(folder, file) for folder in easybuild.easyblocks.__path__)), None)
    if path is None:
        raise ImportError(f"there is no {module}")
    code: Any = SourceFileLoader(module, path).get_code(module)
    return lambda name: functools.reduce(_get_member, name.split("."), code)


def _get_member(code: Any, name: str) -> object:
    defined = {each.co_name: each for each in code.co_consts if isinstance(each, CodeType)}
    return {**dict.fromkeys(code.co_names), **defined}[name]


def _takes_parameters(code: object, parameters: str) -> bool:
    if not isinstance(code, CodeType):
        return False
    by_position, _, by_name = (part.replace(",", " ").split() for part in parameters.partition("*"))
    names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    # Another package may have wrapped the function with (*args, **kwargs).
    takes_anything = code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS
    return bool(takes_anything) or (names[: len(by_position)] == by_position and set(by_name) <= set(names))
