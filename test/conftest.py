import pytest
from hypothesis import settings

from test.support import bytecode, installations
from test.support.eb import Site
from test.support.standin import StandIn
from test.support.toy import Toy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_sessionstart():
    bytecode.compile_workers()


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
