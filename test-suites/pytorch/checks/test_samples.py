"""Every operator that this version of PyTorch has samples of, without our having to know it."""

import pytest
from support.features import hide_gpus, need
from support.operator_database import Entry, load

pytestmark = pytest.mark.filterwarnings("ignore")
hide_gpus()


def test_the_samples_can_be_read() -> None:
    need("numpy")
    entries, error = load()
    if error or not any(Entry(name, "cpu").has_samples() for name in list(entries)[:20]):
        cause = error or "it gives no samples"
        pytest.skip(f"NOT TESTED: operators beyond our tables, since PyTorch's private op_db cannot be used ({cause})")
    assert len(entries) > 500


@pytest.mark.parametrize("name", load()[0])
def test_operator(name: str) -> None:
    Entry(name, "cpu").check()
