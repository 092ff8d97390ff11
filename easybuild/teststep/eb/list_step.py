"""Runs a list as the test step of an easyblock that knows nothing of lists."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from easybuild.teststep.eb import python_package
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_msg
from easybuild.teststep.eb.step import Step, module_name, modules_to_load
from easybuild.teststep.processes.session import Session
from easybuild.teststep.lists.model import SuiteSpec, TestList
from easybuild.teststep.packages.examine import examine
from easybuild.teststep.packages.package import software_for
from easybuild.teststep.packages.probe import look_up
from easybuild.teststep.packages.reproduction import Reproduction
from easybuild.teststep.planning.installation import Facts
from easybuild.teststep.planning.installation import Installation
from easybuild.teststep.targets.environment import mirror
from easybuild.teststep.targets.hardware import detect_hardware
from easybuild.teststep.targets.local import Target, TargetName, find_python
from easybuild.tools.config import build_option
from easybuild.tools.modules import get_software_root
from easybuild.tools.systemtools import get_gpu_info


def run_list(step: Step, test_list: TestList, is_installed: bool) -> None:
    step.has_run = True
    if step.block.dry_run:
        return
    suite = test_list.suite if test_list.has_test_files else None
    is_whole_installation = is_installed and not step.is_part
    for _ in _each_of_multi_deps(step.block) if is_whole_installation else [None]:
        with _surroundings(step, is_installed) as environment:
            package = suite.package.partition(".")[0] if suite else python_package.import_name(step.block)
            folder = _command_folder(step, package, is_installed)
            if suite:
                _run_suite(step, suite, environment, folder)
            else:
                _run_commands(step, environment, folder)


def _each_of_multi_deps(block: Any) -> Iterator[None]:
    """Yield once for each set of `multi_deps`, with that set as the build dependencies, as the sanity check does."""
    cfg = block.cfg
    if not cfg.multi_deps:
        yield
        return
    all_sets, python = cfg.get_ref("builddependencies"), getattr(block, "python_cmd", None)
    cfg.iterating, block.python_cmd = True, None  # It is the Python of one of the sets.
    try:
        for dependencies, varied in zip(all_sets, cfg.multi_deps):
            cfg["builddependencies"] = dependencies
            cfg.generate_template_values()
            modules = ", ".join(each["short_mod_name"] for each in varied)
            print_msg(f"\ttesting with {modules}", log=block.log, silent=build_option("silent"))
            yield
    finally:
        cfg["builddependencies"], cfg.iterating, block.python_cmd = all_sets, False, python


@contextmanager
def _surroundings(step: Step, is_installed: bool) -> Iterator[dict[str, str]]:
    """Yield the variables with which the software can be used, or else those of its build."""
    block = step.block
    if not is_installed:
        yield python_package.test_environment(block)
    elif step.is_part:
        yield python_package.with_prefix(os.environ, block.installdir)
    else:
        with block.fake_module_environment(with_build_deps=True):
            yield dict(os.environ)


def _command_folder(step: Step, package: str, is_installed: bool) -> Path:
    """Where its own test command would run. For a part, Python must not find the sources there before the rest."""
    block = step.block
    if not step.is_part:
        return Path(block.builddir) if is_installed else Path.cwd()
    folder = Path(block.start_dir or os.getcwd())
    sources = [name for name in (package, f"{package}.py") if (folder / name).exists()]
    if sources and python_package.is_python_package(block):
        return mirror(folder, Path(tempfile.mkdtemp(), folder.name), without=sources)
    return folder


def _python(block: Any, environment: dict[str, str]) -> str:
    with refusing():
        return getattr(block, "python_cmd", None) or find_python(environment) or sys.executable


def _run_suite(step: Step, suite: SuiteSpec, environment: dict[str, str], folder: Path) -> None:
    block, owner, software = step.block, step.build_tests.owner, software_for(suite)
    target = python_package.after_pretestopts(block, _python(block, environment), environment)
    target = software.without_launcher(python_package.as_the_build_set_up(block, target, software.settings))
    sources = _sources(block, suite)
    if build_option("ignore_test_failure"):
        reproduction = Reproduction(module_name(owner))
    else:
        launcher = python_package.write_launcher(Path(tempfile.mkdtemp(), "python-under-test"), owner, target)
        reproduction = Reproduction(TargetName("python", str(launcher)), sources)
    options = step.options(
        details={**software.details(), "module": owner.full_mod_name, "modules_to_load": modules_to_load(owner)},
        command_folder=folder,
        max_cpus=int(block.cfg.parallel),
    )

    def examined(session: Session) -> Installation:
        return examine(software, session, options, sources).installation(options, reproduction)

    step.conclude(step.run(target, options, examined))


def _sources(block: Any, suite: SuiteSpec) -> Path | None:
    """The unpacked sources that have the suite's folder: the software's own, or those of one of its parts."""
    parts = [*getattr(block, "ext_instances", ()), *(each for _, each in getattr(block, "comp_instances", ()))]
    names = (suite.package.partition(".")[0].lower(), python_package.import_name(block).lower())
    named = (part for part in parts if python_package.import_name(part).lower() in names)
    trees = (Path(each.cfg["start_dir"]) for each in (*named, block) if each.cfg["start_dir"])
    return next((tree for tree in trees if suite.folder and (tree / suite.folder).is_dir()), None)


def _run_commands(step: Step, environment: dict[str, str], folder: Path) -> None:
    block = step.block
    options = step.options(jobs=1, command_prefix=block.cfg["pretestopts"], command_folder=folder)
    needs_gpus = any(group.needs.gpus for group in options.test_list.groups)

    def examined(session: Session) -> Installation:
        facts = Facts(
            version=block.version,
            hardware=replace(detect_hardware(), gpus=_gpus() if needs_gpus else ()),
            accelerator=next((name.lower() for name in ("CUDA", "ROCm") if get_software_root(name)), "none"),
            **look_up(session, options.test_list.python_names),
        )
        description = {"version": block.version, "location": block.installdir}
        module = step.build_tests.owner.full_mod_name
        return Installation(block.name, facts, description=description, fingerprint=module)

    # `eb` sets this for itself, and it would strip the assertions from tests written in Python.
    environment.pop("PYTHONOPTIMIZE", None)
    step.conclude(step.run(Target(_python(block, environment), environment), options, examined, private=False))


def _gpus() -> tuple[str, ...]:
    cards = (card for vendor in get_gpu_info().values() for card in vendor.items())
    return tuple(name for name, count in cards for _ in range(count))
