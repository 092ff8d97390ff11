import pytest

from test.support import installations
from test.support.eb import Site


@pytest.fixture(autouse=True)
def private_timings(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTSTEP_TIMINGS", str(tmp_path / "timings"))


@pytest.fixture
def site(tmp_path, private_timings):
    return Site(tmp_path / "site")


@pytest.fixture(scope="session")
def reference():
    return installations.conda(installations.REFERENCE)
