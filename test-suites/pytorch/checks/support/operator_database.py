"""Checks one entry of PyTorch's own database of operators, torch.testing._internal's op_db."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest
import torch
from tables.samples import COMPOSITE, NOT_TO_ENLARGE, NOT_TO_JUDGE, SPARED, WITH_INDICES
from torch.utils._python_dispatch import TorchDispatchMode

from support.disagreement import disagreement
from support.dtypes import HALVES, INEXACT, name_of
from support.layouts import threads
from support.samples import Sample, enlarged, size_of, spread
from support.witnesses import Compute, by_numpy, computed, slopes

WIDER = {
    **dict.fromkeys((*HALVES, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
    **dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
}
# With a tail, in whole vectors, and enough for threads.
SIZES = ((200, False), (1000, True), (2**15, False))
# The references of the other kinds take other arguments than the operator.
WITH_PLAIN_REFERENCES = ("OpInfo", "UnaryUfuncInfo", "BinaryUfuncInfo")
API = (
    "op",
    "name",
    "variant_test_name",
    "sample_inputs_func",
    "supported_dtypes",
    "supported_backward_dtypes",
    "supports_autograd",
    "decorators",
    "gradcheck_wrapper",
)


@functools.cache
def load() -> tuple[dict[str, Any], str]:
    """The entries by name, or why there are none. Any release may change this private API."""
    try:
        entries = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
        for attribute in API:
            getattr(entries[0], attribute)
    except Exception as error:
        return {}, f"{type(error).__name__}: {error}"
    named = {".".join(filter(None, [each.name, each.variant_test_name])): each for each in entries}
    return {name: each for name, each in named.items() if not NOT_TO_JUDGE.search(name)}, ""


class _RandomnessDetector(TorchDispatchMode):
    is_random = False

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.is_random |= torch.Tag.nondeterministic_seeded in operator.tags
        return operator(*arguments, **options or {})


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_inexact = tensor.dtype in INEXACT and tensor.layout == torch.strided
    return 0 < tensor.numel() < 2**16 and not (is_inexact and tensor.detach().abs().nan_to_num(0).max() > 500)


class Entry:
    def __init__(self, name: str, device: str) -> None:
        self.name, self.device, self.info = name, device, load()[0][name]
        self.dtypes = set(self.info.supported_dtypes(device)) & set(self.info.supported_dtypes("cpu"))
        self.call = functools.partial(self.info.gradcheck_wrapper, self.info.op)
        self.is_ufunc = "Ufunc" in type(self.info).__name__
        self.failures: list[str] = []
        self.refusals: list[str] = []
        self.judged = 0

    def has_samples(self) -> bool:
        return bool(self._samples(torch.float32, 1, among=8))

    def check(self) -> None:
        with threads(1):
            self._check_floats()
            self._against_wider(self._few(torch.complex64), torch.complex64)
            self._check_integers()
        if self.failures:
            pytest.fail("\n".join(self.failures[:8]), pytrace=False)
        if not self.judged:
            pytest.skip(f"none of its samples can be judged: {(self.refusals or ['it has none for our dtypes'])[0]}")

    def _check_floats(self) -> None:
        if torch.float32 not in self.dtypes:
            return
        small = self._samples(torch.float32, 14, among=300)
        grown = self._enlarged(small, SIZES, 2)
        middle, large = ([each for each in grown if (size_of(each.tensors) > 2**15) == it] for it in (False, True))
        self._against_wider([*small, *middle], torch.float32)
        with threads(4):
            self._against_wider(large[:1], torch.float32)
        for dtype in self.dtypes & set(HALVES):
            rounded = [each.converted({torch.float32: dtype}) for each in (*spread(small, 3), *middle[:2], *large[:1])]
            self._against_wider(rounded, dtype)
        if self._passes_upstream("test_noncontiguous_samples"):
            chosen = [*spread(small, 3), *middle[:1]]
            self._against_wider(chosen, torch.float32, "strided")
            images = [each for each in (*small, *middle) if each.tensors and each.tensors[0].dim() in (4, 5)]
            self._against_wider(spread(images, 3), torch.float32, "channels_last")
        if self.device == "cpu" and torch.float64 in self.dtypes:
            self._in_double(
                [each.converted({torch.float32: torch.float64}) for each in spread(small, 4) if each.is_dense]
            )

    def _check_integers(self) -> None:
        signed = self._few(torch.int32)
        self._against_wider(signed, torch.int32)
        self._against_wider(signed[-1:], torch.int32, "strided")
        # Within a composite operator, the narrow ones overflow, and truth values do not add up.
        if not COMPOSITE.search(self.name):
            for dtype in self.dtypes & {torch.int8, torch.int16}:
                self._against_wider([each.converted({torch.int32: dtype}) for each in signed[1:]], dtype)
            for dtype in (torch.uint8, torch.bool):
                # Beside other operands, these two are masks.
                self._against_wider(
                    [each for each in self._few(dtype) if self.is_ufunc or len(each.tensors) == 1], dtype
                )

    def _few(self, dtype: torch.dtype) -> list[Sample]:
        small = self._samples(dtype, 3, among=16) if dtype in self.dtypes else []
        return [*small, *self._enlarged(small, SIZES[:2], 1)]

    def _in_double(self, samples: Sequence[Sample]) -> None:
        """Find what is wrong in every dtype alike."""
        reference = getattr(self.info, "ref", None) if type(self.info).__name__ in WITH_PLAIN_REFERENCES else None
        has_reference = reference and self._passes_upstream("test_numpy_ref", "test_reference_numerics_normal")
        for sample in samples:
            if has_reference:
                ways = functools.partial(computed, self.info.op), functools.partial(by_numpy, reference)
                self._judge(sample, torch.float64, "NumPy", lambda ways=ways: ways)
            if self._passes_upstream("test_fn_grad") and any(each.requires_grad for each in sample.tensors):
                self._judge(sample, torch.float64, "finite differences", functools.partial(slopes, self.call, sample))

    def _against_wider(self, samples: Sequence[Sample], dtype: torch.dtype, layout: str = "") -> None:
        # Masks and indices keep their dtype, unless that is the one to be checked.
        wider = {dtype: WIDER[dtype], **({each: WIDER[each] for each in WIDER if each in INEXACT})}
        if WIDER[dtype] not in self.info.supported_dtypes("cpu"):
            wider = dict.fromkeys(HALVES, torch.float32)
        witness = f"{name_of(wider.get(dtype, dtype))}{' on the CPU' * (self.device != 'cpu')}"
        if self.device != "cpu" and not self._passes_upstream("test_compare_cpu"):
            return
        ways = (
            lambda sample: computed(self.info.op, sample.converted({}, self.device, layout)),
            lambda sample: computed(self.info.op, sample.converted(wider)),
        )
        for sample in samples:
            self._judge(sample, dtype, witness, lambda: ways, layout)

    def _judge(
        self, sample: Sample, dtype: torch.dtype, witness: str, ways: Callable[[], Sequence[Compute]], layout: str = ""
    ) -> None:
        case = f"{self.name} ({', '.join(filter(None, [name_of(dtype), layout]))}) against {witness}"
        if SPARED.search(case):
            return
        try:
            redraw = Sample.shrunk if NOT_TO_ENLARGE.search(self.name) else Sample.redrawn
            found = disagreement(sample, *ways(), dtype, redraw)
        except Exception as error:
            # The database lists a dtype if any one sample works with it, and our variants need not be valid.
            self.refusals.append(f"{type(error).__name__}: {str(error)[:200]}")
            return
        self.judged += 1
        if found and self._is_repeatable(sample):
            self.failures.append(f"{case}, for ({sample.describe()}): {found}")

    def _passes_upstream(self, *tests: str) -> bool:
        """Whether PyTorch expects these tests of its own to pass, in this version and on this device."""
        return not any(
            getattr(each, "test_name", "") in tests
            and each.active_if
            and each.device_type in (None, self.device)
            and not all("Override" in type(decorator).__name__ for decorator in each.decorators)
            for each in self.info.decorators
        )

    def _samples(self, dtype: torch.dtype, count: int, among: int) -> list[Sample]:
        torch.default_generator.manual_seed(0)
        wants_gradient = self.info.supports_autograd and dtype in self.info.supported_backward_dtypes("cpu")
        try:
            # sample_inputs() would seed every accelerator for each sample, which costs more than all the rest.
            inputs = self.info.sample_inputs_func(self.info, "cpu", dtype, wants_gradient and dtype.is_floating_point)
            found = [
                Sample((each.input, *each.args), each.kwargs, each.output_process_fn_grad)
                for each in itertools.islice(inputs, among)
            ]
        except Exception as error:
            # Such as those of linear algebra in a build without LAPACK, which is for another check to report.
            self.refusals.append(f"{type(error).__name__}: {str(error)[:200]}")
            return []
        found = [each for each in found if each.options.get("sorted", True)]
        # The tables have the extreme values.
        return [each for each in spread(found, count + 2) if all(map(_is_ordinary, each.tensors))][:count]

    def _is_repeatable(self, sample: Sample) -> bool:
        copy = sample.converted({})
        try:
            with _RandomnessDetector() as detector:
                self.info.op(*copy.arguments, **copy.options)
        except Exception:
            return True
        return not detector.is_random

    def _enlarged(self, samples: Sequence[Sample], sizes: Sequence[tuple[int, bool]], count: int) -> list[Sample]:
        if NOT_TO_ENLARGE.search(self.name):
            return []
        return list(itertools.chain(*itertools.islice(filter(None, self._growths(samples, sizes)), count)))

    def _growths(self, samples: Sequence[Sample], sizes: Sequence[tuple[int, bool]]) -> Iterator[list[Sample]]:
        # Kernels do not always check that offsets, lengths or pivots fit the other operands.
        takes_any_integers = WITH_INDICES.search(self.name)
        for sample in sorted(samples, key=lambda each: -size_of(each.tensors))[:4]:
            tensors = sample.tensors
            is_safe = takes_any_integers or len(tensors) == 1 or all(each.dtype in INEXACT for each in tensors)
            if (is_safe or self.is_ufunc) and sample.is_dense and tensors and tensors[0].dim():
                yield enlarged(sample.converted({}), self.info.op, sizes)
