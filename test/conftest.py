import pytest
from hypothesis import settings

from test.support import bytecode, forked, installations
from test.support.eb import Site
from test.support.standin import StandIn
from test.support.toy import Toy

# Each file runs on one worker. These start first, so that no worker ends the run alone with one of them.
LONGEST_FILES = [
    "easyblocks/test_resume.py",
    "faults/test_faults.py",
    "easyblocks/test_pytorch.py",
    "easyblocks/test_from_source.py",
    "framework_patches/experimental/test_installing.py",
    "torchtools/commands/test_benchmark.py",
    "torchtools/policy/test_real_reports.py",
    "test_installing.py",
    "torchtools/scripts/test_watcher.py",
    "torchtools/suites/test_upstream.py",
    "torchtools/authoring/test_write_easyconfig.py",
    "teststep/execution/test_slurm.py",
    "teststep/execution/test_supervisor.py",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_sessionstart():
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
