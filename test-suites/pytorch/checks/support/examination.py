"""Compares an operator or a module with references, on PyTorch's own samples in many dtypes, layouts and sizes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest
import torch
from tables.samples import COMPOSITE, FIXED_LAYOUT, KNOWN_DEFECTS, NOT_BY_DIFFERENCES, NOT_ENLARGEABLE, WITH_INDICES
from torch.utils._python_dispatch import TorchDispatchMode

from support.batching import call_now
from support.databases import Subject
from support.disagreement import find_disagreement
from support.dtypes import HALVES, INEXACT, name_dtype
from support.layouts import differs_from_contiguous, threads
from support.references import (
    Compute,
    Results,
    cache_for_sample,
    compute_results,
    compute_with_numpy,
    fetch_results,
    make_slope_functions,
    start_results,
)
from support.samples import Sample, count_elements, enlarge, spread

WIDER = {
    **dict.fromkeys((*HALVES, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
    **dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
}
# Sizes with a partial last vector, with whole vectors, and large enough for threads.
SIZES = ((200, False), (1000, True), (2**15, False))
OTHER_LAYOUTS = ("contiguous", "strided", "channels_last")
# These errors mean that the GPU, its libraries or its compiler failed, not that the inputs were rejected.
GPU_FAILURE = re.compile(
    r"(CUDA|HIP|CUDA driver) error|(nvrtc|hiprtc)\b|no kernel image|out of memory|ALLOC_FAILED"
    r"|(CUBLAS|CUDNN|CUSOLVER|CUSPARSE|CUFFT)\w*_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED|ARCH_MISMATCH)"
)
UNSUPPORTED = re.compile("NOT_SUPPORTED|not supported|INVALID_VALUE")


class _RandomnessDetector(TorchDispatchMode):
    is_random = False

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.is_random |= torch.Tag.nondeterministic_seeded in operator.tags
        return operator(*arguments, **options or {})


def _is_ordinary(tensor: torch.Tensor) -> bool:
    is_inexact = tensor.dtype in INEXACT and tensor.layout == torch.strided
    return 0 < tensor.numel() < 2**16 and not (is_inexact and tensor.detach().abs().nan_to_num(0).max() > 500)


def _changes_layout(layout: str, sample: Sample) -> bool:
    if layout == "contiguous":
        return sample.is_dense and not all(each.is_contiguous() for each in sample.tensors)
    return differs_from_contiguous(layout, sample.tensors[:1])


def _convert_all(dtype: torch.dtype, source: torch.dtype, samples: Sequence[Sample]) -> list[Sample]:
    return [each.converted({source: dtype}) for each in samples]


class Examination:
    def __init__(self, subject: Subject, device: str) -> None:
        self.subject, self.name, self.device = subject, subject.name, device
        self.on_cpu = set(subject.dtypes("cpu"))
        self.dtypes = set(subject.dtypes(device)) & self.on_cpu
        self.has_layouts = not FIXED_LAYOUT.search(self.name) and self._passes_upstream("test_noncontiguous_samples")
        if device != "cpu" and subject.is_elementwise:
            # Many of these compile a kernel for each dtype and layout, which is slow. Our tables cover the rest.
            self.dtypes &= {torch.float32, *HALVES} if torch.float32 in self.dtypes else {torch.int32}
            self.has_layouts = False
        self.failures: list[str] = []
        self.refusals: list[str] = []
        self.checked = 0

    def has_samples(self) -> bool:
        return bool(self._pick_samples(torch.float32, 1, among=8))

    def check(self) -> None:
        with threads(1):
            self._check_floats()
            self._check_complex()
            self._check_integers()
        if self.failures:
            pytest.fail("\n".join(self.failures[:8]), pytrace=False)
        if not self.checked:
            pytest.skip(f"no sample can be checked: {(self.refusals or ['there is none for our dtypes'])[0]}")

    def _check_floats(self) -> None:
        if torch.float32 not in self.dtypes:
            return
        small = self._pick_samples(torch.float32, 14, among=300)
        grown = self._enlarge(small, SIZES, 2)
        middle, large = (
            [each for each in grown if (count_elements(each.tensors) > 2**15) == it] for it in (False, True)
        )
        images = [each for each in (*small, *middle) if differs_from_contiguous("channels_last", each.tensors[:1])]
        varied = [*spread(small, 3), *middle[:1], *spread(images, 2)]
        self._compare_with_wider([each for each in (*small, *middle) if not _is_among(each, varied)], torch.float32)
        self._compare_with_wider(varied, torch.float32, OTHER_LAYOUTS)
        with threads(4):
            self._compare_with_wider(large[:1], torch.float32)
        for dtype in HALVES:
            self._compare_with_wider(_convert_all(dtype, torch.float32, varied), dtype, OTHER_LAYOUTS)
            self._compare_with_wider(_convert_all(dtype, torch.float32, [*small[-2:], *middle[1:2], *large[:1]]), dtype)
        self._compare_with_wider(_convert_all(torch.float64, torch.float32, varied[1:]), torch.float64, OTHER_LAYOUTS)
        if self.device == "cpu" and torch.float64 in self.dtypes:
            self._check_in_double(
                _convert_all(torch.float64, torch.float32, [each for each in spread(small, 4) if each.is_dense])
            )

    def _check_complex(self) -> None:
        samples = self._pick_few(torch.complex64)
        self._compare_with_wider(samples, torch.complex64, OTHER_LAYOUTS)
        self._compare_with_wider(
            _convert_all(torch.complex128, torch.complex64, samples[-2:]), torch.complex128, OTHER_LAYOUTS
        )
        if torch.complex32 in self.dtypes:
            self._check_complex_halves(samples)

    def _check_complex_halves(self, samples: Sequence[Sample]) -> None:
        """Check complex32. Few operators support it, so vary the samples in complex64 and round before the call."""

        def computed_in(dtype: torch.dtype, device: str, sample: Sample) -> Results:
            rounded = sample.converted({torch.complex64: torch.complex32})
            return compute_results(self.subject.call, rounded.converted({torch.complex32: dtype}, device))

        ways = [
            functools.partial(computed_in, *each)
            for each in ((torch.complex32, self.device), (torch.complex128, "cpu"))
        ]
        for sample in samples:
            self._compare(sample, torch.float16, "complex128", lambda: ways, "complex")

    def _check_integers(self) -> None:
        signed = self._pick_few(torch.int32)
        self._compare_with_wider(signed, torch.int32, OTHER_LAYOUTS)
        self._compare_with_wider(
            _convert_all(torch.int64, torch.int32, signed[-2:]) or self._pick_few(torch.int64),
            torch.int64,
            OTHER_LAYOUTS,
        )
        # Inside a composite operator, narrow integers overflow, and sums of booleans saturate.
        if not COMPOSITE.search(self.name):
            for dtype in (torch.int8, torch.int16):
                self._compare_with_wider(_convert_all(dtype, torch.int32, signed), dtype)
            self._compare_with_wider(self._pick_few(torch.uint8), torch.uint8)
            # A boolean tensor is a mask if there are other operands.
            truths = [each.with_tensors(_replace_all_false) for each in self._pick_few(torch.bool)]
            self._compare_with_wider(
                [each for each in truths if self.subject.is_elementwise or _has_no_mask(each)], torch.bool
            )

    def _pick_few(self, dtype: torch.dtype) -> list[Sample]:
        small = self._pick_samples(dtype, 4, among=16) if dtype in self.dtypes else []
        return [*small, *self._enlarge(small, SIZES[:2], 1)]

    def _check_in_double(self, samples: Sequence[Sample]) -> None:
        """Compare with NumPy and with finite differences. This finds errors that affect every dtype."""
        subject = self.subject
        has_reference = subject.numpy_call and self._passes_upstream("test_numpy_ref", "test_reference_numerics_normal")
        has_slopes = not NOT_BY_DIFFERENCES.search(self.name) and self._passes_upstream("test_fn_grad", "test_grad")
        for sample in samples:
            if has_reference:
                ways = (
                    functools.partial(compute_results, subject.call),
                    functools.partial(compute_with_numpy, subject.numpy_call),
                )
                self._compare(sample, torch.float64, "NumPy", lambda ways=ways: ways)
            if has_slopes and any(each.requires_grad for each in sample.tensors):
                differences = functools.partial(make_slope_functions, subject.smooth_call, sample)
                self._compare(sample, torch.float64, "finite differences", differences)

    def _compare_with_wider(self, samples: Sequence[Sample], dtype: torch.dtype, layouts: Sequence[str] = ()) -> None:
        """Compare with a wider dtype. The reference is contiguous and on the CPU, so it checks the widest too."""
        if dtype not in self.dtypes:
            return
        layouts = layouts if self.has_layouts else ()
        wider = self._choose_wider(dtype)
        name = name_dtype(wider.get(dtype, dtype)) + ("" if self.device == "cpu" else " on the CPU")
        # Check the sample's own layout too, unless that would compare a computation with itself.
        plain = [""] if dtype in wider or self.device != "cpu" else []
        cases = []
        for sample in samples:
            reference = cache_for_sample(
                sample, lambda sample: compute_results(self.subject.call, sample.converted(wider))
            )
            for layout in (*plain, *(each for each in layouts if _changes_layout(each, sample))):
                if not KNOWN_DEFECTS.search(self._name_case(dtype, layout, name)):
                    cases.append((sample, layout, (self._start_in(layout, sample, reference), reference)))
        for sample, layout, ways in cases:
            self._compare(sample, dtype, name, lambda ways=ways: ways, layout)

    def _choose_wider(self, dtype: torch.dtype) -> dict[torch.dtype, torch.dtype]:
        if dtype == torch.int64 and torch.int32 not in self.dtypes and torch.float64 in self.on_cpu:
            return {dtype: torch.float64}
        if WIDER.get(dtype, dtype) not in self.on_cpu:
            return dict.fromkeys(HALVES, torch.float32)
        # Masks and indices keep their dtype, unless that is the one to be checked.
        return {each: WIDER[each] for each in WIDER if each in INEXACT or each == dtype}

    def _compute_in(self, layout: str, sample: Sample) -> Results:
        return compute_results(self.subject.call, sample.converted({}, self.device, layout))

    def _start_in(self, layout: str, sample: Sample, reference: Compute) -> Compute:
        """Return how to compute results in the layout. A GPU starts on those of this sample now."""
        compute = functools.partial(self._compute_in, layout)
        if self.device == "cpu":
            return compute

        def start() -> Results:
            reference(sample)  # A sample that the CPU refuses may crash a GPU's kernel.
            return start_results(self.subject.call, sample.converted({}, self.device, layout))

        started = call_now(start)
        return lambda other: fetch_results(started()) if other is sample else compute(other)

    def _name_case(self, dtype: torch.dtype, layout: str, reference_name: str) -> str:
        return f"{self.name} ({', '.join(filter(None, [name_dtype(dtype), layout]))}) against {reference_name}"

    def _compare(
        self,
        sample: Sample,
        dtype: torch.dtype,
        reference_name: str,
        ways: Callable[[], Sequence[Compute]],
        layout: str = "",
    ) -> None:
        case = self._name_case(dtype, layout, reference_name)
        if KNOWN_DEFECTS.search(case):
            return
        try:
            redraw = Sample.shrunk if NOT_ENLARGEABLE.search(self.name) else Sample.redrawn
            found = find_disagreement(sample, *ways(), dtype, redraw)
        except Exception as error:
            if GPU_FAILURE.search(str(error)) and not UNSUPPORTED.search(str(error)):
                raise AssertionError(f"{case}, for ({sample.describe()}): {error}") from error
            # The database lists a dtype if any sample supports it, and our variants may be invalid.
            self._note_refusal(error)
            return
        self.checked += 1
        if found and self._is_repeatable(sample):
            self.failures.append(f"{case}, for ({sample.describe()}): {found}")

    def _note_refusal(self, error: Exception) -> None:
        self.refusals.append(f"{type(error).__name__}: {str(error)[:200]}")

    def _passes_upstream(self, *tests: str) -> bool:
        return self.subject.passes_upstream(self.device, *tests)

    def _pick_samples(self, dtype: torch.dtype, count: int, among: int) -> list[Sample]:
        torch.default_generator.manual_seed(0)
        try:
            found = list(itertools.islice(self.subject.samples(dtype), among))
        except Exception as error:
            # For example, linear algebra samples in a build without LAPACK. Another check reports that.
            self._note_refusal(error)
            return []
        found = [each for each in found if each.options.get("sorted", True)]
        # Skip extreme values, which our tables cover.
        chosen = spread([each for each in spread(found, 2 * count) if all(map(_is_ordinary, each.tensors))], count)
        # Kernels have a separate loop for less than one vector, so include a tiny sample.
        tiny = (each for each in found if count_elements(each.tensors) < 16 and all(map(_is_ordinary, each.tensors)))
        if any(count_elements(each.tensors) < 16 for each in chosen):
            return chosen
        return [*itertools.islice(tiny, 1), *chosen]

    def _is_repeatable(self, sample: Sample) -> bool:
        copy = sample.converted({})
        try:
            with _RandomnessDetector() as detector:
                self.subject.call(*copy.arguments, **copy.options)
        except Exception:
            return True
        return not detector.is_random

    def _enlarge(self, samples: Sequence[Sample], sizes: Sequence[tuple[int, bool]], count: int) -> list[Sample]:
        if NOT_ENLARGEABLE.search(self.name):
            return []
        return list(itertools.chain(*itertools.islice(filter(None, self._generate_enlarged(samples, sizes)), count)))

    def _generate_enlarged(
        self, samples: Sequence[Sample], sizes: Sequence[tuple[int, bool]]
    ) -> Iterator[list[Sample]]:
        # Kernels do not always check that offsets, lengths or pivots fit the other operands.
        takes_any_integers = WITH_INDICES.search(self.name)
        for sample in sorted(samples, key=lambda each: -count_elements(each.tensors))[:4]:
            tensors = sample.tensors
            is_safe = takes_any_integers or len(tensors) == 1 or all(each.dtype in INEXACT for each in tensors)
            if (is_safe or self.subject.is_elementwise) and sample.is_dense and tensors and tensors[0].dim():
                yield enlarge(sample.converted({}), self.subject.call, sizes)


def _is_among(sample: Sample, samples: Sequence[Sample]) -> bool:
    return any(sample is each for each in samples)


def _has_no_mask(sample: Sample) -> bool:
    return sum(each.dtype == torch.bool for each in sample.tensors) == 1


def _replace_all_false(tensor: torch.Tensor) -> torch.Tensor:
    """Replace an all-false tensor by a mixed one. Samples are all false if the operator's domain ends below one."""
    is_all_false = tensor.dtype == torch.bool and tensor.layout == torch.strided and not tensor.any()
    return (torch.arange(tensor.numel()) % 3 != 1).view(tensor.shape) if is_all_false else tensor
