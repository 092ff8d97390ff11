"""EasyBuild's own easyconfigs, with a test step that fails on purpose after the real tests, and compilers that log."""

import os
import shutil
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from test.real_suites import projects
from test.real_suites.projects import Project
from test.support import installations

# It fails the test step with the number in `failing`.
CHECK = 'echo >> $SITE/checks; test "$(wc -l < $SITE/checks)" != "$(cat $SITE/failing)"'
WITH_CHECK = "{'pretestopts': 'date +%s.%N >> $SITE/starts && ', 'testopts': ' && sh $SITE/check.sh'}"
COMMON = f"""
toolchain, toolchainopts, dependencies, builddependencies = SYSTEM, {{}}, [], []
local_check = {WITH_CHECK}
pretestopts = local_check['pretestopts'] + locals().get('pretestopts', '')
testopts = locals().get('testopts', '') + local_check['testopts']
"""
PYTHON = "dependencies = [('Python', '3.11'), ('OpenBLAS', '0.3')]\nsanity_check_pip_list = sanity_pip_check = False\n"


@dataclass(frozen=True)
class Build:
    project: Project
    changes: str = ""
    # The number of the test step that fails.
    failing: int = 1
    # True to delete the build and temporary folders before the resume.
    is_saved: bool = False
    options: tuple = ()


def _project(easyconfig, source, file, packages=""):
    return Project(easyconfig, source, file, "", "", packages)


_ALL = [
    Build(projects.PROJECTS["json-c"], is_saved=True, options=("--test-step-runner=auto",)),
    Build(projects.PROJECTS["Jansson"]),
    Build(projects.PROJECTS["MPC"], "testopts = ' -j2' + testopts", is_saved=True),
    Build(_project("lz4/lz4-1.9.4-GCCcore-13.3.0.eb", "lz4/bookworm", "v1.9.4.tar.gz")),
    Build(
        _project("cliquer/cliquer-1.21-GCCcore-13.2.0.eb", "cliquer/bookworm", "cliquer-1.21.tar.gz"),
        "runtest = 'test'\nprebuildopts = 'export CC=gcc CFLAGS=-fPIC && ' + prebuildopts",
    ),
    Build(
        _project("QuickTree/QuickTree-2.5-GCC-12.2.0.eb", "quicktree/trixie", "v2.5.tar.gz"),
        "test_cmd = './quicktree -v'",
        is_saved=True,
    ),
    Build(
        _project("libdrm/libdrm-2.4.114-GCCcore-12.2.0.eb", "libdrm/bookworm", "libdrm-2.4.114.tar.xz", "meson"),
        "runtest = 'meson test'\nbuilddependencies = [('Meson', '1'), ('Ninja', '1')]",
        is_saved=True,
    ),
    Build(
        _project("PycURL/PycURL-7.45.2-GCCcore-12.2.0.eb", "", ""),
        PYTHON + "testinstall, runtest = True, 'python -c \"import pycurl; pycurl.Curl()\"'",
    ),
    Build(
        _project("elfx86exts/elfx86exts-0.6.2-GCC-12.3.0.eb", "rust-elfx86exts/trixie", "elfx86exts-0.6.2.tar.gz"),
        # Debian's crates replace those of the easyconfig, as its packages do for the other dependencies.
        "crates, checksums = [], []\n"
        "prebuildopts = 'rm -f Cargo.lock && ln -s $SITE/crates/* %(builddir)s/easybuild_vendor && '\n"
        "prebuildopts += \"sed -i 's/[=^]0.11/0.13/; s/[=^]0.32/0.36/; /dev-dependencies/,+1d' Cargo.toml && \"\n"
        "prebuildopts += 'rm -r tests && '",
        is_saved=True,
    ),
    Build(
        projects.PROJECTS["FFTW"],
        "toolchain = {'name': 'GCCcore', 'version': '12'}\nruntest = '-C tests smallcheck'\n"
        "with_quad_prec = auto_detect_cpu_features = with_openmp = False",
        failing=2,
        is_saved=True,
    ),
    Build(
        _project("SciPy-bundle/SciPy-bundle-2025.07-gfbf-2025b.eb", "", ""),
        PYTHON + "exts_list = [exts_list[1], exts_list[0]]\n"
        "exts_list[1][2].update(local_check, installopts='-Csetup-args=-Dcpu-dispatch=none -Cbuild-dir=build')\n"
        "exts_list[1][2]['testopts'] = '-- -k test_matmul' + local_check['testopts']",
        is_saved=True,
    ),
]
BUILDS = {build.project.name: build for build in _ALL}


def open_site(build, folder):
    """Return a site with the build's sources and modules, and its easyconfig."""
    project = build.project
    site = projects.open_site(folder)
    site.environment.update(SITE=str(folder), SOURCE_DATE_EPOCH="1700000000", CARGO_PROFILE_RELEASE_OPT_LEVEL="0")
    for wrapper in (folder / "compilers").iterdir():
        wrapper.write_text(wrapper.read_text().replace("exec", 'echo "$@" >> $SITE/compiles\nexec'))
    if project.source:
        (folder / "sources" / project.file).symlink_to(projects.fetch_source(project))
    original = projects.EASYCONFIGS / project.name[0].lower() / project.easyconfig
    for patch in (*original.parent.glob("*.patch"), *projects.EASYCONFIGS.glob("n/numpy/*.patch")):
        shutil.copy(patch, folder / "sources")
    for name, version in (("GCCcore", "12"), ("Meson", "1"), ("Ninja", "1")):
        site.add_system_module(name, version)
    if PYTHON in build.changes:
        _add_python(site)
    if "crates" in build.changes:
        _add_rust(site)
    site.write("check.sh", CHECK)
    easyconfig = folder / original.name
    easyconfig.write_text(f"{original.read_text()}\n{COMMON}\n{build.changes}\n")
    if not project.source:
        _fetch_sdists(site, easyconfig)
    return site, easyconfig


def _add_python(site):
    # NumPy 2.3's tests use what pytest 9.1 deprecates.
    tools = (
        "meson-python",
        "Cython<3.2",
        "spin==0.14",
        "pytest<9",
        "hypothesis",
        "setuptools>=75",
        "typing_extensions",
    )

    def create(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        installations.pip(folder / "bin/python", "install", *tools)

    prefix = installations.fetch_once("numpy-build-tools", create)
    lines = (
        f'setenv("EBROOTPYTHON", "{prefix}")\nsetenv("EBVERSIONPYTHON", "3.11")\nprepend_path("PATH", "{prefix}/bin")'
    )
    site.write("modules/all/Python/3.11.lua", lines)
    site.add_system_module("OpenBLAS", "0.3")


def _fetch_sdists(site, easyconfig):
    def download(folder):
        site.eb(easyconfig, "--fetch", f"--sourcepath={folder}{os.pathsep}{site.folder}/sources")

    for sdist in installations.fetch_once(f"sources-{easyconfig.stem}", download).rglob("*.tar.gz"):
        (site.folder / "sources" / sdist.name).symlink_to(sdist)


def _add_rust(site):
    if not (rustc := shutil.which("rustc")):
        raise projects.Unavailable("needs rustc and cargo")
    tools = subprocess.run([rustc, "--print=sysroot"], capture_output=True, text=True, check=True).stdout.strip()
    site.write("compilers/rustc", f'#!/bin/sh\necho "$@" >> $SITE/compiles\nexec {tools}/bin/rustc "$@"').chmod(0o755)
    for name in ("cargo", "rustdoc"):
        (site.folder / "compilers" / name).symlink_to(f"{tools}/bin/{name}")

    def download(folder):
        with tempfile.TemporaryDirectory() as state:
            wanted = [f"librust-{name}-dev" for name in ("capstone", "clap", "memmap", "object")]
            options = ["--recurse", "--important", "--no-pre-depends"]
            listed = projects.run_apt("apt-cache", Path(state), "deb trixie", "depends", *options, *wanted)
            crates = [line for line in listed.splitlines() if line.startswith("librust-")]
            projects.run_apt("apt-get", Path(state), "deb trixie", "download", *crates)
            for package in Path(state).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, folder], check=True)

    (site.folder / "crates").symlink_to(
        installations.fetch_once("debian-crates", download) / "usr/share/cargo/registry"
    )


@dataclass(frozen=True)
class Attempt:
    output: str
    # How often each source file was compiled.
    compiles: Counter
    # The seconds from the start of `eb` to the start of each test command.
    starts: list


def attempt(build, site, easyconfig, failing=0, resumes=False, **variables):
    """Run `eb`. The test step with the number `failing` fails."""
    site.write("failing", str(failing))
    for name in ("checks", "compiles", "starts"):
        site.write(name, "")
    options = ["--optarch=GENERIC", "--enforce-checksums"][: 1 if "crates" in build.changes else 2]
    if "TESTSTEP_DISABLE" not in variables:
        options += [*build.options, *["--test-step-resume"] * resumes]
        options += [f"--test-step-keep-path={site.folder}/kept"] * build.is_saved
    start = time.time()
    output = site.eb(easyconfig, *options, succeeds=not failing, **variables)
    words = (site.folder / "compiles").read_text(errors="replace").split()
    # Some build scripts begin the names of their probes with random digits.
    compiles = Counter(
        Path(word).name.lstrip(string.digits) for word in words if word.endswith((".c", ".cpp", ".f", ".rs"))
    )
    # NumPy's tests have Meson try the compiler whenever they are collected.
    del compiles["sanity_check_for_c.c"]
    return Attempt(output, compiles, [float(each) - start for each in (site.folder / "starts").read_text().split()])
