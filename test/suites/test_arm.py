"""Both modes on real builds for Arm, under emulation. The runner is emulated too, so it sees an Arm machine."""

import json
import shutil
import subprocess

import pytest

from easybuild.teststep.journal import reasons
from easybuild.teststep.lists.selectors import Selector
from easybuild.teststep.results import FAILURES
from test.suites.healthy import MODES
from test.support import arm, debian

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("mmdebstrap"), reason="needs Debian's mmdebstrap")]

# The checks that each build fails because of a real defect. docs/known-defects.md gives the causes.
DEFECTS = {
    "debian": ("checks/test_*::*complex_dot*", "checks/test_features::test_feature_is_present[libuv]"),
    "wheel": (
        "checks/test_*::*[upsample_nearest*3d]",
        "checks/test_large::test_shaped[upsample_nearest-exact2d]",
        "checks/test_uncommon::test_operator[_stack]",
    ),
}


def run_mode(build, mode, folder):
    if build == "wheel":
        arm.newest_wheel()
    # Emulated vector instructions are no faster than scalar ones, so BLAS does not beat a loop.
    options = ["--python", arm.PYTHONS[build], "--mode", mode, "--waive", "speed", "--timings", folder]
    command = [debian.RUNNER, "-m", "easybuild.torchtools", "run-test-suite", *options, "--output-dir", folder / "run"]
    subprocess.run(arm.emulated(*command, shared=[folder]))
    report = json.loads((folder / "run/report.json").read_text())
    assert report["hardware"]["arch"] == "aarch64"
    return report


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("build", DEFECTS)
def test_only_real_defects_fail(build, mode, tmp_path):
    report = run_mode(build, mode, tmp_path)
    defects = list(map(Selector.parse, DEFECTS[build]))
    failed = [test["id"] for test in report["tests"] if test["outcome"] in FAILURES]
    assert [test for test in failed if not any(each.covers(*test.split("::", 1)) for each in defects)] == []
    assert set(report["reason_codes"]) <= {reasons.FAILURES}
    assert report["counts"]["passed"] > {"minimal": 700, "basic": 1900}[mode]
