"""Reads op_db and module_db, in which torch.testing._internal has samples of PyTorch's operators and modules."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from tables.samples import NOT_CHECKABLE

from support.samples import Sample, spread

# The reference functions of other kinds of OpInfo take different arguments than the operator.
WITH_PLAIN_REFERENCES = ("OpInfo", "UnaryUfuncInfo", "BinaryUfuncInfo")
MODULES_TO_BUILD = 4


class Subject(NamedTuple):
    """An operator, or a module as a function of its inputs and weights."""

    name: str
    call: Callable[..., Any]
    samples: Callable[[torch.dtype], Iterable[Sample]]
    dtypes: Callable[[str], Iterable[torch.dtype]]
    decorators: Sequence[Any]
    # The call for finite differences, which may first make an input symmetric.
    smooth_call: Callable[..., Any]
    numpy_call: Callable[..., Any] | None = None
    is_elementwise: bool = False

    def passes_upstream(self, device: str, *tests: str) -> bool:
        """Return True if PyTorch expects these of its own tests to pass, in this version and on this device."""
        return not any(
            getattr(each, "test_name", "") in tests
            and each.active_if
            and each.device_type in (None, device)
            and not all("Override" in type(decorator).__name__ for decorator in each.decorators)
            for each in self.decorators
        )


class Database(NamedTuple):
    subjects: dict[str, Subject]
    # Why there are no subjects. Any release may change this private API.
    error: str = ""


@functools.cache
def operators() -> Database:
    return _read("common_methods_invocations", lambda module: map(_make_operator_subject, module.op_db))


@functools.cache
def modules() -> Database:
    return _read("common_modules", lambda module: itertools.chain(*map(_make_module_subjects, module.module_db)))


def _read(name: str, subjects: Callable[[Any], Iterable[Subject]]) -> Database:
    try:
        found = list(subjects(importlib.import_module(f"torch.testing._internal.{name}")))
    except Exception as error:
        return Database({}, f"{type(error).__name__}: {error}")
    return Database({each.name: each for each in found if not NOT_CHECKABLE.search(each.name)})


def _make_operator_subject(info: Any) -> Subject:
    # sample_inputs() would seed every accelerator for each sample, which costs more than all the rest.
    make, backward_dtypes = info.sample_inputs_func, info.supported_backward_dtypes

    def samples(dtype: torch.dtype) -> Iterator[Sample]:
        wants_gradient = info.supports_autograd and dtype.is_floating_point and dtype in backward_dtypes("cpu")
        for each in make(info, "cpu", dtype, wants_gradient):
            yield Sample((each.input, *each.args), each.kwargs, each.output_process_fn_grad)

    name, kind = ".".join(filter(None, [info.name, info.variant_test_name])), type(info).__name__
    smooth = functools.partial(info.gradcheck_wrapper, info.op)
    reference = getattr(info, "ref", None) if kind in WITH_PLAIN_REFERENCES else None
    return Subject(name, info.op, samples, info.supported_dtypes, info.decorators, smooth, reference, "Ufunc" in kind)


def _make_module_subjects(info: Any) -> Iterator[Subject]:
    make, dtypes = info.module_inputs_func, info.dtypes

    def samples(training: bool, dtype: torch.dtype) -> Iterator[Sample]:
        # Transformers and recurrent layers use different kernels when no gradient is needed.
        inputs = make(info, device="cpu", dtype=dtype, requires_grad=training, training=training)
        for each in spread([each for each in inputs if each.forward_input], MODULES_TO_BUILD):
            module = info.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
            module.to(dtype).train(training).requires_grad_(training)
            weights = dict([*module.named_parameters(), *module.named_buffers()])
            yield Sample((each.forward_input.args, each.forward_input.kwargs, module, weights), {})

    # A lazy module becomes the ordinary module after its first input.
    if issubclass(info.module_cls, torch.nn.modules.lazy.LazyModuleMixin):
        return
    for training in (True, False) if info.train_and_eval_differ else (True,):
        name = info.name if training else f"{info.name}.eval"
        yield Subject(name, _forward, functools.partial(samples, training), lambda _: dtypes, info.decorators, _forward)


def _forward(arguments: tuple[Any, ...], options: dict[str, Any], module: Any, weights: dict[str, Any]) -> Any:
    return torch.func.functional_call(module, weights, arguments, options)
