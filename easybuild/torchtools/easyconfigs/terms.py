"""The easyconfig parameters that affect the tests, inside `eb` and in a stand-alone run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easybuild.teststep import modes

TERM_PARAMETERS = ("excluded_tests", "max_failed_tests", "custom_opts")
# EasyBuild's names, where they are not the kernel's.
_ARCHITECTURES = {"aarch64": "AArch64", "ppc64le": "POWER", "riscv64": "RISC-V-64"}


@dataclass(frozen=True)
class Terms:
    # As run_test.py gets them from the shell: split at spaces, and without `.py`.
    excluded_files: Sequence[str]
    max_failed_tests: int
    custom_opts: Sequence[str]

    def allowed_failures(self, mode: str) -> int:
        return self.max_failed_tests if mode == modes.FULL else 0


def read_terms(parameters: Mapping[str, Any], arch: str) -> Terms:
    """Return the terms, given the parameters. A value that is missing or has the wrong type counts as empty."""
    excluded, allowed, options = map(parameters.get, TERM_PARAMETERS)
    keys = ("", _ARCHITECTURES.get(arch, arch))
    by_key = excluded if isinstance(excluded, dict) else {}
    entries = (entry for key in by_key if key in keys for entry in by_key[key])
    return Terms(
        [name.removesuffix(".py") for entry in entries for name in str(entry).split()],
        allowed if isinstance(allowed, int) else 0,
        list(map(str, options)) if isinstance(options, (list, tuple)) else [],
    )
