"""Runs a module's installed lists and shipped `minimal` lists. Each runs in a process of its own, in list_run.py."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from easybuild.teststep import modes
from easybuild.teststep.commands.module_contents import read_module
from easybuild.teststep.commands.module_lists import list_modes
from easybuild.teststep.errors import InputError
from easybuild.teststep.results import ERROR, PASSED, SKIPPED
from easybuild.teststep.targets.environment import read_startup_environment
from easybuild.teststep.tree.commands import Ended
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.error_lines import choose_error_line
from easybuild.teststep.tree.model import LISTS, UNEXPLAINED, TreeFinding
from easybuild.teststep.tree.symptoms import Failure, explain_failure, shorten_output

# A list may take this many times as long as a command.
_TIME_FACTOR = 15


@dataclass(frozen=True)
class ListSettings:
    # It gets a run directory for each list.
    folder: Path
    known_failures: Path | None


def run_lists(context: ModuleContext, settings: ListSettings) -> None:
    try:
        chosen = list(_choose_lists(context))
    except InputError as error:
        context.result.add_failure(f"{LISTS}::index", [TreeFinding(f"{LISTS}::index", str(error))])
        return
    for software, mode in chosen:
        _run_list(context, settings, software, mode)


def _choose_lists(context: ModuleContext) -> Iterator[tuple[str, str]]:
    contents = read_module(context.loaded.module.short_name, context.environment)
    subjects = [contents.owner, *contents.parts]
    for subject in (each for each in subjects if each is contents.find_subject(each.name)):
        if modes.MINIMAL in list_modes(subject):
            yield subject.name, modes.MINIMAL
        # An installed list has a folder in its name. A shipped `basic` list would take minutes.
        basic = subject.lists.get(modes.BASIC)
        if basic and basic != subject.lists.get(modes.MINIMAL) and (contents.folder / basic).is_file():
            yield subject.name, modes.BASIC


def _run_list(context: ModuleContext, settings: ListSettings, software: str, mode: str) -> None:
    check, scratch = f"{LISTS}::{software} {mode}", context.runner.scratch
    folder = settings.folder / context.name.lstrip("/") / f"{software.replace('/', '-')}-{mode}"
    options = {
        "module": " ".join(context.loaded.names),
        "software": software,
        "mode": mode,
        "jobs": 1,
        "output-dir": folder,
        "timings": scratch / "timings",
        "known-failures": settings.known_failures or os.devnull,
    }
    order, output = scratch / "list-order.json", scratch / "list-answer.json"
    words = [f"--{name}={value}" for name, value in options.items()]
    order.write_text(json.dumps([words, {**context.environment, "TESTSTEP_PYTHON": sys.executable}]))
    output.unlink(missing_ok=True)
    own = {name: context.environment[name] for name in ("MODULEPATH", "TMPDIR")}
    argv = [sys.executable, "-B", "-m", f"{__package__}.list_run", str(order), str(output)]
    ended = context.runner.run(argv, {**read_startup_environment(), **own}, _TIME_FACTOR)
    title = f"The {mode} list for {software} in {context.name}"
    if ended.code is None:
        context.result.add_failure(check, explain_failure(context, Failure(check, title, "", ended)), "", ended.seconds)
    elif not output.exists():
        context.result.add(check, ERROR, f"the list could not be run: {shorten_output(ended)}", ended.seconds)
    else:
        answer = json.loads(output.read_text())
        findings = [each for cause in answer["causes"] for each in _explain(context, check, title, cause, folder)]
        if findings:
            context.result.add_failure(check, findings, seconds=ended.seconds)
        else:
            outcome = ERROR if answer["is_incomplete"] else SKIPPED if answer["is_skipped"] else PASSED
            context.result.add(check, outcome, answer["message"], ended.seconds)


def _explain(
    context: ModuleContext, check: str, title: str, cause: Mapping[str, Any], folder: Path
) -> list[TreeFinding]:
    """Return the findings for a cause of a list's run. Those that the whole tree may share get their usual form."""
    failure = Failure(check, title, cause["command"], Ended(cause["code"], cause["output"], cause["seconds"]))
    findings = explain_failure(context, failure)
    if cause["summary"] and findings[0].kind == UNEXPLAINED:
        clue = re.escape(cause["summary"])
        evidence = cause["evidence"] or _find_details(cause["output"])
        output = f"{cause['summary']}\n{findings[0].output}"
        findings = [TreeFinding(check, cause["summary"], evidence, cause["advice"], clue=clue, output=output)]
    elif cause["code"] is None and findings[0].kind == UNEXPLAINED:
        findings = [replace(findings[0], advice="")]  # This time limit is the list's own, and not --timeout.
    report = folder / "report.html"
    return [replace(each, evidence=[*each.evidence, f"See {report}"]) if report.exists() else each for each in findings]


def _find_details(output: str) -> list[str]:
    """Return what a shipped program has printed before it names the fault. The first line is the test's id."""
    before, fault, _ = output.partition("\nFAULT: ")
    line = choose_error_line(before.splitlines()[1:]) if fault else ""
    return [line] if line else []
