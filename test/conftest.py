import os

import pytest
from hypothesis import settings

from test.support import bytecode, forked, installations
from test.support.eb import Site
from test.support.standin import StandIn
from test.support.toy import Toy

# Each file runs on one worker. These start first, so that no worker ends the run alone with one of them.
LONGEST_FILES = [
    "easyblocks/test_resume.py",
    "easyblocks/test_from_source.py",
    "easyblocks/test_pytorch.py",
    "faults/test_faults.py",
    "framework_patches/test_step/test_parts.py",
    "torchtools/authoring/test_write_easyconfig.py",
    "torchtools/commands/test_benchmark.py",
    "teststep/causes/test_diagnosis.py",
    "teststep/test_cluster_life.py",
    "teststep/test_verdict_holds.py",
    "teststep/test_evidence.py",
    "test_installing.py",
    "teststep/execution/test_supervisor.py",
    "framework_patches/test_step/test_running.py",
    "framework_patches/test_options.py",
    "torchtools/scripts/test_watcher.py",
    "torchtools/commands/test_run_test_suite.py",
    "torchtools/suites/test_upstream.py",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_sessionstart():
    # It is meant for this pytest, and not for those that the tests start.
    os.environ.pop("PYTEST_ADDOPTS", None)
    bytecode.compile_workers()
    forked.is_enabled = True


def pytest_collection_modifyitems(config, items):
    ranks = {config.rootpath / "test" / file: rank for rank, file in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture(autouse=True)
def private_timings(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTSTEP_TIMINGS", str(tmp_path / "timings"))


@pytest.fixture
def site(tmp_path, private_timings):
    return Site(tmp_path / "site")


@pytest.fixture(scope="session")
def reference():
    return installations.conda(installations.REFERENCE)


@pytest.fixture
def suite(tmp_path, private_timings):
    return StandIn(tmp_path)


@pytest.fixture
def toy(tmp_path, private_timings):
    return Toy(tmp_path)
