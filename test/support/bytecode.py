"""Compiles byte code ahead of time. The runner lets no target write any, so each process would compile it again."""

import compileall
import py_compile

from test.support.installations import ROOT


def compile_workers():
    """Compile the modules that run in the target, as pip does when it installs this package."""
    for folder in ("teststep/worker", "torchtools/scripts"):
        compileall.compile_dir(ROOT / "easybuild" / folder, quiet=2)


def mark_as_compiled(package):
    """Compile a package's `__init__.py`, which a test may still change afterwards.

    For a package without byte code, the runner starts an empty cache, and then compiles the standard library too.
    """
    py_compile.compile(package / "__init__.py", invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
