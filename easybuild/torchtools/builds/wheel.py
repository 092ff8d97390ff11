"""Reads a wheel without installing or running it."""

from __future__ import annotations

import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from easybuild.teststep.errors import InputError
from easybuild.torchtools.builds.build import FILES, UNKNOWN, VERSION_FILE, Build, name_openmp, read_build
from easybuild.torchtools.scripts.probe import describe_distribution

_LIBRARY = "torch/lib/libtorch_cpu.so"
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_MAX_TEXT_BYTES = 2**20
_MAX_LIBRARY_BYTES = 8 * 2**30
_BLAS_FILE = re.compile(r"lib(mkl_(rt|core)|(flexi|open)?blas|blis|nvpl_blas|armpl)")


@contextmanager
def open_wheel(path: Path) -> Iterator[tuple[zipfile.ZipFile, Any]]:
    """Yield a wheel's archive and its importlib.metadata distribution. Report any damage as an InputError."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a .whl file, or an installation with --python PATH.")
    try:
        with zipfile.ZipFile(path) as archive:
            entry = next((each for each in archive.infolist() if _METADATA.fullmatch(each.filename)), None)
            if entry is None or entry.file_size > _MAX_TEXT_BYTES:
                raise InputError(f"{path} is not a wheel: it has no usable METADATA file. Name a .whl file.")
            folder: Any = zipfile.Path(path, entry.filename).parent
            yield archive, PathDistribution(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, ELFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a complete wheel ({error}). Download it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}). Name a wheel of torch.") from None


def read_wheel(path: Path, with_library: bool = True) -> Build:
    """Return a wheel's build. Only the main library tells the compiler and BLAS, and it takes seconds to unpack."""
    with open_wheel(path) as (archive, distribution):
        if f"torch/{VERSION_FILE}" not in archive.namelist():
            raise InputError(f"{path} is not a wheel of torch. Name one, like torch-2.9.1-cp313-cp313-PLATFORM.whl.")
        return _read(archive, distribution, with_library)


def _read(wheel: zipfile.ZipFile, distribution: Any, with_library: bool) -> Build:
    names = set(wheel.namelist())

    def text(name: str) -> str:
        if name not in names:
            return ""
        with wheel.open(name) as file:
            return file.read(_MAX_TEXT_BYTES).decode(errors="replace")

    build = read_build({name: text(f"torch/{name}") for name in FILES}, describe_distribution(distribution), {})
    tag_file = next((name for name in names if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name)), "")
    tags = re.findall(r"^Tag: (\w+)-\w+-(\S+)", text(tag_file), re.M)
    build = replace(
        build,
        python=" ".join(dict.fromkeys(re.sub(r"^cp(\d)", r"\1.", python) for python, _ in tags)) or UNKNOWN,
        platform=" ".join(dict.fromkeys(platform for _, platform in tags)) or UNKNOWN,
        vector_level="chosen at run time",
    )
    if not with_library or _LIBRARY not in names:  # A wheel for another operating system lacks it.
        return build
    if not 0 < wheel.getinfo(_LIBRARY).file_size <= _MAX_LIBRARY_BYTES:
        raise zipfile.BadZipFile(f"{_LIBRARY} has an impossible size")
    # Unpack the library first: each backward seek in a compressed member would unpack it again.
    with tempfile.TemporaryFile() as library, wheel.open(_LIBRARY) as packed:
        try:
            shutil.copyfileobj(packed, library, 2**22)
            library.flush()
        except OSError as error:
            raise InputError(
                f"{_LIBRARY} cannot be unpacked ({error.strerror}). Set $TMPDIR to a folder with more space."
            ) from None
        return _add_library_facts(build, library, {Path(name).name for name in names if ".so" in name})


def _add_library_facts(build: Build, library: IO[bytes], bundled: set[str]) -> Build:
    elf = ELFFile(library)
    sections = list(elf.iter_sections("SHT_DYNAMIC"))
    needed = [tag.needed for section in sections for tag in section.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]

    def origin(file: str) -> str:
        return "in the wheel" if file in bundled else "expected from outside"

    openmp = next((f"{name_openmp(file)}, {origin(file)}" for file in needed if name_openmp(file)), build.openmp)
    blas_file = next(filter(_BLAS_FILE.match, needed), None)
    blas = f"{build.blas} ({blas_file}), {origin(blas_file)}" if blas_file else build.blas
    if not blas_file and build.blas == "MKL":
        blas = "MKL, linked in"
    comment = elf.get_section_by_name(".comment")
    symbols = elf.get_section_by_name(".dynstr")
    return replace(
        build,
        openmp=openmp,
        blas=blas,
        compiler=_find_compiler(comment.data().decode(errors="replace")) if comment else UNKNOWN,
        cxx11_abi=("yes" if b"__cxx11" in symbols.data() else "no") if symbols else build.cxx11_abi,
    )


def _find_compiler(comment: str) -> str:
    """Return the newest compiler in the .comment section. Older ones compiled the C library's start files."""
    if clang := re.search(r"clang version (\d[\d.]*)", comment):
        return f"Clang {clang[1]}"
    versions = re.findall(r"GCC: \([^)]*\) (\d+(?:\.\d+)*)", comment)
    return f"GCC {max(versions, key=lambda text: tuple(map(int, text.split('.'))))}" if versions else UNKNOWN
