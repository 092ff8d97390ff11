"""One call of an operator, which can be repeated on copies of its inputs and traced."""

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
# The exceptions with which an operator rejects its inputs.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError, AssertionError)
_DTYPES = (
    *HALVES, torch.float32, torch.float64, torch.complex64, torch.complex128,
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
)  # fmt: skip
_MOST_ELEMENTS, _MOST_INNER_CALLS = 2**21, 40
_EXPLICIT = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
_COMPOSITE = "CompositeImplicitAutograd"


class FaultyCopy(Exception):
    """Copying or converting an input gave a wrong value."""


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
        """The input whose dtype selects the kernel."""
        tensors = self.tensors
        return next((each for each in tensors if is_inexact(each.dtype)), tensors[0])

    @property
    def kind(self) -> tuple[Any, ...]:
        """A key that is equal for calls that take the same path through the kernel."""
        settings = (each for each in (*self.arguments, *self.options.values()) if isinstance(each, (bool, str)))
        return (self.operator, *settings, *((t.dtype, t.device, t.shape, t.stride()) for t in self.tensors))

    def converted(self, convert: Callable[[Any], Any]) -> Invocation:
        arguments, options = tree_map(convert, (self.arguments, self.options))
        return self._replace(arguments=arguments, options=options)

    def copied(self) -> Invocation:
        return self.converted(lambda each: copy_tensor(each, each.dtype) if isinstance(each, Tensor) else each)

    def run(self, function: Callable[..., Any] | None = None) -> Any:
        """Call the operator, or `function` in its place."""
        return (function or _wrap_in_named_frame(self.operator))(*self.arguments, **self.options)

    def results(self, function: Callable[..., Any] | None = None) -> list[Tensor]:
        """Run on copies and return the outputs. For a forward kernel, omit the outputs that only its backward uses."""
        copy = self.copied()
        returned = copy.run(function)
        outputs = tree_flatten(copy.arguments[0] if returned is None else returned)[0]
        return outputs if re.search("backward|foreach", self.name) else outputs[:1]

    def record_inner_calls(
        self, function: Callable[..., Any] | None = None, until: Callable[[Invocation], Any] = lambda _: False
    ) -> list[Invocation]:
        """Return the calls that the operator's kernel makes, or that `function` makes in its place."""
        copy, recorder, device = self.copied(), _Recorder(until), self.subject.device.type.upper()
        if function := function or _find_kernel(self.operator, device, *_EXPLICIT, _COMPOSITE):
            with contextlib.suppress(*REFUSALS), recorder:
                copy.run(function)
        return list(recorder.calls.values())


@functools.lru_cache(None)
def _wrap_in_named_frame(operator: Any) -> Callable[..., Any]:
    """Return a wrapper that has the operator's name, so that the stack trace of a crash shows that name."""

    def call(*arguments: Any, **options: Any) -> Any:
        return operator(*arguments, **options)

    code = call.__code__.replace(co_name=f"operator {operator.name().partition('.')[0]}")
    return types.FunctionType(code, globals(), closure=call.__closure__)


class _Recorder(TorchDispatchMode):
    """Records one call of each kind, with copies of its inputs from before the call."""

    def __init__(self, is_last: Callable[[Invocation], Any]) -> None:
        super().__init__()
        self._is_last = is_last
        self.calls: dict[Any, Invocation] = {}

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        call = Invocation.of(operator, arguments, options)
        # Autograd normally decomposes composite operators, but it is off inside a kernel.
        if (composite := _find_kernel(operator, _COMPOSITE)) and not _find_kernel(operator, "CPU", "CUDA", *_EXPLICIT):
            with self:
                return call.run(composite)
        is_wanted = len(self.calls) < _MOST_INNER_CALLS and not operator.is_view and all(map(is_plain, call.tensors))
        if is_wanted and call.kind not in self.calls:
            self.calls[call.kind] = call.copied()
            if self._is_last(call):
                raise ValueError("The kernel is stopped here")
        return call.run()


@functools.lru_cache(None)
def _find_kernel(operator: Any, *keys: str) -> Callable[..., Any] | None:
    """Find a kernel by its dispatch key. A mode sees a kernel's inner calls only if the dispatcher is bypassed."""
    for key in (getattr(torch._C.DispatchKey, name) for name in keys):
        # Calling a kernel that does not exist would crash.
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
            return functools.partial(operator._op_dk, key)
    return None


def name_dtype(dtype: torch.dtype) -> str:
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


def copy_tensor(tensor: Tensor, dtype: torch.dtype, device: Any = None, factors: Any = None) -> Tensor:
    """Copy a tensor with its strides, which affect the choice of kernel. Check the first and last element."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0
    flat = tensor.detach().as_strided((span,), (1,))
    copy = flat.to(device or flat.device, dtype, copy=True)
    if span and (dtype == tensor.dtype or is_inexact(dtype)) and dtype.is_complex >= tensor.is_complex():
        for position in (0, -1):
            given, copied = flat[position].item(), copy[position].item()
            if is_wrong_copy(given, copied, dtype):
                conversion = f"from {name_dtype(tensor.dtype)} to {name_dtype(dtype)}"
                raise FaultyCopy(f"{conversion}, {given:.9g} becomes {copied:.9g}")
    return (copy * factors(copy) if factors else copy).as_strided(tensor.shape, tensor.stride())


def is_wrong_copy(given: Any, copied: Any, dtype: torch.dtype) -> bool:
    """Return True if a number's copy in `dtype` differs from the number by more than rounding."""
    if not is_inexact(dtype):
        return abs(copied - given) > 0
    info = torch.finfo(dtype)
    return info.tiny < abs(given) < info.max and abs(copied - given) > info.eps * abs(given)
