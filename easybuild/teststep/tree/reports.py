"""Writes the reports of a tree's check, and returns the summary for the terminal."""

from __future__ import annotations

import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree

from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import replacing
from easybuild.teststep.reports.junit import build_document
from easybuild.teststep.results import ERROR, FAILED, KNOWN_FAILURE, NOT_RUN, Result
from easybuild.teststep.tree.baseline import REPORT_FORMAT
from easybuild.teststep.tree.judging import Judgement, TreeCause
from easybuild.teststep.tree.model import WHOLE_CHECK
from easybuild.teststep.tree.page import render_page
from easybuild.teststep.tree.rebuild import COPIES, EASYSTACK, write_easystack
from easybuild.teststep.tree.summary import list_reasons, summarise

JUNIT = "junit.xml"
REPORTS = ("report.json", "report.html", JUNIT, EASYSTACK, COPIES)


def write_reports(judgement: Judgement, folder: Path) -> str:
    try:
        rebuilt = write_easystack(judgement, folder)
        judgement.causes = [_complete_advice(cause, rebuilt, folder) for cause in judgement.causes]
        with replacing(folder / "report.json") as temporary:
            _write_json(judgement, sorted(rebuilt), temporary)
        with replacing(folder / "report.html") as temporary:
            temporary.write_text(render_page(judgement), encoding="utf-8", errors="backslashreplace")
        with replacing(folder / JUNIT) as temporary:
            _write_junit(judgement, temporary)
    except OSError as error:
        raise InputError(
            f"The reports cannot be written to {folder} ({error.strerror}). Free some space, and use --resume."
        ) from None
    return f"{summarise(judgement)}\nReport: {folder / 'report.html'}"


def _complete_advice(cause: TreeCause, rebuilt: set[str], folder: Path) -> TreeCause:
    if rebuilt.isdisjoint(cause.at_fault):
        return replace(cause, advice=f"{cause.advice or 'install it again'}.")
    easystack = folder / EASYSTACK
    shown = os.path.relpath(easystack) if easystack.is_relative_to(Path.cwd()) else str(easystack)
    rebuild = f"rebuild: eb --easystack {shlex.quote(shown)}"
    return replace(cause, advice=f"{cause.advice}, or {rebuild}" if cause.advice else rebuild)


def _write_json(judgement: Judgement, rebuilt: list[str], path: Path) -> None:
    run, results = judgement.run, judgement.results.values()
    comparison = judgement.baseline and {
        "path": str(judgement.baseline.path),
        "newly_failing": judgement.newly_failing,
        "repaired": judgement.repaired,
        "removed": judgement.removed,
        "system_changes": judgement.system_changes,
    }
    head = {
        "format": REPORT_FORMAT,
        "verdict": judgement.verdict,
        "reasons": list_reasons(judgement),
        "causes": list(map(asdict, judgement.causes)),
        "rebuild": rebuilt,
        "baseline": comparison,
        "counts": dict(Counter(judgement.verdicts.values())),
        **{name: getattr(run.header, name) for name in ("prefix", "host", "processor", "date", "shard", "warnings")},
        "seconds": round(run.seconds, 2),
        "stopped": run.stopped,
        "system_files": dict(sorted(pair for result in results for pair in result.system_files.items())),
    }
    # One module per line, written as we go: that greps well and needs no second copy in memory.
    with open(path, "w", encoding="ascii") as file:
        file.write(json.dumps(head, indent=1).removesuffix("\n}") + ',\n "modules": [')
        for number, name in enumerate(judgement.verdicts):
            file.write(("," if number else "") + "\n  " + json.dumps(_describe_module(judgement, name)))
        file.write("\n ]\n}\n")


def _describe_module(judgement: Judgement, name: str) -> dict[str, Any]:
    entry = {"name": name, "verdict": judgement.verdicts[name]}
    if (result := judgement.results.get(name)) is None:
        return entry
    failures = judgement.failures.get(name, ())
    return {
        **entry,
        "seconds": result.seconds,
        "checks": result.to_stored()["checks"],
        "failures": [each.identity for each in failures],
        "doubts": [each.identity for each in result.findings if each not in failures],
        "stamp": result.stamp,
        "libraries": result.libraries,
        "system_files": list(result.system_files),
    }


def _write_junit(judgement: Judgement, path: Path) -> None:
    root, new = Element("testsuites"), set(judgement.newly_failing)
    for name in judgement.verdicts:
        tests = [each._replace(id=f"{name}::{each.id}") for each in _list_tests(judgement, name, name in new)]
        (suite,) = build_document(name, tests)
        for case in suite:
            case.set("name", f"{case.get('classname')}: {case.get('name')}")
            case.set("classname", suite.get("name", ""))
        root.append(suite)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _list_tests(judgement: Judgement, name: str, is_new: bool) -> Iterator[Result]:
    """Yield a module's checks with the outcomes that count: what has failed in the baseline too is no failure."""
    if name not in judgement.results:
        yield Result(WHOLE_CHECK, "", NOT_RUN)
        return
    failing = {each.check: each for each in judgement.failures.get(name, ())}
    if name in judgement.failing and not failing:
        summaries = "\n".join(cause.summary for cause in judgement.causes if name in cause.modules)
        yield Result(WHOLE_CHECK, "", FAILED if is_new else KNOWN_FAILURE, message=summaries)
    for check in judgement.results[name].checks:
        if check.id not in failing or check.outcome == ERROR:
            yield check
        elif is_new:
            yield check._replace(
                outcome=FAILED, message=check.message if check.is_failure else failing[check.id].summary
            )
        else:
            yield check._replace(outcome=KNOWN_FAILURE, message=f"it has failed in the baseline too\n{check.message}")
