"""Reads the easyconfig that lies in an installation. No easyblock is needed, so one of any age can be read."""

from __future__ import annotations

import os
import platform
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_TEMPLATE = re.compile(r"(%+)\((\w+)\)s")
_ARCHITECTURE = {"aarch64": "AArch64", "ppc64le": "POWER", "riscv64": "RISC-V-64"}
# The dependencies whose versions have templates, each with the start of their names.
_VERSIONED = {"PYTHON": "py", "PERL": "perl", "R": "r", "JAVA": "java", "CUDACORE": "cuda", "CUDA": "cuda"}

# Many easyconfigs have them. A filter that is set for one call would not be safe among threads.
warnings.filterwarnings("ignore", message=".*invalid escape sequence")


class UnknownTemplate(Exception):
    """A template whose value only the build has known."""


@dataclass(frozen=True)
class InstalledEasyconfig:
    values: Mapping[str, Any] = field(default_factory=dict)
    # The names of the easyblocks that built it, in lower case. Before EasyBuild 3.7, only the one that it names.
    easyblocks: frozenset[str] = frozenset()
    # Why there are no values.
    problem: str = ""

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name) or default


def find_easyconfig(folder: Path) -> Path | None:
    return max(filter(os.path.isfile, folder.glob("*.eb")), key=os.path.getmtime, default=None)


def read_easyconfig(folder: Path) -> InstalledEasyconfig:
    problem = f"{folder} has no easyconfig"
    # The copy in reprod/ also has what hooks and options have changed.
    for path in filter(None, map(find_easyconfig, (folder / "reprod", folder))):
        try:
            values = _execute(path)
        except (Exception, SystemExit) as error:
            problem = f"{path} cannot be read ({type(error).__name__}: {error})"
            continue
        used = [each.stem for each in folder.glob("reprod/easyblocks/*.py")]
        return InstalledEasyconfig(values, frozenset([*used, str(values.get("easyblock") or "").lower()]))
    return InstalledEasyconfig(problem=problem)


def _execute(path: Path) -> dict[str, Any]:
    """Return the values that an easyconfig sets. As in `eb`, it is executed."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # Most constants are about sources. Any text will do for them, also for those that EasyBuild no longer has.
    values: dict[str, Any] = {name: name for name in re.findall(r"\b[A-Z][A-Z0-9_]+\b", text)}
    system = {"name": "system", "version": "system"}
    values.update(SYSTEM=system, SHLIB_EXT="so", ARCH=platform.machine(), OS_TYPE="Linux", print=lambda *_, **__: None)
    exec(compile(text, str(path), "exec"), values)
    return values


def build_templates(easyconfig: InstalledEasyconfig, root: str, environment: Mapping[str, str]) -> dict[str, str]:
    toolchain = easyconfig.get("toolchain", {})
    templates = {
        **name_software(str(easyconfig.get("name", "")), str(easyconfig.get("version", ""))),
        **{key: str(easyconfig.get(key, "")) for key in ("versionsuffix", "versionprefix")},
        **{f"toolchain{key}": str(toolchain.get(key, "")) for key in ("name", "version")},
        "installdir": root,
        "arch": platform.machine(),
        "parallel": "1",
        "mpicmdprefix": "mpirun -n 1",
    }
    for software, start in _VERSIONED.items():
        if version := environment.get(f"EBVERSION{software}"):
            parts = version.split(".")
            versions = {"ver": version, "majver": parts[0], "minver": "".join(parts[1:2])}
            versions["shortver"] = ".".join(parts[:2])
            templates.update({start + key: value for key, value in versions.items()})
    return templates


def name_software(name: str, version: str) -> dict[str, str]:
    """Return the templates for a name and a version. As all keys here, they have no underscores."""
    parts = version.split(".")
    spans = {"major": (0, 1), "minor": (1, 2), "patch": (2, 3), "majorminor": (0, 2), "minorpatch": (1, 3)}
    spans["majorminorpatch"] = (0, 3)
    return {
        **{f"version{key}": ".".join(parts[start:end]) for key, (start, end) in spans.items() if len(parts) >= end},
        "name": name,
        "namelower": name.lower(),
        "nameletter": name[:1],
        "nameletterlower": name[:1].lower(),
        "version": version,
    }


def resolve(text: str, templates: Mapping[str, str]) -> str:
    """Return the text with the values of its templates. Raise UnknownTemplate."""

    def replace(match: re.Match[str]) -> str:
        signs, key = match[1], match[2].replace("_", "")
        if len(signs) % 2 == 0:
            return f"{signs[::2]}({match[2]})s"
        if key not in templates:
            raise UnknownTemplate(f"%({match[2]})s")
        return signs[1::2] + (resolve(templates[key], templates) if key == "versionsuffix" else templates[key])

    return _TEMPLATE.sub(replace, text)


def pick_for_architecture(value: Any) -> Any:
    """Return the value for this machine, of one like {'arch=x86_64': ..., 'arch=*': ...}."""
    if not isinstance(value, dict):
        return value
    return value.get(f"arch={_ARCHITECTURE.get(platform.machine(), platform.machine())}", value.get("arch=*"))
