"""Asks an installation what it was built with."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.utils import canonicalize_name

from easybuild.teststep.packages.probe import Question, probe
from easybuild.teststep.processes.session import Session
from easybuild.torchtools.builds.build import FILES, NONE, TRITON_PACKAGES, Build, name_openmp, read_build, search_group
from easybuild.torchtools.builds.probe import CONFIGURATION, DEVICES, LIBRARIES, PACKAGE, PROBE_SCRIPT


@dataclass(frozen=True)
class InstalledBuild:
    build: Build
    location: str
    gpus: tuple[str, ...] = ()
    # Why torch cannot be imported. `build` then has only the values that were read from files.
    broken: str = ""


def describe_installation(session: Session) -> InstalledBuild:
    questions = [Question("metadata", FILES), Question("load", PACKAGE), CONFIGURATION, LIBRARIES, DEVICES]
    found = probe(session, PACKAGE, questions, PROBE_SCRIPT)
    if session.stop_reason:
        raise KeyboardInterrupt
    build, location = _read_from_files(found.answers), found.answers["location"]
    if found.problem:
        return InstalledBuild(build, location, broken=found.problem_on_one_line)
    return InstalledBuild(_add_runtime_facts(build, found.answers), location, found.gpus)


def _read_from_files(found: Mapping[str, Any]) -> Build:
    reported = search_group(r"Build settings: (.*)", found.get("configuration", ""))
    settings = dict(re.findall(r"([A-Z][A-Z0-9_]*)=(.*?), (?=[A-Z][A-Z0-9_]*=|$)", reported))
    build = read_build(found["texts"], found["metadata"], settings)
    installed: dict[str, str] = {canonicalize_name(name): version for name, version in found["installed"].items()}
    tritons = (version for name, version in installed.items() if re.fullmatch(TRITON_PACKAGES, name))
    return replace(
        build,
        python=found["python"],
        platform=found["platform"],
        triton=next(tritons, NONE),
        requirements=tuple(
            replace(requirement, installed=installed.get(requirement.name))
            for requirement in build.requirements
            if requirement.applies(found["python"])
        ),
    )


def _add_runtime_facts(build: Build, found: Mapping[str, Any]) -> Build:
    text = found["configuration"]
    mkl = search_group(r"Math Kernel Library Version ([\d.]+)", text)
    blas = f"MKL {mkl}" if mkl and build.blas == "MKL" else found["blas"] or build.blas
    if blas not in (found["blas"], NONE):
        is_inside = found["blas_file"] in ("", "libtorch_cpu.so")
        blas += ", linked in" if is_inside else f" ({found['blas_file']})"
    # A Clang build also reports the GCC version that Clang imitates.
    clang, gcc = search_group(r"- clang (\S+)", text), search_group(r"- GCC (\S+)", text)
    return replace(
        build,
        compiler=f"Clang {clang}" if clang else f"GCC {gcc}" if gcc else build.compiler,
        cxx11_abi="yes" if found["cxx11_abi"] else "no",
        vector_level=search_group(r"CPU capability usage: (.*)", text, build.vector_level),
        blas=blas,
        openmp=NONE if build.openmp == NONE else name_openmp(found["openmp_file"]) or build.openmp,
        onednn=search_group(r"(?:MKL-DNN|oneDNN) v([\d.]+)", text, build.onednn),
        nccl=found["nccl"] or build.nccl,
        gpu_architectures=tuple(found["gpu_architectures"]) or build.gpu_architectures,
    )
