"""Common training jobs, run as one rank of a process group. Each result is compared with a single process's."""

from __future__ import annotations

import copy
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from support.compare import assert_close
from support.features import torch_version
from support.models import pattern

ROWS = 6


def _make_model(device: torch.device) -> nn.Module:
    torch.default_generator.manual_seed(0)
    return nn.Sequential(nn.Linear(19, 36), nn.GELU(), nn.Linear(36, 8)).to(device)


def _make_batch(step: int, device: torch.device, whole: bool = False) -> Tensor:
    batches = pattern(dist.get_world_size(), ROWS, 19, phase=step).to(device)
    return batches.flatten(0, 1) if whole else batches[dist.get_rank()]


def _make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def _train(model: nn.Module, optimizer: Any, steps: range, device: torch.device, whole: bool = False) -> None:
    for step in steps:
        optimizer.zero_grad()
        # Before 2.9, Gloo's reduce_scatter computes the sum where FSDP asks for the mean.
        is_summed = hasattr(model, "reshard") and device.type == "cpu" and torch_version() < (2, 9)
        loss = model(_make_batch(step, device, whole)).square().mean()
        (loss / dist.get_world_size() if is_summed else loss).backward()
        optimizer.step()


def _assert_trained(model: nn.Module, steps: int, device: torch.device) -> None:
    alone = _make_model(device)
    _train(alone, _make_optimizer(alone), range(steps), device, whole=True)
    assert_close(model(_make_batch(9, device)), alone(_make_batch(9, device)), "the trained model's output", slack=16)


def _import_or_skip(version: tuple[int, int], module: str) -> ModuleType:
    if torch_version() < version:
        pytest.skip(f"{module} is public from PyTorch {version[0]}.{version[1]} on")
    return importlib.import_module(module)


def _make_mesh(device: torch.device) -> Any:
    return _import_or_skip((2, 5), "torch.distributed.device_mesh").init_device_mesh(
        device.type, (dist.get_world_size(),)
    )


def _make_sharded_model(device: torch.device) -> nn.Module:
    if device.type == "cpu" and torch_version() < (2, 7):
        pytest.skip("fully_shard runs on the CPU from PyTorch 2.7 on")
    fully_shard, model, mesh = (
        _import_or_skip((2, 6), "torch.distributed.fsdp").fully_shard,
        _make_model(device),
        _make_mesh(device),
    )
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


def fsdp(device: torch.device, _folder: Path) -> None:
    model = _make_sharded_model(device)
    assert model[0].weight.to_local().shape == (36 // dist.get_world_size(), 19)
    _train(model, _make_optimizer(model), range(3), device)
    _assert_trained(model, 3, device)


def dtensor(device: torch.device, _folder: Path) -> None:
    tensors, mesh = _import_or_skip((2, 5), "torch.distributed.tensor"), _make_mesh(device)
    a, b = pattern(10, 14).to(device).requires_grad_(), pattern(14, 9, phase=1).to(device)
    # Shard the inner dimension, so that the ranks must add up their partial products.
    left, right = (tensors.distribute_tensor(x, mesh, [tensors.Shard(dim)]) for x, dim in ((a, 1), (b, 0)))
    result, wanted = (left @ right).tanh().full_tensor(), (a @ b).tanh()
    assert_close(result, wanted, slack=4)
    (result.sum() + wanted.sum()).backward()
    assert_close(left.grad.full_tensor(), a.grad, "the gradient", slack=4)


def distributed_checkpoint(device: torch.device, folder: Path) -> None:
    """Save a sharded model and its optimizer, load them, and continue training."""
    first, second = _make_sharded_model(device), _make_sharded_model(device)
    files, states = (importlib.import_module(f"torch.distributed.checkpoint{part}") for part in ("", ".state_dict"))
    optimizers = _make_optimizer(first), _make_optimizer(second)
    _train(first, optimizers[0], range(2), device)
    files.save(dict(zip(("model", "optimizer"), states.get_state_dict(first, optimizers[0]))), checkpoint_id=folder)
    state = dict(zip(("model", "optimizer"), states.get_state_dict(second, optimizers[1])))
    files.load(state, checkpoint_id=folder)
    states.set_state_dict(second, optimizers[1], model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    _train(second, optimizers[1], range(2, 4), device)
    _assert_trained(second, 4, device)


def loss_scaling(device: torch.device, _folder: Path) -> None:
    """The first scale overflows in float16, so the scaler has to skip that step on all ranks and lower it."""
    if device.type == "cpu" and torch_version() < (2, 5):
        pytest.skip("the CPU has float16 autocast with loss scaling from PyTorch 2.5 on")
    options = {"init_scale": 2.0**40, "backoff_factor": 2.0**-30}
    scaler = (
        torch.cuda.amp.GradScaler(**options) if torch_version() < (2, 3) else torch.GradScaler(device.type, **options)
    )
    model, alone = nn.parallel.DistributedDataParallel(_make_model(device)), _make_model(device)
    optimizer = _make_optimizer(model)
    for step in (0, 0, 1):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16):
            output = model(_make_batch(step, device))
        assert output.dtype == torch.float16
        scaler.scale(output.float().square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**10
    start = copy.deepcopy(alone)
    _train(alone, _make_optimizer(alone), range(2), device, whole=True)
    for ours, theirs, before in zip(model.parameters(), alone.parameters(), start.parameters()):
        assert_close((ours - before).half(), theirs - before, "the change of a weight", slack=8)


class _Recomputing(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return checkpoint(super().forward, x, use_reentrant=False)


def activation_checkpointing(device: torch.device, _folder: Path) -> None:
    model = nn.parallel.DistributedDataParallel(_Recomputing(*_make_model(device)))
    _train(model, _make_optimizer(model), range(3), device)
    _assert_trained(model, 3, device)


def gradients_per_sample(device: torch.device, _folder: Path) -> None:
    """Compute per-sample gradients with torch.func. Their mean over all ranks is the gradient of the whole batch."""
    model = _make_model(device)

    def loss(weights: dict[str, Tensor], sample: Tensor) -> Tensor:
        return torch.func.functional_call(model, weights, (sample,)).square().mean()

    weights = {name: each.detach() for name, each in model.named_parameters()}
    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, _make_batch(0, device))
    model(_make_batch(0, device, whole=True)).square().mean().backward()
    for name, weight in model.named_parameters():
        mean = gradients[name].mean(0) / dist.get_world_size()
        dist.all_reduce(mean)
        assert_close(mean, weight.grad, f"the gradient of {name}", slack=8)
    sample = _make_batch(0, device)[0]
    assert_close(torch.func.jacfwd(model)(sample), torch.func.jacrev(model)(sample), "the Jacobian", slack=8)


JOBS = {
    job.__name__: job
    for job in (fsdp, dtensor, distributed_checkpoint, loss_scaling, activation_checkpointing, gradients_per_sample)
}
