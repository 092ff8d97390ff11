"""The operators that the other tables and PyTorch's samples do not cover, or do not check closely enough."""

from pathlib import Path

import pytest
import torch
from support.kernels import need_kernels
from support.sweep import TINY, WHOLE_VECTORS, WITH_TAIL, Row, Setting, over, sweep
from tables.uncommon import UNCOMMON
from tables.without_room import EXACT_RESULTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SETTINGS = (Setting(WITH_TAIL.shape, ("contiguous", "strided", "channels_last")), WHOLE_VECTORS, TINY)


@over(UNCOMMON)
def test_operator(row: Row) -> None:
    sweep(row, SETTINGS)


@over(EXACT_RESULTS)
def test_without_room_for_error(row: Row) -> None:
    sweep(row, [*SETTINGS, Setting((3, 38, 17, 19), ("contiguous", "channels_last"), threads=4)])


def test_tensor_from_a_file(tmp_path: Path) -> None:
    (tmp_path / "numbers").write_bytes(bytes(range(200)))
    tensor = torch.from_file(str(tmp_path / "numbers"), size=200, dtype=torch.uint8)
    assert tensor.tolist() == list(range(200))
    assert tensor.is_set_to(tensor.view(200)) and not tensor.is_set_to(tensor.clone())


def test_inclusive_range() -> None:
    assert torch.range(1, 35, 0.5).tolist() == [number / 2 for number in range(2, 71)]


def test_sparse_sum_of_a_product() -> None:
    need_kernels("cpu", "aten::sspaddmm.out")
    a = torch.tensor([[1.0, 0], [2, 3]])
    assert torch.sspaddmm(a.to_sparse(), a.to_sparse(), a, beta=2).to_dense().tolist() == [[3, 0], [12, 15]]
