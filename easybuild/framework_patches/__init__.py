"""The only code that alters EasyBuild's framework, one module per feature.

These modules load on every start of `eb`, so they import the engine only when they need it. They import no easyblock
at start-up either, or `--include-easyblocks` would get stale base classes.
"""

import importlib

from easybuild.framework_patches.seams import missing_seam

FEATURES = (
    "options", "easyblock_path", "test_step.choice", "test_step.files", "test_step.running", "test_step.results",
"test_step.kept_builds",
    "experimental",
)  # fmt: skip


def activate() -> None:
    for feature in FEATURES:
        try:
            importlib.import_module(f"{__name__}.{feature}").apply()
        except (ImportError, AttributeError) as error:
            raise missing_seam(feature, error) from error
