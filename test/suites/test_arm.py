"""Both modes on real builds for Arm, under emulation. The runner is emulated too, so it sees an Arm machine."""

import json
import shutil
import subprocess

import pytest

from test.support import arm, debian

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("mmdebstrap"), reason="needs Debian's mmdebstrap")]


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
