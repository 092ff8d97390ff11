"""Easyconfigs with `experimental = True`: hidden, kept apart from mature ones, and used only on request."""

from easybuild.framework_patches.experimental import folders, gates, installation, naming


def apply() -> None:
    for part in (folders, naming, installation, gates):
        part.apply()
