"""No check leaves state behind for the next. These run the checks' own conftest.py on a real PyTorch."""

import os
import re
import shutil
import subprocess

import pytest

from easybuild.teststep.packages.package import CHECKS
from easybuild.torchtools.suites.checks import build_checks_suite
from easybuild.torchtools.suites.environment import SHIPPED

LEAKING = """
import os, torch
from support.state import SETTINGS

def read():
    return {name: setting.read() for name, setting in SETTINGS.items()}, dict(os.environ)

START = read()

def test_changes_everything():
    for name, value in START[0].items():
        if isinstance(value, bool):
            SETTINGS[name].write(not value)
    torch.backends.quantized.engine = "qnnpack"
    torch.set_num_threads(3)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    torch.use_deterministic_algorithms(True)
    torch.set_float32_matmul_precision("medium")
    torch.multiprocessing.set_sharing_strategy("file_system")
    os.chdir("/")
    os.environ.update(ADDED="1", HOME="/changed", TRITON_SET_ONCE="1")
    assert [name for name, value in read()[0].items() if value == START[0][name]] == []

def test_finds_nothing_changed():
    settings, variables = read()
    assert settings == START[0]
    assert variables.pop("TRITON_SET_ONCE") == "1"
    del variables["PYTEST_CURRENT_TEST"]
    assert variables == {name: value for name, value in START[1].items() if name != "PYTEST_CURRENT_TEST"}
"""
# As in 2.9 on Arm without oneDNN: the engine is "none" until one is set, and "none" cannot be set.
NO_DEFAULT_ENGINE = """
import torch
get_engine, set_engine = torch._C._get_qengine, torch._C._set_qengine
def set_first(number):
    if number == 0:
        raise RuntimeError("quantized engine NoQEngine is not supported")
    torch._C._get_qengine = get_engine
    set_engine(number)
torch._C._get_qengine, torch._C._set_qengine = lambda: 0, set_first
torch._C._supported_qengines = lambda: [2]
def pytest_runtest_call(item):
    assert "engine" in item.fixturenames or torch.backends.quantized.engine == "none"
"""
QNNPACK_BY_DEFAULT = "import torch\ntorch.backends.quantized.engine = 'qnnpack'"


def run_checks(installation, folder, file, text="", plugin=""):
    """Run a file in a copy of the checks, and return pytest's output. With `text`, write that file first."""
    shutil.copytree(SHIPPED / CHECKS, folder / CHECKS, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "simulation.py").write_text(plugin)
    if text:
        (folder / CHECKS / file).write_text(text)
    variables = dict(os.environ, OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    command = [installation.python, "-m", "pytest", "-qs", "-p", "simulation", f"{CHECKS}/{file}"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_what_a_check_leaves_changed_is_restored_and_named(reference, tmp_path):
    output = run_checks(reference, tmp_path, "test_leaking.py", LEAKING)
    assert "2 passed" in output
    assert "has left a change: default dtype" in output
    assert "has left a change: $ADDED" in output
    assert "PYTEST_CURRENT_TEST" not in output


def test_no_file_that_shares_a_process_forks_or_starts_something_that_lasts(tmp_path):
    lasting = re.compile(r"hide_gpus|run_ranks|multiprocessing|\bprofile\(|torch\.cuda|\.engine|torch\.compile")
    for file in build_checks_suite(tmp_path, {}).sharing_files:
        assert lasting.findall((SHIPPED / file).read_text()) == [], file


@pytest.mark.slow
@pytest.mark.parametrize("plugin", [NO_DEFAULT_ENGINE, QNNPACK_BY_DEFAULT], ids=["none", "qnnpack"])
def test_quantization_passes_with_another_default_engine(reference, tmp_path, plugin):
    assert " passed" in run_checks(reference, tmp_path, "test_quantization.py", plugin=plugin)
