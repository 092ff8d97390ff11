"""Imports a module's extensions. Many share one process; if that fails, each gets its own, which alone counts."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from easybuild.teststep.results import PASSED, SKIPPED
from easybuild.teststep.tree.commands import Ended
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.model import EXTENSIONS, TreeFinding
from easybuild.teststep.tree.rules import read_tree_rules
from easybuild.teststep.tree.sanity_spec import Extension
from easybuild.teststep.tree.symptoms import Failure, excuse_by_node, explain_failure, shorten_output

_TOGETHER = 25
_ALL_DONE = "teststep-has-imported-all"


def import_extensions(context: ModuleContext) -> None:
    for language, rules in read_tree_rules()["languages"].items():
        chosen = [each for each in dict.fromkeys(context.spec.extensions) if each.language == language]
        if not chosen:
            continue
        chosen = [_correct_guess(context, each) if rules.get("lower_case") else each for each in chosen]
        if program := find_interpreter(context.root, context.environment, rules):
            for start in range(0, len(chosen), _TOGETHER):
                _import_some(context, program, rules, chosen[start : start + _TOGETHER])
        else:
            check, name = f"{EXTENSIONS}::{language}", rules["programs"][0]
            summary = f"The interpreter {name} is not found."
            finding = TreeFinding(check, summary, advice="install it again", output=f"{name}: command not found")
            context.result.add_failure(check, [finding])


def find_interpreter(root: str, environment: Mapping[str, str], rules: Mapping[str, Any]) -> str:
    """Return a language's program. Packages for the system's Python need the version that they were installed for."""
    names = rules["programs"]
    if home := environment.get(rules["module"]):
        # The system's program must not stand in for that of a module.
        found = (shutil.which(name, path=os.path.join(home, "bin")) for name in names)
        if (own := next(filter(None, found), "")) or os.path.isdir(os.path.join(home, "bin")):
            return own
    elif os.path.isdir(lib := os.path.join(root, "lib")):
        versioned = [name for name in sorted(os.listdir(lib)) if re.fullmatch(rf"{names[0]}\d\.\d+", name)]
        names = [*versioned, *names]
    return next(filter(None, (shutil.which(name, path=environment.get("PATH")) for name in names)), "")


def _correct_guess(context: ModuleContext, extension: Extension) -> Extension:
    """Return the extension with the name in its metadata. Its easyblock may have known that it differs."""
    found = context.scope.catalogue.find(extension.name) if extension.is_guess else None
    if found is None or extension.module.partition(".")[0] in found.import_names:
        return extension
    return extension._replace(module=found.import_names[0])


def _run(context: ModuleContext, program: str, rules: Mapping[str, Any], modules: Sequence[str]) -> tuple[str, Ended]:
    lines = [rules["import"].replace("MODULE", name).replace("FILE", name.replace("::", "/")) for name in modules]
    script = "\n".join([*lines, rules["print"].replace("TEXT", _ALL_DONE)])
    command = rules["command"].replace("PROGRAM", shlex.quote(program)).replace("SCRIPT", shlex.quote(script))
    return command, context.runner.run_shell(command, context.environment)


def _import_some(context: ModuleContext, program: str, rules: Mapping[str, Any], chosen: Sequence[Extension]) -> None:
    if chosen[1:]:
        ended = _run(context, program, rules, [each.module for each in chosen])[1]
        # An import may end the process without an error.
        if ended.code == 0 and _ALL_DONE in ended.output:
            for each in chosen:
                context.result.add(f"{EXTENSIONS}::{each.name}", PASSED, seconds=ended.seconds / len(chosen))
            return
    for each in chosen:
        _import_one(context, program, rules, each)


def _import_one(context: ModuleContext, program: str, rules: Mapping[str, Any], extension: Extension) -> None:
    check = f"{EXTENSIONS}::{extension.name}"
    command, ended = _run(context, program, rules, [extension.module])
    counted = rules.get("only_errors", "").replace("FILE", re.escape(extension.module.replace("::", "/")))
    if ended.code == 0:
        context.result.add(check, PASSED, seconds=ended.seconds)
        return
    if reason := excuse_by_node(context, ended):
        context.result.add(check, SKIPPED, reason, ended.seconds)
        return
    title = f"Importing the {extension.language} package {extension.module} of {context.name}"
    findings = explain_failure(context, Failure(check, title, command, ended, is_import=True))
    if ended.code and not ended.crash and not re.search(counted, ended.output):
        # With a baseline in which it could be loaded, it does fail.
        context.result.findings += [replace(each, is_doubt=True) for each in findings]
        reason = f"it is installed, but cannot be loaded by itself:\n{shorten_output(ended)}"
        context.result.add(check, SKIPPED, reason, ended.seconds)
    else:
        context.result.add_failure(check, findings, shorten_output(ended), ended.seconds)
