"""Two small models with their data, the same in every version of PyTorch: no random numbers are drawn."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

from support.compare import assert_close


def pattern(*shape: int, phase: int = 0) -> Tensor:
    """Make irregular values between -1 and 1."""
    steps = torch.arange(math.prod(shape)) + 101 * phase
    return ((steps * steps * 37 + steps * 11) % 1009 / 504.0 - 1).view(shape)


def set_fixed_weights(model: nn.Module) -> nn.Module:
    with torch.no_grad():
        for phase, (name, parameter) in enumerate(model.named_parameters(), 1):
            if parameter.dim() > 1:
                parameter.copy_(pattern(*parameter.shape, phase=phase) / math.sqrt(parameter[0].numel()))
            elif "bias" in name:
                parameter.zero_()
    return model


class Task(NamedTuple):
    model: nn.Module
    inputs: Tensor
    targets: Tensor

    def loss(self) -> Tensor:
        return nn.functional.cross_entropy(self.model(self.inputs), self.targets)

    def to(self, device: str | torch.device) -> Task:
        return Task(*(part.to(device) for part in self))


def cnn_task() -> Task:
    """Return a CNN that must learn which of four rows of a noisy image is bright."""
    targets = torch.arange(16) % 4
    images = pattern(16, 3, 8, 8) + (torch.arange(8) // 2 == targets[:, None]).view(16, 1, 8, 1)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32, 4),
    )  # fmt: skip
    return Task(set_fixed_weights(model), images, targets)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.positions = nn.Parameter(torch.empty(6, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
        self.head = nn.Linear(16, 11)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layer(self.embedding(tokens) + self.positions)).transpose(1, 2)


def transformer_task() -> Task:
    """Return a transformer that must learn to reverse a sequence."""
    tokens = (pattern(8, 6) * 5 + 5.5).long()
    return Task(set_fixed_weights(Transformer()), tokens, tokens.flip(1))


class Recipe(NamedTuple):
    task: Callable[[], Task]
    optimizer: Callable[..., torch.optim.Optimizer]
    # The loss before the first step and after the last, computed in double precision.
    losses: tuple[float, float]

    def check(self, losses: list[float]) -> None:
        assert losses[0] == pytest.approx(self.losses[0], rel=1e-5)
        # A rounding error can flip a ReLU or a maximum, and later steps amplify the difference.
        assert losses[-1] == pytest.approx(self.losses[1], rel=1e-2)


STEPS = 20
RECIPES = {
    "cnn": Recipe(cnn_task, lambda weights: torch.optim.SGD(weights, 0.03, momentum=0.9), (1.4037603, 0.4512641)),
    "transformer": Recipe(transformer_task, lambda weights: torch.optim.AdamW(weights, 0.01), (2.6110227, 0.7517437)),
}


def train(task: Task, optimizer: torch.optim.Optimizer, steps: int = STEPS) -> list[float]:
    """Train, and return the loss before each step and after the last."""
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = task.loss()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return [*losses, task.loss().item()]


def block(x: Tensor, weight: Tensor) -> Tensor:
    hidden = nn.functional.layer_norm(x @ weight, weight.shape[1:])
    return (nn.functional.gelu(hidden) + x.sin()).softmax(-1) * hidden.amax(0)


def check_compiled_block(device: str) -> None:
    compiled = torch.compile(block, dynamic=True, fullgraph=True)
    # Widths that leave a tail after whole vectors.
    for rows, width in ((5, 37), (12, 21)):
        results = []
        for function, place, dtype in ((compiled, device, torch.float32), (block, "cpu", torch.float64)):
            x, weight = (pattern(size, width, phase=size).to(place, dtype).requires_grad_() for size in (rows, width))
            output = function(x, weight)
            results.append([output, *torch.autograd.grad(output.square().sum(), (x, weight))])
        # Some settings make torch.compile return the original function, or silently fall back to it.
        assert results[0][0].grad_fn.name() != results[1][0].grad_fn.name(), "torch.compile ran the function uncompiled"
        for what, actual, wanted in zip(("the result", "the gradient of x", "the gradient of weight"), *results):
            assert_close(actual, wanted, what, terms=width, slack=16)
