"""The BLAS libraries, under the names that EasyBuild, PyTorch's CMake and people have for them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Blas(NamedTuple):
    title: str
    # Its values of BLAS_INFO.
    cmake_names: tuple[str, ...]
    # Empty if the stock easyblock does not build with it.
    module: str = ""


# In the order in which the stock easyblock prefers them.
BLAS_LIBRARIES = (
    Blas("MKL", ("mkl",), "imkl"),
    Blas("FlexiBLAS", ("flexi", "flexiblas"), "FlexiBLAS"),
    Blas("BLIS", ("blis", "flame"), "BLIS"),
    Blas("OpenBLAS", ("open", "openblas"), "OpenBLAS"),
    Blas("NVPL", ("nvpl",)),
    Blas("ArmPL", ("apl",)),
)


def blas_among(modules: Iterable[str]) -> Blas | None:
    """The one that the stock easyblock picks, given these dependencies in any letter case."""
    present = {module.lower() for module in modules}
    return next((blas for blas in BLAS_LIBRARIES if blas.module.lower() in present), None)


def blas_title(cmake_name: str) -> str:
    return next((blas.title for blas in BLAS_LIBRARIES if cmake_name.lower() in blas.cmake_names), cmake_name)
