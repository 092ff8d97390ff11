"""Whole models, for inference and for training."""

from __future__ import annotations

import torch
from measuring import Case, Inputs
from torch import nn
from torch.nn import functional

_CLASSES = 100
# Small, so that a target that takes more steps in its time is still computing with the same kind of numbers.
_LEARNING_RATE = 1e-4


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(*_layer(channels, channels), nn.ReLU(), *_layer(channels, channels))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return functional.relu(images + self.inner(images))


def _layer(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.BatchNorm2d(after)]


def cnn(inputs: Inputs, step: str, batch: int, size: int, channels: int) -> Case:
    """A residual network of three stages."""
    layers: list[nn.Module] = []
    for before, after in ((3, channels), (channels, 2 * channels), (2 * channels, 4 * channels)):
        layers += [*_layer(before, after, stride=2), nn.ReLU(), _Residual(after)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * channels, _CLASSES))
    return _make_case(model, inputs, inputs.uniform(batch, 3, size, size), step, batch, "image")


def transformer(inputs: Inputs, step: str, batch: int, length: int, heads: int, head_size: int, layers: int) -> Case:
    """An encoder of PyTorch's own layers."""
    width = heads * head_size
    encoder = (
        nn.TransformerEncoderLayer(width, heads, 4 * width, dropout=0.0, activation="gelu", batch_first=True)
        for _ in range(layers)
    )
    model = nn.Sequential(*encoder, nn.Linear(width, _CLASSES), nn.Flatten(0, 1))
    return _make_case(model, inputs, inputs.uniform(batch, length, width), step, batch * length, "token")


def _make_case(model: nn.Module, inputs: Inputs, data: torch.Tensor, step: str, amount: int, unit: str) -> Case:
    model.to(inputs.device, inputs.dtype).train(step == "training")
    parameters = list(model.parameters())
    with torch.no_grad():
        # PyTorch's own initialisation may change between versions.
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1:
                parameter.copy_(inputs.uniform(*parameter.shape, scale=(3 / parameter[0].numel()) ** 0.5))
            else:
                offset = 1 if name.endswith("weight") else 0
                parameter.copy_(inputs.uniform(*parameter.shape, scale=0.1) + offset)
    if step == "inference":
        return Case(torch.inference_mode()(lambda: model(data)), amount, unit)
    labels = torch.arange(amount, device=inputs.device) % _CLASSES

    def train() -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
        scores = model(data)
        gradients = torch.autograd.grad(functional.cross_entropy(scores, labels), parameters)
        # Update the weights directly, because torch.optim spends seconds importing the compiler.
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-_LEARNING_RATE)
        return scores, gradients

    # Compare the gradients as one tensor: some contain only rounding errors, and so have no scale.
    return Case(train, amount, unit, lambda found: [found[0], torch.cat([part.flatten() for part in found[1]])])
