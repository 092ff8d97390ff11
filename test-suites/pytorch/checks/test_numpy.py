"""Data passes between torch and NumPy, both ways."""

from types import ModuleType

import pytest
import torch
from support.dtypes import ALL, name_dtype
from support.features import need

DTYPES = [name_dtype(dtype) for dtype in ALL if dtype != torch.bfloat16]


@pytest.fixture
def numpy() -> ModuleType:
    need("numpy")
    import numpy

    return numpy


@pytest.mark.parametrize("name", DTYPES)
def test_array_becomes_tensor(numpy: ModuleType, name: str) -> None:
    array = numpy.arange(24).reshape(2, 3, 4).astype(name)
    for view in (array, array.T, array[:, ::2, 1:]):
        for tensor in (torch.from_numpy(view), torch.tensor(view), torch.as_tensor(view)):
            assert tensor.dtype == getattr(torch, name)
            assert tensor.tolist() == view.tolist()


@pytest.mark.parametrize("name", DTYPES)
def test_tensor_becomes_array(numpy: ModuleType, name: str) -> None:
    tensor = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name))
    for view in (tensor, tensor.permute(2, 0, 1), tensor[:, ::2, 1:]):
        for array in (view.numpy(), numpy.asarray(view)):
            assert array.dtype == numpy.dtype(name)
            assert array.tolist() == view.tolist()


def test_memory_is_shared(numpy: ModuleType) -> None:
    array = numpy.zeros(3)
    torch.from_numpy(array)[1] = 7
    assert array.tolist() == [0, 7, 0]
    tensor = torch.zeros(3)
    tensor.numpy()[2] = 5
    assert tensor.tolist() == [0, 0, 5]


def test_scalars_and_indices(numpy: ModuleType) -> None:
    tensor = torch.arange(5.0)
    assert (tensor * numpy.float32(2)).tolist() == [0, 2, 4, 6, 8]
    assert tensor[numpy.int64(3)].item() == 3
    assert tensor[numpy.array([4, 0])].tolist() == [4, 0]


def test_dlpack(numpy: ModuleType) -> None:
    if not hasattr(numpy, "from_dlpack"):
        pytest.skip("this NumPy is older than DLPack")
    assert numpy.from_dlpack(torch.arange(3.0)).tolist() == [0, 1, 2]
    assert torch.from_dlpack(numpy.arange(3.0)).tolist() == [0, 1, 2]
