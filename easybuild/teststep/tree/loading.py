"""Loads one module with the site's modules tool, and explains why it does not load."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from easybuild.teststep.errors import InputError
from easybuild.teststep.targets.environment import parse_environment
from easybuild.teststep.tree.commands import BASH, CommandRunner, Ended
from easybuild.teststep.tree.error_lines import choose_error_line
from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.tree.model import LOAD, NOT_LOADED, TreeFinding

_UNKNOWN = re.compile(
    r'(?:are unknown|cannot be loaded as requested):\s+"([^"]+)"|Unable to locate a modulefile for \'([^\']+)\''
)
_INTRODUCTION = re.compile(r"Lmod has detected the following error:|(Module )?ERROR:|^Loading \S+$", re.M)
_VERSION = re.compile(r"Modules (based on|Release)|^VERSION=", re.M)


@dataclass(frozen=True)
class ModulesTool:
    command: str
    is_lmod: bool


@dataclass(frozen=True)
class LoadedModule:
    module: Module
    environment: Mapping[str, str]
    # The names that were given to the modules tool.
    names: Sequence[str]
    # The other modules of the tree that are loaded.
    dependencies: Sequence[Module]
    # The folder of the installation, or "" if the module has none of its own.
    root: str


def find_modules_tool() -> ModulesTool:
    lmod = [os.environ.get("LMOD_CMD"), "lmod"]
    others = [os.environ.get("MODULES_CMD"), "modulecmd", "modulecmd.tcl"]
    # The tool that this shell has set up comes before one that is only installed.
    order = [lmod[0], others[0], lmod[1], *others[1:]]
    if os.environ.get("EASYBUILD_MODULES_TOOL", "").startswith("EnvironmentModules"):
        order = others + lmod
    for name in order:
        if name and (path := shutil.which(name)):
            return ModulesTool(path, name in lmod)
    raise InputError(
        "Neither Lmod nor Environment Modules is set up here. Start from a shell in which `module` works, "
        "or set $LMOD_CMD or $MODULES_CMD."
    )


def check_modules_tool(tool: ModulesTool, environment: Mapping[str, str], timeout: float) -> None:
    """Refuse a tool that does not start, as after an upgrade of Lua or Tcl. Every module would be blamed for that."""
    command = [BASH, "-c", shlex.join([tool.command, "bash", "--version"])]
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return  # It has started, and each load has a time limit of its own.
    output = done.stderr + done.stdout
    if done.returncode and not _VERSION.search(output):
        reason = choose_error_line(output.splitlines()) or f"exit code {done.returncode}"
        raise InputError(
            f"The modules tool {tool.command} does not start ({reason}). Repair it, or set $LMOD_CMD or $MODULES_CMD."
        )


class ModuleLoader:
    def __init__(self, tree: Tree, tool: ModulesTool) -> None:
        self._tree, self._tool = tree, tool
        tops = tuple(f"{os.path.realpath(top)}/" for top in tree.tops)
        given = filter(None, os.environ.get("MODULEPATH", "").split(os.pathsep))
        # They may have dependencies: external modules, or a tree that this one is built on.
        self._outside = [os.path.abspath(each) for each in given if not f"{os.path.realpath(each)}/".startswith(tops)]

    def load(self, module: Module, base: Mapping[str, str], runner: CommandRunner) -> LoadedModule | TreeFinding:
        openers = self._tree.list_openers(module)
        if openers is None:
            summary = f"No module makes {module.folder} visible."
            advice = "install the module of its compiler or MPI library again, or remove that folder."
            return TreeFinding(LOAD, summary, advice=advice, kind=NOT_LOADED, is_of_module_file=True)
        if module.file.is_empty:
            return _blame_file(module, f"The module file of {module.name} is empty.", [])
        chain = [*openers, module]
        entries = list(dict.fromkeys([chain[0].folder, *self._tree.entry_folders]))
        names = [each.short_name for each in chain]
        environment = None
        if stand_ins := self._link_needed(module, entries, runner.scratch):
            environment = self._run(names, list(stand_ins), base, runner)[1]
        if environment is None:
            ended, environment = self._run(names, entries, base, runner)
            if environment is None:
                return self._explain(module, ended)
        for name in ("MODULEPATH", "_LMFILES_"):
            for stand_in, folder in stand_ins.items():
                environment[name] = environment.get(name, "").replace(stand_in, folder)
        files = filter(None, environment.get("_LMFILES_", "").split(os.pathsep))
        others = [each for each in map(self._tree.find_by_file, files) if each and each is not module]
        root = module.root or os.path.normpath(environment.get(f"EBROOT{module.file.variable}", ""))
        return LoadedModule(module, environment, names, others, root if self._tree.is_installation(root) else "")

    def _link_needed(self, module: Module, entries: Sequence[str], scratch: Path) -> dict[str, str]:
        """Return a stand-in for each folder, with links to only those modules that this one needs.

        Lmod reads all of $MODULEPATH for each load, so the time for a tree would grow with the square of its size.
        A load that fails with the stand-ins is repeated without them.
        """
        needed = [module, *self._tree.list_dependencies(module)]
        if not self._tool.is_lmod or any(each.file.knows_its_path for each in needed):
            return {}
        # A hand-written module may load a name that has no version, or that no module has.
        names = {name.partition("/")[0] for each in needed for name in (each.short_name, *each.file.loads)}
        stand_ins = {tempfile.mkdtemp(dir=scratch): folder for folder in entries}
        for stand_in, folder in stand_ins.items():
            for name in {*names, *(f"{name}.lua" for name in names), ".modulerc", ".modulerc.lua"} - {"", ".", ".."}:
                if os.path.exists(os.path.join(folder, name)):
                    os.symlink(os.path.join(folder, name), os.path.join(stand_in, name))
        return stand_ins

    def _run(
        self, names: Sequence[str], folders: Sequence[str], base: Mapping[str, str], runner: CommandRunner
    ) -> tuple[Ended, dict[str, str] | None]:
        snapshot = runner.scratch / "environment"
        load = shlex.join([self._tool.command, "bash", "load", *names])
        script = f'code=$({load}) && eval "$code" && /usr/bin/env -0 > {shlex.quote(str(snapshot))}'
        ended = runner.run_shell(script, {**base, "MODULEPATH": os.pathsep.join([*folders, *self._outside])})
        # Environment Modules may report success after a dependency has failed.
        if ended.code != 0 or (not self._tool.is_lmod and re.search(r"\bERROR:", ended.output)):
            return ended, None
        environment = parse_environment(snapshot.read_bytes())
        return ended, environment if environment.get("LOADEDMODULES") else None

    def _explain(self, module: Module, ended: Ended) -> TreeFinding:
        if ended.code is None:
            return _blame_file(module, f"Loading the module {module.name} does not end.", [])
        if match := _UNKNOWN.search(ended.output):
            name = match[1] or match[2]
            known = (each for each in (module, *self._tree.list_dependencies(module)) if each.short_name == name)
            if present := next(known, None):
                problem = "is not valid" if os.access(present.file.path, os.R_OK) else "may not be read"
                return _blame_file(present, f"The module file of {present.name} {problem}.", [])
            advice = "restore its module file or correct $MODULEPATH"
            summary = f"The module {name} is not found."
            return TreeFinding(LOAD, summary, advice=advice, kind=NOT_LOADED, blamed=[name], is_of_module_file=True)
        mentioned = map(self._tree.find_by_file, re.findall(r"/[^\s\"':,]+", ended.output))
        culprit = next(filter(None, mentioned), module)
        if not os.access(culprit.file.path, os.R_OK):
            return _blame_file(culprit, f"The module file of {culprit.name} may not be read.", [])
        text = _INTRODUCTION.sub("", ended.output).partition("While processing the following")[0]
        reason = " ".join(text.split())[:400] or "The modules tool gives no reason."
        return _blame_file(culprit, f"The module {culprit.name} does not load.", [reason])


def _blame_file(module: Module, summary: str, evidence: Sequence[str]) -> TreeFinding:
    lines = [*evidence, f"The file is {module.file.path}."]
    return TreeFinding(LOAD, summary, lines, "correct that file", NOT_LOADED, [module.name], is_of_module_file=True)
