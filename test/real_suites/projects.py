"""EasyBuild's own easyconfigs, built by stock `eb` with the machine's compilers and libraries.

Debian's archive has their sources unchanged, and `eb` verifies each with the easyconfig's checksum.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from test.support import installations
from test.support.eb import Site

EASYCONFIGS = Path(sys.prefix, "easybuild/easyconfigs")
KEPT = installations.CACHE / "real-suites"
_COMPILERS = ("cc", "gcc", "c++", "g++", "gfortran", "f95")
_MOST_SECONDS = 3 * 3600


class Unavailable(Exception):
    """This machine lacks a Debian package or the sources."""


@dataclass(frozen=True)
class Project:
    easyconfig: str
    # Debian's source package and release, and the name that the easyconfig has for the file.
    source: str
    file: str
    runner: str
    # The stock test command, as it runs in the build folder.
    command: str
    # The Debian packages that replace its dependencies.
    packages: str = "cmake"
    # Build dependencies that its easyblock insists on. Their modules only say that the machine has the program.
    modules: tuple = ()
    # What its easyconfig puts before the command.
    prefix: str = ""
    # True if its easyblock fails with the system toolchain.
    needs_toolchain: bool = False
    # Removes the programs that only its test command builds.
    clean: str = "true"
    # For its compilers. More is only worth its time if the tests take much longer than the build.
    optimisation: str = "-O0"

    @property
    def name(self):
        return self.easyconfig.partition("/")[0]


_ALL = [
    Project(
        "json-c/json-c-0.16-GCCcore-12.3.0.eb",
        "json-c/bookworm",
        "json-c-0.16-20220414.tar.gz",
        "ctest",
        "make test",
        prefix="USE_VALGRIND=0",
    ),
    Project("Jansson/Jansson-2.14-GCC-12.3.0.eb", "jansson/bookworm", "v2.14.tar.gz", "ctest", "make check"),
    Project(
        "Exonerate/Exonerate-2.4.0-GCC-14.2.0.eb",
        "exonerate/trixie",
        "exonerate-2.4.0.tar.gz",
        "automake",
        "make check",
        "libglib2.0-dev",
    ),
    Project(
        "MPC/MPC-1.3.1-GCCcore-14.3.0.eb",
        "mpclib3/bookworm",
        "mpc-1.3.1.tar.gz",
        "automake",
        "make check",
        "libgmp-dev libmpfr-dev",
        clean="make -C tests clean",
    ),
    Project(
        "ISA-L/ISA-L-2.31.1-GCCcore-14.2.0.eb",
        "libisal/trixie",
        "v2.31.1.tar.gz",
        "automake",
        "make check",
        "automake libtool nasm",
        clean="make clean-checkPROGRAMS && rm -f */*_test.o",
    ),
    Project(
        "libvips/libvips-8.16.1-GCC-13.3.0.eb",
        "vips/trixie",
        "libvips-8.16.1.tar.gz",
        "meson",
        "meson test",
        "meson bc libglib2.0-dev libexpat1-dev libjpeg-dev libpng-dev libtiff-dev",
        modules=("Meson", "Ninja"),
    ),
    Project(
        "FFTW/FFTW-3.3.10-GCC-14.3.0.eb",
        "fftw3/bookworm",
        "fftw-3.3.10.tar.gz",
        "automake",
        "make check",
        "gfortran",
        needs_toolchain=True,
        optimisation="-O1",
    ),
    Project(
        "netCDF/netCDF-4.9.3-gompi-2025a.eb",
        "netcdf/trixie",
        "v4.9.3.tar.gz",
        "ctest",
        "make test",
        "cmake m4 libhdf5-dev libcurl4-openssl-dev libxml2-dev libbz2-dev libaec-dev",
    ),
]
PROJECTS = {project.name: project for project in _ALL}


def run_apt(program, state, archive, *words):
    """Run an apt program in the folder `state`, which also holds its lists. `archive` is like "deb-src trixie"."""
    settings = [f"Etc::SourceList={state}/sources.list", "Etc::SourceParts=-", f"State::Lists={state}/lists"]
    options = ["-qq", *(f"-oDir::{each}" for each in settings), f"-oDir::Cache={state}"]
    commands = [[program, *options, *words]]
    if not (state / "lists").exists():
        query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Identifier: Packages"]
        mirrors = subprocess.run(query, capture_output=True, text=True).stdout.split()
        if not mirrors:
            raise Unavailable("apt knows no mirror of Debian")
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(archive.replace(" ", f" {mirrors[0]} ") + " main\n")
        commands.insert(0, ["apt-get", *options, "update", "--error-on=any"])
    for command in commands:
        done = subprocess.run(command, cwd=state, capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"{shlex.join(words)} has failed: {done.stderr}")
    return done.stdout


def fetch_source(project):
    def download(folder):
        folder.mkdir()
        package, _, release = project.source.partition("/")
        with tempfile.TemporaryDirectory() as state:
            run_apt("apt-get", Path(state), f"deb-src {release}", "source", "--download-only", "--only-source", package)
            shutil.move(next(Path(state).glob("*.orig.tar.?z")), folder / project.file)

    return installations.fetch_once(f"sources-{project.name}", download) / project.file


def _require_packages(project):
    if not shutil.which("dpkg-query"):
        raise Unavailable("needs Debian")
    for package in ("gcc", "g++", "make", *project.packages.split()):
        state = subprocess.run(["dpkg-query", "-Wf", "${Status}", package], capture_output=True, text=True).stdout
        if "ok installed" not in state:
            raise Unavailable(f"{project.name} needs Debian's {project.packages}")


def open_site(folder):
    """Return a site whose compilers optimise only with $OPTIMISATION. That saves most of a build's time."""
    # Libtool runs for every source file, and starts faster in this shell than in bash.
    site = Site(folder, environment={"TESTSTEP_TIMINGS": str(folder / "timings"), "CONFIG_SHELL": "/bin/sh"})
    for name in _COMPILERS:
        if compiler := shutil.which(name):
            script = f'#!/bin/sh\nexec {compiler} "$@" ${{OPTIMISATION:--O0}} -g0\n'
            site.write(f"compilers/{name}", script).chmod(0o755)
    site.environment["PATH"] = f"{folder / 'compilers'}{os.pathsep}{site.environment['PATH']}"
    return site


def build(project, folder):
    """Build and test under `eb`, and keep the build folder. Return the site and what `eb` has printed."""
    _require_packages(project)
    source = fetch_source(project)
    shutil.rmtree(folder, ignore_errors=True)
    site = open_site(folder)
    site.environment["OPTIMISATION"] = project.optimisation
    (folder / "sources" / project.file).symlink_to(source)
    original = EASYCONFIGS / project.name[0].lower() / project.easyconfig
    for name in project.modules:
        site.add_system_module(name)
    changes = "toolchain, toolchainopts = SYSTEM, {}\n"
    if project.needs_toolchain:
        site.add_system_module("GCCcore", "12")
        changes = "toolchain = {'name': 'GCCcore', 'version': '12'}\n"
    changes += "dependencies = []\n"
    changes += f"builddependencies = {[(name, '1') for name in project.modules]}\n"
    easyconfig = folder / original.name
    easyconfig.write_text(f"{original.read_text()}\n{changes}")
    for patch in original.parent.glob("*.patch"):
        (folder / "sources" / patch.name).symlink_to(patch)
    options = ["--test-step-runner=auto", "--disable-cleanup-builddir", "--optarch=GENERIC", "--enforce-checksums"]
    command = site.command(easyconfig, *options, "--disable-rpath")
    # FFTW's four builds may take longer than the site allows for one command.
    with (folder / "eb.txt").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        done = subprocess.run(command, cwd=folder, env=site.environment, timeout=_MOST_SECONDS, **streams)
    assert done.returncode == 0, (folder / "eb.txt").read_text()
    return site


def _read_kept_output(project):
    output = KEPT / project.name / "eb.txt"
    return output.read_text() if output.is_file() else ""


def is_kept(project):
    return "Build succeeded for 1 out of 1" in _read_kept_output(project)


def is_compiled(project):
    """Return True if the kept build folder has reached its test step, even if `eb` has stopped after that."""
    return "== testing..." in _read_kept_output(project).rpartition("== creating build dir")[2]


def run_in_build(project, site, command):
    """Run shell text in the build folder, as the test step would."""
    words = ["bash", "-c", f'cd "$0" && {project.prefix} {command}', find_build_folder(project, site)]
    return site.run(words, _MOST_SECONDS)


def run_eb_test(project, site, *options, tests=("@default",), **settings):
    """Run our runner on the build folder. Return what it has printed, and its report."""
    groups = [{"name": "tests", "tests": list(tests), **settings}]
    listed = site.write("list.yml", json.dumps({"suite": {"runner": project.runner}, "groups": groups}))
    shutil.rmtree(site.folder / "run", ignore_errors=True)
    command = ["eb-test", "run-test-suite", "--input", listed, "--output-dir", site.folder / "run", *options]
    done = run_in_build(project, site, shlex.join(map(str, command)))
    assert (site.folder / "run/report.json").is_file(), done.stdout
    return done.stdout, json.loads((site.folder / "run/report.json").read_text())


def find_build_folder(project, site):
    """Return the folder in which the tests ran. An iterated build leaves that of its last iteration."""
    pattern = "*/Makefile" if project.runner == "automake" else "easybuild_obj*/*"
    return max(site.folder.glob(f"build/*/*/*/{pattern}")).parent
