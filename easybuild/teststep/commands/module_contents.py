"""Finds out what a loaded module has installed: its software, its extensions, and the test lists of each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from easybuild.teststep import modes
from easybuild.teststep.eb import easyconfig_text
from easybuild.teststep.lists.installed import FOLDER, ListOwner, find_log_folder, read_index
from easybuild.teststep.lists.loader import find_list, load_list
from easybuild.teststep.lists.manifest import SuiteManifest, find_manifest, find_manifest_for_modules, list_manifests
from easybuild.teststep.lists.model import TestList
from easybuild.teststep.lists.site_failures import find_aliases, normalise_name
from easybuild.teststep.targets.callers_shell import name_module_variable

_EXTENSION = re.compile(r"(.+?)(?:-(v?\d.*))?")


@dataclass(frozen=True)
class ModuleContents:
    # The module's own software.
    owner: ListOwner
    # The extensions and components that have installed or shipped lists.
    parts: Sequence[ListOwner] = ()
    # Where the installed lists are.
    folder: Path = Path()

    def find_subject(self, software: str) -> ListOwner | None:
        """Return the software with this name or alias. Of a bundle and a part of one name, prefer one with lists."""
        aliases = find_aliases()
        wanted = normalise_name(software, aliases)
        named = [each for each in (self.owner, *self.parts) if normalise_name(each.name, aliases) == wanted]
        return next((each for each in named if each.lists), named[0] if named else None)

    def list_names(self, subject: ListOwner) -> dict[str, str]:
        """Return the names under which a site's file may list the subject's failures, each with its version."""
        return {self.owner.name: self.owner.version, **subject.known_as, subject.name: subject.version}

    def load_installed(self, subject: ListOwner, mode: str) -> TestList:
        manifest, name = find_manifest(subject.name), subject.lists[mode]
        folders = [self.folder, *([manifest.folder] if manifest else [])]
        return replace(load_list(find_list(name, folders, or_flat_in=self.folder), manifest), is_installed=True)


def find_shipped_lists(software: str) -> SuiteManifest | None:
    """Return the manifest for software that may also go by the name of its Python package."""
    found = find_manifest(normalise_name(software, find_aliases())) or find_manifest(software)
    return found or find_manifest_for_modules(software)


def read_owner(module: str, environment: Mapping[str, str]) -> ListOwner:
    """Return the software of a module that is loaded in `environment`. `module` may also be the software's name."""
    # A naming scheme may put a category or a toolchain before the name.
    words = [word for word in reversed(module.split("/")) if name_module_variable("ROOT", word) in environment]
    name = words[0] if words else module.partition("/")[0]
    return ListOwner(name, environment.get(name_module_variable("VERSION", name), ""))


def read_module(module: str, environment: Mapping[str, str]) -> ModuleContents:
    owner = read_owner(module, environment)
    name = owner.name
    root = environment.get(name_module_variable("ROOT", name), "")
    # A module that only stands for the system's software has /usr as its root.
    if root in ("", "/", "/usr"):
        return ModuleContents(owner)
    folder = find_log_folder(root)
    if (listed := read_index(folder / FOLDER)) is None:
        listed = _read_easyconfig(folder)
    else:
        folder /= FOLDER
    owner = next((replace(each, version=each.version or owner.version) for each in listed if not each.is_part), owner)
    parts = [each for each in listed if each.is_part]
    aliases = find_aliases()
    for part in _list_parts_with_shipped_lists(Path(root), environment.get(name_module_variable("EXTSLIST", name), "")):
        if all(normalise_name(each.name, aliases) != normalise_name(part.name, aliases) for each in (owner, *parts)):
            parts.append(part)
    return ModuleContents(owner, parts, folder)


def _read_easyconfig(folder: Path) -> list[ListOwner]:
    """Return the lists of an installation without an index. They lie beside its easyconfig, as its patches do."""
    found: dict[tuple[str, bool], ListOwner] = {}
    # The copy in reprod/ also has what a hook has set.
    for path in filter(os.path.isfile, (*sorted(folder.glob("*.eb")), *sorted(folder.glob("reprod/*.eb")))):
        for name, version, is_part, given in easyconfig_text.find_lists_by_software(easyconfig_text.read_text(path)):
            lists = {
                modes.parse_mode(mode): os.path.basename(file) if (folder / os.path.basename(file)).is_file() else file
                for mode, file in given.items()
            }
            found[name, is_part] = ListOwner(name, version, is_part, lists)
    return list(found.values())


def _list_parts_with_shipped_lists(root: Path, extensions: str) -> Iterator[ListOwner]:
    """`extensions` is the module's $EBEXTSLIST. Components are not in it, so their packages are looked for."""
    aliases = find_aliases()
    named = (match for match in map(_EXTENSION.fullmatch, extensions.split(",")) if match)
    versions = {normalise_name(match[1], aliases): match[2] or "" for match in named}
    for manifest in list_manifests():
        version = versions.get(normalise_name(manifest.name))
        package = manifest.package.replace(".", "/")
        if version is None and package and any(root.glob(f"lib*/python*/site-packages/{package}/__init__.py")):
            version = ""
        if version is not None and manifest.covers(version):
            yield ListOwner(manifest.name, version, is_part=True)
