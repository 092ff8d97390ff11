"""Runs the commands of a module's sanity check."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace

from easybuild.teststep.results import PASSED, SKIPPED
from easybuild.teststep.tree.commands import Ended
from easybuild.teststep.tree.context import ModuleContext
from easybuild.teststep.tree.model import ABSENT_LIBRARY, SANITY_COMMANDS
from easybuild.teststep.tree.symptoms import Failure, excuse_by_node, explain_failure, shorten_output

_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z0-9_]+)\b")
_OF_THE_SHELL = ("PWD", "OLDPWD", "RANDOM", "PIPESTATUS", "UID", "HOSTNAME", "USER", "NF")
_PIPE = re.compile(r"(?<!\|)\|(?!\|)&?\s*([\w./-]*)")
_FILTER = re.compile(r"[ef]?grep|head|tail|sed|g?awk|tr|cut|wc|sort|uniq|tee|cat|diff|cmp")
_OF_LOADER = re.compile("error while loading shared libraries|symbol lookup error|version `.*' not found")


def run_commands(context: ModuleContext) -> None:
    for command, reason in context.spec.unusable.items():
        context.result.add(_name_check(command), SKIPPED, reason)
    follows_a_skip = bool(context.spec.unusable)
    for command, is_from_log in context.spec.commands.items():
        if reason := _explain_skip(context, command, is_from_log):
            context.result.add(_name_check(command), SKIPPED, reason)
        else:
            _run_command(context, command, _explain_doubt(context, command, is_from_log, follows_a_skip))
        follows_a_skip = follows_a_skip or context.result.checks[-1].outcome == SKIPPED


def _name_check(command: str) -> str:
    return f"{SANITY_COMMANDS}::{' '.join(command.split())}"


def _explain_skip(context: ModuleContext, command: str, is_from_log: bool) -> str:
    if not context.is_guarded and os.access(context.root, os.W_OK) and _may_write(context, command):
        return "it may write to the installation"
    if re.search(r"\b(https?|ftp)://", command) and "grep" not in command:
        return "it needs the network"
    paths = re.findall(r"(?<![\w.})*/:-])/[\w.+-]+/[\w./+-]+", command) if is_from_log else ()
    # The build and temporary folders are gone, or belong to another build by now.
    foreign = [each for each in paths if not context.name_owner(each) and not each.startswith(("/dev/", "/usr/"))]
    return f"it needs {foreign[0]} of the build" if foreign else ""


def _may_write(context: ModuleContext, command: str) -> bool:
    own = rf"[\"']?({re.escape(context.root)}|\$\{{?EBROOT)"
    return bool(re.search(rf"(\bcd|>| -o|\b(rm|touch|mkdir)\b[^;&|]*?)\s*{own}", command))


def _explain_doubt(context: ModuleContext, command: str, is_from_log: bool, follows_a_skip: bool) -> str:
    """Return why the command may fail in a healthy module, or ""."""
    if is_from_log:
        return "its easyblock may have prepared more than the module does"
    if _may_write(context, command):
        return "it may have to write to the installation"
    return "it may need the files of a command that was skipped" if follows_a_skip else ""


def _run_command(context: ModuleContext, command: str, doubt: str) -> None:
    check, ended = _name_check(command), context.runner.run_shell(command, context.environment)
    if ended.code == 0:
        context.result.add(check, PASSED, seconds=ended.seconds)
        return
    traced, ended = _look_behind_pipe(context, command, ended)
    if reason := excuse_by_node(context, ended) or _find_build_variable(context, command):
        context.result.add(check, SKIPPED, reason, ended.seconds)
        return
    title = f"The command `{' '.join(command.split())}` of {context.name}"
    findings = explain_failure(context, Failure(check, title, traced, ended))
    is_certain = ended.crash == "SIGILL" or _OF_LOADER.search(ended.output) or findings[0].kind == ABSENT_LIBRARY
    if doubt and not is_certain:
        # With a baseline in which it has passed, it does fail.
        context.result.findings += [replace(each, is_doubt=True) for each in findings]
        reason = f"it fails, but {doubt}:\n{shorten_output(ended)}"
        context.result.add(check, SKIPPED, reason, ended.seconds)
    else:
        context.result.add_failure(check, findings, shorten_output(ended), ended.seconds)


def _look_behind_pipe(context: ModuleContext, command: str, ended: Ended) -> tuple[str, Ended]:
    """Return the part of a command that shows the error, with its end. `tool | grep` hides a crash and the output."""
    first = remove_filters(command)
    if first == command or ended.code is None or ended.crash:
        return command, ended
    alone = context.runner.run_shell(first, context.environment)
    if alone.code is None or "syntax error" in alone.output:
        return command, ended
    return first, replace(alone, code=alone.code or ended.code, seconds=ended.seconds + alone.seconds)


def remove_filters(command: str) -> str:
    """Return a pipeline up to its last program that is not a text filter. `echo input | tool` stays whole."""
    for pipe in reversed(list(_PIPE.finditer(command))):
        before = command[: pipe.start()]
        try:
            shlex.split(before)
        except ValueError:
            continue  # The bar is in quotes.
        if not _FILTER.fullmatch(os.path.basename(pipe[1])):
            break
        command = before.rstrip()
    return command


def _find_build_variable(context: ModuleContext, command: str) -> str:
    """Return a reason if the command uses a variable such as $CC, which only EasyBuild's toolchain sets."""
    for name in _VARIABLE.findall(command):
        is_set = name in context.environment or name in _OF_THE_SHELL or re.search(rf"\b{name}(=| in )", command)
        if not is_set and not name.startswith("EBROOT") and not name.endswith("PATH"):
            return f"it needs ${name}, which the module does not set"
    return ""
