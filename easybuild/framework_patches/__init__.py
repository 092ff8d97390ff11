"""The only code that alters EasyBuild's framework, with one folder for each proposal to EasyBuild itself.

These modules load on every start of `eb`, so they import the engine only when they need it. They import no easyblock
at start-up either, or `--include-easyblocks` would get stale base classes.
"""

import importlib

from easybuild.framework_patches.patching import check_seams, make_unsupported_error

_PATCHES = (
    "options", "easyblock_path", "checkpoints",
    "test_step.choice", "test_step.files", "test_step.running", "test_step.results", "test_step.kept_builds",
    "test_step.messages",
    "experimental.folders", "experimental.naming", "experimental.installation", "experimental.gates",
)  # fmt: skip


def activate() -> None:
    check_seams()
    for name in _PATCHES:
        try:
            importlib.import_module(f"{__name__}.{name}").apply()
        except (ImportError, AttributeError) as error:
            raise make_unsupported_error(f"its '{name}' patch needs something that is missing ({error})") from error
