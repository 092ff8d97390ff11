"""Where the build folder of CMake, Automake or Meson may be, and which project it has."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

from easybuild.teststep.lists.model import SuiteSpec

CTEST_MARKER, MESON_MARKER = "CTestTestfile.cmake", "meson-info/intro-tests.json"
_GENERATED = re.compile(r"generated (automatically )?by automake", re.I)
# By runner: the file, and the patterns for the project's name and version in it.
_PLACES = {
    "ctest": ("CMakeCache.txt", r"^CMAKE_PROJECT_NAME:\w+=(.*)", r"^CMAKE_PROJECT_VERSION:\w+=(.*)"),
    "automake": ("Makefile", r"^PACKAGE = (.*)", r"^VERSION = (.*)"),
}
_RECORDS = re.compile(r"(?:^|/)(?:meson-logs/testlog[^/]*|Testing(?:/Temporary(?:/.*)?)?|test-suite\.log|.*\.trs)$")


def is_record_of_tests(path: str) -> bool:
    """Return True for a file or folder in which one of the tools records a run of tests."""
    return bool(_RECORDS.search(path))


def detect_runner(folder: Path) -> str:
    """Return the runner whose build folder this is, or ""."""
    if (folder / MESON_MARKER).is_file():
        return "meson"
    if (folder / CTEST_MARKER).is_file():
        return "ctest"
    return "automake" if is_automake(folder) else ""


def is_automake(folder: Path) -> bool:
    return bool(_GENERATED.search(read_makefile(folder)[:500]))


def read_makefile(folder: Path) -> str:
    path = folder / "Makefile"
    return path.read_text(errors="replace") if path.is_file() else ""


def suggest_build_folder(folder: Path) -> str:
    """Return a sentence, with a leading space, about a build in this folder or directly below it. It may be empty."""
    with suppress(OSError):
        for each in (folder, *sorted(folder.iterdir())):
            if runner := detect_runner(each):
                return f" {each} is a build folder for 'runner: {runner}'."
    return ""


def list_build_folders(spec: SuiteSpec, test_dir: Path | None) -> list[Path]:
    """Return the folders to try, in order."""
    tops = [test_dir] if test_dir else [Path.cwd(), *([spec.declared_in.parent] if spec.declared_in else [])]
    return [top / spec.folder for top in tops]


def identify_project(spec: SuiteSpec, test_dir: Path | None) -> tuple[str, str]:
    """Return the name and the version that the build files have. Either may be empty."""
    for folder in map(Path.absolute, list_build_folders(spec, test_dir)):
        for each in (folder, *folder.parents):
            with suppress(OSError, ValueError, KeyError):
                return _read_project(spec.runner, each)
    return "", ""


def _read_project(runner: str, folder: Path) -> tuple[str, str]:
    if runner == "meson":
        project = json.loads((folder / "meson-info/intro-projectinfo.json").read_bytes())
        return project["descriptive_name"], "" if project["version"] == "undefined" else project["version"]
    file, *patterns = _PLACES[runner]
    text = (folder / file).read_text(errors="replace")
    name, version = ("".join(re.findall(pattern, text, re.M)[:1]).strip() for pattern in patterns)
    return name, version
