"""Wraps the seams."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from easybuild.framework_patches import features
from easybuild.framework_patches.seams import FEATURES, MAIN, Feature, Seam

_SEAMS = {seam.name: (seam, feature) for feature in reversed(FEATURES) for seam in feature.seams}


def wrap(name: str, wrapper: Callable[..., Any], feature: Feature | None = None) -> None:
    """Replace a seam's function, unless that is done already. `wrapper` gets the original before the arguments.

    `feature` is needed if an earlier feature has the same seam.
    """
    seam, first_feature = _SEAMS[name]
    feature = feature or first_feature
    *classes, attribute = name.split(".")
    home = functools.reduce(getattr, classes, importlib.import_module(seam.module))
    original = getattr(home, attribute, None)  # Only an optional seam can be missing here.
    if original is None or getattr(original, "teststep_wrapper", None) is wrapper:
        return
    for owner in [home, *_find_other_owners(seam, original)]:
        setattr(owner, attribute, _bind_original(wrapper, getattr(owner, attribute), feature))


def _find_other_owners(seam: Seam, original: Any) -> list[object]:
    if seam.is_everywhere:
        names = (name for name in sys.modules if name.startswith(("easybuild.", "__main__")))
        others = [sys.modules[name] for name in names if name not in (seam.module, original.__module__)]
        return [module for module in others if vars(module).get(seam.name) is original]
    # `eb` runs a second copy of easybuild.main.
    if seam.module == MAIN and getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == MAIN:
        return [sys.modules["__main__"]]
    return []


class _Call:
    """Calls a stock function and remembers how that ended, so that its errors are not taken for ours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.has_started = self.has_returned = False
        self.result: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.has_started, self.has_returned = True, False
        self.result = self._function(*args, **kwargs)
        self.has_returned = True
        return self.result


def _bind_original(wrapper: Callable[..., Any], original: Callable[..., Any], feature: Feature) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        call = _Call(original)
        if features.is_available(feature):
            try:
                return wrapper(call, *args, **kwargs)
            except Exception as error:
                if (call.has_started and not call.has_returned) or not features.give_up(feature, error):
                    raise
        return call.result if call.has_returned else original(*args, **kwargs)

    wrapped.teststep_wrapper = wrapper  # type: ignore[attr-defined]
    return wrapped
