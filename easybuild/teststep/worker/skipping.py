"""Recognises the exceptions that a suite's `skip_exceptions` names."""

from __future__ import annotations

import sys
from collections.abc import Sequence


def means_skip(error: BaseException, names: Sequence[str]) -> bool:
    """Return True if the error's class or a base class has one of the names, with or without its module."""
    for name in names:
        module, _, bare_name = name.rpartition(".")
        named = getattr(sys.modules.get(module), bare_name, None)
        if any(kind is named or kind.__name__ == name for kind in type(error).__mro__):
            return True
    return False
