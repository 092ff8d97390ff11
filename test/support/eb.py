"""Runs the stock `eb` with a real modules tool, in a folder of its own."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from test.support import installations

HEADER = """\
easyblock = {easyblock!r}
name = {name!r}
version = {version!r}
homepage = 'https://example.org'
description = 'Software for a test'
toolchain = SYSTEM
"""
MAKEFILE = """\
all:
\techo built > result.txt
check:
\t{check}
install:
\tmkdir -p $(PREFIX)/bin && cp result.txt $(PREFIX)/bin/
"""
# ConfigureMake would download config.guess, which nothing here uses.
OFFLINE_HOOKS = "def pre_fetch_hook(self):\n    self.obtain_config_guess = lambda: None\n"


def lmod_environment():
    home = installations.conda("lmod").prefix / "lmod" / "lmod"
    return {"LMOD_CMD": str(home / "libexec" / "lmod"), "MODULESHOME": str(home)}


def clean_environment():
    unwanted = ("EASYBUILD_", "LMOD_", "MODULE", "LOADEDMODULES", "_LMFILES_", "_ModuleTable", "BASH_FUNC_", "PYTEST_")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


@dataclass
class Site:
    """An EasyBuild prefix. `python` is the interpreter that has EasyBuild."""

    folder: Path
    python: Path = Path(sys.executable)
    environment: dict = field(default_factory=dict)
    # The id to run commands as, if not our own.
    user: int | None = None

    def __post_init__(self):
        for name in ("tmp", "home", "sources"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.environment = {
            **clean_environment(),
            **lmod_environment(),
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder / "home"),
            "XDG_CONFIG_HOME": str(self.folder / "home" / ".config"),
            "XDG_CONFIG_DIRS": str(self.folder / "home" / "etc"),
            "EB_PYTHON": str(self.python),
            "EASYBUILD_PREFIX": str(self.folder),
            "EASYBUILD_TMPDIR": str(self.folder / "tmp"),
            "EASYBUILD_ROBOT_PATHS": str(self.folder),
            "EASYBUILD_HOOKS": str(self.write("home/offline_hooks.py", OFFLINE_HOOKS)),
            "EASYBUILD_OUTPUT_STYLE": "basic",
            "MODULEPATH": str(self.folder / "modules" / "all"),
            **({"EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES": "1"} if os.geteuid() == 0 else {}),
            **self.environment,
        }

    def command(self, *arguments):
        return [str(self.python.with_name("eb")), *map(str, arguments)]

    def run(self, command, timeout=1800, **variables):
        """Run a command at this site. The result's `.stdout` includes stderr."""
        return subprocess.run(
            command,
            cwd=self.folder,
            env={**self.environment, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            user=self.user,
        )

    def eb(self, *arguments, succeeds=True, **variables):
        done = self.run(self.command(*arguments), **variables)
        assert (done.returncode == 0) == succeeds, done.stdout
        assert not re.search(r'File ".*/easybuild/main.py", line', done.stdout), done.stdout  # As in a traceback.
        assert "eb continues without" not in done.stdout, done.stdout  # As after an error in a patch.
        return done.stdout

    def with_modules(self, script):
        """Run shell text in which `module` works."""
        return self.run(["bash", "-c", f'module() {{ eval "$("$LMOD_CMD" bash "$@")"; }}\n{script}'])

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def add_system_module(self, name, version="1"):
        """Write a module that only says that the machine has the program."""
        lines = f'setenv("EBROOT{name.upper()}", "{self.folder}")\nsetenv("EBVERSION{name.upper()}", "{version}")\n'
        self.write(f"modules/all/{name}/{version}.lua", lines)

    def easyconfig(self, name="toy", version="1.0", more="", easyblock="ConfigureMake", check="touch ../../checked"):
        """Write an easyconfig for software with a real Makefile, whose `make check` runs `check`."""
        text = HEADER.format(name=name, version=version, easyblock=easyblock)
        if easyblock == "ConfigureMake":
            self.write(f"sources/{name}.mk", MAKEFILE.format(check=check))
            text += (
                f"sources = [{{'filename': '{name}.mk', 'extract_cmd': 'cp %s Makefile'}}]\n"
                "skipsteps = ['configure']\nruntest = 'check'\ninstallopts = 'PREFIX=%(installdir)s'\n"
                "sanity_check_paths = {'files': ['bin/result.txt'], 'dirs': []}\n"
            )
        return self.write(f"{name}-{version}.eb", text + textwrap.dedent(more) + "\nmoduleclass = 'tools'\n")

    def end_job(self):
        """Empty the build and temporary folders, as a batch system does."""
        for name in ("build", "tmp"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "tmp").mkdir()

    def run_directories(self):
        return sorted(path.parent for path in self.folder.rglob("*-tests*/report.json"))

    def report(self):
        (directory,) = self.run_directories()
        return json.loads((directory / "report.json").read_text())

    def logs(self):
        return "".join(path.read_text(errors="replace") for path in self.folder.rglob("easybuild-*.log"))
