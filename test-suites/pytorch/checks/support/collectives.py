"""The checks that each rank of a process group runs, for any backend and any number of ranks."""

from __future__ import annotations

import copy

import torch
import torch.distributed as dist

from support.compare import assert_close
from support.models import pattern, set_fixed_weights


def check_collectives(device: torch.device) -> None:
    rank, ranks = dist.get_rank(), range(dist.get_world_size())
    for dtype in (torch.float32, torch.float64, torch.float16, torch.int64):
        # The larger size is sent in several pieces.
        for size in (3, 300_001):
            parts = [((torch.arange(size) + 3 * other) % 7).to(dtype) for other in ranks]
            what = f"of {size} {dtype}"
            for operation, wanted in ((dist.ReduceOp.SUM, sum(parts)), (dist.ReduceOp.MAX, torch.stack(parts).amax(0))):
                mine = parts[rank].to(device, copy=True)
                dist.all_reduce(mine, operation)
                assert torch.equal(mine.cpu(), wanted), f"all_reduce {what}"
            mine = parts[rank].to(device, copy=True)
            gathered = [torch.zeros_like(mine) for _ in ranks]
            dist.all_gather(gathered, mine)
            assert torch.equal(torch.stack(gathered).cpu(), torch.stack(parts)), f"all_gather {what}"
            dist.broadcast(mine, ranks[-1])
            assert torch.equal(mine.cpu(), parts[-1]), f"broadcast {what}"
    message = torch.full((5,), rank + 1.0, device=device)
    if len(ranks) > 1 and rank < 2:
        (dist.recv if rank else dist.send)(message, 1 - rank)
        assert message.tolist() == [1] * 5, "send and recv"


def check_data_parallel(device: torch.device) -> None:
    """Check that the ranks' averaged gradients are those of the whole batch."""
    rank, count = dist.get_rank(), dist.get_world_size()
    layers = torch.nn.Linear(9, 17), torch.nn.Tanh(), torch.nn.Linear(17, 2)
    alone = set_fixed_weights(torch.nn.Sequential(*layers))
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone).to(device))
    # The second step rebuilds the buckets.
    for step in range(2):
        batch = pattern(count, 4, 9, phase=step)
        alone(batch).square().mean().backward()
        shared(batch[rank].to(device)).square().mean().backward()
    for (name, wanted), actual in zip(alone.named_parameters(), shared.parameters()):
        assert_close(actual.grad, wanted.grad, f"the gradient of {name}", slack=16)
