"""Gives an installation without byte code, such as one made by uv, a cache during the run."""

from __future__ import annotations

import importlib.util
import os
import sys

# The cache takes tens of megabytes, and must leave enough space for the tests.
_LEAST_FREE_BYTES = 2**30


def cache_if_missing(package: str, folder: str) -> None:
    """Use `folder` as the cache, but only if there is no installed byte code, which Python would then ignore."""
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(package)
    disk = os.statvfs(os.path.dirname(folder))
    if spec and spec.cached and not os.path.exists(spec.cached) and disk.f_bavail * disk.f_frsize >= _LEAST_FREE_BYTES:
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = folder
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
