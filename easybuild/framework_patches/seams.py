"""How a patch takes hold of the framework."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from easybuild.tools.build_log import EasyBuildError, EasyBuildExit
from easybuild.tools.version import VERSION

Wrapper = Callable[..., Any]


def wrap(owner: object, name: str, wrapper: Wrapper) -> None:
    """Replace a method or a module's function. `wrapper` gets the original before the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def wrap_in_main(name: str, wrapper: Wrapper) -> None:
    """For a function that easybuild.main has defined or imported by now. `eb` runs that module as `__main__`."""
    for module in {sys.modules.get("__main__"), sys.modules.get("easybuild.main")}:
        if getattr(getattr(module, "__spec__", None), "name", None) == "easybuild.main":
            wrap(module, name, wrapper)


def missing_seam(feature: str, error: Exception) -> EasyBuildError:
    return EasyBuildError(
        "easybuild-teststep cannot extend EasyBuild %s: its '%s' patch needs something that is missing (%s). "
        "Upgrade easybuild-teststep, use an EasyBuild that it supports, or run `pip uninstall easybuild-teststep`.",
        VERSION,
        feature,
        error,
        exit_code=EasyBuildExit.OPTION_ERROR,
    )
