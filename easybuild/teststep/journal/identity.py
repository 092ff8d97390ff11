"""Decides whether two runs are the same, and whether a result still counts.

Resuming, running failures again, merging, comparing and `eb --test-step-resume` all ask here.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from easybuild.teststep import results
from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.header import BROKEN_INSTALLATION, GroupEntry, Header, ShardEntry
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.results import Kind, Result
from easybuild.teststep.worker.redaction import find_secrets, redact

# What the results of a kept build depend on, beside the build: by kind, a digest of each named value.
Conditions = Mapping[str, Mapping[str, str]]

# Such a file has an effect even if no other file names it.
_FOUND_BY_NAME = ("conftest.py", "__init__.py", ".ini", ".json")
# These describe a job, a login or the bookkeeping of a tool. Any other variable may change a result.
_IGNORED_VARIABLES = re.compile(
    r"(SLURMD?|SRUN|SBATCH|SALLOC|PBS|LSB|LSF|SGE|FLUX|OAR|PMIX?|HYDRA|I_MPI_HYDRA|PRTE_MCA_plm|OMPI_MCA_plm)_.*"
    r"|JOB_(ID|NAME|SCRIPT)|ENVIRONMENT|(CI|GITHUB|GITLAB|RUNNER|JENKINS)_.*|BUILD_(ID|NUMBER|TAG|URL)|INVOCATION_ID"
    r"|(SSH|XDG|DBUS|SUDO|TMUX|TERM|VSCODE|KRB5|GPG|LESS|HIST|BASH_FUNC_).*|STY|WINDOW(ID)?|DISPLAY|XAUTHORITY"
    r"|_|SHLVL|SHELL|(OLD)?PWD|HOME|USER|LOGNAME|MAIL|HOST(NAME)?|COLUMNS|LINES|COLORTERM|LS_COLORS|PS[1-4]"
    r"|PROMPT_COMMAND|MOTD_SHOWN|EDITOR|VISUAL|PAGER|TMP|TEMP|TMPDIR|PYTHONUSERBASE|PYTEST_CURRENT_TEST|MAX_JOBS"
    r"|EASYBUILD_.*|EB_.*|EB(ROOT|VERSION|DEVEL)EASYBUILD.*|FANCYLOGGER_.*|CMAKE_(INCLUDE|LIBRARY)_PATH"
    r"|_*(LMOD|MODULE).*|LOADEDMODULES.*|_LMFILES_.*|_ModuleTable.*|\w+_modshare"
)
# A batch system gives each job other devices, so only their number counts.
_DEVICE_LISTS = re.compile(r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
_NAMES_SHOWN = 8


class Aspect(Enum):
    """What two runs can differ in."""

    INSTALLATION = auto()
    TEST_FILES = auto()
    EXPECTED = auto()
    TEST_LIST = auto()
    # The excluded files, and the number of failures that are allowed.
    TERMS = auto()
    GPUS = auto()
    SELECTION = auto()
    SHARD_NUMBER = auto()
    SHARD_COUNT = auto()
    SHARD_ASSIGNMENT = auto()


class Difference(NamedTuple):
    aspect: Aspect
    # For TEST_FILES, the name of a file that differs.
    file: str = ""


def find_difference(one: Header, other: Header, aspects: Iterable[Aspect]) -> Difference | None:
    """Return the first of these aspects in which two runs differ."""
    for aspect in aspects:
        if aspect == Aspect.TEST_FILES:
            if file := find_changed_file(one.test_files, other.test_files):
                return Difference(aspect, file)
        elif _get_values(one, aspect) != _get_values(other, aspect):
            return Difference(aspect)
    return None


def find_changed_file(one: Mapping[str, Mapping[str, str]], other: Mapping[str, Mapping[str, str]]) -> str:
    """Return a file that differs in a suite of both runs, or "". Most new files are ignored: tests write files too."""
    for suite in one.keys() & other.keys():
        first, second = one[suite], other[suite]
        for file in sorted(first.keys() | second.keys()):
            is_in_both = file in first and file in second
            if first.get(file) != second.get(file) and (is_in_both or file.endswith(_FOUND_BY_NAME)):
                return file
    return ""


def _get_values(header: Header, aspect: Aspect) -> tuple[object, ...]:
    shard, groups = header.shard or ShardEntry(), header.groups
    values: dict[Aspect, tuple[object, ...]] = {
        Aspect.INSTALLATION: (header.fingerprint,),
        Aspect.EXPECTED: (json.dumps(header.expectations, sort_keys=True), set(header.waived)),
        Aspect.TEST_LIST: (header.list.digest,),
        Aspect.TERMS: (header.list.excluded_files, header.allowed_failures),
        # Many tests exist only where there is a GPU.
        Aspect.GPUS: (bool(header.hardware.gpus),),
        Aspect.SELECTION: ([(group.name, group.files) for group in groups if group.name != BROKEN_INSTALLATION],),
        Aspect.SHARD_NUMBER: (shard.number,),
        Aspect.SHARD_COUNT: (shard.count,),
        Aspect.SHARD_ASSIGNMENT: (shard.digest, shard.groups),
    }
    return values[aspect]


def digest_conditions(values: Mapping[str, Mapping[str, object]], environment: Mapping[str, str]) -> Conditions:
    """Return the conditions of a run, given its settings by kind and the variables that its tests get."""
    # A short password could be guessed from its digest.
    secrets = find_secrets(environment)
    variables = {
        f"${name}": len(re.findall("[^,]+", value)) if _DEVICE_LISTS.fullmatch(name) else value
        for name, value in environment.items()
        if not _IGNORED_VARIABLES.fullmatch(name)
    }

    def digest(value: object) -> str:
        return hashlib.sha256(ascii(redact(str(value), secrets)).encode()).hexdigest()[:16]

    kinds = {**values, "the variables that reach the tests": variables}
    return {kind: {name: digest(value) for name, value in named.items()} for kind, named in kinds.items()}


def describe_change(before: Conditions | None, now: Conditions) -> str:
    """Return why no result of an earlier run on the same build counts, or "" if the conditions are the same."""
    if before is None:
        return "the last run did not record all that its results depend on"
    changes = []
    for kind in {**before, **now}:
        if names := sorted({name for name, _ in before.get(kind, {}).items() ^ now.get(kind, {}).items()}):
            changes.append(f"{kind} ({', '.join(names[:_NAMES_SHOWN])}{', ...' if names[_NAMES_SHOWN:] else ''})")
    return f"these have changed: {'; '.join(changes)}" if changes else ""


def is_clean(found: Iterable[Result]) -> bool:
    """Return True if no test of a file failed in any way.

    A test may fail because of what an earlier one left in the process. So after a failure, no pass of the file counts.
    """
    return all(result.outcome in (results.PASSED, results.SKIPPED) for result in found)


@dataclass(frozen=True)
class EarlierPass:
    """The passes of one file in earlier runs on the same build."""

    # By the number of threads, and the names of all tests that ran together.
    selections: dict[tuple[int, tuple[str, ...]], list[Result]] = field(default_factory=dict)
    # By the number of threads and the name, for tests that do not share a process.
    single: dict[tuple[int, str], Result] = field(default_factory=dict)

    def select_results(self, group: GroupEntry, names: Sequence[str]) -> list[Result]:
        """Return the passes that count for a group. It must run the same tests, with the same threads and in time."""
        passes = self.selections.get((group.threads, tuple(names)), [])
        limit = group.timeout or math.inf
        single = (self.single[group.threads, name] for name in names if (group.threads, name) in self.single)
        together = passes if all(result.seconds <= limit for result in passes) else []
        return [*together, *(result for result in single if result.seconds <= limit)]


def add_passes(passes: dict[str, EarlierPass], state: RunState) -> None:
    """Update the passes that count, by file, with the next run under the same conditions."""
    failed = {result.file for result in state.results.values() if not is_clean([result])}
    for file in failed:
        passes.pop(file, None)
    if not _is_verified(state):
        return
    for group, file in state.planned:
        names, entry = state.planned[group, file], state.groups[group]
        # The result of a command or of another runner may depend on anything.
        is_ours = not entry.has_commands_in(file) and all(Kind.of(name) is Kind.TEST for name in names)
        if is_ours and file not in failed and has_finished(state, group, file):
            found = (state.results[f"{file}::{name}"] for name in names)
            passed = [result for result in found if result.outcome == results.PASSED]
            passes.setdefault(file, EarlierPass()).selections[entry.threads, tuple(names)] = passed


def add_single_passes(passes: dict[str, EarlierPass], state: RunState) -> None:
    """As `add_passes`, for a suite in which a failure says nothing about the other tests of its file."""
    is_verified = _is_verified(state)
    for (group, file), names in state.planned.items():
        entry, single = state.groups[group], passes.setdefault(file, EarlierPass()).single
        for name in names:
            result = state.results.get(f"{file}::{name}")
            if result and result.outcome != results.PASSED:
                single.pop((entry.threads, name), None)
            elif result and is_verified and Kind.of(name) is Kind.TEST and not entry.has_commands_in(file):
                single[entry.threads, name] = result


def _is_verified(state: RunState) -> bool:
    """Only at its end does a run check that the installation and the tests have stayed the same."""
    return state.stopped != "killed" and all(problem.code != reasons.CHANGED for problem in state.problems)


def has_finished(state: RunState, group: str, file: str) -> bool:
    """Return True if all tests of a group's file have a result, and their processes were seen to end."""
    if (group, file) not in state.planned:
        return False
    ids = {f"{file}::{name}" for name in state.planned[group, file]}
    return ids <= state.results.keys() and all(map(ids.isdisjoint, state.open_processes.values()))


def find_files_to_restart(state: RunState) -> frozenset[str]:
    """Return the files that --rerun-failed started to run whole but did not finish. They must start again."""
    return frozenset(file for group, file in state.restarted if not has_finished(state, group, file))
