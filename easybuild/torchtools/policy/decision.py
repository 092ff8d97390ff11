"""Holds runs against the policy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from easybuild.teststep.modes import TESTING_MODES
from easybuild.teststep.shell import for_pasting
from easybuild.torchtools.policy.evidence import Easyconfig, Evidence
from easybuild.torchtools.policy.thresholds import ANSWERS, NOT_YET, Level, Policy


@dataclass(frozen=True)
class Rating:
    """What a run is worth."""

    run: Evidence
    # The highest level that it counts for, and why not for the next.
    level: Level | None
    shortfalls: tuple[str, ...]
    # The level whose limits on failures apply to it. None for an unknown list, which may hold anything.
    limits: Level | None

    @property
    def has_passed(self) -> bool:
        return bool(self.limits and self.run.passes_in_eb and len(self.run.failures) <= self.limits.max_failures)

    @property
    def is_blocking(self) -> bool:
        return bool(self.limits and (self.run.is_broken or len(self.run.failures) > self.limits.tolerated_failures))


@dataclass(frozen=True)
class Decision:
    easyconfig: Easyconfig
    ratings: tuple[Rating, ...]
    # By the level's name. Empty for a level that is reached.
    missing: dict[str, list[str]]

    @property
    def answer(self) -> str:
        return max((name for name, lacks in self.missing.items() if not lacks), key=ANSWERS.index, default=NOT_YET)


def latest_easyconfigs(runs: Sequence[Evidence]) -> list[Easyconfig]:
    """Pick of each file the revision that was tested last."""
    tested = (run.easyconfig for run in sorted(runs, key=lambda run: run.started) if run.easyconfig)
    by_file = {each.file: each for each in tested}
    return [by_file[file] for file in sorted(by_file)]


def has_tested(run: Evidence, easyconfig: Easyconfig) -> bool:
    return run.easyconfig is not None and run.easyconfig.digest == easyconfig.digest


def decide(policy: Policy, easyconfig: Easyconfig, runs: Sequence[Evidence]) -> Decision:
    ratings = tuple(_rating(policy, run) for run in runs if has_tested(run, easyconfig))
    needs_gpus = easyconfig.is_for_gpus or any(each.run.is_gpu_build for each in ratings)
    missing = {level.name: list(_missing(level, easyconfig, ratings, needs_gpus)) for level in policy.levels}
    return Decision(easyconfig, ratings, missing)


def overall_answer(decisions: Sequence[Decision]) -> str:
    return min((decision.answer for decision in decisions), key=ANSWERS.index, default=NOT_YET)


def _reaches(mode: str, level: Level) -> bool:
    return bool(mode) and TESTING_MODES.index(mode) >= TESTING_MODES.index(level.mode)


def _rating(policy: Policy, run: Evidence) -> Rating:
    within_reach = [level for level in policy.levels if _reaches(run.mode, level)]
    limits = (within_reach or policy.levels[:1])[-1] if run.mode else None
    if run.flaws:
        return Rating(run, None, run.flaws, limits)
    if not within_reach:
        return Rating(run, None, (f"mode {run.mode} is less than {policy.levels[0].mode}",), limits)
    shortfalls: tuple[str, ...] = ()
    for level in reversed(within_reach):
        if not (lacks := tuple(_shortfalls(level, run))):
            return Rating(run, level, shortfalls, limits)
        shortfalls = lacks
    return Rating(run, None, shortfalls, limits)


def _shortfalls(level: Level, run: Evidence) -> Iterator[str]:
    floor = level.min_checks_of_wheel if run.is_official_wheel else None
    if run.pytorch_tests < level.min_pytorch_tests and floor:
        if run.checks < floor:
            yield f"only {run.checks} checks ran, and {level.name} takes {floor} of a wheel"
    elif run.pytorch_tests < level.min_pytorch_tests:
        yield f"only {run.pytorch_tests} of PyTorch's own tests ran, and {level.name} takes {level.min_pytorch_tests}"
    if run.excluded_files > level.max_excluded_files:
        yield f"it excludes {run.excluded_files} test files, and {level.name} allows {level.max_excluded_files}"


def _rank(level: Level | None) -> int:
    return ANSWERS.index(level.name) if level else 0


def _missing(level: Level, easyconfig: Easyconfig, ratings: Sequence[Rating], needs_gpus: bool) -> Iterator[str]:
    counted = [each for each in ratings if _rank(each.level) >= _rank(level) and not each.is_blocking]
    generations = sorted({each.run.generation for each in counted} - {""})
    processors = sorted({each.run.processor for each in counted})
    command = _command(level, easyconfig, [each.run for each in ratings])
    if needs_gpus and len(generations) < level.gpu_generations:
        yield _more_runs(level.mode, level.gpu_generations, generations, "GPU generation") + command
    # A GPU machine is a CPU system too, so the runs just asked for will bring one.
    if len(processors) < level.cpu_systems and (processors or not needs_gpus or level.cpu_systems > 1):
        yield _more_runs(level.mode, level.cpu_systems, processors, "CPU system") + command
    candidates = [each for each in counted if each.run.generation or not needs_gpus]
    if candidates and not any(each.has_passed for each in candidates):
        where = " on a GPU" if needs_gpus else ""
        yield f"a `{level.mode}` run that passes{where}: failures are tolerated only beside one{command}"
    for each in ratings:
        # Trouble in `full` does not hold back an easyconfig that claims no more than `basic`.
        if each.limits and each.is_blocking and _rank(each.limits) <= _rank(level):
            trouble = f"{len(each.run.failures)} failures, where {each.limits.tolerated_failures} are tolerated"
            yield f"a fix for run {each.run.name}: {'torch cannot be used' if each.run.is_broken else trouble}"


def _command(level: Level, easyconfig: Easyconfig, runs: Sequence[Evidence]) -> str:
    """The command that gives such a run: on the module if a run knows it, else by building it."""
    run = next((each for each in runs if each.modules), None)
    if run is None:
        flag = " --use-experimental-easyconfigs" * easyconfig.is_experimental
        file = for_pasting([easyconfig.file.replace("`", "")])
        return f". Run `eb {file} --robot --rebuild{flag} --test-step-mode={level.mode}`"
    needs_sources = not run.pytorch_tests and not (run.is_official_wheel and level.min_checks_of_wheel)
    modules = "".join(f" --module {name}" for name in run.modules)
    return f". Run `eb-pytorch run-test-suite{modules} --mode {level.mode}{' --test-dir SOURCES' * needs_sources}`"


def _more_runs(mode: str, wanted: int, present: Sequence[str], what: str) -> str:
    count = wanted - len(present)
    systems = f"{count} {'more ' if present else ''}{what}{'s' if count > 1 else ''}"
    return f"a complete `{mode}` run on {systems}" + (f" (so far: {', '.join(present)})" if present else "")
