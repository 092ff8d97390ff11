"""Runs the shards of a run as a Slurm job array, and restarts shards that were stopped early."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from easybuild.teststep import results
from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.sbatch import clean_environment
from easybuild.teststep.journal.entries import AttemptEnded, Recorded, decode
from easybuild.teststep.journal.file import JournalLines, read_journal
from easybuild.teststep.journal.run_directory import RunDirectory
from easybuild.teststep.planning.options import RESUME
from easybuild.teststep.processes.clock import INTERRUPTED
from easybuild.teststep.reports.progress import Progress
from easybuild.teststep.units import format_duration

# A shard that makes progress each time, as under a short time limit, is restarted as often as needed.
_MAX_FRUITLESS_STARTS = 3
# Sites ask for squeue to be called sparingly.
_FIRST_POLL, _LONGEST_POLL = 1.0, 30.0
_COMMAND_TIMEOUT = 120
_WAIT_AFTER_CANCEL = 15.0
# With --clusters, squeue prints a heading despite --noheader.
_QUEUE_LINE = re.compile(r"^ *([0-9]+_[0-9]+) +(\S+) *(.*)", re.M)
# Reasons for which a job stays in the queue until somebody acts.
_LASTING_REASON = re.compile(r"(?i)held|NeverSatisfied|BadConstraints|Invalid|Partition(?!Down)|Max\w+Per(Job|Node)")


class SlurmJob(NamedTuple):
    # As squeue names a task of an array.
    id: str
    # Empty for the local cluster. Each cluster has its own job numbers.
    cluster: str


class ShardWatch:
    """Follows one shard's journal as it grows."""

    # What its outcomes are of.
    unit = "tests"

    def __init__(self, number: int, folder: Path) -> None:
        self.number = number
        self.directory = RunDirectory(folder / str(number))
        self.output = folder / f"slurm-{number}.out"
        # None while the shard is not in the queue.
        self.job: SlurmJob | None = None
        # Whether the shard ended without an interruption, and whether all its tests had run by then.
        self.is_finished = self.is_complete = False
        self.fruitless_starts = 0
        self.outcomes: dict[str, str] = {}
        self.results_since_start = 0
        self._offset = 0
        self._first_line = b""

    def read(self) -> None:
        try:
            with open(self.directory.journal, "rb") as journal:
                first_line = journal.readline()
                size = os.fstat(journal.fileno()).st_size
            if first_line != self._first_line or size < self._offset:  # The shard has started a new journal.
                self._first_line, self._offset, self.outcomes = first_line, 0, {}
            lines = JournalLines(self.directory.journal, self._offset)
            entries = [decode(each) for each in lines if each["type"] in ("result", "attempt", "end")]
        except OSError:
            return
        self._offset = lines.offset
        for entry in entries:
            if isinstance(entry, Recorded):
                self.outcomes[entry.result.id] = entry.result.outcome
                self.results_since_start += 1
            else:
                self.is_finished = isinstance(entry, AttemptEnded) and entry.stopped != INTERRUPTED
                self.is_complete = isinstance(entry, AttemptEnded) and entry.stopped is None
        # Only the whole state shows the tests that were lost, or left out for lack of memory.
        if self.is_complete and entries:
            tests = read_journal(self.directory.journal).tests()
            self.is_complete = all(test.outcome != results.NOT_RUN for test in tests)


@dataclass
class JobArray:
    # Runs one shard, given `--shard`, `--output-dir` and perhaps the option for `attempt`.
    command: Sequence[str]
    # How a shard continues from its journal.
    attempt: str
    job_name: str
    count: int
    folder: Path
    sbatch_options: Sequence[str]
    progress: Progress
    watch: type[ShardWatch] = ShardWatch

    def run(self, is_interrupted: Callable[[], bool]) -> list[ShardWatch]:
        self.shards = [self.watch(number, self.folder) for number in range(1, self.count + 1)]
        self._start = time.monotonic()
        self._explained: set[str] = set()
        self._write_script()
        for shard in self.shards:
            shard.read()
        try:
            self._submit([shard for shard in self.shards if not shard.is_complete or self.attempt != RESUME])
            self._follow(is_interrupted)
        finally:
            self.progress.clear()
            self._cancel()
        for shard in self.shards:
            shard.read()
        return self.shards

    def _write_script(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "job.sh").write_text(
            "#!/bin/bash\n"
            f'folder={shlex.quote(str(self.folder))}/"$SLURM_ARRAY_TASK_ID"\n'
            "# Slurm also starts this script again by itself, after pre-emption or the loss of a node.\n"
            f'again=; [ -e "$folder/journal.jsonl" ] && again=--{self.attempt}\n'
            f"exec {shlex.join(self.command)} \\\n"
            f'    --shard "$SLURM_ARRAY_TASK_ID/{self.count}" --output-dir "$folder" $again\n'
        )

    def _submit(self, shards: Sequence[ShardWatch]) -> None:
        if not shards:
            return
        numbers = ",".join(str(shard.number) for shard in shards)
        output = f"{str(self.folder).replace('%', '%%')}/slurm-%a.out"
        done = _run_slurm(
            *("sbatch", f"--job-name={self.job_name}", *self.sbatch_options),
            *("--parsable", f"--array={numbers}", f"--output={output}", "--open-mode=append"),
            str(self.folder / "job.sh"),
        )
        job = re.search(r"^([0-9]+)(?:;(.*))?$", done.stdout, re.M)
        if done.returncode or not job:
            complaint = " ".join(done.stderr.split()) or "no job id"
            raise InputError(
                f"sbatch did not take the job ({complaint}). Its options were: {shlex.join(self.sbatch_options)}. "
                "Check --sbatch-options and $SBATCH_*."
            )
        cluster = (job[2] or "").strip()
        for shard in shards:
            shard.job = SlurmJob(f"{job[1]}_{shard.number}", cluster)
            shard.is_finished, shard.results_since_start = False, 0
        self.progress.say(f"Submitted job {job[1]}{_describe_cluster(cluster)} for shard(s) {numbers} of {self.count}")

    def _group_jobs_by_cluster(self) -> dict[str, list[str]]:
        jobs: dict[str, list[str]] = {}
        for job in filter(None, (shard.job for shard in self.shards)):
            jobs.setdefault(job.cluster, []).append(job.id)
        return jobs

    def _read_queue(self) -> dict[SlurmJob, str] | None:
        """Return the state of each of our jobs that has not ended, or None if Slurm does not answer."""
        states = {}
        for cluster, jobs in self._group_jobs_by_cluster().items():
            arrays = ",".join({job.partition("_")[0] for job in jobs})
            options = ("--noheader", "--all", "--array", f"--jobs={arrays}", "--format=%i %T %r")
            done = _run_slurm("squeue", *_select_cluster(cluster), *options)
            if done.returncode and "Invalid job id" not in done.stderr:
                return None
            for job, state, reason in _QUEUE_LINE.findall(done.stdout):
                states[SlurmJob(job, cluster)] = state
                if state == "PENDING":
                    self._explain_waiting(job, reason)
        return states

    def _explain_waiting(self, job: str, reason: str) -> None:
        if _LASTING_REASON.search(reason) and reason not in self._explained:
            self._explained.add(reason)
            self.progress.say(
                f"Job {job} cannot start as it is ({reason}). Change or release it with scontrol, "
                "or press Ctrl-C and correct --sbatch-options."
            )

    def _follow(self, is_interrupted: Callable[[], bool]) -> None:
        gap, due = _FIRST_POLL, 0.0
        queue: dict[SlurmJob, str] | None = {}
        while any(shard.job for shard in self.shards) and not is_interrupted():
            if time.monotonic() >= due:
                queue = self._read_queue()
                for shard in self.shards:
                    shard.read()
                ended = [shard for shard in self.shards if shard.job and queue is not None and shard.job not in queue]
                self._submit([shard for shard in ended if self._needs_another_start(shard)])
                gap = min(_LONGEST_POLL, gap * 1.1)
                due = time.monotonic() + gap
            self.progress.update(lambda: self._describe_status(queue or {}))  # noqa: B023 (called at once)
            time.sleep(0.1)

    def _needs_another_start(self, shard: ShardWatch) -> bool:
        shard.job = None
        if shard.is_finished:
            return False
        shard.fruitless_starts = 0 if shard.results_since_start else shard.fruitless_starts + 1
        gives_up = shard.fruitless_starts >= _MAX_FRUITLESS_STARTS
        what_now = "giving up on it" if gives_up else "resuming it"
        self.progress.say(f"Shard {shard.number} ended before its tests did (see {shard.output}); {what_now}")
        return not gives_up

    def _describe_status(self, queue: dict[SlurmJob, str]) -> str:
        states = [queue.get(shard.job, "pending").lower() if shard.job else "ended" for shard in self.shards]
        outcomes = [outcome for shard in self.shards for outcome in shard.outcomes.values()]
        return (
            f"[{format_duration(time.monotonic() - self._start)}] {len(outcomes)} {self.watch.unit}, "
            f"{sum(outcome in results.FAILURES for outcome in outcomes)} failed; shards: "
            + ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        )

    def _cancel(self) -> None:
        for cluster, jobs in self._group_jobs_by_cluster().items():
            done = _run_slurm("scancel", *_select_cluster(cluster), *jobs)
            what = "Could not cancel" if done.returncode else "Cancelled"
            self.progress.say(f"{what} job(s) {' '.join(jobs)}{_describe_cluster(cluster)}")
        # The shards write their last results while they stop.
        end = time.monotonic() + _WAIT_AFTER_CANCEL
        while time.monotonic() < end and self._read_queue():
            time.sleep(_FIRST_POLL)


def _describe_cluster(cluster: str) -> str:
    return f" on cluster {cluster}" if cluster else ""


def _select_cluster(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def check_slurm() -> None:
    for tool in ("sbatch", "squeue", "scancel"):
        if not shutil.which(tool):
            raise InputError(f"--slurm needs `{tool}`, which is not on $PATH. Start it on a login node.")


def _run_slurm(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        # Use a new session, or Ctrl-C could end sbatch after it has submitted but before it prints the job id.
        return subprocess.run(
            command,
            env=clean_environment(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]} did not answer")
