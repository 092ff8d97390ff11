"""The easyconfig that EasyBuild left in an installation, so that a stand-alone run is held to the same terms."""

from __future__ import annotations

import glob
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.execution.session import Session
from easybuild.teststep.modes import FULL
from easybuild.teststep.request import Installation, Options
from easybuild.torchtools.suites import checks as sources
from easybuild.torchtools.suites import expectations
from easybuild.torchtools.suites.examine import split_exclusions

# Of the stock easyblock.
_DEFAULT_MAX_FAILED_TESTS = 10
_LISTING_TIMEOUT = 120


def with_easyconfig(options: Options, session: Session, subject: Installation) -> tuple[Options, Installation]:
    location = subject.installation.get("location")
    found = _find(session, Path(location)) if location else None
    if found is None:
        return options, subject
    described = _describe(*found, subject.facts.hardware.arch)
    custom_opts = easyconfig_text.literal(found[1], "custom_opts")
    switches = list(map(str, custom_opts)) if isinstance(custom_opts, (list, tuple)) else []
    expected = expectations.without_switched_off(options.details["expectations"], switches)
    options = replace(options, details={**options.details, "easyconfig": described, "expectations": expected})
    checks = sources.checks_source(session.scratch, expected)
    subject = replace(subject, sources=[checks if each.name == checks.name else each for each in subject.sources])
    if not options.test_list.shipped:
        return options, subject  # Whoever names a test wants it run.
    allowed = described["max_failed_tests"] if options.mode == FULL else 0
    return replace(options, excluded_files=described["excluded_tests"], allowed_failures=allowed), subject


def _find(session: Session, location: Path) -> tuple[str, str] | None:
    """`location` is PREFIX/lib/pythonX.Y/site-packages/torch."""
    if len(location.parents) < 4:
        return None
    paths = _matches(session, glob.escape(str(location.parents[3])) + "/easybuild/*.eb")
    readable = session.readable(Path(paths[0])) if len(paths) == 1 else None
    try:
        text = easyconfig_text.read_text(readable) if readable else ""
    except OSError:
        return None
    # A torch that pip put into some other installation was not built by that one's easyconfig.
    return (Path(paths[0]).name, text) if easyconfig_text.literal(text, "name") == "PyTorch" else None


def _matches(session: Session, pattern: str) -> list[str]:
    if not session.target.isolated:
        return glob.glob(pattern)
    script = "import glob, json, sys; print(); print(json.dumps(glob.glob(sys.argv[1])))"
    lines = session.run_python(["-c", script, pattern], _LISTING_TIMEOUT, {}).output.splitlines()
    return next((json.loads(line) for line in lines if line.startswith('["')), [])


def _describe(file_name: str, text: str, arch: str) -> dict[str, Any]:
    by_architecture = easyconfig_text.literal(text, "excluded_tests")
    allowed = easyconfig_text.literal(text, "max_failed_tests")
    excluded = [
        str(name)
        for key, names in (by_architecture.items() if isinstance(by_architecture, dict) else ())
        if key.lower() in ("", {"ppc64le": "power"}.get(arch, arch))
        for name in names
    ]
    return {
        **easyconfig_text.describe(file_name, text),
        "excluded_tests": split_exclusions(excluded),
        "max_failed_tests": allowed if isinstance(allowed, int) else _DEFAULT_MAX_FAILED_TESTS,
    }
