"""Small projects for CTest, Automake and Meson, whose tests are shell scripts."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from test.support import forked

RUNNERS = ["ctest", "automake", "meson"]
_PROGRAMS = {"ctest": ["cmake", "make"], "automake": ["automake", "autoconf", "make"], "meson": ["meson", "ninja"]}


@dataclass(frozen=True)
class Case:
    name: str
    script: str = "true"
    must_fail: bool = False


def require(runner):
    if missing := [program for program in _PROGRAMS[runner] if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def write_sources(runner, folder, cases, more=""):
    """Write a project. `more` is added to its build file."""
    require(runner)
    folder.mkdir(parents=True, exist_ok=True)
    for case in cases:
        (folder / f"{case.name}.sh").write_text(f"#!/bin/sh\n{case.script}\n")
        (folder / f"{case.name}.sh").chmod(0o755)
    if runner == "ctest":
        lines = ["cmake_minimum_required(VERSION 3.19)", "project(toy NONE)", "enable_testing()"]
        for case in cases:
            lines.append(f"add_test(NAME {case.name} COMMAND ${{CMAKE_SOURCE_DIR}}/{case.name}.sh)")
            lines.append(f"set_tests_properties({case.name} PROPERTIES SKIP_RETURN_CODE 77 WILL_FAIL {case.must_fail})")
        (folder / "CMakeLists.txt").write_text(
            "\n".join([*lines, "install(FILES CMakeLists.txt DESTINATION bin)", more])
        )
    elif runner == "meson":
        tests = (
            f"test('{c.name}', find_program('{c.name}.sh'), should_fail: {str(c.must_fail).lower()})" for c in cases
        )
        lines = ["project('toy')", *tests, "install_data('meson.build', install_dir: 'bin')", more]
        (folder / "meson.build").write_text("\n".join(lines))
    else:
        start = "AC_INIT([toy], [1])\nAM_INIT_AUTOMAKE([foreign])\n"
        inner = " ".join(f"{each.parent.name}/Makefile" for each in folder.glob("*/Makefile.am"))
        (folder / "configure.ac").write_text(f"{start}AC_CONFIG_FILES([Makefile {inner}])\nAC_OUTPUT\n")
        names = " ".join(f"{case.name}.sh" for case in cases)
        failing = " ".join(f"{case.name}.sh" for case in cases if case.must_fail)
        (folder / "Makefile.am").write_text(
            f"TESTS = {names}\nXFAIL_TESTS = {failing}\nbin_SCRIPTS = configure\n{more}\n"
        )
        subprocess.run(["autoreconf", "-i"], cwd=folder, check=True, capture_output=True)


class Project:
    def __init__(self, runner, folder, cases, more=""):
        self.runner, self.folder, self.build = runner, folder, folder / "build"
        write_sources(runner, folder / "source", cases, more)
        self.build.mkdir()
        configure = {"ctest": ["cmake"], "meson": ["meson", "setup", "."], "automake": []}[runner]
        source = "../source/configure" if runner == "automake" else "../source"
        subprocess.run([*configure, source], cwd=self.build, check=True, capture_output=True)

    def run(self, *arguments, group="tests: ['@default']", more="", suite=""):
        """Return the exit code and the output of our runner, which has two workers."""
        listed = self.folder / "list.yml"
        listed.write_text(f"suite: {{runner: {self.runner}{suite}}}\ngroups: [{{name: all, {group}}}]\n{more}")
        command = ["run-test-suite", "--input", listed, "--test-dir", self.build, "--output-dir", self.folder / "run"]
        return forked.run_module("easybuild.teststep", [*map(str, command), "--jobs=2", *arguments], self.folder, 300)

    def read_tests(self):
        tests = json.loads((self.folder / "run/report.json").read_text())["tests"]
        return {test["id"].partition("::")[2].removesuffix(".sh"): test for test in tests}

    def read_outcomes(self):
        return {name: test["outcome"] for name, test in self.read_tests().items()}

    def run_plainly(self):
        """Return whether each test has passed, skipped or failed under the tool itself, one at a time."""
        command = {"ctest": ["ctest"], "meson": ["meson", "test", "--num-processes=1"], "automake": ["make", "check"]}
        environment = {**os.environ, "MAKEFLAGS": ""}
        output = subprocess.run(command[self.runner], cwd=self.build, env=environment, capture_output=True, text=True)
        outcomes = read_plain_outcomes(self.runner, output.stdout, self.build)
        return {name.removesuffix(".sh"): outcome for name, outcome in outcomes.items()}


def read_plain_outcomes(runner, output, build):
    """Return whether each test has passed, skipped or failed, by the tool's own account."""
    if runner == "automake":
        found = [(name, word) for word, name in re.findall(r"^(X?PASS|X?FAIL|SKIP|ERROR): (\S+)$", output, re.M)]
    elif runner == "ctest":
        found = re.findall(r"Test +#\d+: (\S+) \.+[ *]+(\w+)", output)
    else:
        entries = map(json.loads, Path(build, "meson-logs/testlog.json").read_text().splitlines())
        found = [(re.split(r"[ :]", entry["name"])[-1], entry["result"]) for entry in entries]
    kinds = dict.fromkeys(["PASS", "Passed", "OK"], "passed")
    kinds.update(dict.fromkeys(["SKIP", "XFAIL", "Skipped", "EXPECTEDFAIL"], "skipped"))
    return {name: kinds.get(word, "failed") for name, word in found}
