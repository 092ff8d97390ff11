"""Holds an operator or a module against witnesses, on PyTorch's own samples in many dtypes, layouts and sizes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest
import torch
from tables.samples import COMPOSITE, NOT_BY_DIFFERENCES, NOT_TO_ENLARGE, NOT_TO_LAY_OUT, SPARED, WITH_INDICES
from torch.utils._python_dispatch import TorchDispatchMode

from support.databases import Subject
from support.disagreement import disagreement
from support.dtypes import HALVES, INEXACT, name_of
from support.layouts import differs_from_contiguous, threads
from support.samples import Sample, enlarged, size_of, spread
from support.witnesses import Compute, Results, by_numpy, computed, remembering, slopes

WIDER = {
    **dict.fromkeys((*HALVES, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
    **dict.fromkeys((torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64),
}
# With a tail, in whole vectors, and enough for threads.
SIZES = ((200, False), (1000, True), (2**15, False))
OTHER_LAYOUTS = ("contiguous", "strided", "channels_last")
# Unlike a refusal of the inputs, these say that the GPU, its libraries or its compiler have failed.
BREAKDOWN = re.compile(
    r"(CUDA|HIP|CUDA driver) error|(nvrtc|hiprtc)\b|no kernel image"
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


def _is_another(layout: str, sample: Sample) -> bool:
    if layout == "contiguous":
        return sample.is_dense and not all(each.is_contiguous() for each in sample.tensors)
    return differs_from_contiguous(layout, sample.tensors[:1])


def _as(dtype: torch.dtype, source: torch.dtype, samples: Sequence[Sample]) -> list[Sample]:
    return [each.converted({source: dtype}) for each in samples]


class Examination:
    def __init__(self, subject: Subject, device: str) -> None:
        self.subject, self.name, self.device = subject, subject.name, device
        self.on_cpu = set(subject.dtypes("cpu"))
        self.dtypes = set(subject.dtypes(device)) & self.on_cpu
        self.has_layouts = not NOT_TO_LAY_OUT.search(self.name) and self._passes_upstream("test_noncontiguous_samples")
        if device != "cpu" and subject.is_elementwise:
            # Many of these compile a kernel for each dtype and layout, which takes a second. The tables have more.
            self.dtypes &= {torch.float32, *HALVES} if torch.float32 in self.dtypes else {torch.int32}
            self.has_layouts = False
        self.failures: list[str] = []
        self.refusals: list[str] = []
        self.judged = 0

    def has_samples(self) -> bool:
        return bool(self._samples(torch.float32, 1, among=8))

    def check(self) -> None:
        with threads(1):
            self._check_floats()
            self._check_complex()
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
        images = [each for each in (*small, *middle) if differs_from_contiguous("channels_last", each.tensors[:1])]
        varied = [*spread(small, 3), *middle[:1], *spread(images, 2)]
        self._against_wider([each for each in (*small, *middle) if not _is_among(each, varied)], torch.float32)
        self._against_wider(varied, torch.float32, OTHER_LAYOUTS)
        with threads(4):
            self._against_wider(large[:1], torch.float32)
        for dtype in HALVES:
            self._against_wider(_as(dtype, torch.float32, varied), dtype, OTHER_LAYOUTS)
            self._against_wider(_as(dtype, torch.float32, [*small[-2:], *middle[1:2], *large[:1]]), dtype)
        self._against_wider(_as(torch.float64, torch.float32, varied[1:]), torch.float64, OTHER_LAYOUTS)
        if self.device == "cpu" and torch.float64 in self.dtypes:
            self._in_double(_as(torch.float64, torch.float32, [each for each in spread(small, 4) if each.is_dense]))

    def _check_complex(self) -> None:
        samples = self._few(torch.complex64)
        self._against_wider(samples, torch.complex64, OTHER_LAYOUTS)
        self._against_wider(_as(torch.complex128, torch.complex64, samples[-2:]), torch.complex128, OTHER_LAYOUTS)
        if torch.complex32 in self.dtypes:
            self._in_complex_halves(samples)

    def _in_complex_halves(self, samples: Sequence[Sample]) -> None:
        """Few operators take these, so the samples are varied in complex64 and rounded just before the call."""

        def computed_in(dtype: torch.dtype, device: str, sample: Sample) -> Results:
            rounded = sample.converted({torch.complex64: torch.complex32})
            return computed(self.subject.call, rounded.converted({torch.complex32: dtype}, device))

        ways = [
            functools.partial(computed_in, *each)
            for each in ((torch.complex32, self.device), (torch.complex128, "cpu"))
        ]
        for sample in samples:
            self._judge(sample, torch.float16, "complex128", lambda: ways, "complex")

    def _check_integers(self) -> None:
        signed = self._few(torch.int32)
        self._against_wider(signed, torch.int32, OTHER_LAYOUTS)
        self._against_wider(
            _as(torch.int64, torch.int32, signed[-2:]) or self._few(torch.int64), torch.int64, OTHER_LAYOUTS
        )
        # Within a composite operator, the narrow ones overflow, and truth values do not add up.
        if not COMPOSITE.search(self.name):
            for dtype in (torch.int8, torch.int16):
                self._against_wider(_as(dtype, torch.int32, signed), dtype)
            self._against_wider(self._few(torch.uint8), torch.uint8)
            # Beside other operands, truth values are masks.
            truths = [each.with_tensors(_not_all_false) for each in self._few(torch.bool)]
            self._against_wider(
                [each for each in truths if self.subject.is_elementwise or _has_no_mask(each)], torch.bool
            )

    def _few(self, dtype: torch.dtype) -> list[Sample]:
        small = self._samples(dtype, 4, among=16) if dtype in self.dtypes else []
        return [*small, *self._enlarged(small, SIZES[:2], 1)]

    def _in_double(self, samples: Sequence[Sample]) -> None:
        """Find what is wrong in every dtype alike."""
        subject = self.subject
        has_reference = subject.numpy_call and self._passes_upstream("test_numpy_ref", "test_reference_numerics_normal")
        has_slopes = not NOT_BY_DIFFERENCES.search(self.name) and self._passes_upstream("test_fn_grad", "test_grad")
        for sample in samples:
            if has_reference:
                ways = functools.partial(computed, subject.call), functools.partial(by_numpy, subject.numpy_call)
                self._judge(sample, torch.float64, "NumPy", lambda ways=ways: ways)
            if has_slopes and any(each.requires_grad for each in sample.tensors):
                differences = functools.partial(slopes, subject.smooth_call, sample)
                self._judge(sample, torch.float64, "finite differences", differences)

    def _against_wider(self, samples: Sequence[Sample], dtype: torch.dtype, layouts: Sequence[str] = ()) -> None:
        """The witness is contiguous and on the CPU, so it also serves for the widest dtypes elsewhere."""
        if dtype not in self.dtypes:
            return
        layouts = layouts if self.has_layouts else ()
        wider = self._wider_than(dtype)
        name = f"{name_of(wider.get(dtype, dtype))}{' on the CPU' * (self.device != 'cpu')}"
        plain = [""] * (dtype in wider or self.device != "cpu")
        for sample in samples:
            witness = remembering(sample, lambda sample: computed(self.subject.call, sample.converted(wider)))
            for layout in (*plain, *(each for each in layouts if _is_another(each, sample))):
                ways = functools.partial(self._computed_in, layout), witness
                self._judge(sample, dtype, name, lambda ways=ways: ways, layout)

    def _wider_than(self, dtype: torch.dtype) -> dict[torch.dtype, torch.dtype]:
        if dtype == torch.int64 and torch.int32 not in self.dtypes and torch.float64 in self.on_cpu:
            return {dtype: torch.float64}
        if WIDER.get(dtype, dtype) not in self.on_cpu:
            return dict.fromkeys(HALVES, torch.float32)
        # Masks and indices keep their dtype, unless that is the one to be checked.
        return {each: WIDER[each] for each in WIDER if each in INEXACT or each == dtype}

    def _computed_in(self, layout: str, sample: Sample) -> Results:
        return computed(self.subject.call, sample.converted({}, self.device, layout))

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
            if BREAKDOWN.search(str(error)) and not UNSUPPORTED.search(str(error)):
                raise AssertionError(f"{case}, for ({sample.describe()}): {error}") from error
            # The database lists a dtype if any one sample works with it, and our variants need not be valid.
            self._note_refusal(error)
            return
        self.judged += 1
        if found and self._is_repeatable(sample):
            self.failures.append(f"{case}, for ({sample.describe()}): {found}")

    def _note_refusal(self, error: Exception) -> None:
        self.refusals.append(f"{type(error).__name__}: {str(error)[:200]}")

    def _passes_upstream(self, *tests: str) -> bool:
        return self.subject.passes_upstream(self.device, *tests)

    def _samples(self, dtype: torch.dtype, count: int, among: int) -> list[Sample]:
        torch.default_generator.manual_seed(0)
        try:
            found = list(itertools.islice(self.subject.samples(dtype), among))
        except Exception as error:
            # Such as those of linear algebra in a build without LAPACK, which is for another check to report.
            self._note_refusal(error)
            return []
        found = [each for each in found if each.options.get("sorted", True)]
        # The tables have the extreme values.
        chosen = spread([each for each in spread(found, 2 * count) if all(map(_is_ordinary, each.tensors))], count)
        # Kernels have a loop of their own for less than one vector.
        tiny = (each for each in found if size_of(each.tensors) < 16 and all(map(_is_ordinary, each.tensors)))
        has_tiny = any(size_of(each.tensors) < 16 for each in chosen)
        return [*itertools.islice(tiny, not has_tiny), *chosen]

    def _is_repeatable(self, sample: Sample) -> bool:
        copy = sample.converted({})
        try:
            with _RandomnessDetector() as detector:
                self.subject.call(*copy.arguments, **copy.options)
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
            if (is_safe or self.subject.is_elementwise) and sample.is_dense and tensors and tensors[0].dim():
                yield enlarged(sample.converted({}), self.subject.call, sizes)


def _is_among(sample: Sample, samples: Sequence[Sample]) -> bool:
    return any(sample is each for each in samples)


def _has_no_mask(sample: Sample) -> bool:
    return sum(each.dtype == torch.bool for each in sample.tensors) == 1


def _not_all_false(tensor: torch.Tensor) -> torch.Tensor:
    """A domain that ends below one leaves a sample nothing else."""
    is_all_false = tensor.dtype == torch.bool and tensor.layout == torch.strided and not tensor.any()
    return (torch.arange(tensor.numel()) % 3 != 1).view(tensor.shape) if is_all_false else tensor
