"""Runs all general checks on one installation."""

from __future__ import annotations

from .age import check_age
from .disk import Disk
from .entry_points import check_links, check_scripts
from .libraries import check_libraries
from .model import Flaw, Subject
from .package_files import check_package_files
from .requirements import check_requirements
from .scope import Scope
from .takeover import check_takeovers

_CHECKS = (
    check_package_files, check_requirements, check_libraries, check_links, check_scripts, check_takeovers, check_age,
)  # fmt: skip


def find_flaws(subject: Subject, disk: Disk) -> list[Flaw]:
    """Return the flaws of an installation, the most basic first."""
    return check_scope(Scope(subject, disk))


def check_scope(scope: Scope) -> list[Flaw]:
    return [flaw for check in _CHECKS for flaw in check(scope)]
