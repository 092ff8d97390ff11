"""The ways of calling an operator: as a function, with out=, in place, and backward."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from support.dtypes import HALVES
from support.layouts import lay_out

NAMESPACES = (torch, torch.nn.functional, torch.special, torch.linalg, Tensor)


class Call:
    """A torch function, given by name, with the arguments that follow its tensors."""

    def __init__(self, name: str, *arguments: Any, **options: Any) -> None:
        self.name, self.arguments, self.options = name, arguments, options
        *path, last = name.split(".")
        spaces = [{"F": torch.nn.functional, "fft": torch.fft, "linalg": torch.linalg}[path[0]]] if path else NAMESPACES
        self.function = next((getattr(space, last) for space in spaces if callable(getattr(space, last, None))), None)
        self.last = last

    def __call__(self, *tensors: Tensor, **more: Any) -> Any:
        return self.function(*tensors, *self.arguments, **self.options, **more)

    def in_place(self) -> Callable[..., Tensor] | None:
        method = getattr(Tensor, self.last + "_", None)
        if method:
            return lambda *tensors: method(*tensors, *self.arguments, **self.options)
        if "inplace" in getattr(getattr(self.function, "__code__", None), "co_varnames", ()):
            return lambda *tensors: self(*tensors, inplace=True)
        return None

    def takes_out(self) -> bool:
        return "out=None" in (self.function.__doc__ or "").lstrip().partition("\n")[0]


def run_other_forms(
    call: Callable[..., Any], inputs: Sequence[Tensor], results: Sequence[Tensor], layout: str, out_layout: str
) -> Iterator[tuple[str, Sequence[Tensor]]]:
    """Yield the results of the call's out= and in-place forms, each with a description."""
    if not isinstance(call, Call):
        return
    device = results[0].device.type
    if call.takes_out():
        # Fill with ones, so that a kernel that skips elements cannot pass because of old memory contents.
        out = tuple(lay_out(torch.ones_like(result), out_layout, device) for result in results)
        call(*inputs, out=out if len(out) > 1 else out[0])
        yield "the out= argument", out
    in_place = call.in_place()
    if in_place and len(results) == 1 and (results[0].shape, results[0].dtype) == (inputs[0].shape, inputs[0].dtype):
        # Through oneDNN, PyTorch 2.7 ignores the strides of this result.
        is_onednn_mv = call.last == "addmv" and inputs[0].dtype in HALVES
        target = lay_out(inputs[0], "contiguous" if is_onednn_mv else layout, device)
        in_place(target, *inputs[1:])
        yield "the result in place", [target]


def as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def compute_gradients(
    result: Tensor, inputs: Sequence[Tensor], upstream: Tensor, **options: bool
) -> tuple[Tensor, ...]:
    """Compute gradients as torch.autograd.grad does, but without importing SymPy, which takes a second."""
    return torch.autograd.grad(_Seed.apply(result, upstream), inputs, **options)


class _Seed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, _result: Tensor, upstream: Tensor) -> Tensor:
        context.upstream = upstream
        return torch.zeros((), device=upstream.device)

    @staticmethod
    def backward(context: Any, _one: Tensor) -> tuple[Tensor, None]:
        return context.upstream, None
