"""Imports modules once for all test files, without changing what the tests of each file see."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from . import import_variables

_warnings: list[warnings.WarningMessage] = []


def import_all(modules: Sequence[str]) -> None:
    """Import the modules, and remember their warnings: the suite's filters are not known yet."""
    with warnings.catch_warnings(record=True) as caught, import_variables.record():
        warnings.simplefilter("always")
        ours = list(warnings.filters)
        for module in modules:
            try:
                importlib.import_module(module)
            except Exception:
                traceback.print_exc()  # Each file that needs the module reports this as its own import error.
        theirs = [each for each in warnings.filters if each not in ours]
    warnings.filters[:0] = theirs  # type: ignore[index]
    _warnings.extend(caught)


def freeze_imports() -> None:
    """Hide what has been imported from the garbage collector, which would take a second in each fork's exit.

    The worker freezes nothing else. A fork must destroy its own objects when it exits, because that can crash.
    """
    # At exit, Python empties only the modules that are still referenced. This cycle keeps them all.
    modules: list[object] = [*sys.modules.values()]
    modules.append(modules)
    gc.freeze()


def repeat_warnings() -> None:
    """Raise the first of the imports' warnings that the filters now in force turn into an error."""
    if not _warnings or not any(action == "error" for action, *_ in warnings.filters):
        return
    # Not by attribute: some modules import lazily on any lookup.
    namespaces = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    modules = {namespace.get("__file__"): name for name, namespace in namespaces.items()}
    with warnings.catch_warnings(record=True):
        for each in _warnings:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno, modules.get(each.filename))


def keep_temporary_files() -> None:
    """Keep the temporary files that the imports made. All children use them, so no child may remove them."""
    # Not at the top, so that the package loads its libraries first, as it does for its users.
    import shutil
    import tempfile
    import weakref

    removers = (shutil.rmtree, os.remove, os.unlink, os.rmdir)
    for remover in removers:
        atexit.unregister(remover)
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        owner, function, *_ = finalizer.peek() or (None, None)
        if isinstance(owner, tempfile.TemporaryDirectory):
            finalizer.detach()
            atexit.unregister(owner.cleanup)
        elif function in removers:
            finalizer.detach()
    closer_class = tempfile._TemporaryFileCloser  # type: ignore[attr-defined]
    for referrer in gc.get_referrers(closer_class):
        if type(referrer) is closer_class:
            referrer.delete = False
    # This runs after the exit functions that tests register, and before those of the imports.
    atexit.register(_disable_removal)


def _disable_removal() -> None:
    os.remove = os.unlink = os.rmdir = lambda *_arguments, **_options: None
