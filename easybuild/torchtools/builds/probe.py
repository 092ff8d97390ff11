"""The additional questions that the probe asks about PyTorch."""

from __future__ import annotations

from pathlib import Path

from easybuild.teststep.packages.probe import Question

PACKAGE = "torch"
SCRIPTS = Path(__file__).parents[1] / "scripts"
PROBE_SCRIPT = SCRIPTS / "probe.py"
CONFIGURATION = Question("configuration")
LIBRARIES = Question("libraries", doing="asking its libraries")
DEVICES = Question("devices", doing="looking for GPUs")
