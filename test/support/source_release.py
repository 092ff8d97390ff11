"""Source releases for `eb` to build. No test can compile PyTorch, so their setup.py installs finished files."""

import re
import subprocess
import tarfile

from test.support.standin import TORCH

EASYCONFIG = """\
name = 'PyTorch'
version = {version!r}
homepage = 'https://example.org'
description = 'PyTorch for a test'
toolchain = SYSTEM
sources = ['pytorch-v%(version)s.tar.gz']
dependencies = [('OpenBLAS', '0.3')]
buildcmd = '%(python)s setup.py build'
sanity_pip_check = False
check_readelf_rpath = False
sanity_check_paths = {{'files': [], 'dirs': ['lib']}}
moduleclass = 'ai'
"""
# setup.py is its own build backend, since starting setuptools would take a third of a test's time.
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "setup"\nbackend-path = ["."]\n'
SETUP = """\
import base64, hashlib, os, zipfile
from pathlib import Path

def build_wheel(folder, config_settings=None, metadata_directory=None):
    version = os.environ["PYTORCH_BUILD_VERSION"]
    if "SITE" in os.environ:
        print("compiled", file=open(os.environ["SITE"] + "/notes", "a"))
    print(os.environ.get("PIP_SAYS", ""))
    files = {{
        os.path.relpath(os.path.join(parent, name), os.path.dirname(package)): os.path.join(parent, name)
        for package in {prebuilt!r}
        for parent, _, names in os.walk(package, followlinks=True) if "__pycache__" not in parent
        for name in names
    }}
    texts = {{
        f"torch-{{version}}.dist-info/METADATA": f"Metadata-Version: 2.1\\nName: torch\\nVersion: {{version}}\\n",
        f"torch-{{version}}.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }}
    # A program that knows its prefix, whose bin/ leads $PATH.
    program = zipfile.ZipInfo(f"torch-{{version}}.data/scripts/torch-prefix")
    program.external_attr = 0o100755 << 16
    texts[program] = "#!/bin/sh\\necho " + os.path.dirname(os.environ["PATH"].split(":")[0])
    digest = base64.urlsafe_b64encode(hashlib.sha256(texts[program].encode()).digest()).decode().rstrip("=")
    texts[f"torch-{{version}}.dist-info/RECORD"] = f"{{program.filename}},sha256={{digest}},{{len(texts[program])}}"
    # The easyblock patches this file, as it would before a real build.
    if os.path.exists({helpers!r}):
        files[{helpers!r}] = {helpers!r}
        # conda-forge's build looks for its own headers in $CONDA_PREFIX/include.
        more = "\\nimport os; os.environ['CONDA_PREFIX'] = os.path.dirname(__file__)\\n"
        texts["torch/__init__.py"] = Path(files.pop("torch/__init__.py")).read_text() + more
    with zipfile.ZipFile(Path(folder, f"torch-{{version}}-py3-none-any.whl"), "w", strict_timestamps=False) as wheel:
        for name, path in files.items():
            wheel.write(path, name)
        for name, text in texts.items():
            wheel.writestr(name, text)
    return os.path.basename(wheel.filename)
"""
HELPERS = "torch/testing/_internal/common_utils.py"
OWN_PACKAGES = ("torch", "functorch", "torchgen")


def _pack(site, version, prebuilt, parts):
    tree = site.folder / "release"
    site.write("release/setup.py", SETUP.format(prebuilt=list(map(str, prebuilt)), helpers=HELPERS))
    site.write("release/pyproject.toml", PYPROJECT)
    site.write("release/torch/__init__.py", "raise ImportError('this is the source tree, not the build')")
    with tarfile.open(site.folder / "sources" / f"pytorch-v{version}.tar.gz", "w:gz", compresslevel=1) as tar:
        for name, path in {"": tree, **parts}.items():
            tar.add(path, f"pytorch-v{version}/{name}".rstrip("/"))


def _blas_module(site, **variables):
    variables = {"EBROOTOPENBLAS": site.folder / "blas", "EBVERSIONOPENBLAS": "0.3", **variables}
    lines = (
        f'{"prepend_path" if name.endswith("PATH") else "setenv"}("{name}", "{value}")\n'
        for name, value in variables.items()
    )
    (site.folder / "blas").mkdir(exist_ok=True)
    site.write("modules/all/OpenBLAS/0.3.lua", "".join(lines))


def _easyconfig(site, version, more):
    return site.write(f"PyTorch-{version}.eb", EASYCONFIG.format(version=version) + more)


def tiny_release(site, tests, more="", version="2.7.1"):
    """Write a release of the stand-in for torch, with `tests` (name: text) in test/. Return the easyconfig."""
    text = TORCH.format(version=version, cuda=None, gpus=0, blas="open", answer=42)
    package = site.write("prebuilt/torch/__init__.py", text).parent
    site.write("release/tools/setup_helpers/cmake.py", "OPTIONS = ('BLAS',)")
    for name, source in tests.items():
        site.write(f"release/test/{name}", source)
    _pack(site, version, [package], {})
    # Otherwise each of EasyBuild's six queries of distutils imports setuptools.
    site.environment["SETUPTOOLS_USE_DISTUTILS"] = "stdlib"
    _blas_module(site)
    return _easyconfig(site, version, more)


def real_release(site, reference, more=""):
    """Write a release with the reference's binaries, test/ and tools/. The Python that builds it has no torch."""
    python = site.folder / "python"
    subprocess.run([reference.python, "-m", "venv", "--without-pip", python], check=True)
    (packages,) = python.glob("lib/python3.*/site-packages")
    for entry in reference.site_packages.iterdir():
        if not entry.name.startswith(OWN_PACKAGES):
            (packages / entry.name).symlink_to(entry)
    (python / "bin" / "ninja").symlink_to(reference.prefix / "bin" / "ninja")

    libraries = site.folder / "blas" / "lib"
    libraries.mkdir(parents=True)
    needed = subprocess.check_output(["ldd", reference.prefix / "lib" / "libtorch_python.so"], text=True)
    # ldd names a library once, though the three BLAS and LAPACK names lead to it.
    aliases = [(name, f"{reference.prefix}/lib/{name}") for name in ("libblas.so.3", "libcblas.so.3", "liblapack.so.3")]
    for name, path in dict([*re.findall(r"(\S+) => (\S+)", needed), *aliases]).items():
        if path.startswith(str(reference.prefix)) and not name.startswith(("libtorch", "libc10", "libshm")):
            (libraries / name).symlink_to(path)
    (headers := libraries.with_name("include")).mkdir()
    for entry in (reference.prefix / "include").iterdir():
        if not (reference.site_packages / "torch/include" / entry.name).exists():
            (headers / entry.name).symlink_to(entry)
    variables = {"CPATH": headers, "CMAKE_PREFIX_PATH": reference.prefix}
    _blas_module(site, PATH=python / "bin", LD_LIBRARY_PATH=libraries, **variables)

    parts = {name: reference.sources / name for name in ("test", "tools")}
    prebuilt = [reference.site_packages / name for name in OWN_PACKAGES]
    _pack(site, "2.7.1", prebuilt, {**parts, HELPERS: reference.site_packages / HELPERS})
    return _easyconfig(site, "2.7.1", more)
