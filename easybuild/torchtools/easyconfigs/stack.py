"""Reads what an easyconfig provides, with EasyBuild's parser but without a modules tool or a configured `eb`."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from easybuild.base import fancylogger
from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import EXPERIMENTAL_EASYCONFIGS, OWN_EXPERIMENTAL
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.loose_version import LooseVersion
from easybuild.tools.systemtools import pick_dep_version

SYSTEM = ("system", "system")
_TEMPLATE_PREFIXES = {"CUDA": "cuda", "Python": "py", "Java": "java", "Perl": "perl", "R": "r"}


@dataclass(frozen=True)
class Provided:
    version: str
    # The dependency that holds it, or nothing if the easyconfig names it itself.
    through: str = ""


@dataclass
class Stack:
    """An easyconfig with all that its module loads."""

    path: Path
    name: str
    version: str
    from_wheel: bool
    cuda_compute_capabilities: Sequence[str]
    # The versions that it allows of the system's Python, which serves where no dependency brings one.
    system_python: str = ""
    # Both by canonical name.
    software: dict[str, Provided] = field(default_factory=dict)
    extensions: dict[str, Provided] = field(default_factory=dict)
    # As it would stand in `unread`. Empty for the system's.
    toolchain: str = ""
    # Dependencies whose easyconfigs were not found or could not be read.
    unread: list[str] = field(default_factory=list)
    # Its parameters, with their templates unresolved.
    config: Mapping[str, Any] = field(default_factory=dict)
    # Those of its toolchain and of the subtoolchains.
    toolchain_versions: set[str] = field(default_factory=lambda: {SYSTEM[1]})

    @property
    def toolchain_pair(self) -> tuple[str, str]:
        return _toolchain(self.config["toolchain"])

    @property
    def dependencies(self) -> list[Dependency]:
        return list(_dependencies(self.config))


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
    """The folders in which easyconfigs are looked for."""

    folders: Sequence[Path]

    @classmethod
    def of_site(cls, more: Iterable[str | Path] = ()) -> RobotPath:
        folders = list(map(Path, more))
        for variable in ("EASYBUILD_ROBOT", "EASYBUILD_ROBOT_PATHS"):
            folders += map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep)))
        # pip puts the stock easyconfigs below the prefix that holds site-packages.
        prefixes = [Path(sys.prefix), *(parent for entry in sys.path for parent in list(Path(entry, "x").parents)[:4])]
        folders += [Path(OWN_EXPERIMENTAL), EXPERIMENTAL_EASYCONFIGS]
        folders += (prefix / "easybuild" / "easyconfigs" for prefix in prefixes)
        return cls([folder.absolute() for folder in dict.fromkeys(folders) if os.path.isdir(folder)])

    def from_beside(self, path: Path) -> RobotPath:
        return RobotPath([*list(path.parents)[:3], *self.folders])

    def files(self, name: str, pattern: str) -> Iterator[Path]:
        """Yield the matches, also the copies that EasyBuild keeps in a tree of installed software."""
        for folder in self.folders:
            for place in (folder, folder / name, folder / name[0].lower() / name):
                yield from sorted(place.glob(pattern))
            yield from sorted((folder / name).glob(f"*/easybuild/{pattern}"))

    def all_of(self, name: str, toolchain_versions: Collection[str] = ()) -> list[Dependency]:
        """Every easyconfig of a piece of software, for these toolchains if any are given. The newest come first."""
        found = set()
        for config in _readable(self.files(name, f"{name}-[0-9]*.eb")):
            toolchain = _toolchain(config["toolchain"])
            if config["name"] == name and toolchain[1] in (toolchain_versions or toolchain):
                found.add(Dependency(name, config["version"], _template_values(config)["versionsuffix"], toolchain))
        return sorted(found, key=lambda each: (LooseVersion(each.version), each.file), reverse=True)


def configuration() -> Any:
    """The options of `eb`, as the site's files and variables set them."""
    from easybuild.tools.options import parse_options

    fancylogger.logToScreen(enable=False)
    try:
        options = parse_options(args=[], with_include=False).options
    except EasyBuildError as error:
        raise InputError(f"EasyBuild's configuration cannot be read ({error.msg}). Check `eb --show-config`.") from None
    if isinstance(options.sourcepath, str):
        options.sourcepath = options.sourcepath.split(os.pathsep)
    options.robot_paths = [*(options.robot or ()), *options.robot_paths]
    return options


def read_stack(typed: str, robot_path: RobotPath | None = None, option: str = "--easyconfig") -> Stack:
    """Read an easyconfig and its dependencies. `typed` is a path, or the name of a file that `eb` would find."""
    fancylogger.logToScreen(enable=False)
    robot_path = robot_path or RobotPath.of_site()
    path = _locate(typed, robot_path, option)
    try:
        top = _parse(path)
    except (EasyBuildError, ValueError) as error:
        cause = " ".join(str(getattr(error, "msg", error)).split())
        raise InputError(f"{path} is not a valid easyconfig ({cause}). Check it with `eb --check-contrib`.") from None
    extensions = dict(_extensions(top))
    stack = Stack(
        path,
        top["name"],
        extensions.get("torch") or top["version"],
        from_wheel=bool(re.search(r"\.whl\b", str([top.get("sources"), _torch_options(top)]))),
        cuda_compute_capabilities=top.get("cuda_compute_capabilities") or (),
        system_python=_python_range(top),
        extensions={name: Provided(version) for name, version in extensions.items()},
        config=top,
    )
    if "torch" not in extensions and not re.fullmatch("(py)?torch", top["name"], re.I):
        raise InputError(f"{path} installs {top['name']}, not PyTorch. Name an easyconfig of PyTorch.")
    _walk(stack, stack.dependencies, robot_path.from_beside(path))
    return stack


def stack_of(like: Stack, dependencies: Sequence[Dependency], robot_path: RobotPath) -> Stack:
    """What these dependencies provide, with the toolchain of another easyconfig."""
    stack = replace(like, software={}, extensions={}, unread=[])
    _walk(stack, dependencies, robot_path.from_beside(like.path))
    return stack


def _walk(stack: Stack, direct: Sequence[Dependency], robot_path: RobotPath) -> None:
    # The toolchain's own parts come first, as they tell which subtoolchains the others may have been built with.
    toolchains, toolchain = stack.toolchain_versions, stack.toolchain_pair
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
            config = _read_dependency(dependency, toolchains, robot_path)
            if config is None:
                stack.unread.append(str(dependency))
                continue
            for name, version in _extensions(config):
                stack.extensions.setdefault(name, Provided(version, str(dependency)))
            queue += [(item, through or str(dependency)) for item in _dependencies(config)]


def _read_dependency(wanted: Dependency, toolchains: set[str], robot_path: RobotPath) -> dict[str, Any] | None:
    stem, ending = f"{wanted.name}-{wanted.version}", f"{wanted.suffix}.eb"
    exact = [f"{stem}-{'-'.join(wanted.toolchain)}{ending}", stem + ending]
    of_subtoolchain = [f"{glob.escape(stem)}-*-{glob.escape(version + ending)}" for version in sorted(toolchains)]
    patterns = [*map(glob.escape, exact), *of_subtoolchain]
    return next(_readable(path for pattern in patterns for path in robot_path.files(wanted.name, pattern)), None)


def _readable(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with suppress(EasyBuildError, ValueError):
            yield _parse(path)


def _locate(typed: str, robot_path: RobotPath, option: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(typed)))
    if os.path.isfile(path):
        return path
    if typed.endswith(".eb") and os.sep not in typed:
        for found in robot_path.files(typed.partition("-")[0] or typed, glob.escape(typed)):
            return found
    raise InputError(f"{option} {typed} is not a file, here or on $EASYBUILD_ROBOT_PATHS. Give its path.")


def _parse(path: Path) -> dict[str, Any]:
    config = EasyConfigParser(str(path)).get_config_dict(validate=False)
    config.setdefault("dependencies", config.get("deps", []))
    if missing := [key for key in ("name", "version", "toolchain") if not config.get(key)]:
        raise ValueError(f"it sets no {missing[0]}")
    try:
        list(_dependencies(config)), list(_extensions(config))
    except (TypeError, KeyError, IndexError, AttributeError):
        raise ValueError("its toolchain, dependencies, sources or exts_list are malformed") from None
    return config


def _toolchain(value: Any) -> tuple[str, str]:
    if value is True:
        return SYSTEM
    name, version = (value["name"], value["version"]) if isinstance(value, Mapping) else value
    return SYSTEM if name in ("system", "dummy") else (name, version)


def _dependencies(config: Mapping[str, Any]) -> Iterator[Dependency]:
    own = _toolchain(config["toolchain"])
    values = _template_values(config)
    for entry in config["dependencies"]:
        if isinstance(entry, Mapping):
            entry = (entry["name"], entry["version"], entry.get("versionsuffix", ""), entry.get("toolchain", own))
        # The marker of an external module is no text, and False means "not on this architecture".
        if (version := _version(entry[1])) and "/" not in entry[0]:
            suffix = _fill(entry[2], values) if len(entry) > 2 else ""
            yield Dependency(entry[0], _fill(version, values), suffix, _toolchain(entry[3]) if len(entry) > 3 else own)


def _version(value: Any) -> str:
    value = pick_dep_version(value) if isinstance(value, dict) else value
    return value if isinstance(value, str) and value != "EXTERNAL_MODULE" else ""


def _extensions(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The Python packages that it installs: wheels among its sources, and extensions."""
    values = _template_values(config)
    for source in config.get("sources") or ():
        file = source.get("filename", "") if isinstance(source, Mapping) else source
        if wheel := re.fullmatch(r"(\w+)-(\d[^-]*)-.*\.whl", _fill(str(file), values).replace("%2B", "+")):
            yield canonicalize_name(wheel[1]), wheel[2]
    for entry in config.get("exts_list") or ():
        if not isinstance(entry, str) and len(entry) > 1:
            yield canonicalize_name(_fill(entry[0], values)), _fill(str(entry[1]), values)


def _python_range(config: Mapping[str, Any]) -> str:
    limits = []
    if isinstance(oldest := config.get("req_py_minver"), int):
        limits.append(f">={config.get('req_py_majver') or 3}.{oldest}")
    if isinstance(newest := config.get("max_py_minver"), int):
        limits.append(f"<{config.get('max_py_majver') or 3}.{newest + 1}")
    return ",".join(limits)


def _torch_options(config: Mapping[str, Any]) -> list[Any]:
    entries = [entry for entry in config.get("exts_list") or () if entry[0] == "torch"]
    return [config.get("exts_default_options"), *entries] if entries else []


def _template_values(config: Mapping[str, Any]) -> dict[str, str]:
    """Work out the templates that can stand in a version: EasyBuild's own function needs a configured `eb`."""
    name, version = config["name"], config["version"]
    values = {"name": name, "namelower": name.lower(), "version": version}
    values.update(version_major=version.split(".")[0], version_major_minor=".".join(version.split(".")[:2]))
    for entry in config["dependencies"]:
        if not isinstance(entry, Mapping) and (prefix := _TEMPLATE_PREFIXES.get(entry[0])):
            full = _fill(_version(entry[1]), values)
            values.update({f"{prefix}ver": full, f"{prefix}shortver": ".".join(full.split(".")[:2])})
    return {**values, "versionsuffix": _fill(config.get("versionsuffix", ""), values)}


def _fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"%\((\w+)\)s", lambda match: values.get(match[1], match[0]), text)
