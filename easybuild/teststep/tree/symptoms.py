"""Finds the cause of a failed command, import or list from the way in which it has ended."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import dataclass, replace

from easybuild.teststep.targets.environment import read_startup_environment
from easybuild.teststep.targets.local import BOOT_SCRIPT
from easybuild.teststep.tree.blame import describe_absent_file, describe_absent_library, trace_flaw
from easybuild.teststep.tree.commands import BASH, Ended
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.error_lines import choose_error_line, list_absent_paths
from easybuild.teststep.tree.model import UNEXPLAINED, TreeFinding
from easybuild.teststep.tree.rules import read_tree_rules
from easybuild.teststep.units import format_duration
from easybuild.teststep.worker.excerpts import find_innermost_error, select_lines
from easybuild.teststep.worker.general import model as general
from easybuild.teststep.worker.general.entry_points import read_interpreter
from easybuild.teststep.worker.illegal_instruction import write_order

_NO_LIBRARY = re.compile(
    r"([\w+.-]+\.so[\w.]*): cannot open shared object file: No such|The library (\S+) is not found"
)
_ILLEGAL = re.compile(r"(?i)illegal instruction|\bSIGILL\b|CPU ISA level is lower|CPU does not support x86-64-v")
_FRAME = re.compile(r'^\s*File "(/[^"]+)", line \d+', re.M)
_OF_STARTING = re.compile(r"shared object|bad interpreter|/(s?bin|libexec)/[^/\s:']+'?(: Permission denied)?$")
_OF_DAMAGED_SOURCE = re.compile("SyntaxError|IndentationError")
_NOT_EXECUTABLE = 126
_SHOWN_LINES = 15
_LONGEST_LINE = 300
# A shorter line of output may be the same in two programs by chance.
_LEAST_CLUE = 12


@dataclass(frozen=True)
class Failure:
    check: str
    # What has failed, as the subject of a sentence.
    title: str
    # Shell text that fails in the same way, or "".
    command: str
    ended: Ended
    is_import: bool = False


def shorten_output(ended: Ended) -> str:
    lines = [line[:_LONGEST_LINE] for line in ended.output.splitlines() if line.strip()]
    return "\n".join(select_lines(lines, _SHOWN_LINES, from_end=True))


def excuse_by_node(context: ModuleContext, ended: Ended) -> str:
    """Return a reason if the error only says that this node or this check lacks something, such as a GPU."""
    driver = re.search(rf"({context.scope.rules['optional_libraries']})[\d.]*: cannot open", ended.output)
    if driver:
        return f"this node has no driver with {driver[1]}"
    if _has_tried_to_write(ended):
        return "it wants to write to a folder that is read-only here"
    entries = read_tree_rules()["not_on_this_node"]
    return next((entry["reason"] for entry in entries if re.search(entry["error"], ended.output)), "")


def _has_tried_to_write(ended: Ended) -> bool:
    """Return True for a refusal that is not about reading or starting a file, which has the same message."""
    lines = re.findall(r".*(?:Permission denied|Read-only file system).*", ended.output)
    if not lines or ended.code == _NOT_EXECUTABLE or any(_OF_STARTING.search(line) for line in lines):
        return False
    paths = (path for line in lines for path in re.findall(r"/[^\s:'\"]+", line))
    return all(os.access(path, os.R_OK) for path in paths if os.path.exists(path))


def explain_failure(context: ModuleContext, failure: Failure) -> list[TreeFinding]:
    ended = failure.ended
    if ended.crash == "SIGILL" or _ILLEGAL.search(ended.output):
        return [_describe_illegal_instruction(context, failure)]
    output = shorten_output(ended) + (f"\nkilled by {ended.crash}" if ended.crash else "")
    # What the general checks only suspected is now shown to break something.
    for flaw in sorted(context.flaws, key=lambda each: not each.breaks):
        if (flaw.breaks or not flaw.is_sweeping) and flaw.kind != general.NO_TARGET and _fits(flaw, output):
            findings = trace_flaw(context, failure.check, flaw)
            if flaw.check == general.FILES and context.name_owner(flaw.culprit) not in ("", context.name):
                # The check of that module may have named the same loss in another way.
                return [replace(each, output=output) for each in findings]
            return findings
    if flaw_of_script := _find_absent_interpreter(output):
        return trace_flaw(context, failure.check, flaw_of_script)
    if match := _NO_LIBRARY.search(output):
        finding = describe_absent_library(context, failure.check, match[1] or match[2], ())
    else:
        finding = (
            _find_known_error(context, failure, output)
            or _find_absent_file(context, failure, output)
            or _describe_unknown(context, failure)
        )
    return [replace(finding, output=output or "no output")]


def _find_absent_interpreter(output: str) -> general.Flaw | None:
    """Return the flaw of a script outside bin/. A newer bash does not say which interpreter it has not found."""
    script = re.search(r"(/\S+): cannot execute: required file not found", output)
    words = read_interpreter(script[1]) if script and os.path.isfile(script[1]) else []
    if not script or not words or os.path.exists(words[0]):
        return None
    summary = f"The interpreter {words[0]} is not found."
    return general.Flaw(
        general.LIBRARIES, summary, [], "correct its first line", clue=re.escape(script[0]),
        kind=general.NO_INTERPRETER, culprit=words[0], users=[script[1]],
    )  # fmt: skip


def _fits(flaw: general.Flaw, output: str) -> bool:
    # The clue of other evidence about packages, such as leftovers, fits any error that passes through them.
    is_precise = flaw.breaks or flaw.kind or flaw.check == general.REQUIREMENTS or " are missing" in flaw.summary
    return bool(is_precise and re.search(flaw.clue, output, re.M))


def _find_known_error(context: ModuleContext, failure: Failure, output: str) -> TreeFinding | None:
    for entry in read_tree_rules()["errors"]:
        # Of a chain of errors, the last one has ended the program.
        if matches := list(re.finditer(entry["error"], output, re.M)):
            match = matches[-1]
            summary, file = entry["summary"].format_map(match.groupdict()), match.groupdict().get("file")
            blamed = list(filter(None, [context.name_owner(file)])) if file else []
            evidence = [f"{failure.title} fails."]
            return TreeFinding(
                failure.check, summary, evidence, entry["advice"], blamed=blamed, clue=re.escape(match[0])
            )
    return None


def _find_absent_file(context: ModuleContext, failure: Failure, output: str) -> TreeFinding | None:
    """Return a finding if the error is about a file of the module itself. A dependency may never have had its file."""
    line = choose_error_line(output.splitlines())
    for path in map(os.path.normpath, list_absent_paths(line)):
        if context.name_owner(path) == context.name and not os.path.exists(path):
            finding = describe_absent_file(context, failure.check, path)
            return replace(finding, evidence=[*finding.evidence, f"{failure.title} prints: {line}"])
    return None


def _describe_unknown(context: ModuleContext, failure: Failure) -> TreeFinding:
    ended, lines = failure.ended, shorten_output(failure.ended).splitlines()
    error, last = find_innermost_error(lines), choose_error_line(lines)
    plain = TreeFinding(failure.check, "", [f"It prints: {last}"] if last else [], kind=UNEXPLAINED)
    if ended.code is None:
        summary = f"{failure.title} does not end."
        evidence = [f"It was stopped after {format_duration(ended.seconds)}.", *plain.evidence]
        return replace(plain, summary=summary, evidence=evidence, advice="if it is only slow, raise --timeout")
    if ended.crash:
        return replace(plain, summary=f"{failure.title} crashes with {ended.crash}.", clue=f"killed by {ended.crash}")
    plain = replace(plain, clue=re.escape(last) if len(last) >= _LEAST_CLUE else "")
    frames = [path for path in _FRAME.findall(ended.output) if context.name_owner(path)]
    if failure.is_import and error and frames:
        summary = f"{context.name_file(frames[-1])} cannot be imported: {last}"
        # Any other error in a lower package may be due to the caller, so that package's own check has to show it.
        blamed = [context.name_owner(frames[-1])] if _OF_DAMAGED_SOURCE.match(last) else []
        return replace(plain, summary=summary, evidence=[f"{failure.title} fails."], kind="", blamed=blamed)
    summary = f"{failure.title} fails{'' if failure.is_import else f' with exit code {ended.code}'}."
    return replace(plain, summary=summary, kind="" if failure.is_import else UNEXPLAINED)


def _describe_illegal_instruction(context: ModuleContext, failure: Failure) -> TreeFinding:
    file = _locate_instruction(context, failure.command) or _find_program(context, failure)
    owner = context.name_owner(file) if file else ""
    name = context.name_file(file) if owner else context.name
    return TreeFinding(
        failure.check,
        f"{name} dies of an illegal instruction on this node.",
        [f"{failure.title} shows it. The code was compiled for another processor."],
        "use it on another kind of node",
        blamed=[owner] if owner else [],
        name=name,
        plural="{} die of an illegal instruction on this node.",
        clue=_ILLEGAL.pattern,
    )


def _locate_instruction(context: ModuleContext, command: str) -> str:
    """Return the program or library that has the instruction, or "" if a debugger may not be used here."""
    if not command:
        return ""
    order, answer = context.runner.scratch / "trace.json", context.runner.scratch / "trace.txt"
    answer.write_text("")
    write_order(str(order), [BASH, "-c", command], context.environment)
    argv = [sys.executable, "-ISB", str(BOOT_SCRIPT), "illegal_instruction", str(order), str(answer)]
    context.runner.run(argv, read_startup_environment())
    file = os.fsdecode(answer.read_bytes())
    # A program that raises the signal itself does so in the C library.
    return file if context.name_owner(file) else ""


def _find_program(context: ModuleContext, failure: Failure) -> str:
    named = re.search(r"^(/\S+): CPU ISA level", failure.ended.output, re.M)
    if named:
        return named[1]
    words = [] if failure.is_import else failure.command.split()
    programs = (shutil.which(word, path=context.environment.get("PATH")) for word in words)
    return next((path for path in programs if path and context.name_owner(path) == context.name), "")
