"""No sequence of runs, kills, limits, resumes, reruns, shards, merges and changes passes unless a plain run would.

That includes the resumes of `eb`, each of which is a new run that takes over passes from the earlier ones.
"""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from easybuild.teststep import attempt as engine
from easybuild.teststep.drivers.pytest import PytestDriver
from easybuild.teststep.errors import InputError
from easybuild.teststep.history import write_snapshot
from easybuild.teststep.journal.earlier_runs import EarlierRuns
from easybuild.teststep.journal.file import read_journal
from easybuild.teststep.journal.identity import digest_conditions
from easybuild.teststep.journal.merge import read_runs
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.journal.verdict import judge
from easybuild.teststep.lists.model import Group
from easybuild.teststep.lists.model import TestList as List
from easybuild.teststep.lists.selectors import Selector
from easybuild.teststep.planning.installation import Contents, Installation
from easybuild.teststep.planning.options import NEW, RERUN_FAILED, RESUME, Options, Provenance
from easybuild.teststep.planning.sharding import Shard
from easybuild.teststep.planning.suite import Suite
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.results import REUSED
from easybuild.teststep.run import check_output_dir
from test.support.simulated import CORRUPTS, CRASHES, FACTS, FAILS, HANGS, Fault, Killed, SimulatedSession

TESTS = {"test_a.py": ["test_1", "test_2", "test_3"], "test_b.py": ["test_1", "test_2"]}
LIST = List(tuple(Group(file, (Selector.parse(file),), timeout=10) for file in TESTS))
PLACES = st.sampled_from(["test_1", "test_2", "<import>", "<exit>", "<exit>"])
FAULTS = st.one_of(
    st.none(),
    st.builds(Fault, st.sampled_from(list(TESTS)), PLACES, st.sampled_from([FAILS, CRASHES, HANGS])),
    st.builds(Fault, st.sampled_from(list(TESTS)), st.just("test_1"), st.just(CORRUPTS)),
)
PARTS = st.sampled_from(["installation", "dependency", "variable", "test_files", "test_list", "expected"])
MOMENTS = st.integers(1, 24)
ENDINGS = st.one_of(st.just({}), *(st.fixed_dictionaries({way: MOMENTS}) for way in ("max_time", "killed_at")))
SHARDS = {"whole": None, "1": Shard(1, 2), "2": Shard(2, 2)}


@dataclass(frozen=True)
class World:
    """A change to any part may bring a fault, move it, or fix it."""

    fault: Fault = None
    installation: int = 0
    dependency: int = 0
    variable: int = 0
    test_files: int = 0
    test_list: int = 0
    expected: int = 0

    @property
    def corrupts(self):
        return self.fault is not None and self.fault.kind == CORRUPTS

    def conditions(self):
        """Return what the easyblock would collect."""
        parts = {name: value for name, value in vars(self).items() if name not in ("fault", "variable")}
        return digest_conditions({"parts": parts}, {"KERNELS": str(self.variable)})


class Site(RuleBasedStateMachine):
    @initialize(fault=FAULTS, ending=ENDINGS, sharing_files=st.sampled_from([(), tuple(TESTS)]))
    def begin(self, fault, ending, sharing_files=()):
        self.sharing_files = sharing_files
        self.folder, self.world = Path(tempfile.mkdtemp()), World(fault)
        self.worlds = {repr(self.world): self.world}
        (self.folder / "tests").mkdir()
        write_snapshot(self.folder / "timings", {})
        self.kept = EarlierRuns(self.folder / "kept")
        self.run("whole", NEW, ending)

    def teardown(self):
        if hasattr(self, "folder"):
            self.check_that_a_healthy_run_can_pass()
            shutil.rmtree(self.folder)

    def check_that_a_healthy_run_can_pass(self):
        """Check the converse: after any of these steps, a healthy installation can still pass."""
        self.run("whole", RERUN_FAILED, {})
        if self.world.fault is None and (finished := self.run("whole", RESUME, {})):
            assert finished.verdict.name == "passed", finished.verdict

    @rule(name=st.sampled_from(list(SHARDS)), attempt=st.sampled_from([NEW, RESUME, RERUN_FAILED]), ending=ENDINGS)
    def start(self, name, attempt, ending):
        self.run(name, attempt, ending)

    @rule(attempt=st.sampled_from([RESUME, RERUN_FAILED]))
    def continue_run(self, attempt):
        self.run("whole", attempt, {})

    @rule(ending=ENDINGS, changes_meanwhile=st.booleans(), part=st.sampled_from([None, "variable"]), fault=FAULTS)
    def resume_in_eb(self, ending, changes_meanwhile, part, fault):
        """The first run may stop early, may partly test something else, or may have other variables."""
        self.run_in_eb(ending, changes_meanwhile)
        if part:
            self.change(part, fault)
        self.run_in_eb({})
        if self.world.fault is None:
            assert {result.message for result in self.run_in_eb({}).state.results.values()} == {REUSED}

    def run_in_eb(self, ending, changes_meanwhile=False):
        conditions, directory = self.world.conditions(), self.folder / "eb"
        shutil.rmtree(directory, ignore_errors=True)
        finished = self.run("eb", NEW, ending, self.kept.passes(conditions), changes_meanwhile)
        if finished:
            self.kept.add(directory, conditions)
        return finished

    @rule(part=PARTS, fault=FAULTS)
    def change(self, part, fault):
        self.world = replace(self.world, fault=fault, **{part: len(self.worlds)})
        self.worlds[repr(self.world)] = self.world

    @rule(name=st.sampled_from(list(SHARDS)), back=st.integers(0, 1500), length=st.sampled_from([20, 300]))
    def lose_bytes(self, name, back, length):
        journal = RunDirectory(self.folder / name).journal
        if journal.exists():
            data = bytearray(journal.read_bytes())
            start = max(0, len(data) - back - length)
            data[start : start + length] = bytes(length)
            journal.write_bytes(data)

    @rule(ending=ENDINGS, names=st.sampled_from([("1", "2"), ("2", "1"), ("1",)]))
    def merge(self, ending, names):
        for name in names:
            if not (self.folder / name).exists():
                self.run(name, NEW, ending)
        whole = RunDirectory(self.folder / "whole")
        with suppress(InputError), whole.locked():
            runs = read_runs([self.folder / name for name in names])
            if engine.merge_runs(runs, whole, self.folder / "timings").verdict.name == "passed":
                (world,) = {self.world_of(state) for state in runs.values()}
                assert world.fault is None or world.corrupts

    def run(self, name, attempt, ending, earlier_passes=None, changes_meanwhile=False):
        world = self.world
        test_list = replace(LIST, digest=str(world.test_list))
        options = Options(
            "basic", test_list, self.folder / name, attempt, shard=SHARDS.get(name), timings=self.folder / "timings"
        )
        # With two workers, a plain run too may separate the test that corrupts from the next one.
        jobs = 1 if world.corrupts else None
        options = replace(
            options, jobs=jobs, expectations={"it": world.expected}, provenance=Provenance(command=repr(world))
        )
        suite = Suite("tests", PytestDriver(self.folder), self.folder / "tests", files=list(TESTS), retry=True)
        installation = Installation(
            "it",
            FACTS,
            [replace(suite, sharing_files=self.sharing_files)],
            description={"changed": "a file" if changes_meanwhile else ""},
            contents=Contents(
                str((world.installation, world.dependency, world.variable)),
                test_files={"tests": {"test_a.py": str(world.test_files)}},
            ),
        )
        session = SimulatedSession(self.folder, TESTS, None if changes_meanwhile else world.fault, **ending)
        with suppress(Killed, InputError):
            check_output_dir(options)
            finished = engine.run_attempt(session, options, installation, Progress(lambda _: None), earlier_passes)
            assert self.world_of(finished.state) == world
            if finished.verdict.name == "passed" and not options.shard:
                # A shard or a --resume may separate them too. But a crash that was seen must never be cleared.
                went_unseen = attempt != NEW and b'"crashed"' not in finished.directory.journal.read_bytes()
                assert world.fault is None or (world.corrupts and went_unseen)
                assert finished.verdict.totals == {"passed": sum(map(len, TESTS.values()))}
            assert judge(read_journal(finished.directory.journal)).name == finished.verdict.name
            return finished
        return None

    def world_of(self, state):
        return self.worlds[state.header.provenance.command]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    # These would take most of the time, and none affects the verdict.
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("easybuild.teststep.journal.planned_header._find_own_versions", dict)
    monkeypatch.setattr(engine, "find_change", lambda installation: installation.description.get("changed", ""))
    monkeypatch.setattr(engine, "write_reports", lambda _: None)


def test_nothing_passes_unless_a_plain_run_would():
    run_state_machine_as_test(Site, settings=settings(max_examples=250, stateful_step_count=10))


@pytest.mark.parametrize("way", ["max_time", "killed_at"])
def test_a_crash_from_corrupted_state_is_kept_after_a_rerun_that_is_stopped_at_any_moment(way):
    for moment in range(1, 12):
        site = Site()
        site.begin(Fault("test_a.py", "test_1", CORRUPTS), {})
        site.run("whole", RERUN_FAILED, {way: moment})
        assert site.run("whole", RESUME, {}).verdict.name == "failed"
        site.teardown()
