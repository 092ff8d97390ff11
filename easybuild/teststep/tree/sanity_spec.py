"""What an installation's sanity check consists of: paths, commands and extensions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.teststep.tree.build_log import read_logged_checks
from easybuild.teststep.tree.easyconfigs import (
    InstalledEasyconfig,
    UnknownTemplate,
    name_software,
    pick_for_architecture,
    resolve,
)
from easybuild.teststep.tree.rules import read_tree_rules


class SanityPath(NamedTuple):
    # One of them has to exist.
    choices: tuple[str, ...]
    is_folder: bool


class Extension(NamedTuple):
    name: str
    language: str
    # What to import.
    module: str
    # True if the easyconfig does not say what to import.
    is_guess: bool


@dataclass
class SanitySpec:
    paths: dict[SanityPath, None] = field(default_factory=dict)
    # Each with True if it is the easyblock's, which may have prepared more than the module does.
    commands: dict[str, bool] = field(default_factory=dict)
    # The commands that cannot run after the build, each with the reason.
    unusable: dict[str, str] = field(default_factory=dict)
    extensions: list[Extension] = field(default_factory=list)

    def leave_out_runs(self, reason: str) -> None:
        imports = (f"import {each.module}" for each in self.extensions)
        self.unusable.update(dict.fromkeys([*self.commands, *imports], reason))
        self.commands, self.extensions = {}, []


def read_sanity_spec(easyconfig: InstalledEasyconfig, folder: Path, templates: Mapping[str, str]) -> SanitySpec:
    spec = SanitySpec()
    _add_checks(spec, easyconfig.values, templates)
    for entry in easyconfig.get("exts_list", ()):
        items: list[Any] = [entry] if isinstance(entry, str) else list(entry)
        name, version, options = [*items, None, None][:3]
        with suppress(UnknownTemplate):
            own = {**templates, **name_software(resolve(str(name), templates), resolve(str(version or ""), templates))}
            options = {**easyconfig.get("exts_default_options", {}), **(options or {})}
            _add_checks(spec, options, own)
            _add_extension(spec, _find_language_of_extension(easyconfig, own["name"], options), options, own)
    if language := _find_own_language(easyconfig):
        _add_extension(spec, language, easyconfig.get("options", {}), templates)
    for kind, value in read_logged_checks(folder):
        if kind == "paths":
            _add_paths(spec, value, templates)
        else:
            _add_commands(spec, value, templates, is_from_log=True)
    return spec


def _add_checks(spec: SanitySpec, values: Mapping[str, Any], templates: Mapping[str, str]) -> None:
    _add_paths(spec, values.get("sanity_check_paths") or {}, templates)
    _add_commands(spec, values.get("sanity_check_commands") or (), templates, is_from_log=False)


def _add_paths(spec: SanitySpec, paths: Mapping[str, Any], templates: Mapping[str, str]) -> None:
    for key in ("files", "dirs"):
        for entry in map(pick_for_architecture, paths.get(key) or ()):
            if entry is not None:
                with suppress(UnknownTemplate):
                    choices = tuple(resolve(each, templates) for each in ([entry] if isinstance(entry, str) else entry))
                    spec.paths[SanityPath(choices, key == "dirs")] = None


def _add_commands(spec: SanitySpec, commands: Any, templates: Mapping[str, str], is_from_log: bool) -> None:
    for command in commands:
        if not isinstance(command, str):
            # The old form: a program and its options, each with a default.
            program, options = command if isinstance(command, tuple) else (None, None)
            command = f"{'%(namelower)s' if program is None else program} {'-h' if options is None else options}"
        try:
            spec.commands.setdefault(resolve(command, templates), is_from_log)
        except UnknownTemplate as error:
            spec.unusable[command] = f"only the build knows {error}"


def _find_language(easyblock: str) -> str:
    languages = read_tree_rules()["languages"].items()
    return next((name for name, each in languages if re.fullmatch(each["easyblocks"], easyblock, re.I)), "")


def _find_language_of_extension(easyconfig: InstalledEasyconfig, name: str, options: Mapping[str, Any]) -> str:
    """Return "" for an extension that is not imported."""
    if options.get("dummy_package"):
        return ""
    own = str(options.get("easyblock") or "")
    names = (easyconfig.get("exts_defaultclass", ""), easyconfig.get("easyblock", f"EB_{easyconfig.get('name')}"))
    default = "" if own and not own.startswith("EB_") else next(filter(None, map(_find_language, names)), "")
    language = _find_language(own) or default
    # With a filter of its own, an easyconfig says that its extensions are checked in another way.
    test = str(options.get("exts_filter") or easyconfig.get("exts_filter", ""))
    return (
        language
        if language and (not test or re.search(read_tree_rules()["languages"][language]["filter"], test))
        else ""
    )


def _find_own_language(easyconfig: InstalledEasyconfig) -> str:
    """Return the language of software that is itself a package to import."""
    if "bundle" in easyconfig.easyblocks or easyconfig.get("dummy_package"):
        return ""
    named = str(easyconfig.get("easyblock", "EB_"))
    # The folder also has the easyblocks of extensions.
    used = easyconfig.easyblocks if named.startswith("EB_") and not easyconfig.get("exts_list") else [named]
    languages = read_tree_rules()["languages"].items()
    fitting = (name for name, each in languages for block in used if re.fullmatch(each["alone"], block, re.I))
    return next(fitting, "")


def _add_extension(spec: SanitySpec, language: str, options: Mapping[str, Any], templates: Mapping[str, str]) -> None:
    given, name = options.get("modulename"), templates["name"]
    if not language or given is False:
        return
    rules = read_tree_rules()["languages"][language]
    guess = rules.get("names", {}).get(name) or (name.lower().replace("-", "_") if rules.get("lower_case") else name)
    for module in given if isinstance(given, list) else [given or guess]:
        with suppress(UnknownTemplate):
            spec.extensions.append(Extension(name, language, resolve(module, templates), is_guess=not given))
