"""Checks the seams, and takes hold of them."""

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
            look_up = _in_source(module) if module.startswith(EASYBLOCKS) else _in_module(module)
        except ImportError as error:
            raise unsupported(str(error)) from error
        for seam in (each for each in seams if not each.is_optional):
            try:
                found = look_up(seam.name)
            except (AttributeError, KeyError):
                raise unsupported(f"{module}.{seam.name} is missing; it serves to {seam.why}") from None
            if seam.parameters is not None and not _takes(found, seam.parameters):
                raise unsupported(f"{module}.{seam.name} no longer takes ({seam.parameters})")


def wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a seam's function. `wrapper` gets the original before the arguments."""
    modules = [module for module, seams in SEAMS.items() if any(seam.name == name for seam in seams)]
    if not modules or name in _wrapped:
        raise ValueError(f"{name} is no seam, or is wrapped already. Shared seams belong in checkpoints.py.")
    _wrapped.add(name)
    owners: list[object] = list(map(importlib.import_module, modules))
    # `eb` runs a second copy of easybuild.main.
    if MAIN in modules and getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == MAIN:
        owners.append(sys.modules["__main__"])
    *classes, attribute = name.split(".")
    for owner in (functools.reduce(getattr, classes, each) for each in owners):
        if hasattr(owner, attribute):  # `check_seams` has seen all but the optional ones.
            setattr(owner, attribute, _calling(wrapper, getattr(owner, attribute)))


def unsupported(problem: str) -> EasyBuildError:
    return EasyBuildError(
        "easybuild-teststep cannot extend EasyBuild %s: %s. "
        "Upgrade easybuild-teststep, use an EasyBuild that it supports, or run `pip uninstall easybuild-teststep`.",
        VERSION,
        problem,
        exit_code=EasyBuildExit.OPTION_ERROR,
    )


def _calling(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wrapped


def _in_module(module: str) -> Callable[[str], object]:
    """Import a module, and return what finds the code of its functions.

    That loads easybuild.main too, before any patch. So it is patched even if a program imports it only later.
    """
    loaded: Any = importlib.import_module(module)
    return lambda name: getattr(inspect.unwrap(functools.reduce(getattr, name.split("."), loaded)), "__code__", None)


def _in_source(module: str) -> Callable[[str], object]:
    """The same from an easyblock's byte code. Importing it now would give `--include-easyblocks` stale classes."""
    file = module.removeprefix(EASYBLOCKS).replace(".", "/") + ".py"
    path = next(filter(os.path.isfile, (os.path.join(folder, file) for folder in easybuild.easyblocks.__path__)), None)
    if path is None:
        raise ImportError(f"there is no {module}")
    code: Any = SourceFileLoader(module, path).get_code(module)
    return lambda name: functools.reduce(_member, name.split("."), code)


def _member(code: Any, name: str) -> object:
    defined = {each.co_name: each for each in code.co_consts if isinstance(each, CodeType)}
    return {**dict.fromkeys(code.co_names), **defined}[name]


def _takes(code: object, parameters: str) -> bool:
    if not isinstance(code, CodeType):
        return False
    by_position, _, by_name = (part.replace(",", " ").split() for part in parameters.partition("*"))
    names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    # Another package may have wrapped it to take anything.
    takes_anything = code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS
    return bool(takes_anything) or (names[: len(by_position)] == by_position and set(by_name) <= set(names))
