"""PyTorch's own samples for its operators, and variants of them in other dtypes, layouts and sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from support.batching import send
from support.dtypes import INEXACT
from support.layouts import lay_out

# A limit on the size of a result, to save time and memory.
MOST_ELEMENTS = 300_000


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def _map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _map_leaves(each, convert) for name, each in value.items()}
    return type(value)(_map_leaves(each, convert) for each in value) if type(value) in (list, tuple) else convert(value)


class Sample(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    # Removes from a result what is not unique, such as the signs of singular vectors.
    normalise: Callable[[Any], Any] = lambda result: result
    # The seed for the upstream gradient.
    seed: int = 0

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in leaves((self.arguments, self.options)) if isinstance(each, Tensor)]

    @property
    def is_dense(self) -> bool:
        return all(each.layout == torch.strided and not each.is_nested for each in self.tensors)

    def describe(self) -> str:
        def short(value: Any) -> Any:
            return f"<{' x '.join(map(str, value.shape)) or 'scalar'}>" if isinstance(value, Tensor) else value

        arguments, options = _map_leaves((self.arguments, self.options), short)
        return ", ".join([*map(str, arguments), *(f"{name}={value}" for name, value in options.items())])[:200]

    def with_tensors(self, convert: Callable[[Tensor], Tensor], other: Callable[[Any], Any] = lambda x: x) -> Sample:
        """Return a sample with converted tensors, which require a gradient if the old ones did."""

        def each(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return other(value)
            new = convert(value.detach())
            return new.requires_grad_() if value.requires_grad and new.dtype in INEXACT else new

        return self._replace(arguments=_map_leaves(self.arguments, each), options=_map_leaves(self.options, each))

    def converted(self, dtypes: dict[torch.dtype, torch.dtype], device: str = "cpu", layout: str = "") -> Sample:
        def tensor(value: Tensor) -> Tensor:
            value = send(value, device, dtypes.get(value.dtype))
            return lay_out(value, layout, device) if layout and value.layout == torch.strided else value

        def other(value: Any) -> Any:
            if isinstance(value, (str, torch.device)) and str(value) == "cpu":
                return device
            return dtypes.get(value, value) if isinstance(value, torch.dtype) else value

        return self.with_tensors(tensor, other)

    def shrunk(self, seed: int) -> Sample:
        """Scale the values towards zero. This keeps their order, symmetry and signs, and keeps probabilities valid."""
        factors = (1 - (0.037 * seed + 0.011 * number) % 0.3 for number in itertools.count(1))
        scaled = self.with_tensors(lambda each: each * next(factors) if each.dtype in INEXACT else each)
        return scaled._replace(seed=seed)

    def redrawn(self, seed: int) -> Sample:
        return self.perturbed(0.25, seed)._replace(seed=seed)

    def perturbed(self, size: float, seed: int) -> Sample:
        generator = torch.Generator().manual_seed(seed)

        def perturb(tensor: Tensor) -> Tensor:
            if tensor.dtype not in INEXACT or tensor.layout != torch.strided:
                return tensor
            noise = torch.rand(tensor.shape, generator=generator, dtype=torch.float64)
            return (tensor * (1 - size * noise).to(tensor.device)).to(tensor.dtype)

        return self.with_tensors(perturb)

    def grown(self, length: int, factor: int) -> Sample:
        """Repeat every dimension of the given length, so that dimensions that must match still do."""

        def repeat(tensor: Tensor) -> Tensor:
            return tensor.repeat([factor if each == length else 1 for each in tensor.shape])

        return self.with_tensors(repeat).perturbed(0.25, factor)


def spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Pick samples from the whole list. They come from nested loops, so a regular step would miss some kinds."""
    if len(samples) <= count:
        return list(samples)
    positions = {int(number * 0.618034 % 1 * len(samples)) for number in range(count)}
    return [samples[position] for position in sorted(positions)]


def count_elements(values: Any) -> int:
    return max((each.numel() for each in leaves(values) if isinstance(each, Tensor)), default=0)


def enlarge(sample: Sample, call: Callable[..., Any], sizes: Sequence[tuple[int, bool]]) -> list[Sample]:
    """Grow a sample to each size, in whole vectors or with a tail. Return [] if the operator rejects that."""
    shape = sample.tensors[0].shape
    for length in dict.fromkeys((shape[-1], shape[0])):
        try:
            one, two = (
                count_elements(call(*each.arguments, **each.options)) for each in (sample, sample.grown(length, 2))
            )
        except Exception:
            continue
        dimensions = max(each.shape.count(length) for each in sample.tensors)
        growth = max(math.log2(max(two, 1) / max(one, 1)), dimensions)
        found = []
        for size, is_whole in sizes:
            factors = (
                (2**power for power in itertools.count(-(-6 // dimensions))) if is_whole else itertools.count(3, 2)
            )
            factor = next(each for each in factors if count_elements(sample.tensors) * each**dimensions > size)
            if max(one, count_elements(sample.tensors)) * factor**growth <= MOST_ELEMENTS:
                found.append(sample.grown(length, factor))
        return found
    return []
