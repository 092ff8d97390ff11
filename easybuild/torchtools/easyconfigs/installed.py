"""The easyconfig that EasyBuild left in an installation, so that a stand-alone run is held to the same terms."""

from __future__ import annotations

import glob
import json
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.execution.session import Session
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.planning.selection import Facts
from easybuild.teststep.request import Options
from easybuild.torchtools.easyconfigs.terms import TERM_PARAMETERS, read_terms
from easybuild.torchtools.suites import expectations

# Of the stock easyblock.
_DEFAULT_MAX_FAILED_TESTS = 10
_LISTING_TIMEOUT = 120


def under_installed_easyconfig(options: Options, session: Session, probed: Probe, facts: Facts) -> Options:
    location = probed.answers.get("location")
    found = _find(session, Path(location)) if location else None
    if found is None:
        return options
    written = {
        name: value for name in TERM_PARAMETERS if (value := easyconfig_text.literal(found[1], name)) is not None
    }
    terms = read_terms({"max_failed_tests": _DEFAULT_MAX_FAILED_TESTS, **written}, facts.hardware.arch)
    described = easyconfig_text.describe(*found)
    described.update(excluded_tests=terms.excluded_files, max_failed_tests=terms.max_failed_tests)
    expected = expectations.without_switched_off(options.details["expectations"], terms.custom_opts)
    options = replace(options, details={**options.details, "easyconfig": described, "expectations": expected})
    if not options.test_list.shipped:
        return options  # Whoever names a test wants it run.
    return replace(options, excluded_files=terms.excluded_files, allowed_failures=terms.allowed_failures(options.mode))


def _find(session: Session, location: Path) -> tuple[str, str] | None:
    """Find its name and text, given PREFIX/lib/pythonX.Y/site-packages/torch."""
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
