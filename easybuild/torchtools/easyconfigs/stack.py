"""Reads what an easyconfig and its dependencies provide, outside `eb`.

EasyBuild parses the files and resolves their templates. Its robot cannot be used here: it needs a modules tool,
and it stops at the first easyconfig that is missing.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from easybuild.base import fancylogger
from easybuild.framework.easyconfig.easyconfig import letter_dir_for, resolve_template
from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.framework.easyconfig.templates import template_constant_dict
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import EXPERIMENTAL_EASYCONFIGS, OWN_EXPERIMENTAL
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import init_build_options
from easybuild.tools.loose_version import LooseVersion
from easybuild.tools.systemtools import pick_dep_version

SYSTEM = ("system", "system")
_TEMPLATED = ("versionsuffix", "dependencies", "sources", "exts_list")


@dataclass(frozen=True)
class Provided:
    version: str
    # The dependency that provides the software. Empty if the easyconfig names the software itself.
    through: str = ""


@dataclass
class Stack:
    """An easyconfig, and after `read_stack` also everything that its module loads."""

    path: Path
    text: str
    # The easyconfig's parameters, with templates unresolved.
    config: Mapping[str, Any]
    # The easyconfig as another one would name it.
    as_dependency: Dependency
    dependencies: Sequence[Dependency]
    # Both by canonical name.
    extensions: dict[str, Provided]
    software: dict[str, Provided] = field(default_factory=dict)
    # The toolchain as NAME/VERSION, the form used in `unread`. Empty for the system toolchain.
    toolchain: str = ""
    # Dependencies whose easyconfigs were not found or could not be read.
    unread: list[str] = field(default_factory=list)
    # The versions of the toolchain and its subtoolchains.
    toolchain_versions: set[str] = field(default_factory=lambda: {SYSTEM[1]})

    @property
    def name(self) -> str:
        return self.config["name"]

    @property
    def version(self) -> str:
        """The version of torch, which in a bundle may differ from the easyconfig's."""
        return self.extensions.get("torch", self.as_dependency).version

    @property
    def cuda_compute_capabilities(self) -> Sequence[str]:
        return self.config.get("cuda_compute_capabilities") or ()

    @property
    def from_wheel(self) -> bool:
        torch = [entry for entry in self.config.get("exts_list") or () if entry[0] == "torch"]
        defaults = self.config.get("exts_default_options") if torch else None
        return bool(re.search(r"\.whl\b", str([self.config.get("sources"), defaults, torch])))

    @property
    def system_python(self) -> str:
        """The range of versions that the easyconfig allows for the system's Python."""
        limits = []
        if isinstance(oldest := self.config.get("req_py_minver"), int):
            limits.append(f">={self.config.get('req_py_majver') or 3}.{oldest}")
        if isinstance(newest := self.config.get("max_py_minver"), int):
            limits.append(f"<{self.config.get('max_py_majver') or 3}.{newest + 1}")
        return ",".join(limits)


@dataclass(frozen=True)
class Dependency:
    name: str
    version: str
    suffix: str
    toolchain: tuple[str, str]

    def __str__(self) -> str:
        return f"{self.name}/{self.version}{self.suffix}"

    @property
    def file(self) -> str:
        toolchain = "" if self.toolchain == SYSTEM else f"-{'-'.join(self.toolchain)}"
        return f"{self.name}-{self.version}{toolchain}{self.suffix}.eb"


@dataclass(frozen=True)
class RobotPath:
    """The folders that are searched for easyconfigs."""

    folders: Sequence[Path]
    # The files of some software below a folder. A toolchain has a hundred dependencies, each with several patterns.
    _files: dict[tuple[Path, str], list[Path]] = field(default_factory=dict, compare=False)

    @classmethod
    def of_site(cls, more: Iterable[str | Path] = ()) -> RobotPath:
        folders = list(map(Path, more))
        # EasyBuild's option parser would also change this process's $TMPDIR, which the tests inherit.
        for variable in ("EASYBUILD_ROBOT", "EASYBUILD_ROBOT_PATHS"):
            folders += map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep)))
        # pip installs the stock easyconfigs below the prefix that contains site-packages.
        prefixes = [Path(sys.prefix), *(parent for entry in sys.path for parent in list(Path(entry, "x").parents)[:4])]
        folders += [Path(OWN_EXPERIMENTAL), EXPERIMENTAL_EASYCONFIGS]
        folders += (prefix / "easybuild" / "easyconfigs" for prefix in prefixes)
        return cls([folder.absolute() for folder in dict.fromkeys(folders) if os.path.isdir(folder)])

    def add_folders_near(self, path: Path) -> RobotPath:
        return RobotPath([*list(path.parents)[:3], *self.folders], self._files)

    def find_files(self, name: str, pattern: str) -> Iterator[Path]:
        """Yield the matching easyconfigs, including the copies that EasyBuild keeps with installed software."""
        for folder in self.folders:
            if (folder, name) not in self._files:
                self._files[folder, name] = list(_list_files(folder, name))
            yield from (each for each in self._files[folder, name] if fnmatch.fnmatchcase(each.name, pattern))

    def find_easyconfigs(self, name: str) -> list[Stack]:
        """Return the easyconfigs of some software, newest first. Of two with the same name, the first one counts."""
        found: dict[Dependency, Stack] = {}
        for each in _parse_readable(self.find_files(name, f"{name}-[0-9]*.eb")):
            if each.name == name:
                found.setdefault(each.as_dependency, each)
        newest_first = sorted(found, key=lambda each: (LooseVersion(each.version), each.file), reverse=True)
        return [found[each] for each in newest_first]


def _list_files(folder: Path, name: str) -> Iterator[Path]:
    own = os.path.join(folder, name)
    installed = (os.path.join(own, each, "easybuild") for each in _list_folder(own))
    for place in (str(folder), own, os.path.join(folder, letter_dir_for(name), name), *installed):
        yield from (Path(place, file) for file in _list_folder(place) if file.startswith(name))


def _list_folder(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def read_configuration() -> Any:
    """Return the options of `eb`, as the site's configuration files and variables set them."""
    from easybuild.tools.options import parse_options

    fancylogger.logToScreen(enable=False)
    try:
        with _undo_temporary_folder():
            options = parse_options(args=[], with_include=False).options
    except EasyBuildError as error:
        raise InputError(f"EasyBuild's configuration cannot be read ({error.msg}). Check `eb --show-config`.") from None
    if isinstance(options.sourcepath, str):
        options.sourcepath = options.sourcepath.split(os.pathsep)
    options.robot_paths = [*(options.robot or ()), *options.robot_paths]
    return options


@contextmanager
def _undo_temporary_folder() -> Iterator[None]:
    """Remove the folder that EasyBuild's option parser makes, and the variables that point to it."""
    before = {name: os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP")}
    try:
        yield
    finally:
        if os.environ.get("TMPDIR") != before["TMPDIR"]:
            shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        tempfile.tempdir = None


def read_stack(typed: str, robot_path: RobotPath | None = None, option: str = "--easyconfig") -> Stack:
    """Read an easyconfig and its dependencies. `typed` is a path, or the name of a file that `eb` would find."""
    fancylogger.logToScreen(enable=False)
    robot_path = robot_path or RobotPath.of_site()
    path = _locate(typed, robot_path, option)
    try:
        stack = _parse(path)
    except (EasyBuildError, ValueError) as error:
        cause = " ".join(str(getattr(error, "msg", error)).split())
        raise InputError(f"{path} is not a valid easyconfig ({cause}). Check it with `eb --check-contrib`.") from None
    if "torch" not in stack.extensions and not re.fullmatch("(py)?torch", stack.name, re.I):
        raise InputError(f"{path} installs {stack.name}, not PyTorch. Name an easyconfig of PyTorch.")
    _add_dependencies(stack, stack.dependencies, robot_path.add_folders_near(path))
    return stack


def read_dependencies(like: Stack, dependencies: Sequence[Dependency], robot_path: RobotPath) -> Stack:
    """Return what these dependencies provide, with the toolchain of another easyconfig."""
    stack = replace(like, software={}, extensions={}, unread=[])
    _add_dependencies(stack, dependencies, robot_path.add_folders_near(like.path))
    return stack


def _add_dependencies(stack: Stack, direct: Sequence[Dependency], robot_path: RobotPath) -> None:
    # Read the toolchain first: its parts tell which subtoolchains the other dependencies may use.
    toolchains, toolchain = stack.toolchain_versions, stack.as_dependency.toolchain
    parts = [] if toolchain == SYSTEM else [Dependency(*toolchain, "", SYSTEM)]
    stack.toolchain = "".join(map(str, parts))
    stack.software.update({canonicalize_name(item.name): Provided(item.version) for item in direct})
    seen = set()
    for start in (parts, direct):
        queue = [(item, "") for item in start]
        for dependency, through in queue:
            if dependency.name in seen:
                continue
            seen.add(dependency.name)
            stack.software.setdefault(canonicalize_name(dependency.name), Provided(dependency.version, through))
            if start is parts:
                toolchains.add(dependency.version)
            parsed = _read_dependency(dependency, toolchains, robot_path)
            if parsed is None:
                stack.unread.append(str(dependency))
                continue
            for name, extension in parsed.extensions.items():
                stack.extensions.setdefault(name, replace(extension, through=str(dependency)))
            queue += [(item, through or str(dependency)) for item in parsed.dependencies]


def _read_dependency(wanted: Dependency, toolchains: set[str], robot_path: RobotPath) -> Stack | None:
    candidates = [wanted.toolchain, SYSTEM, *(("*", version) for version in sorted(toolchains))]
    patterns = (replace(wanted, toolchain=toolchain).file for toolchain in candidates)
    return next(_parse_readable(path for each in patterns for path in robot_path.find_files(wanted.name, each)), None)


def _parse_readable(paths: Iterable[Path]) -> Iterator[Stack]:
    for path in paths:
        with suppress(EasyBuildError, ValueError):
            yield _parse(path)


def _locate(typed: str, robot_path: RobotPath, option: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(typed)))
    if os.path.isfile(path):
        return path
    if typed.endswith(".eb") and os.sep not in typed:
        matches = robot_path.find_files(typed.partition("-")[0] or typed, glob.escape(typed))
        if found := next(matches, None):
            return found
    raise InputError(f"{option} {typed} is not a file, here or on $EASYBUILD_ROBOT_PATHS. Give its path.")


def _parse(path: Path) -> Stack:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    return parse_easyconfig(text, path)


def parse_easyconfig(text: str, path: Path = Path(), architecture: str = "") -> Stack:
    """Parse an easyconfig, optionally with another ARCH. Raise EasyBuildError or ValueError if it is invalid."""
    config, itself, dependencies, extensions = _evaluate(text, architecture)
    return Stack(path, text, config, itself, dependencies, dict(extensions))


@cache
def _evaluate(
    text: str, architecture: str
) -> tuple[Mapping[str, Any], Dependency, Sequence[Dependency], Mapping[str, Provided]]:
    content = f"ARCH = {architecture!r}\n{text}" if architecture else text
    config = EasyConfigParser(rawcontent=content).get_config_dict(validate=False)
    config.setdefault("dependencies", config.get("deps", []))
    if missing := [key for key in ("name", "version", "toolchain") if not config.get(key)]:
        raise ValueError(f"the parameter {missing[0]} is not set")
    try:
        resolved, toolchain = _resolve_templates(config), _parse_toolchain(config["toolchain"])
        itself = Dependency(config["name"], config["version"], resolved["versionsuffix"], toolchain)
        extensions = {name: Provided(version) for name, version in _list_extensions(resolved)}
        return config, itself, list(_list_dependencies(resolved, toolchain)), extensions
    except (TypeError, KeyError, IndexError, AttributeError):
        raise ValueError("its toolchain, dependencies, sources or exts_list are malformed") from None


def find_source_file(stack: Stack, extension: str, architecture: str) -> str:
    """Return the name of an extension's first source file, or "" if the easyconfig does not state one."""
    for entry in stack.config.get("exts_list") or ():
        if not isinstance(entry, str) and len(entry) > 2 and canonicalize_name(entry[0]) == extension:
            options = {**(stack.config.get("exts_default_options") or {}), **entry[2]}
            source = next(iter(options.get("sources") or [options.get("source_tmpl", "")]))
            values = template_constant_dict(_resolve_templates(stack.config))
            values.update(name=entry[0], namelower=entry[0].lower(), version=stack.extensions[extension].version)
            file = source["filename"] if isinstance(source, Mapping) else source
            return resolve_template(file, {**values, "arch": architecture}, expect_resolved=False)
    return ""


def _resolve_templates(config: Mapping[str, Any]) -> dict[str, Any]:
    init_build_options()  # Sets the defaults, unless EasyBuild is configured already.
    resolved = {"versionsuffix": "", "sources": [], "exts_list": [], **config}
    # Twice, because a template's value may contain a template, as in versionsuffix = '-CUDA-%(cudaver)s'.
    for _ in range(2):
        values = template_constant_dict(resolved)
        resolved.update({key: resolve_template(resolved[key], values, expect_resolved=False) for key in _TEMPLATED})
    return resolved


def _parse_toolchain(value: Any) -> tuple[str, str]:
    if value is True:
        return SYSTEM
    name, version = (value["name"], value["version"]) if isinstance(value, Mapping) else value
    return SYSTEM if name in ("system", "dummy") else (name, version)


def _list_dependencies(config: Mapping[str, Any], own: tuple[str, str]) -> Iterator[Dependency]:
    for entry in config["dependencies"]:
        if isinstance(entry, Mapping):
            entry = (entry["name"], entry["version"], entry.get("versionsuffix", ""), entry.get("toolchain", own))
        version = pick_dep_version(entry[1]) if isinstance(entry[1], dict) else entry[1]
        # A version of False means "not on this architecture".
        if version and isinstance(version, str) and version != "EXTERNAL_MODULE":
            suffix = entry[2] if len(entry) > 2 else ""
            yield Dependency(entry[0], version, suffix, _parse_toolchain(entry[3]) if len(entry) > 3 else own)


def _list_extensions(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each Python package that is installed as a wheel source or an extension."""
    for source in config["sources"] or ():
        file = source.get("filename", "") if isinstance(source, Mapping) else source
        if wheel := re.fullmatch(r"(\w+)-(\d[^-]*)-.*\.whl", str(file).replace("%2B", "+")):
            yield canonicalize_name(wheel[1]), wheel[2]
    for entry in config["exts_list"] or ():
        if not isinstance(entry, str) and len(entry) > 1:
            yield canonicalize_name(entry[0]), str(entry[1])
