import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.version.cuda or torch.version.hip else ["cpu"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("NOT TESTED: this is a build for GPUs, but none is visible")
    return request.param
