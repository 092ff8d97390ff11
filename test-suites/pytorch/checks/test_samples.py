"""Every operator and module for which this version of PyTorch has samples, including those not in our tables."""

import pytest
from support.databases import modules, operators
from support.examination import Examination
from support.features import hide_gpus, need

pytestmark = pytest.mark.filterwarnings("ignore")
hide_gpus()
DATABASES = {"op_db": (operators, 500), "module_db": (modules, 30)}


@pytest.mark.parametrize("name", DATABASES)
def test_the_samples_can_be_read(name: str) -> None:
    need("numpy")
    read, least = DATABASES[name]
    subjects, error = read()
    if error or not any(Examination(each, "cpu").has_samples() for each in list(subjects.values())[:20]):
        cause = error or "it has no usable samples"
        pytest.skip(
            f"NOT TESTED: {read.__name__} beyond our tables, since PyTorch's private {name} cannot be used ({cause})"
        )
    assert len(subjects) > least


@pytest.mark.parametrize("name", operators().subjects)
def test_operator(name: str) -> None:
    Examination(operators().subjects[name], "cpu").check()


@pytest.mark.parametrize("name", modules().subjects)
def test_module(name: str) -> None:
    Examination(modules().subjects[name], "cpu").check()
