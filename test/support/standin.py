"""Drives the real command and the real workers over test files that a test writes.

The installation is a stand-in that only answers the probe, so that a run starts in a second.
"""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from test.support import forked
from test.support.bytecode import mark_as_compiled

TORCH = """
from types import SimpleNamespace
__version__ = {version!r}
version = SimpleNamespace(cuda={cuda!r}, hip=None, git_version="0")
__config__ = SimpleNamespace(show=lambda: "PyTorch built with:\\n  - Build settings: BLAS_INFO={blas}, USE_OPENMP=ON")
cuda = SimpleNamespace(
    is_available=lambda: {gpus} > 0,
    device_count=lambda: {gpus},
    get_device_properties=lambda index: SimpleNamespace(name="Card", major=9, minor=0),
)
ANSWER = {answer!r}
"""
PRELUDE = "import ctypes, os, signal, subprocess, sys, time, unittest\nfrom pathlib import Path\nimport pytest\n"
EB_PYTORCH = [sys.executable, "-m", "easybuild.torchtools"]
TIMEOUT = 3600


@dataclass
class Finished:
    code: int
    output: str
    directory: Path

    @property
    def report(self):
        return json.loads((self.directory / "report.json").read_text())

    @property
    def tests(self):
        return {test["id"]: test for test in self.report["tests"]}

    @property
    def outcomes(self):
        return {test_id: test["outcome"] for test_id, test in self.tests.items()}

    def log(self, file):
        return (self.directory / "logs" / f"{file}.log").read_text(errors="replace")


def eb_test(*arguments, **options):
    return _run("easybuild.teststep", *arguments, **options)


def eb_pytorch(*arguments, **options):
    return _run("easybuild.torchtools", *arguments, **options)


def _run(module, *arguments, directory=None, cwd=None, **variables):
    words = list(map(str, arguments))
    # Variables may affect the interpreter's start, and shards must agree although their hash seeds differ.
    if not forked.is_enabled or variables or any(word.startswith("--shard") for word in words):
        done = subprocess.run(
            [sys.executable, "-m", module, *words],
            cwd=cwd,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
        )
        code, output = done.returncode, done.stdout
    else:
        code, output = forked.run_module(module, words, cwd or Path.cwd(), TIMEOUT)
    assert "a fault in the runner itself" not in output, output
    return Finished(code, output, directory)


class StandIn:
    def __init__(self, folder, experiments=False):
        self.folder, self.experiments = folder, experiments
        self.tests = folder / "tree" / "test"
        self.tests.mkdir(parents=True)
        self.out = folder / "out"
        self.python = self.installation("tested")

    def installation(self, name, version="2.7.1", cuda=None, gpus=0, blas="open", answer=42):
        """Return an interpreter that has this stand-in for torch."""
        package = self.folder / name / "torch"
        package.mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(
            TORCH.format(version=version, cuda=cuda, gpus=gpus, blas=blas, answer=answer)
        )
        mark_as_compiled(package)
        python = self.folder / name / "python"
        python.write_text(f'#!/bin/sh\nPYTHONPATH="{package.parent}" exec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
        return python

    def write(self, name, source):
        """Write a test file. In that file, `note(text)` records a line for `notes()`."""
        path = self.tests / name
        path.parent.mkdir(parents=True, exist_ok=True)
        note = f"def note(text):\n    with open({str(self.folder / 'notes')!r}, 'a') as file: print(text, file=file)\n"
        path.write_text(f"{PRELUDE}HERE = Path({str(self.folder)!r})\n{note}{textwrap.dedent(source)}")

    def notes(self):
        path = self.folder / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def list(self, text):
        (self.folder / "list.yml").write_text(textwrap.dedent(text))

    def arguments(self, *more, out=None, python=None):
        chooses = {"--only", "--mode", "--input"} & set(more)
        default = ["--input", self.folder / "list.yml"] if (self.folder / "list.yml").exists() else ["--only", "*"]
        where = ["--python", python or self.python, "--test-dir", self.tests, "--output-dir", out or self.out]
        where += [] if self.experiments else ["--no-experiments"]
        return [str(word) for word in ("run-test-suite", *where, *([] if chooses else default), *more)]

    def run(self, *more, out=None, python=None, **variables):
        arguments = self.arguments(*more, out=out, python=python)
        return eb_pytorch(*arguments, directory=out or self.out, cwd=self.folder, **variables)

    def start(self, *more, **options):
        command = [*EB_PYTORCH, *self.arguments(*more)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True, **options
        )

    def finish(self, process):
        output = process.communicate(timeout=300)[0]
        return Finished(process.returncode, output, self.out)


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition did not become true in time"
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
