import json
import re
import string
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from easybuild.teststep.causes.conclusions import derive_causes
from easybuild.teststep.causes.diagnosis import _can_explain, diagnose_messages
from easybuild.teststep.causes.origins import Origin, Origins, read_origins
from easybuild.teststep.causes.suspects import UNEXPLAINED, Suspect, find_suspects
from easybuild.teststep.causes.symptoms import FINDING, Symptom
from easybuild.teststep.journal.entries import Cause
from easybuild.teststep.reports.causes import complete_causes
from easybuild.teststep.results import Result
from easybuild.torchtools.suites.adapter import PyTorch

SHIPPED = PyTorch().load_knowledge()
MESSAGES = ("", "KeyError: 3", "KeyError: 4", "Tensor-likes are not close!", "Failed: gloo was not built, but")


@pytest.mark.parametrize("known", SHIPPED.causes, ids=lambda known: known.summary[:40])
def test_a_known_cause_has_a_signature_its_groups_and_its_patch(known):
    assert known.message or known.finding
    groups = {name for pattern in (known.test, known.message, known.finding) for name in re.compile(pattern).groupindex}
    texts = (known.summary, known.advice, *known.shows)
    assert {name for text in texts for _, name, _, _ in string.Formatter().parse(text) if name} <= groups
    assert not known.patch or Path(sys.prefix, "easybuild/easyconfigs/p/PyTorch", known.patch).is_file()
    assert "--waive" not in known.advice or "was not built" in known.message


def test_the_statements_of_the_experiments_are_python():
    statements = [each.statement for each in SHIPPED.experiments if each.statement]
    assert statements
    assert all(compile(statement, "causes.yml", "exec") for statement in statements)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(MESSAGES), max_size=12), st.lists(st.sets(st.integers(0, 14)), max_size=3))
def test_each_failure_is_in_exactly_one_cause(messages, earlier):
    failures = [Result(f"a.py::test_{n}", "a", "failed", message=message) for n, message in enumerate(messages)]
    stale = [Cause("Earlier.", tests=tuple(f"a.py::test_{n}" for n in numbers)) for numbers in earlier]
    causes = complete_causes([*diagnose_messages(failures[::2], SHIPPED), *stale], failures)
    assert sorted(test for cause in causes for test in cause.tests) == sorted(each.id for each in failures)
    sizes = [len(cause.tests) for cause in causes]
    assert sizes == sorted(sizes, reverse=True)
    assert 0 not in sizes


def test_without_evidence_only_what_the_failures_share_is_said():
    names = ("TestA::test_sign_cpu_uint8", "TestB::test_large_sign_cpu_uint8")
    failures = [Result(f"test_unary.py::{name}", "a", "failed", message="Scalars are not equal!") for name in names]
    (cause,) = diagnose_messages(failures, SHIPPED)
    assert cause.summary == "Cause unknown: wrong results, in test_unary.py, in tests whose names have sign, cpu, uint8"


@pytest.mark.parametrize("moment", ["import", "exit"])
def test_an_import_or_exit_is_not_taken_for_the_name_of_a_test(moment):
    failures = [Result(f"{file}::<{moment}>", "a", "crashed", message="it ended") for file in ("a.py", "b.py")]
    (cause,) = diagnose_messages(failures, SHIPPED)
    assert cause.summary.endswith(f", in 2 files, at {moment}")


def watched(name, operator=None, evidence="", rests_on=()):
    finding = {
        "key": operator, "summary": f"The operator {operator} is wrong.", "evidence": [evidence], "advice": "",
        "is_proven": False, "rank": 0, "rests_on": rests_on, "words": [operator], "shows": [],
    }  # fmt: skip
    failure = Result(f"a.py::{name}", "a", "failed", message="Tensor-likes are not close!")
    return Symptom(failure, FINDING + json.dumps(finding) if operator else "")


def suspects_of(seen, unseen=()):
    found = find_suspects([*seen, *unseen], {each.result.id: each for each in seen}, SHIPPED, Origins())
    return [(each.summary[:20], len(each.symptoms)) for each in found]


def test_findings_with_one_known_cause_are_one_suspect():
    seen = [watched(f"test_{name}", name, "For (3,): 0+0j in complex64") for name in ("dot", "vdot")]
    assert suspects_of(seen) == [("Complex dot products", 2)]


def test_the_innermost_operator_is_accused_and_an_unrelated_failure_is_left_alone():
    seen = [watched("test_mean", "mean", rests_on=["fill", "sum"]), watched("test_sum", "sum"), watched("test_other")]
    assert suspects_of(seen, [watched("test_sum_of_many"), watched("test_summit")]) == [
        ("The operator sum is ", 3), ("", 1), ("", 1),
    ]  # fmt: skip


def test_each_file_gets_its_owner():
    def library(file, by_variable=False):
        return {"name": file, "file": file, "real": file, "loaded_by": "/x", "by_variable": by_variable, "hides": ""}

    found = {
        "imports": True, "providers": {}, "error": "", "prefix": "/venv",
        "standard_library": "/usr/lib/python3.11", "user_site": "/home/u/.local/site",
        "variables": {
            "EBROOTSCIPYMINBUNDLE": "/sw/SciPy-bundle/2024", "EBVERSIONSCIPYMINBUNDLE": "2024", "EBROOTGCC": "/usr",
            "LD_PRELOAD": "/usr/lib/liba.so /b.so",
        },
        "packages": {"numpy": [{"entry": "/home/u/.local/site", "file": "/home/u/.local/site/numpy", "version": "2"}]},
        "libraries": [
            library("/usr/lib/liba.so"), library("/usr/lib/libm.so.6"), library("/venv/lib/libz.so.1.3"),
            library("/sw/SciPy-bundle/2024/lib/libc.so", True), library("/opt/libd.so", True),
        ],
    }  # fmt: skip
    assert [each.owner for each in read_origins(found, SHIPPED).things] == [
        "the user site", "LD_PRELOAD", "the system", "the Python environment", "module SciPy-bundle 2024",
        "LD_LIBRARY_PATH",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "message, culprit",
    [
        ("ImportError: /x/lib/libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", "This MKL lacks"),
        ("ImportError: /x/lib/libtorch_cpu.so: undefined symbol: ncclCommRegister", "libtorch_cpu.so needs ncclComm"),
        ("ImportError: libtorch_cpu.so: cannot enable executable stack as shared object requires", "executable stack"),
        ("ImportError: cannot import name 'packaging' from 'pkg_resources' (/x/__init__.py)", "this setuptools"),
        ("ModuleNotFoundError: No module named 'pkg_resources'", "this setuptools"),
        ("TypeError: expected np.ndarray (got numpy.ndarray)", "NumPy does not know its own arrays"),
    ],
)
def test_a_reported_error_is_known_by_its_message_alone(message, culprit):
    (cause,) = diagnose_messages([Result("a.py::test_a", "a", "failed", message=message)], SHIPPED)
    assert culprit in cause.summary


def test_an_error_that_only_an_experiment_explains_is_shown():
    failure = Result("a.py::test_a", "a", "failed", message="RuntimeError: no primitive\nmore")
    off = next(each for each in SHIPPED.experiments if "oneDNN" in each.change)
    (cause,) = derive_causes([Suspect(UNEXPLAINED, [Symptom(failure)], fixed_by=off)], Origins())
    assert cause.evidence == ("RuntimeError: no primitive", "They pass with oneDNN switched off.")


def test_no_experiment_slows_the_loop_that_blas_is_timed_against():
    slowing = [each for each in SHIPPED.experiments if "ATEN_CPU_CAPABILITY" in each.variables]
    slow, wrong = (
        Suspect(UNEXPLAINED, [Symptom(Result(f"checks/{test}", "a", "failed", message="assert 0.3 < 0.1"))])
        for test in ("test_speed.py::test_blas_beats_elementwise_arithmetic[float32]", "test_pointwise.py::test_values")
    )
    assert len(slowing) == 2
    for experiment in slowing:
        assert not _can_explain(experiment, slow)
        assert _can_explain(experiment, wrong)


@pytest.mark.parametrize(
    "message, can_matter",
    [
        ("BackendCompilerFailed: backend='inductor' raised:\nPermissionError: [Errno 13] Permission denied", False),
        ("ImportError: cannot import name 'x'", False),
        ("RuntimeError: could not create a primitive", True),
        ("AssertionError: Tensor-likes are not close!", True),
    ],
)
def test_other_kernels_are_tried_only_where_a_computation_can_be_at_fault(message, can_matter):
    suspect = Suspect(UNEXPLAINED, [Symptom(Result("a.py::test_a", "a", "failed", message=message))])
    assert {_can_explain(each, suspect) for each in SHIPPED.experiments} == {can_matter}


@pytest.mark.parametrize(
    "message, headline",
    [
        ("RuntimeError: Caught it in a worker.\nTraceback:\n  x = y\nValueError: bad\n\nSet LOGS=1", "ValueError: bad"),
        ("CppError: failed\nOutput:\na.cpp:1:9: error: no such type\nNameError: x", "a.cpp:1:9: error: no such type"),
        ("code 1\nOSError: full\nThe above exception was the direct cause of\nKeyError: 3", "OSError: full"),
        ("AssertionError: assert 'a' == 'b'\n- ValueError: a\n+ b", "AssertionError: assert 'a' == 'b'"),
    ],
)
def test_the_headline_is_the_innermost_error(message, headline):
    (cause,) = diagnose_messages([Result("a.py::test_a", "a", "failed", message=message)], SHIPPED)
    assert cause.summary == f"Cause unknown: {headline}, in a.py::test_a"


def test_a_wrong_routine_behind_a_dispatcher_is_the_backends():
    dispatcher = Origin("library", "libflexiblas.so.3", "/f/libflexiblas.so.3", "", "module FlexiBLAS 3.4.5")
    backend = Origin("library", "libopenblas.so.0", "/o/lib.so", "", "module OpenBLAS 0.3.29", dispatcher=dispatcher)
    origins = Origins(things=(dispatcher, backend), parts={"BLAS": backend})
    seen = watched("test_mm", dispatcher.file, f"BLAS: FlexiBLAS, using OPENBLAS, {dispatcher.file}")
    (cause,) = derive_causes(find_suspects([seen], {seen.result.id: seen}, SHIPPED, origins), origins)
    assert "That is libopenblas.so.0 of module OpenBLAS 0.3.29;" in cause.advice
