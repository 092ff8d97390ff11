"""Public reports of a PyTorch beside the wrong version of another package, rebuilt from the real ones."""

from functools import partial
from typing import NamedTuple

from test.faults import causes
from test.faults.copies import fresh_copy
from test.faults.field import named_checks
from test.support import installations


class Mismatch(NamedTuple):
    report: str
    environment: str
    # What a user then asks pip for.
    installed: str
    check: str
    culprit: str


MISMATCHES = [
    Mismatch("setuptools 70 has no pkg_resources.packaging (pytorch/serve 3176)", "2.1.2", "setuptools==70.0.0",
             "test_compilers::test_cpp_extension", r"\A[^\n]*setuptools"),
    Mismatch("setuptools 77 refuses the options of BuildExtension (PyTorch 149658)", "2.7.1", "setuptools==77.0.3",
             "test_compilers::test_cpp_extension", r"\A[^\n]*setuptools"),
    Mismatch("MKL 2024.1 lacks iJIT_NotifyEvent (PyTorch 123097)", "2.3.1", "mkl==2024.1.0",
             "test_linalg::test_small[cholesky]", r"\A[^\n]*MKL"),
    Mismatch("mpmath 1.4.0a0 under SymPy 1.12 (sympy 26273)", "2.1.2", "sympy==1.12 mpmath==1.4.0a0",
             "test_graphs", r"\A[^\n]*mpmath"),
    Mismatch("typing_extensions lacks TypeIs (PyTorch 133883)", "2.7.1", "typing_extensions==4.9.0",
             "test_graphs", r"\A[^\n]*typing.extensions"),
    Mismatch("SymPy lacks equal_valued (PyTorch 130895)", "2.7.1", "sympy==1.11.1",
             "test_graphs", r"\A[^\n]*sympy"),
    Mismatch("the files of two NumPy versions in one folder (PyTorch 146987)", "2.7.1",
             "--ignore-installed numpy==1.26.4", "test_numpy", r"\A[^\n]*[Nn]um[Pp]y"),
    Mismatch("the reference BLAS in place of a tuned one (Gentoo 34584)", "2.7.1-netlib", "",
             "test_speed", "BLAS is not tuned"),
    Mismatch("OpenBLAS 0.3.30 deadlocks after a fork (OpenBLAS 5520)", "2.7.1-openblas-0.3.30", "",
             "test_neighbours::test_factorising_after_a_fork", r"\A[^\n]*OpenBLAS"),
]  # fmt: skip


def explain(mismatch):
    with fresh_copy(installations.conda(mismatch.environment)) as copy:
        if mismatch.installed:
            installations.pip(copy.installation.python, "install", "--no-deps", *mismatch.installed.split())
        return causes.judge(named_checks(copy, mismatch.check), mismatch.culprit)


CASES = {each.report: partial(explain, each) for each in MISMATCHES}
