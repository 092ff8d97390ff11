"""All checks of one module."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from easybuild.teststep.lists.installed import find_log_folder
from easybuild.teststep.lists.site_failures import SiteFailures
from easybuild.teststep.packages.subject import read_general_rules
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.known_failures import KnownFailures
from easybuild.teststep.results import ERROR, FAILED, PASSED, SKIPPED, Result
from easybuild.teststep.stopwatch import STOPWATCH
from easybuild.teststep.targets.callers_shell import name_module_variable
from easybuild.teststep.targets.environment import build_private_environment, make_private_folders
from easybuild.teststep.targets.hardware import Hardware
from easybuild.teststep.tree import model
from easybuild.teststep.tree.commands import CommandRunner, RunStopped
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.easyconfigs import InstalledEasyconfig, build_templates, read_easyconfig
from easybuild.teststep.tree.extensions import find_interpreter, import_extensions
from easybuild.teststep.tree.layout import Module, Tree
from easybuild.teststep.tree.lists import ListSettings, run_lists
from easybuild.teststep.tree.loading import LoadedModule, ModuleLoader
from easybuild.teststep.tree.model import ModuleResult, TreeFinding
from easybuild.teststep.tree.rules import read_tree_rules
from easybuild.teststep.tree.sanity_commands import run_commands
from easybuild.teststep.tree.sanity_files import check_files
from easybuild.teststep.tree.sanity_spec import read_sanity_spec
from easybuild.teststep.tree.scanning import scan_module, stamp_file
from easybuild.teststep.tree.shared_disk import SharedDisk
from easybuild.teststep.worker.general.model import Subject
from easybuild.teststep.worker.general.scope import Scope
from easybuild.teststep.worker.redaction import find_secrets, redact


def stamp_module(module: Module) -> str:
    return f"{stamp_file(module.file.path)} {stamp_file(module.root)}"


@dataclass(frozen=True)
class ModuleChecker:
    tree: Tree
    loader: ModuleLoader
    disk: SharedDisk
    environment: Mapping[str, str]
    scratch: Path
    timeout: float
    stop: threading.Event
    site_failures: SiteFailures
    hardware: Hardware
    # None to run no lists.
    lists: ListSettings | None

    def check(self, module: Module, is_guarded: bool) -> ModuleResult:
        """Return the result, whatever goes wrong. Raise RunStopped if the run ends first."""
        start, result = STOPWATCH.now(), ModuleResult(module.name, stamp_module(module))
        result.dependencies = [each.name for each in self.tree.list_dependencies(module)]
        folder, environment = Path(), self.environment
        try:
            folder = make_private_folders(Path(tempfile.mkdtemp(prefix="", dir=self.scratch)))
            runner = CommandRunner(folder, self.timeout, self.stop)
            loaded = self.loader.load(module, build_private_environment(self.environment, folder), runner)
            if isinstance(loaded, TreeFinding):
                result.add_failure(model.LOAD, [loaded])
            else:
                environment, result.dependencies = loaded.environment, [each.name for each in loaded.dependencies]
                self._check_loaded(loaded, runner, result, is_guarded)
            self._apply_known_failures(module, result, environment)
        except RunStopped:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
            result.add(model.WHOLE_CHECK, ERROR, f"its check has stopped ({type(error).__name__}: {error}; {place})")
        finally:
            if folder.is_absolute():
                shutil.rmtree(folder, ignore_errors=True)
            self.disk.release(module)
        _hide_private(result, find_secrets({**os.environ, **environment}))
        result.seconds = round(STOPWATCH.now() - start, 2)
        result.dependencies = result.dependencies if result.findings else ()
        return result

    def _check_loaded(
        self, loaded: LoadedModule, runner: CommandRunner, result: ModuleResult, is_guarded: bool
    ) -> None:
        root, environment, rules = loaded.root, loaded.environment, read_tree_rules()
        if root and (finding := _check_folder(loaded.module.name, root)):
            result.add_failure(model.LOAD, [finding])
            return
        result.add(model.LOAD, PASSED)
        if not root:
            return
        folder = find_log_folder(root)
        easyconfig = read_easyconfig(folder)
        if easyconfig.problem:
            result.add(model.SANITY_FILES, SKIPPED, easyconfig.problem)
        spec = read_sanity_spec(easyconfig, folder, build_templates(easyconfig, root, environment))
        if choices := _list_unloaded_choices(easyconfig, environment):
            spec.leave_out_runs(f"a user has to choose a version of {', '.join(choices)} first")
        language = rules["languages"]["Python"]
        has_python = language["module"] in environment or any(each.language == "Python" for each in spec.extensions)
        python = find_interpreter(root, environment, language) if has_python else ""
        scope = Scope(Subject(root, environment, read_general_rules(), python=python), self.disk)
        is_prebuilt = bool(easyconfig.problem) or not easyconfig.easyblocks.isdisjoint(rules["binary_easyblocks"])
        context = ModuleContext(self.tree, loaded, spec, scope, runner, result, is_prebuilt, is_guarded)
        for check in (scan_module, check_files, run_commands, import_extensions):
            check(context)
        if self.lists:
            run_lists(context, self.lists)

    def _apply_known_failures(self, module: Module, result: ModuleResult, environment: Mapping[str, str]) -> None:
        if not result.findings:
            return
        name, _, version = module.short_name.rpartition("/")
        version = environment.get(f"EBVERSION{module.file.variable}") or version.lstrip(".").partition("-")[0]
        entries = self.site_failures.select({os.path.basename(name) or module.short_name: version})
        known = KnownFailures.select(entries, Facts(version, self.hardware))
        result.checks = [known.apply(each) if each.is_failure else each for each in result.checks]
        excused = {each.check for each in result.findings if known.apply(Result(each.check, "", FAILED)).excuse}
        result.findings = [each for each in result.findings if each.check not in excused]


def _list_unloaded_choices(easyconfig: InstalledEasyconfig, environment: Mapping[str, str]) -> list[str]:
    """Return the dependencies for which it was built in several versions, and of which it loads none."""
    return [name for name in easyconfig.get("multi_deps", {}) if name_module_variable("ROOT", name) not in environment]


def _check_folder(name: str, root: str) -> TreeFinding | None:
    if os.path.isdir(root) and os.access(root, os.R_OK | os.X_OK):
        if os.listdir(root):
            return None
        return TreeFinding(
            model.LOAD, f"The folder {root} of {name} is empty.", (), "restore it", model.NO_FOLDER, [name]
        )
    # A whole tree that was moved, or that is not mounted, is one cause.
    absent = root
    while not os.path.exists(absent) and not os.path.lexists(os.path.dirname(absent)):
        absent = os.path.dirname(absent)
    if os.path.isdir(absent) or not os.access(os.path.dirname(absent), os.X_OK):
        closed = absent if os.path.isdir(absent) else os.path.dirname(absent)
        summary, advice = f"The folder {closed} may not be read.", "correct its permissions"
    else:
        summary, advice = f"The folder {absent} is missing.", "restore or mount it"
    return TreeFinding(model.LOAD, summary, (), advice, model.NO_FOLDER, [name])


def _hide_private(result: ModuleResult, secrets: list[str]) -> None:
    def hide(text: str) -> str:
        return redact(text, secrets)

    result.checks = [each._replace(id=hide(each.id), message=hide(each.message)) for each in result.checks]
    result.findings = [
        replace(
            each,
            check=hide(each.check),
            summary=hide(each.summary),
            evidence=list(map(hide, each.evidence)),
            output=hide(each.output),
            # A clue is the escaped text of an error.
            clue=each.clue if hide(plain := each.clue.replace("\\", "")) == plain else "",
        )
        for each in result.findings
    ]
