"""Decides whether --resume or --rerun-failed may use the results in a run directory."""

from __future__ import annotations

from dataclasses import dataclass

from easybuild.teststep import results
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import reasons
from easybuild.teststep.journal.header import BROKEN_INSTALLATION, Header
from easybuild.teststep.journal.identity import Aspect, Difference, find_difference
from easybuild.teststep.journal.record import RunState
from easybuild.teststep.planning.options import RERUN_FAILED, Options

_SHARD = "shard, or the timings by which its tests were assigned,"
# Each with its name in a message. The options come first: a wrong one is refused, whatever else has changed.
_ASPECTS = {
    Aspect.TEST_LIST: "test list",
    Aspect.SHARD_NUMBER: _SHARD,
    Aspect.SHARD_COUNT: _SHARD,
    Aspect.INSTALLATION: "installation",
    Aspect.TEST_FILES: "test file {file}",
    Aspect.EXPECTED: "set of expected and waived features",
    Aspect.TERMS: "easyconfig's excluded_tests or max_failed_tests",
    Aspect.GPUS: "presence of a GPU",
    Aspect.SHARD_ASSIGNMENT: _SHARD,
    Aspect.SELECTION: "choice of test files",
}
# These may change for --rerun-failed, whose purpose is to try the failures again after a fix.
_REPAIRS = (Aspect.INSTALLATION, Aspect.TEST_FILES)


@dataclass(frozen=True)
class Rerun:
    """What --rerun-failed runs: single tests by their ids, and whole files."""

    tests: frozenset[str]
    whole_files: frozenset[str]
    # The files of both.
    files: frozenset[str]
    crashed_files: frozenset[str]

    @classmethod
    def of(cls, state: RunState) -> Rerun:
        """Return the reruns. After a crash, or a failed command, import or exit, the whole file runs again."""
        planned = {f"{file}::{name}" for (_, file), names in state.planned.items() for name in names}
        failures = {result: result.file for result in state.failures()}
        whole = (
            file
            for result, file in failures.items()
            if result.id not in planned
            or result.outcome == results.CRASHED
            or state.groups[result.group].has_commands_in(file)
        )
        crashed = (file for result, file in failures.items() if result.outcome == results.CRASHED)
        ids = (result.id for result in failures)
        return cls(frozenset(ids), frozenset(whole), frozenset(failures.values()), frozenset(crashed))


def explain_restart(earlier: RunState, header: Header, options: Options) -> str:
    """Return why the earlier results are not valid, or "" if they are. Refuse to continue a different run."""
    before = earlier.header
    if not before.fingerprint or any(group.name == BROKEN_INSTALLATION for group in before.groups):
        return "The earlier run has no results to continue from"
    if not header.fingerprint:
        raise InputError("The run was stopped before it could continue. Nothing was changed; start it again.")
    if before.is_of_older_release:
        return "An older release began this run, and its results cannot be matched with this installation"
    is_mixed = any(problem.code == reasons.CHANGED for problem in earlier.problems)
    found = find_difference(before, header, _ASPECTS) or (Difference(Aspect.INSTALLATION) if is_mixed else None)
    if found is None:
        return ""
    change = f"The {_ASPECTS[found.aspect].format(file=found.file)} has changed since the run in {options.output_dir}"
    if found.aspect not in _REPAIRS:
        raise InputError(f"{change} ({before.title}). Repeat that run's options, or drop --{options.attempt}.")
    if options.attempt != RERUN_FAILED:
        raise InputError(f"{change}, so its results are no longer valid. Drop --resume, or use --{RERUN_FAILED}.")
    return change
