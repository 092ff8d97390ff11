"""The real tree passes. Then it is broken in many ways, and each fault must be the first line of a cause."""

import fcntl
import os
import platform
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from test.real_tree.building import TREE, build_tree
from test.support.eb import Site
from test.support.trees import ToyTree, check_tree
from test.teststep.general.building import library, linking, program

pytestmark = pytest.mark.slow
ILLEGAL = '__asm__("ud2");' if platform.machine() == "x86_64" else '__asm__(".inst 0");'
REAL = "#define _GNU_SOURCE\n#include <dlfcn.h>\n#define real(name) ((long (*)())dlsym(RTLD_NEXT, #name))\n"
PACKAGES = "lib/python3.11/site-packages"


class Breaker:
    """Replaces files of the tree, and puts them back. It changes none in place, since conda's are hard links."""

    def __init__(self, stack):
        self.stack, self.kept = stack, TREE / "kept"

    def find(self, software, pattern):
        return next((TREE / "software" / software).glob(f"*/{pattern}"))

    def remove(self, path):
        kept = self.kept / path.relative_to(TREE)
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.rename(kept)
        self.stack.callback(kept.replace, path)
        return kept

    def edit(self, path, change):
        kept = self.remove(path)
        path.write_bytes(change(kept.read_bytes()))
        shutil.copymode(kept, path)
        return path

    def wrap(self, software, pattern, code):
        """Put a library with some functions of its own in front of the real one, which `real` finds symbols in."""
        path = self.find(software, pattern).resolve()
        dynamic = subprocess.run(["readelf", "-d", path], capture_output=True, text=True).stdout
        soname = dynamic.partition("soname: [")[2].partition("]")[0]
        # The loader would take the wrapper for the real library if both had one name.
        inner = path.with_name("x" + soname[1:])
        inner.write_bytes(self.remove(path).read_bytes().replace(f"{soname}\0".encode(), f"{inner.name}\0".encode()))
        self.stack.callback(inner.unlink)
        library(path, REAL + code, inner, f"-Wl,-soname,{soname}", "-Wl,-rpath,$ORIGIN", "-w")

    def preload(self, software, code):
        """Make the module replace some functions. Unlike with `wrap`, programs can still be linked."""
        path = library(self.kept / f"lib{software}.so", REAL + code, "-w")
        self.stack.callback(path.unlink)
        line = f'setenv("LD_PRELOAD", "{path}")\n'.encode()
        self.edit(next(TREE.glob(f"modules/all/{software}/*.lua")), lambda data: data + line)


def break_files(tree):
    """Yield a text for the first line of each cause, with the software at fault."""
    tree.remove(tree.find("argtable", "lib/libargtable2.so.0").resolve())
    yield "libargtable2.so.0 is not found", "argtable"
    tree.edit(tree.find("libffi", "lib/libffi.so").resolve(), lambda data: data[: len(data) // 8])
    yield "cut short", "libffi"
    tree.edit(
        tree.find("Brotli", "lib/libbrotlicommon.so").resolve(), lambda data: data.replace(b"GetDict", b"GetDixt")
    )
    yield "lacks BrotliGetDictionary", "Brotli"
    tree.edit(tree.find("lz4", "bin/lz4"), lambda data: data.replace(b"GLIBC_2.34", b"GLIBC_2.99"))
    yield "libc.so.6 is too old: it lacks GLIBC_2.99", "lz4"
    tree.edit(tree.find("seqtk", "bin/seqtk"), lambda data: data.replace(b"libz.so.1\0", b"libz.so.0\0"))
    yield "libz.so.0 is not found", "seqtk"
    tree.edit(tree.find("byacc", "bin/yacc"), lambda data: data.replace(b"/ld-linux", b"/ld-older"))
    yield "dynamic loader", "byacc"
    tree.edit(tree.find("samclip", "samclip"), lambda data: b"#!/opt/perl5/bin/perl\n" + data)
    yield "/opt/perl5/bin/perl is not found", "samclip"
    tree.edit(tree.find("time", "bin/time"), bytes).chmod(0o644)
    yield "not executable", "time"
    tree.edit(tree.find("QuickTree", "bin/quicktree"), lambda data: b"")
    yield "it is empty", "QuickTree"
    tree.edit(tree.find("cliquer", "bin/cl"), lambda data: data[:18] + b"\x15\0" + data[20:])
    yield "another processor architecture", "cliquer"
    tree.remove(path := tree.find("prodigal", "bin/prodigal"))
    program(path, f"int main(void) {{ {ILLEGAL} }}")
    yield "illegal instruction", "prodigal"
    tree.remove(tree.find("bzip2", "include/bzlib.h"))
    yield "include/bzlib.h", "bzip2"
    tree.remove(tree.find("Lua", "bin").parent)
    yield "software/Lua/5.4.7 is missing", "Lua"
    tree.remove(next(TREE.glob("modules/all/Zip/*.lua")))
    yield "The module Zip/3.0 is not found", "Zip"
    tree.edit(next(TREE.glob("modules/all/libogg/*.lua")), lambda data: data[:200])
    yield "The module libogg/1.3.5 does not load", "libogg"
    tree.remove(tree.find("Python-bundle-PyPI", f"{PACKAGES}/pytz"))
    yield "pytz", "Python-bundle-PyPI"
    tree.remove(tree.find("Pillow", f"{PACKAGES}/pillow.libs/libtiff*"))
    yield "libtiff", "Pillow"
    tree.edit(tree.find("Markdown", f"{PACKAGES}/markdown/util.py"), lambda data: data + b"\nprint 'old'\n")
    yield "markdown/util.py", "Markdown"
    tree.remove(tree.find("R", "lib/R/library/jsonlite"))
    yield "The R package jsonlite is not found", "R"
    tree.remove(tree.find("SVG", "lib/**/SVG/Element.pm"))
    yield "SVG/Element.pm", "SVG"


def break_results(tree):
    gemm = """void dgemm_(void *a, void *b, int *m, void *d, void *e, void *f, void *g, void *h, void *i, void *j,
        void *k, double *c, void *l) {
        real(dgemm_)(a, b, m, d, e, f, g, h, i, j, k, c, l); if (*m > 99) c[77] += 1e-6; }"""
    syev = """void dsyev_(void *a, void *b, void *c, void *d, void *e, double *w, void *g, void *h, void *i) {
        real(dsyev_)(a, b, c, d, e, w, g, h, i, 1L, 1L); w[1] *= 1.000001; }"""
    for software, file in (("OpenBLAS", "libopenblas.so"), ("BLIS", "libblis.so")):
        tree.wrap(software, f"lib/{file}", gemm)
        yield "BLAS gives wrong results", software
    tree.wrap("imkl", "lib/libmkl_rt.so", syev)
    yield "LAPACK gives wrong results", "imkl"
    plan = """long fftwf_plan_dft_1d(int n, void *a, void *b, int s, int f) {
        return real(fftwf_plan_dft_1d)(n, a, b, n == 97 ? -s : s, f); }"""
    tree.wrap("FFTW", "lib/libfftw3f.so", plan)
    yield "FFTW gives wrong results", "FFTW"
    write = """int H5Dwrite(long a, long b, long c, long d, long e, double *v) {
        v[99]++; return real(H5Dwrite)(a, b, c, d, e, v); }"""
    tree.wrap("HDF5", "lib/libhdf5.so", write)
    yield "HDF5 does not store data correctly", "HDF5"
    reduce = """int MPI_Allreduce(void *a, double *b, int n, void *d, void *e, void *f) {
        int code = real(PMPI_Allreduce)(a, b, n, d, e, f); b[n - 1] = 0; return code; }"""
    tree.preload("OpenMPI", reduce)
    yield "MPI gives wrong results", "OpenMPI"
    tree.preload("GCCcore", "void GOMP_parallel(void (*run)(void *), void *data) { run(data); }")
    for language in ("C", "C++", "Fortran"):
        yield f"GCC's {language} compiler gives wrong results", "GCCcore"
    tree.remove(tree.find("Python", "lib/python3.11/lib-dynload/_lzma*"))
    yield "_lzma", "Python"


@pytest.fixture(scope="module")
def real_site(tmp_path_factory):
    TREE.mkdir(parents=True, exist_ok=True)
    with open(TREE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert not any(path.is_file() for path in TREE.glob("kept/**/*")), f"a test was killed; delete {TREE}"
        build_tree()
        yield Site(tmp_path_factory.mktemp("real"))


def test_the_tree_passes(real_site):
    checked = check_tree(real_site, TREE)
    assert checked.code == 0, checked.output
    assert len(checked.verdicts) >= 50
    lists = [
        outcome for name in checked.verdicts for id, outcome in checked.list_checks(name).items() if "lists::" in id
    ]
    assert set(lists) == {"passed"}


@pytest.mark.parametrize(
    ("break_tree", "options"),
    [(break_files, ["--no-lists"]), (break_results, ["*BL*", "imkl", "FFTW", "HDF5", "OpenMPI", "GCCcore", "Python"])],
)
def test_each_fault_is_named(real_site, break_tree, options):
    with ExitStack() as stack:
        expected = list(break_tree(Breaker(stack)))
        checked = check_tree(real_site, TREE, *options)
    print(checked.output)
    found = [
        (cause["summary"], name.partition("/")[0]) for cause in checked.report["causes"] for name in cause["at_fault"]
    ]
    for text, software in expected:
        assert [summary for summary, name in found if name == software and text in summary], checked.output
    assert len(found) == len(expected), checked.output


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount")
def test_a_library_that_the_system_has_lost_is_one_cause(real_site, tmp_path):
    lost = next(TREE.glob("software/OpenSSL/*/lib/libssl.so")).resolve()
    upper, work = tmp_path / "upper", tmp_path / "work"
    mount = f"mount -t overlay -o lowerdir={lost.parent},upperdir={upper},workdir={work} none {lost.parent}"
    # Only this process sees the library go.
    private = ["unshare", "--mount", "sh", "-ec", f'mkdir {upper} {work}; {mount}; rm {lost}; exec "$@"', "sh"]
    names = ("OpenSSL", "hiredis", "Python", "PLY")
    assert check_tree(real_site, TREE, *names, folder="before").code == 0
    checked = check_tree(real_site, TREE, *names, "--baseline=before", before=private)
    (cause,) = checked.report["causes"]
    assert cause["summary"] == f"The library {lost.name} is not found."
    assert cause["evidence"][0].startswith("Needed by OpenSSL/3, and through it by ")
    assert cause["evidence"][0].endswith(f"It was in {lost.parent} in the baseline.")
    assert checked.report["rebuild"] == ["OpenSSL/3"]


@pytest.mark.parametrize(("backend", "code"), [("OPENBLAS", 0), ("__FALLBACK__", 1)])
def test_flexiblas_must_use_its_real_backend(real_site, tmp_path, backend, code):
    """No package has FlexiBLAS, so a library with its function for the backend stands in front of OpenBLAS."""
    tree, real = ToyTree(tmp_path), next(TREE.glob("software/OpenBLAS/*/lib/libopenblas.so"))
    named = f'#include <string.h>\nvoid flexiblas_current_backend(char *name) {{ strcpy(name, "{backend}"); }}'
    library(tree.add("FlexiBLAS") / "lib/libflexiblas.so", named, *linking(real))
    checked = tree.check()
    assert checked.code == code, checked.output
    assert ("FlexiBLAS does not use its real backend" in checked.output) == bool(code)
