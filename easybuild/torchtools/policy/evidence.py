"""What one report shows, and no more."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.teststep import modes
from easybuild.teststep.errors import InputError
from easybuild.teststep.journal import results, verdict
from easybuild.teststep.journal.header import INSTALLATION
from easybuild.teststep.reports.json_report import read_report
from easybuild.torchtools.policy.stock_command import read_command

Report = Mapping[str, Any]

_OUR_CHECKS = "checks/"
_NOT_PYTORCH = (_OUR_CHECKS, "commands/")
# The reasons of a verdict that say no more than that tests failed.
_ONLY_FAILURES = re.compile(r"\d+ (unexpected )?failure\(s\)|the stock test step failed: Too many failed tests")
# By CUDA compute capability, or by its first number.
_GENERATIONS = {
    "6": "Pascal", "7": "Volta", "7.5": "Turing", "8": "Ampere", "8.9": "Ada", "9": "Hopper",
    "10": "Blackwell", "11": "Blackwell", "12": "Blackwell",
}  # fmt: skip


@dataclass(frozen=True)
class Easyconfig:
    file: str
    digest: str
    is_experimental: bool

    @property
    def is_for_gpus(self) -> bool:
        return bool(re.search("-(CUDA|ROCm)", self.file))


@dataclass(frozen=True)
class Evidence:
    name: str
    started: float
    easyconfig: Easyconfig | None
    # By the list that ran, whatever the report calls it. Empty for an unknown list.
    mode: str
    processor: str
    is_gpu_build: bool
    gpu: str
    generation: str
    pytorch_tests: int
    excluded_files: int
    failures: tuple[str, ...]
    passes_in_eb: bool
    is_broken: bool
    # Each is a reason why the run counts for nothing.
    flaws: tuple[str, ...]
    remarks: tuple[str, ...]


def read_run(path: Path, mode_of_list: Mapping[str, str]) -> Evidence:
    report = read_report(path)
    folder = path if path.is_dir() or path.name != "report.json" else path.parent
    try:
        return _run(folder.name, report, mode_of_list)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} holds a damaged report ({error!r}). Use report.json as the run wrote it.") from None


def _run(name: str, report: Report, mode_of_list: Mapping[str, str]) -> Evidence:
    described, installation, hardware, listed = (
        report.get(key) or {} for key in ("easyconfig", "installation", "hardware", "list")
    )
    easyconfig = None
    if described:
        easyconfig = Easyconfig(str(described["file"]), str(described["digest"]), bool(described.get("experimental")))
    is_stock = report.get("runner") == "stock"
    left_out, narrowing = read_command(report.get("command", "")) if is_stock else ([], [])
    mode = modes.FULL if is_stock and not narrowing else mode_of_list.get(listed.get("digest", ""), "")
    # A run with a list of its own also runs what the easyconfig excludes, which `eb` would never hold against it.
    excluded = tuple({*left_out, *listed.get("excluded_files", ()), *described.get("excluded_tests", ())})
    tests = [test for test in report["tests"] if not test["id"].startswith(excluded)]
    failures = tuple(test["id"] for test in tests if test["outcome"] in results.FAILURES)
    ran = [test["id"] for test in tests if test["outcome"] not in (results.SKIPPED, results.NOT_RUN)]
    starts = [datetime.datetime.fromisoformat(each["started"]).timestamp() for each in report.get("attempts", ())]
    allowance: Any = described.get("max_failed_tests", report.get("allowed_failures", 0))
    allowed = allowance if mode == modes.FULL else 0
    # Only a stand-alone run may have failed by stricter rules than the easyconfig's.
    is_rejected = report["verdict"] != verdict.PASSED and "max_failed_tests" not in described
    return Evidence(
        name=name,
        started=min(starts, default=0.0),
        easyconfig=easyconfig,
        mode=mode,
        processor=f"{hardware.get('processor', 'unknown')} ({hardware.get('arch', 'unknown')})",
        is_gpu_build=_is_gpu_build(installation),
        gpu=str(next(iter(hardware.get("gpus") or ()), "")),
        generation=_generation(installation) if hardware.get("gpus") else "",
        pytorch_tests=sum(not test_id.startswith(_NOT_PYTORCH) for test_id in ran),
        excluded_files=len(excluded),
        failures=failures,
        passes_in_eb=len(failures) <= allowed and not is_rejected,
        is_broken=any(test.get("group") == INSTALLATION for test in tests),
        flaws=(
            *_other_subject(easyconfig, described, installation),
            *_narrowed(report, mode, narrowing, excluded),
            *_unfinished(report, failures),
        ),
        remarks=tuple(_remarks(report)),
    )


def _is_gpu_build(installation: Report) -> bool:
    return bool(installation.get("cuda") or installation.get("rocm"))


def _generation(installation: Report) -> str:
    """Of the first card: a run on mixed cards has not tested each of them in full."""
    capability = str(next(iter(installation.get("gpu_capabilities") or ()), ""))
    if not capability or not _is_gpu_build(installation):
        return ""
    if installation.get("rocm"):
        return f"gfx{capability}"
    major = capability.partition(".")[0]
    return _GENERATIONS.get(capability) or _GENERATIONS.get(major) or f"compute capability {major}"


def _release(version: object) -> str:
    """2.7.1 of 2.7.1+cpu and of 2.7.1a0+git1234."""
    found = re.match(r"\d+(\.\d+)*", str(version))
    return found[0] if found else str(version)


def _other_subject(easyconfig: Easyconfig | None, described: Report, installation: Report) -> Iterator[str]:
    if easyconfig is None:
        yield "it names no easyconfig: this PyTorch was not installed by EasyBuild"
    elif "version" in installation:
        if described.get("version") and _release(described["version"]) != _release(installation["version"]):
            yield f"it tested PyTorch {installation['version']}, but its easyconfig is for {described['version']}"
        if easyconfig.is_for_gpus and not _is_gpu_build(installation):
            yield "its easyconfig is for GPUs, but the PyTorch that it tested was built without them"


def _narrowed(report: Report, mode: str, narrowing: list[str], excluded: tuple[str, ...]) -> Iterator[str]:
    if narrowing:
        yield f"its test command is narrowed: {' '.join(narrowing)}"
    elif not mode and (report.get("list") or {}).get("shipped"):
        version = (report.get("versions") or {}).get("easybuild-teststep", "of unknown version")
        yield f"its list, from easybuild-teststep {version}, differs from the one shipped here (see other_lists)"
    elif not mode:
        yield "it ran a list of its own, not a shipped one"
    if shard := report.get("shard"):
        yield f"it is only shard {shard['number']} of {shard['count']}; merge the shards first"
    if report.get("waived"):
        yield f"it waived {', '.join(report['waived'])}"
    if any(name.startswith(_OUR_CHECKS) or _OUR_CHECKS.startswith(name) for name in excluded):
        yield "excluded_tests leaves out some of the installation checks"


def _unfinished(report: Report, failures: tuple[str, ...]) -> Iterator[str]:
    not_run = sum(test["outcome"] == results.NOT_RUN for test in report["tests"])
    if not_run or report.get("stopped") or report["verdict"] == verdict.INCOMPLETE:
        yield f"it is incomplete ({report.get('stopped') or 'not all was reached'}; {not_run} not run)"
    elif report["verdict"] != verdict.PASSED:
        reasons = report.get("reasons") or ([] if failures else ["no reason is given"])
        yield from (f"it failed: {reason}" for reason in reasons if not _ONLY_FAILURES.match(reason))
    if unloaded := [name.partition("::")[0] for name in failures if name.endswith(f"::{results.AT_IMPORT}")]:
        yield f"{len(unloaded)} file(s) could not be imported, such as {unloaded[0]}"
    if len({attempt.get("fingerprint") for attempt in report.get("attempts", ())} - {""}) > 1:
        yield "the installation changed between its attempts"


def _remarks(report: Report) -> Iterator[str]:
    if skipped := [f"{group['name']} ({group['skipped']})" for group in report.get("groups", ()) if group["skipped"]]:
        yield f"skipped {', '.join(skipped)}"
    if any(attempt.get("kind") == "rerun-failed" for attempt in report.get("attempts", ())):
        yield "its failures were run again"
