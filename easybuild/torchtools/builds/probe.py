"""Asks the target what PyTorch it has."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.session import Session, describe_exit
from easybuild.teststep.request import Timeouts

SCRIPTS = Path(__file__).parents[1] / "scripts"
_PRIVATE_KEYS = ("files", "libraries", "missing_modules", "packages")


@dataclass(frozen=True)
class Probe:
    # As it goes into the report. Empty if the run was stopped first.
    installation: dict[str, Any]
    fingerprint: str = ""
    missing_modules: frozenset[str] = frozenset()
    packages: Mapping[str, str] = field(default_factory=dict)
    # Why torch, though it is there, cannot be used.
    broken: str = ""

    @property
    def version(self) -> str:
        return self.installation.get("version", "")

    @property
    def accelerator(self) -> str:
        return next((name for name in ("cuda", "rocm") if self.installation.get(name)), "none")

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(self.installation.get("gpus", ()))


def probe(session: Session, modules: Iterable[str] = ()) -> Probe:
    """`modules` are looked for without being imported, and so are the versions of packages with these names."""
    output = session.scratch / "probe.jsonl"
    output.write_text("")
    session.share(SCRIPTS)
    finished = session.run_python([str(SCRIPTS / "probe.py"), str(output), *modules], Timeouts().server, {})
    if session.stop_reason:
        return Probe({})
    found = {key: value for line in output.read_text().splitlines() for key, value in json.loads(line).items()}
    target = " ".join(session.target.options) or session.target.python
    last_lines = "\n".join(finished.output.strip().splitlines()[-7:])
    if not found:
        said = f": {last_lines.splitlines()[-1]}" if last_lines else ""
        raise InputError(
            f"{target} is not a working Python 3.8 or newer (it {describe_exit(finished.code)}{said}). Name one."
        )
    if not found["location"]:
        raise InputError(f"{target} has no torch. Name an installation with --python, --module or --container.")
    ending = "never ended" if finished.code is None else describe_exit(finished.code)
    step = "looking for GPUs" if "version" in found else "`import torch`"
    identity = [found.get(key) for key in ("python", "version", "files", "libraries")]
    return Probe(
        installation={key: value for key, value in found.items() if key not in _PRIVATE_KEYS},
        fingerprint=hashlib.sha256(ascii(identity).encode()).hexdigest(),
        missing_modules=frozenset(found["missing_modules"]) - set(session.pool.lent),
        packages=found["packages"],
        broken="" if "gpus" in found else f"{step} failed: the process {ending}\n{last_lines}",
    )
