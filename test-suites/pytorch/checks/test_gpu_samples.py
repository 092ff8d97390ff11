"""Every operator and module that this version of PyTorch has samples of, on a GPU against the CPU."""

import pytest
from support.databases import modules, operators
from support.examination import Examination
from support.gpu import use_full_precision
from tables.samples import ALSO_ON_A_GPU, NOT_ON_A_GPU

pytestmark = pytest.mark.filterwarnings("ignore")
# Set the flags now, because importing the samples freezes them.
use_full_precision()


@pytest.mark.parametrize("name", operators().subjects)
def test_operator(name: str) -> None:
    subject = operators().subjects[name]
    if NOT_ON_A_GPU.search(name) or not (
        subject.passes_upstream("cuda", "test_compare_cpu") or ALSO_ON_A_GPU.search(name)
    ):
        pytest.skip("a GPU need not give the CPU's results on these samples")
    Examination(subject, "cuda").check()


@pytest.mark.parametrize("name", modules().subjects)
def test_module(name: str) -> None:
    Examination(modules().subjects[name], "cuda").check()
