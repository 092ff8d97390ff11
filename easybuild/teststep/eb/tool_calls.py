"""Decides what to do when a stock test step calls make, ninja, ctest or meson."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep.drivers import automake, ctest, meson
from easybuild.teststep.drivers._build_folders import CTEST_MARKER, MESON_MARKER, is_automake
from easybuild.teststep.drivers._makefiles import is_alias_of_check
from easybuild.teststep.errors import InputError
from easybuild.teststep.lists.model import SuiteSpec

TOOLS = ("make", "gmake", "ninja", "ctest", "meson")
_SHIM = Path(__file__).with_name("tool_shim.py")
# A make that we have replaced cannot hand out its cores, nor should the tests get our shell.
_MAKE_VARIABLES = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "MAKEOVERRIDES", "MAKE_TERMOUT", "MAKE_TERMERR")
_SHELL = '#!/bin/bash\nreal={real} shim={shim}\nexec /bin/sh "${{@:1:$#-1}}" "${{!#//"$real"/"$shim"}}"\n'


@dataclass(frozen=True)
class ToolCall:
    tool: str
    # The path that a build file has for the tool, or "" if the shell has looked it up.
    program: str
    arguments: Sequence[str]
    folder: str
    environment: Mapping[str, str]
    pid: int


class ToolChoice(NamedTuple):
    """Either our runner runs `suite`, or the tool runs as `argv`. Then `reason` may say why."""

    argv: Sequence[str]
    suite: SuiteSpec | None = None
    reason: str = ""


class Shims:
    """A folder with scripts that have the tools' names."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="test-tools-"))
        self.bin = self.folder / "bin"

    def add_to_path(self, path: str) -> str:
        """Return the search path with a script before each of its tools. An absent tool stays absent."""
        for tool in TOOLS:
            if shutil.which(tool, path=path):
                self._write_shim(self.bin / tool, tool, "")
        return f"{self.bin}{os.pathsep}{path}"

    def remove_from_path(self, path: str) -> str:
        return os.pathsep.join(each for each in path.split(os.pathsep) if each != str(self.bin))

    def remove_from(self, environment: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in environment.items() if name not in _MAKE_VARIABLES}
        if kept.get("SHELL") == str(self.folder / "shell"):
            kept["SHELL"] = "/bin/sh"
        return {**kept, "PATH": self.remove_from_path(environment.get("PATH", ""))}

    def find_program(self, call: ToolCall) -> str:
        path = self.remove_from_path(call.environment.get("PATH", ""))
        return call.program or shutil.which(call.tool, path=path) or call.tool

    def decide(self, call: ToolCall) -> ToolChoice:
        program = self.find_program(call)
        argv, words = [program, *call.arguments], list(call.arguments)
        try:
            if call.tool == "ctest":
                return ToolChoice(argv, _describe_ctest(program, words, Path(call.folder)))
            if call.tool == "meson" and words[:1] == ["test"]:
                meson.read_options(words[1:])
                return ToolChoice(argv, SuiteSpec(runner="meson", options=tuple(words[1:]), program=program))
            if call.tool != "meson":
                return self._decide_for_builder(call, argv)
        except InputError as error:
            return ToolChoice(argv, reason=str(error).removesuffix(" Leave that out."))
        return ToolChoice(argv)

    def _decide_for_builder(self, call: ToolCall, argv: list[str]) -> ToolChoice:
        """Let make or ninja build what they would. Catch only their call of the tool that runs the tests."""
        words = list(call.arguments)
        named = re.search(r"(?:^|\0)(?:-C\0?|--directory[=\0])([^\0]+)", "\0".join(words))
        folder = Path(call.folder, named[1] if named else "")
        if call.tool != "ninja" and is_automake(folder):
            words = ["check" if is_alias_of_check(folder, word) else word for word in words]
            if "check" not in words:
                return ToolChoice(argv, reason=f"'{shlex.join([call.tool, *words])}' is not Automake's 'make check'.")
            automake.read_options(words)
            return ToolChoice(argv, SuiteSpec(runner="automake", options=tuple(words), program=argv[0]))
        tool, program = _find_test_tool(folder)
        if not program or any(word.startswith(("-f", "--file", "SHELL=")) for word in words):
            return ToolChoice(argv, reason=f"the build files in {folder} are not from CMake, Automake or Meson.")
        shim = self._write_shim(self.folder / "by-path" / tool, tool, program)
        if call.tool != "ninja":
            shell = self._write_script(self.folder / "shell", _SHELL.format(real=shlex.quote(program), shim=shim))
            return ToolChoice([*argv, f"SHELL={shell}"])
        # Other commands stay as they are, or ninja would build their outputs again.
        rules = re.compile(rb"^( *COMMAND = (?:.* )?)" + re.escape(os.fsencode(program)) + rb"(?= test\b|$| -)", re.M)
        copy = self.folder / "build.ninja"
        start = b"" if tool == "ctest" else b" test"
        original = (folder / "build.ninja").read_bytes()
        copy.write_bytes(rules.sub(lambda found: _replace_call(found, shim, start), original))
        return ToolChoice([argv[0], "-f", str(copy), *words])

    def _write_shim(self, path: Path, tool: str, program: str) -> Path:
        start = shlex.join([sys.executable, "-ISB", str(_SHIM), str(self.folder), tool, program])
        return self._write_script(path, f'#!/bin/sh\nexec {start} "$@"\n')

    def _write_script(self, path: Path, text: str) -> Path:
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            path.chmod(0o700)
        return path


def _replace_call(found: re.Match[bytes], shim: Path, start: bytes) -> bytes:
    is_test = found.string.startswith(start, found.end())
    return found[1] + bytes(shim) if is_test else found[0]


def _describe_ctest(program: str, words: Sequence[str], folder: Path) -> SuiteSpec:
    options = ctest.read_options(words)
    if not (folder / options.test_dir / CTEST_MARKER).is_file():
        raise InputError(f"{folder / options.test_dir} has no {CTEST_MARKER}.")
    return SuiteSpec(runner="ctest", options=tuple(words), program=program)


def _find_test_tool(folder: Path) -> tuple[str, str]:
    """Return the tool that the build files call for tests, and its path there."""
    if (folder / MESON_MARKER).is_file():
        rule = re.search(
            r"^ COMMAND = (/\S+) test --no-rebuild", (folder / "build.ninja").read_text(errors="replace"), re.M
        )
        return "meson", rule[1] if rule else ""
    caches = (each / "CMakeCache.txt" for each in (folder, *folder.parents))
    if (folder / "CMakeFiles").is_dir() and (cache := next(filter(Path.is_file, caches), None)):
        entry = re.search(r"^CMAKE_CTEST_COMMAND:\w+=(.+)", cache.read_text(errors="replace"), re.M)
        return "ctest", entry[1] if entry else ""
    return "", ""
