"""A real software tree, built by stock `eb`: `python -m test.real_tree.building [NAME...]`.

Most modules are EasyBuild's own easyconfigs, with Debian's copy of their sources and the machine's compilers. The large
packages are those of conda-forge and PyPI, installed by `eb` as binaries. The tree is kept in .cache/real-tree.
"""

import asyncio
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from test.real_suites.projects import EASYCONFIGS, Unavailable, open_site
from test.support import installations
from test.support.eb import HEADER

TREE = (installations.CACHE / "real-tree").resolve()
RELEASES = ("bookworm", "trixie")
# conda-forge's Perl has other folders for packages, and the system toolchain sets no flags.
IN_CONDAS_PERL = "modextrapaths = {'PERL5LIB': 'lib/site_perl'}\nsanity_check_paths = {'files': [], 'dirs': ['lib']}"
WITH_PIC = "prebuildopts = 'export CC=gcc CFLAGS=-fPIC; ' + prebuildopts"
# The easyconfig; Debian's source package and release, or "" for none; the dependencies; further lines.
FROM_SOURCE = [
    ("OpenSSL-3", "", "", ""),
    ("GCC-system", "", "", ""),
    ("bzip2-1.0.8", "bzip2/bookworm", "", ""),
    ("libffi-3.4.4-GCCcore-13.2.0", "libffi/bookworm", "", ""),
    ("Python-3.11.2-GCCcore-12.2.0-bare", "python3.11/bookworm", "bzip2 libffi OpenSSL", "optimized = False"),
    ("argtable-2.13-GCCcore-14.3.0", "argtable2/bookworm", "", ""),
    ("Clustal-Omega-1.2.4-GCC-14.3.0", "clustalo/bookworm", "argtable", ""),
    ("hiredis-1.2.0-GCCcore-13.3.0", "hiredis/trixie", "OpenSSL", ""),
    ("Brotli-1.0.9-GCCcore-12.3.0", "brotli/bookworm", "", ""),
    ("BWA-0.7.18-GCCcore-13.3.0", "bwa/trixie", "Perl", ""),
    ("byacc-2.0.20241231-GCCcore-14.3.0", "byacc/trixie", "", ""),
    ("cliquer-1.21-GCCcore-13.2.0", "cliquer/bookworm", "", WITH_PIC),
    ("Jansson-2.14-GCC-12.3.0", "jansson/bookworm", "", ""),
    ("jbigkit-2.1-GCCcore-15.2.0", "jbigkit/bookworm", "", ""),
    ("json-c-0.16-GCCcore-12.3.0", "json-c/bookworm", "", ""),
    ("libev-4.33-GCCcore-15.2.0", "libev/bookworm", "", ""),
    ("LibLZF-3.6-GCCcore-14.3.0", "liblzf/bookworm", "", ""),
    ("libogg-1.3.5-GCCcore-13.3.0", "libogg/bookworm", "", ""),
    ("libsigsegv-2.14-GCCcore-12.2.0", "libsigsegv/bookworm", "", ""),
    ("libspng-0.7.4-GCCcore-15.2.0", "libspng/trixie", "", ""),
    ("libtree-3.1.1", "libtree/bookworm", "", ""),
    ("Lua-5.4.7-GCCcore-13.3.0", "lua5.4/trixie", "", ""),
    ("lz4-1.9.4-GCCcore-13.3.0", "lz4/bookworm", "", ""),
    ("prodigal-2.6.3-GCCcore-14.3.0", "prodigal/bookworm", "", ""),
    ("pystring-1.1.4-GCC-13.2.0", "pystring/bookworm", "", ""),
    ("QuickTree-2.5-GCC-13.2.0", "quicktree/bookworm", "", ""),
    ("seqtk-1.4-GCC-13.3.0", "seqtk/trixie", "", ""),
    ("time-1.9-GCCcore-14.3.0", "time/bookworm", "", ""),
    ("UnZip-6.0", "unzip/bookworm", "bzip2", ""),
    ("utf8proc-2.9.0-GCCcore-13.3.0", "utf8proc/trixie", "", ""),
    ("uthash-2.3.0", "uthash/bookworm", "", ""),
    ("xxHash-0.8.3-GCCcore-15.2.0", "xxhash/trixie", "", ""),
    ("Zip-3.0-GCCcore-15.2.0", "zip/bookworm", "bzip2", ""),
    ("Zopfli-1.0.3-GCCcore-13.3.0", "zopfli/bookworm", "", ""),
    ("samclip-0.4.0-GCCcore-13.3.0", "samclip/bookworm", "Perl", ""),
    ("Archive-Zip-1.68-GCCcore-15.2.0", "libarchive-zip-perl/bookworm", "Perl UnZip Zip", IN_CONDAS_PERL),
    ("SVG-2.87-GCC-12.2.0", "libsvg-perl/bookworm", "Perl", IN_CONDAS_PERL),
    ("dill-0.4.0-GCCcore-14.3.0", "dill/trixie", "Python Python-bundle-PyPI", ""),
    ("Markdown-3.7-GCCcore-13.3.0", "python-markdown/trixie", "Python Python-bundle-PyPI", ""),
    ("parameterized-0.9.0-GCCcore-15.2.0", "python-parameterized/trixie", "Python Python-bundle-PyPI", ""),
    ("PLY-3.11-GCCcore-15.2.0", "ply/bookworm", "Python Python-bundle-PyPI", ""),
    ("Unidecode-1.4.0-GCCcore-12.3.0", "unidecode/trixie", "Python Python-bundle-PyPI", ""),
]
WITH_RPATH = ("hiredis", "Clustal-Omega", "Zopfli")
R_EXTENSIONS = "exts_defaultclass = 'RPackage'\nexts_list = ['base', 'stats', 'tools', 'jsonlite', 'Rcpp']"
# By name: conda-forge's packages, a file and a command for the sanity check, and further lines.
FROM_CONDA = {
    "Perl": (["perl"], "bin/perl", "perl -v", ""),
    "R": (["r-base", "r-jsonlite", "r-rcpp"], "bin/R", "R --version", R_EXTENSIONS),
    "Java": (["openjdk 17.*"], "bin/java", "java -version", ""),
    "Go": (["go-nocgo"], "bin/go", "go version", ""),
    "GCCcore": (["gcc 14.*", "gxx", "gfortran"], "bin/gfortran", "gcc --version", ""),
    "OpenBLAS": (["openblas"], "lib/libopenblas.so", "", ""),
    "BLIS": (["blis"], "lib/libblis.so", "", ""),
    "imkl": (["mkl 2024.2.*"], "lib/libmkl_rt.so", "", ""),
    "FFTW": (["fftw * nompi*"], "lib/libfftw3.so", "", ""),
    "HDF5": (["hdf5 * nompi*"], "lib/libhdf5.so", "h5dump --version", ""),
    "OpenMPI": (["openmpi"], "bin/mpirun", "ompi_info", "modextravars = {'OMPI_CC': 'gcc'}"),
}
# By name: the requirements, and the dependencies.
FROM_WHEELS = {
    "Python-bundle-PyPI": (
        "setuptools==75.8.2 wheel==0.45.1 six==1.17.0 packaging==24.2 python-dateutil==2.9.0.post0 pytz==2025.2 "
        "tzdata==2025.2 typing_extensions==4.14.0 cffi==1.17.1 pycparser==2.22 PyYAML==6.0.2",
        "Python",
    ),
    "SciPy-bundle": ("numpy==2.2.6 scipy==1.15.3 pandas==2.2.3", "Python Python-bundle-PyPI"),
    "Pillow": ("pillow==11.2.1", "Python"),
    "numba": ("llvmlite==0.44.0 numba==0.61.2", "Python SciPy-bundle"),
    "PySide6": ("shiboken6==6.8.3 PySide6_Essentials==6.8.3", "Python"),
    "CuPy": ("fastrlock==0.8.3 nvidia-cuda-runtime-cu12==12.8.90 cupy-cuda12x==13.4.1", "Python SciPy-bundle"),
}
IMPORT_NAMES = {
    "python_dateutil": "dateutil", "pyyaml": "yaml", "pillow": "PIL", "pyside6_essentials": "PySide6",
    "nvidia_cuda_runtime_cu12": "nvidia.cuda_runtime", "cupy_cuda12x": "cupy",
}  # fmt: skip


def fetch_sources():
    def download(folder):
        query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Identifier: Packages"]
        mirrors = subprocess.run(query, capture_output=True, text=True).stdout.split()
        if not mirrors:
            raise Unavailable("apt knows no mirror of Debian")
        for release in RELEASES:
            packages = [source.partition("/")[0] for _, source, _, _ in FROM_SOURCE if source.endswith(release)]
            with tempfile.TemporaryDirectory() as state:
                Path(state, "lists/partial").mkdir(parents=True)
                Path(state, "list").write_text(f"deb-src {mirrors[0]} {release} main\n")
                settings = [f"Etc::SourceList={state}/list", "Etc::SourceParts=-", f"State::Lists={state}/lists"]
                apt = ["apt-get", "-qq", *(f"-oDir::{each}" for each in settings), f"-oDir::Cache={state}"]
                folder.mkdir(exist_ok=True)
                for words in (["update"], ["source", "--download-only", "--tar-only", "--only-source", *packages]):
                    subprocess.run([*apt, *words], cwd=folder, check=True, capture_output=True)

    return installations.fetch_once("real-tree-sources", download)


def fetch_wheels(name):
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", *FROM_WHEELS[name][0].split()]
    return installations.fetch_once(
        f"real-tree-{name}", lambda folder: installations.pip(sys.executable, "download", "--dest", folder, *options)
    )


def install_conda(name, prefix):
    import rattler

    async def install():
        gateway = rattler.Gateway(cache_dir=installations.CACHE / "repodata")
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], FROM_CONDA[name][0], gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, prefix, cache_dir=installations.CACHE / "packages", show_progress=False)

    asyncio.run(install())


def _format_dependencies(site, names):
    versions = [(name, next((site.folder / "modules/all" / name).glob("*.lua")).stem) for name in names.split()]
    return f"dependencies = {versions}\nbuilddependencies = []\n"


def _write_from_source(site, original, source, dependencies, more):
    text = original.read_text()
    if source:
        (archive,) = fetch_sources().glob(f"{source.partition('/')[0]}_*.orig.tar.*[z2]")
        # Debian has Python's other archive of the same release.
        is_same = hashlib.sha256(archive.read_bytes()).hexdigest() in text
        assert is_same or original.parent.name == "Python", archive
        text += f"\nsources, checksums = [{str(archive)!r}], []\n"
    for patch in original.parent.glob("*.patch"):
        shutil.copy(patch, site.folder / "sources")
    text += f"\ntoolchain, toolchainopts = SYSTEM, {{}}\nversionsuffix = ''\n{more}\n"
    return site.write(f"easyconfigs/{original.name}", text + _format_dependencies(site, dependencies))


def _write_from_conda(site, name):
    _, file, command, more = FROM_CONDA[name]
    code = f"from test.real_tree.building import install_conda; install_conda('{name}', '%(installdir)s')"
    install = f'cd {installations.ROOT} && {sys.executable} -c "{code}"'
    text = HEADER.format(name=name, version="1", easyblock="Binary")
    text += f"sources = [{site.write(f'sources/{name}.txt', ' '.join(FROM_CONDA[name][0])).name!r}]\n"
    text += f"install_cmd = {install!r}\nsanity_check_paths = {{'files': [{file!r}], 'dirs': []}}\n"
    text += f"sanity_check_commands = {[command] if command else []}\n{more}\n"
    return site.write(f"easyconfigs/{name}-1.eb", text)


def _write_from_wheels(site, name):
    requirements, dependencies = FROM_WHEELS[name]
    wheels = {path.name.partition("-")[0].lower(): path for path in fetch_wheels(name).glob("*.whl")}
    extensions = []
    for package, version in (each.split("==") for each in requirements.split()):
        key = package.lower().replace("-", "_")
        shutil.copy(wheels[key], site.folder / "sources")
        options = {"source_tmpl": wheels[key].name, "easyblock": "PythonPackage"}
        if key in IMPORT_NAMES:
            options["modulename"] = IMPORT_NAMES[key]
        extensions.append((package, version, options))
    text = HEADER.format(name=name, version="1", easyblock="PythonBundle") + f"exts_list = {extensions}\n"
    # The tree's Python is not optimised, and would take minutes to write byte code.
    text += "exts_default_options = {'installopts': '--no-compile'}\nsanity_pip_check = False\n"
    text += f"postinstallcmds = ['{sys.executable} -m compileall -qq -x /tests/ %(installdir)s || true']\n"
    return site.write(f"easyconfigs/{name}-1.eb", text + _format_dependencies(site, dependencies))


def _list_builds(site):
    """Yield the name of each module with a function that writes its easyconfig, dependencies first."""
    for name in FROM_CONDA:
        yield name, lambda name=name: _write_from_conda(site, name)
    for stem, *rest in FROM_SOURCE:
        (original,) = EASYCONFIGS.glob(f"{stem[0].lower()}/*/{stem}.eb")
        yield original.parent.name, lambda original=original, rest=rest: _write_from_source(site, original, *rest)
        if original.parent.name == "Python":
            for name in FROM_WHEELS:
                yield name, lambda name=name: _write_from_wheels(site, name)


def build_tree(names=()):
    """Build the modules that are missing, or only those with these names. Return the site."""
    site, failed = open_site(TREE), []
    for name, write in _list_builds(site):
        if (names and name not in names) or any((TREE / "modules/all" / name).glob("*.lua")):
            continue
        rpath = "--rpath" if name in WITH_RPATH else "--disable-rpath"
        options = ["--skip-test-step", "--optarch=GENERIC", "--parallel=1", "--ignore-osdeps", rpath]
        done = site.run(site.command(write(), *options), TESTSTEP_DISABLE="1")
        print(name, "failed" if done.returncode else "built", flush=True)
        if done.returncode:
            failed.append(site.write(f"failed/{re.sub('/', '-', name)}.txt", done.stdout))
    assert not failed, failed
    return site


if __name__ == "__main__":
    build_tree(sys.argv[1:])
