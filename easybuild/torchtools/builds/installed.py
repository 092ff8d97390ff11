"""Asks an installation what it was built with."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from packaging.utils import canonicalize_name

from easybuild.teststep.errors import InputError
from easybuild.teststep.execution.session import Session, describe_exit
from easybuild.teststep.request import Timeouts
from easybuild.torchtools.builds.build import FILES, NONE, Build, first, openmp_runtime, read_build
from easybuild.torchtools.builds.probe import SCRIPTS


@dataclass(frozen=True)
class InstalledBuild:
    build: Build
    location: str
    gpus: tuple[str, ...] = ()
    # Why torch cannot be imported. The build then holds only what its files tell.
    broken: str = ""


def describe_installation(session: Session) -> InstalledBuild:
    output = session.scratch / "description.jsonl"
    output.write_text("")
    session.share(SCRIPTS)
    finished = session.run_python([str(SCRIPTS / "describe.py"), str(output), *FILES], Timeouts().server, {})
    if session.stop_reason:
        raise KeyboardInterrupt
    found = {key: value for line in output.read_text().splitlines() for key, value in json.loads(line).items()}
    target = " ".join(session.target.options)
    ending = "never ended" if finished.code is None else describe_exit(finished.code)
    said = "".join(f": {line}" for line in finished.output.strip().splitlines()[-1:])
    if not found:
        raise InputError(f"{target} is not a working Python 3.8 or newer (it {ending}{said}). Name one.")
    if not found["location"]:
        raise InputError(f"{target} has no torch. Name an installation with --python, --module or --container.")
    build = _from_files(found)
    if "configuration" not in found:
        return InstalledBuild(build, found["location"], broken=f"`import torch` failed (the process {ending}{said})")
    return InstalledBuild(_with_loaded_library(build, found), found["location"], tuple(found["gpus"]))


def _from_files(found: dict[str, Any]) -> Build:
    reported = first(r"Build settings: (.*)", found.get("configuration", ""))
    settings = dict(re.findall(r"([A-Z][A-Z0-9_]*)=(.*?), (?=[A-Z][A-Z0-9_]*=|$)", reported))
    build = read_build(found["files"], found["metadata"], settings)
    installed: dict[str, str] = {canonicalize_name(name): version for name, version in found["installed"].items()}
    tritons = (version for name, version in installed.items() if re.fullmatch("(pytorch-)?triton(-rocm)?", name))
    return replace(
        build,
        python=found["python"],
        platform=found["platform"],
        triton=next(tritons, NONE),
        requirements=tuple(
            replace(need, installed=installed.get(need.name))
            for need in build.requirements
            if need.applies(found["python"])
        ),
    )


def _with_loaded_library(build: Build, found: dict[str, Any]) -> Build:
    text = found["configuration"]
    mkl = first(r"Math Kernel Library Version ([\d.]+)", text)
    blas = f"MKL {mkl}" if mkl and build.blas == "MKL" else found["blas"] or build.blas
    if blas not in (found["blas"], NONE):
        is_inside = found["blas_file"] in ("", "libtorch_cpu.so")
        blas += ", linked in" if is_inside else f" ({found['blas_file']})"
    # A Clang build names a GCC too, the one that Clang claims to be.
    clang, gcc = first(r"- clang (\S+)", text), first(r"- GCC (\S+)", text)
    return replace(
        build,
        compiler=f"Clang {clang}" if clang else f"GCC {gcc}" if gcc else build.compiler,
        cxx11_abi="yes" if found["cxx11_abi"] else "no",
        vector_level=first(r"CPU capability usage: (.*)", text, build.vector_level),
        blas=blas,
        openmp=NONE if build.openmp == NONE else openmp_runtime(found["openmp_file"]) or build.openmp,
        onednn=first(r"(?:MKL-DNN|oneDNN) v([\d.]+)", text, build.onednn),
        nccl=found["nccl"] or build.nccl,
        gpu_architectures=tuple(found["gpu_architectures"]) or build.gpu_architectures,
    )
