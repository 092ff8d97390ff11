"""One call of an operator, which can be repeated on copies of its inputs and looked into."""

from __future__ import annotations

import contextlib
import functools
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

HALVES = (torch.float16, torch.bfloat16)
# How an operator says that it does not take these inputs.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError, AssertionError)
_DTYPES = (
    *HALVES, torch.float32, torch.float64, torch.complex64, torch.complex128,
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
)  # fmt: skip
_MOST_ELEMENTS, _MOST_INNER_CALLS = 2**21, 40
_EXPLICIT = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
_COMPOSITE = "CompositeImplicitAutograd"


class FaultyCopy(Exception):
    """Our own conversion of an input went wrong."""


class Invocation(NamedTuple):
    operator: Any
    name: str
    arguments: Sequence[Any]
    options: dict[str, Any]

    @classmethod
    def of(cls, operator: Any, arguments: Sequence[Any], options: dict[str, Any] | None) -> Invocation:
        return cls(operator, operator.name().rpartition("::")[2].partition(".")[0].strip("_"), arguments, options or {})

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in tree_flatten((self.arguments, self.options))[0] if isinstance(each, Tensor)]

    @property
    def subject(self) -> Tensor:
        """The input whose dtype decides on the kernel."""
        tensors = self.tensors
        return next((each for each in tensors if is_inexact(each.dtype)), tensors[0])

    @property
    def kind(self) -> tuple[Any, ...]:
        """What calls have in common that take one way through the kernel."""
        settings = (each for each in (*self.arguments, *self.options.values()) if isinstance(each, (bool, str)))
        return (self.operator, *settings, *((t.dtype, t.device, t.shape, t.stride()) for t in self.tensors))

    def converted(self, convert: Callable[[Any], Any]) -> Invocation:
        arguments, options = tree_map(convert, (self.arguments, self.options))
        return self._replace(arguments=arguments, options=options)

    def copied(self) -> Invocation:
        return self.converted(lambda each: copy_of(each, each.dtype) if isinstance(each, Tensor) else each)

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        """Call the operator, or a function that stands for it."""
        return (function or _in_a_named_frame(self.operator))(*self.arguments, **self.options)

    def results(self, function: Callable[..., Any] | None = None) -> list[Tensor]:
        """Run it on copies. Of a forward kernel, only the first output counts: the rest is for its backward."""
        copy = self.copied()
        returned = copy.run(function)
        outputs = tree_flatten(copy.arguments[0] if returned is None else returned)[0]
        return outputs if re.search("backward|foreach", self.name) else outputs[:1]


@functools.lru_cache(None)
def _in_a_named_frame(operator: Any) -> Callable[..., Any]:
    """Make a function that calls the operator and bears its name, which the stack trace of a crash then shows."""

    def call(*arguments: Any, **options: Any) -> Any:
        return operator(*arguments, **options)

    code = call.__code__.replace(co_name=f"operator {operator.name().partition('.')[0]}")
    return types.FunctionType(code, globals(), closure=call.__closure__)


class _Recorder(TorchDispatchMode):
    """Keeps one call of each kind, with its inputs as they were before."""

    def __init__(self, is_last: Callable[[Invocation], Any]) -> None:
        super().__init__()
        self._is_last = is_last
        self.calls: dict[Any, Invocation] = {}

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        call = Invocation.of(operator, arguments, options)
        # Inside a kernel, autograd is off, and so is not there to take these apart.
        if (composite := _kernel_of(operator, _COMPOSITE)) and not _kernel_of(operator, "CPU", "CUDA", *_EXPLICIT):
            with self:
                return call.run(composite)
        is_wanted = len(self.calls) < _MOST_INNER_CALLS and not operator.is_view and all(map(is_plain, call.tensors))
        if is_wanted and call.kind not in self.calls:
            self.calls[call.kind] = call.copied()
            if self._is_last(call):
                raise ValueError("The kernel is stopped here")
        return call.run()


def calls_within(
    call: Invocation, function: Callable[..., Any] | None = None, until: Callable[[Invocation], Any] = lambda _: False
) -> list[Invocation]:
    """The operators that its kernel calls, or a function that stands for it."""
    copy, recorder = call.copied(), _Recorder(until)
    if function := function or _kernel_of(call.operator, call.subject.device.type.upper(), *_EXPLICIT, _COMPOSITE):
        with contextlib.suppress(*REFUSALS), recorder:
            copy.run(function)
    return list(recorder.calls.values())


@functools.lru_cache(None)
def _kernel_of(operator: Any, *keys: str) -> Callable[..., Any] | None:
    """Find a kernel by its dispatch key. A mode sees what it calls only if it is entered so, past the dispatcher."""
    for key in (getattr(torch._C.DispatchKey, name) for name in keys):
        # To enter one that is absent would crash.
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
            return functools.partial(operator._op_dk, key)
    return None


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).rpartition(".")[2]


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return (
        is_dense
        and tensor.dtype in _DTYPES
        and tensor.device.type in ("cpu", "cuda")
        and tensor.numel() <= _MOST_ELEMENTS
        and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
    )


def copy_of(tensor: Tensor, dtype: torch.dtype, device: Any = None, factors: Any = None) -> Tensor:
    """Copy a tensor with its strides, on which the choice of kernel depends."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0
    flat = tensor.detach().as_strided((span,), (1,))
    copy = flat.to(device or flat.device, dtype, copy=True)
    for position in (0, -1) if span and (dtype == tensor.dtype or is_inexact(dtype)) else ():
        given, copied = flat[position].item(), copy[position].item()
        info = torch.finfo(dtype) if is_inexact(dtype) else None
        is_comparable = dtype.is_complex >= tensor.is_complex() and (not info or info.tiny < abs(given) < info.max)
        if is_comparable and abs(copied - given) > (info.eps * abs(given) if info else 0):
            raise FaultyCopy(f"from {name_of(tensor.dtype)} to {name_of(dtype)}, {given:.9g} becomes {copied:.9g}")
    return (copy * factors(copy) if factors else copy).as_strided(tensor.shape, tensor.stride())
