"""Threads really share the work, and do not corrupt each other's results."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from support.compare import assert_close
from support.dtypes import FLOATS, name_dtype
from support.features import need
from support.layouts import threads
from support.operators import Draw


def test_a_second_thread_takes_its_share() -> None:
    need("openmp")
    values = torch.rand(2**21, dtype=torch.float64)
    with threads(2):
        assert torch.get_num_threads() == 2
        # The threads of a new pool spin for a moment, which would look like work.
        for _ in range(3):
            values.lgamma()
        # Processor time, which does not depend on how busy the machine is.
        start, own_start = time.process_time(), time.thread_time()
        for _ in range(5):
            values.lgamma()
        own = time.thread_time() - own_start
        others = time.process_time() - start - own
    assert others > own / 4, "with two threads, one did all the work"


def test_colliding_updates_are_not_lost() -> None:
    # Many threads add to the same few rows. A race condition shows only sometimes, so repeat often.
    rows = Draw(torch.float32).indices(3, 40_000)
    counts = [(rows == row).sum().item() for row in range(3)]
    ones, offsets = torch.ones(40_000, 2), torch.arange(0, 40_000, 8)
    with threads(4):
        for _ in range(10):
            table = torch.zeros(3, 2, requires_grad=True)
            F.embedding_bag(rows, table, offsets, mode="sum").sum().backward()
            results = {
                "embedding_bag's gradient": table.grad,
                "index_add": torch.zeros(3, 2).index_add_(0, rows, ones),
                "index_put": torch.zeros(3, 2).index_put_((rows,), ones, accumulate=True),
                "scatter_add": torch.zeros(3, 2).scatter_add_(0, rows[:, None].expand(-1, 2), ones),
            }
            for name, result in results.items():
                assert result.tolist() == [[count] * 2 for count in counts], name


def test_embedding_bag_is_the_same_on_any_number_of_threads() -> None:
    for dtype in FLOATS[:2]:
        draw = Draw(dtype)
        table, bags = draw(500, 33), draw.indices(500, 4000, 9)
        with threads(1):
            wanted = F.embedding_bag(bags, table, mode="mean")
        with threads(4):
            for is_training in (False, True) * 10:
                table.requires_grad_(is_training)
                assert_close(F.embedding_bag(bags, table, mode="mean"), wanted, name_dtype(dtype))


def test_python_threads_compute_at_once() -> None:
    matrices = [Draw(torch.float32)(96, 96) + number for number in range(4)]

    def gradient(matrix: torch.Tensor) -> torch.Tensor:
        matrix = matrix.clone().requires_grad_()
        return torch.autograd.grad((matrix @ matrix).square().mean(), matrix)[0]

    with ThreadPoolExecutor(4) as pool:
        for matrix, result in zip(matrices * 5, pool.map(gradient, matrices * 5)):
            assert_close(result, gradient(matrix), terms=96, slack=4)
