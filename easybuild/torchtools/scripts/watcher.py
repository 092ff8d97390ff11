"""A pytest plugin that watches a failed test run again, and prints the first routine or operator that goes wrong."""

from __future__ import annotations

import functools
import json
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import findings
from .audit import audit, in_other_dtypes
from .findings import Finding
from .invocation import HALVES, FaultyCopy, Invocation, calls_within, is_plain

# Their results are not unique, undefined, sparse, or say what the dtype is.
_NOT_TO_JUDGE = re.compile(r"nextafter|frexp|unique|histc|dense$|^to_sparse|svd|eig(vals)?$|ldl_factor")
_WITHOUT_VALUES = re.compile(r"empty|resize|^set$|^view")
_AFFIXES = re.compile(r"^(native|foreach|linalg|special)_|_(backward|forward|kernel|with_indices).*")
_CLOSE_LOOKS = 4
_ELEMENTS_TO_KEEP, _SECONDS_TO_LOOK_AGAIN = 2**25, 3
_examined: dict[Any, Finding] = {}
_looked_at_again: set[Any] = set()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    watcher = Watcher(item.name)
    with watcher:
        yield
    watcher.look_again()


class Watcher(TorchDispatchMode):
    def __init__(self, test: str) -> None:
        super().__init__()
        self._test = test
        self._looks: Counter[Any] = Counter()
        self._printed: set[str] = set()
        self._kept: dict[Any, Invocation] = {}
        self._room = _ELEMENTS_TO_KEEP

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        call = Invocation.of(operator, arguments, options)
        if finding := self._examine(call):
            self._print(finding)
            # A kernel for 16 bits may be coarse and yet not what the test fails of, so the watch goes on.
            if call.subject.dtype not in HALVES or finding["is_proven"]:
                pytest.fail(finding["summary"], pytrace=False)
        return call.run()

    def look_again(self) -> None:
        """If the test has shown nothing, look closely at its calls. What is wrong in every dtype only shows then."""
        end = time.monotonic() + _SECONDS_TO_LOOK_AGAIN
        # The rarest operators first: the common ones are those of the test's own comparisons.
        uses = Counter(call.operator for call in self._kept.values())
        for key, call in sorted(self._kept.items(), key=lambda item: uses[item[1].operator]):
            if self._printed or time.monotonic() > end:
                return
            _looked_at_again.add(key)
            with torch.no_grad():
                if finding := self._examine(call, closely=True):
                    self._print(finding)

    def _print(self, finding: Finding) -> None:
        if finding["summary"] not in self._printed:
            self._printed.add(finding["summary"])
            print(f"\nteststep finding: {json.dumps(finding)}", flush=True)

    def _keep(self, key: Any, call: Invocation) -> None:
        size = sum(each.numel() for each in call.tensors)
        if key not in self._kept and key not in _looked_at_again and size <= self._room:
            self._kept[key] = call.copied()
            self._room -= size

    def _examine(self, call: Invocation, closely: bool = False) -> Finding:
        """Find the innermost thing that goes wrong in a call."""
        if not (tensors := call.tensors):
            return None
        if finding := findings.of_routines_under(call):
            return finding
        if not _computes(call.operator, call.name) or not all(map(is_plain, tensors)):
            return None
        # A kernel may be wrong for some values only, which is worth a closer look at the operator of the test.
        closely = closely or _AFFIXES.sub("", call.name) in self._test
        key = (call.kind, torch.get_num_threads())
        self._looks[key] += closely
        try:
            if not closely:
                self._keep(key, call)
            if key not in _examined or (closely and self._looks[key] <= _CLOSE_LOOKS):
                # The test may turn warnings into errors, or count them.
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    _examined[key] = _examined.setdefault(key, None) or self._look_into(call, closely)
        except FaultyCopy as error:
            _examined[key] = findings.of_copying(call, error)
        return _examined[key]

    def _look_into(self, call: Invocation, closely: bool) -> Finding:
        # An infinity becomes the dtype's largest number.
        says_the_dtype = call.name == "nan_to_num" and bool(call.subject.isinf().any())
        can_be_judged = not (says_the_dtype or _NOT_TO_JUDGE.search(call.name))
        # From the inside out, since a wrong index from within may crash the kernel that goes on with it.
        if (closely or not can_be_judged) and (inner := self._first_within(call, closely)):
            return inner
        if not (found := can_be_judged and audit(call, closely)):
            return None
        # The second opinion may be the wrong one.
        within = [*calls_within(call), *(found.stands_on or calls_within(in_other_dtypes(call)))]
        return (
            findings.of_routines_under(call, findings.OTHER_PRECISION)
            or next(filter(None, (self._examine(each, closely=True) for each in within)), None)
            or findings.of_an_operator(call, found, within)
        )

    def _first_within(self, call: Invocation, closely: bool) -> Finding:
        found = [None]

        def is_wrong(inner: Invocation) -> Finding:
            found.append(self._examine(inner, closely))
            return found[-1]

        calls_within(call, until=is_wrong)
        return found[-1]


@functools.lru_cache(None)
def _computes(operator: Any, name: str) -> bool:
    """Whether it makes new values, and the same ones each time."""
    is_view = any(each.alias_info and not each.alias_info.is_write for each in operator._schema.returns)
    # Attention is only random with dropout, and then shaking its inputs shows it to be beyond judging.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in name
    is_excepted = is_view or is_random or torch.Tag.inplace_view in operator.tags
    return operator.namespace == "aten" and not (is_excepted or _WITHOUT_VALUES.search(name))
