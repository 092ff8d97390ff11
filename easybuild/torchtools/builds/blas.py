"""The BLAS libraries, with their display names and their names in EasyBuild and in PyTorch's CMake files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Blas(NamedTuple):
    title: str
    # The values of BLAS_INFO that mean this library.
    cmake_names: tuple[str, ...]
    # Empty if the stock easyblock cannot build with this library.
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
    """Return the BLAS that the stock easyblock picks from these dependencies. Letter case is ignored."""
    present = {module.lower() for module in modules}
    return next((blas for blas in BLAS_LIBRARIES if blas.module.lower() in present), None)


def get_blas_title(cmake_name: str) -> str:
    return next((blas.title for blas in BLAS_LIBRARIES if cmake_name.lower() in blas.cmake_names), cmake_name)
