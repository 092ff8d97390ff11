"""Every operator that this version of PyTorch has samples of, on a GPU against the CPU."""

import pytest
from support.gpu import use_full_precision
from support.operator_database import Entry, load

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", load()[0])
def test_operator(name: str) -> None:
    use_full_precision()
    Entry(name, "cuda").check()
