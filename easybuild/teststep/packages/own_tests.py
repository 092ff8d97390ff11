"""The tests that a package ships, or has in its sources. pytest, in the target, says which files those are."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.errors import InputError, PlanningStopped
from easybuild.teststep.execution.launcher import pytest_order
from easybuild.teststep.execution.session import Session
from easybuild.teststep.execution.supervisor import Timeouts
from easybuild.teststep.lists.model import SuiteSpec
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.packages.unpacking import unpack
from easybuild.teststep.paths import python_files
from easybuild.teststep.planning.suite import PytestSetup, Suite
from easybuild.teststep.targets.environment import mirror, thread_environment
from easybuild.teststep.targets.local import BOOT_SCRIPT

# Many a conftest.py imports hypothesis, which EasyBuild's modules lack. The others are what it needs.
PLAIN_PYTEST = PytestSetup(lent=("hypothesis", "sortedcontainers", "attr"))
# Until the probe has found the package.
_IN_THE_PACKAGE = Path(os.devnull)


def located(name: str, spec: SuiteSpec, test_dir: Path | None, scratch: Path) -> Suite:
    """As much of the suite as is known before the target is asked."""
    setup = replace(
        PLAIN_PYTEST,
        is_native=True,
        options=(*(word for plugin in spec.plugins or () for word in ("-p", plugin)), *spec.options),
        lent=(*PLAIN_PYTEST.lent, *spec.lend),
    )
    autoload = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""} if spec.plugins is None else {}
    suite = Suite(
        name,
        _IN_THE_PACKAGE,
        absent=f"{spec.package}'s folder '{spec.folder}' is not at hand; name its sources with --test-dir",
        preload=spec.preload,
        environment={**autoload, **dict(spec.variables)},
        pytest=setup,
        retry=True,
    )
    if not spec.folder and not test_dir:
        return replace(suite, is_installed=True)
    if not (tree := next((each for each in _trees(spec, test_dir, scratch) if (each / spec.folder).is_dir()), None)):
        if test_dir:
            raise InputError(f"{test_dir} has no folder '{spec.folder}'. Name the sources, or correct 'folder'.")
        return replace(suite, root=None)
    root = (tree / spec.folder).resolve()
    top = tree.resolve() if tree.resolve() in root.parents and not os.path.isabs(spec.folder) else root
    if not spec.folder and (inside := next(root.glob(f"{spec.prefix}/__init__.py"), None)):
        root = inside.parent  # The sources of a package that ships its tests.
    own_name = spec.package.partition(".")[0]
    if top.name == own_name and (top / "__init__.py").is_file():
        raise InputError(f"{top} is a copy of the package. Name the sources above it, or leave --test-dir out.")
    # pytest would look for tests that lie inside the package's sources in the installed package, and not find them.
    is_inside = any(each.name == own_name and (each / "__init__.py").is_file() for each in root.parents)
    options = ("--import-mode=importlib",) if is_inside or root.name == own_name else ()
    return replace(
        suite,
        root=root,
        pytest=replace(setup, top=top, options=(*options, *setup.options)),
        # Without the package's sources, which a subprocess would import in place of the installation.
        folder=mirror(top, scratch / "cwd" / name, without=(own_name, f"{own_name}.py")),
    )


def _trees(spec: SuiteSpec, test_dir: Path | None, scratch: Path) -> Iterator[Path]:
    """The places that may be the top of the sources."""
    if test_dir is None:
        yield from (Path.cwd(), spec.declared_in.parent) if spec.declared_in else ()
    elif test_dir.is_dir():
        yield test_dir
        if test_dir.match(spec.folder or os.devnull):
            yield test_dir.parents[len(Path(spec.folder).parts) - 1]
    elif test_dir.exists():
        entries = list(unpack(test_dir, scratch / "sources").iterdir())
        yield from (*entries[: len(entries) == 1], scratch / "sources")
    else:
        raise InputError(f"--test-dir {test_dir} does not exist. Name the source tree or archive of {spec.package}.")


def with_files(suite: Suite, spec: SuiteSpec, session: Session, found: Probe) -> Suite:
    if not found.answers:
        raise PlanningStopped
    location = Path(found.answers["location"])
    suite = replace(suite, imports={spec.package: str(location)})
    if suite.root is None:
        return suite
    if suite.is_installed and location.suffix:
        return replace(suite, root=None, absent=_none_installed(spec, location))
    if suite.is_installed:
        # Not the package's own folder, whose modules would hide Python's from a subprocess.
        (empty := session.scratch / "cwd" / suite.name).mkdir(parents=True, exist_ok=True)
        suite = replace(suite, root=location, folder=empty)
    if spec.settings:
        suite = replace(suite, pytest=replace(suite.pytest, settings=_named_settings(suite, spec, session)))
    if found.problem:
        # No test can run. These files only keep a list's selectors from being taken for mistakes.
        return replace(suite, files=python_files(Path(suite.root or "")), default_files=())
    files, settings = _ask_pytest(suite, session)
    if not files and suite.is_installed:
        return replace(suite, root=None, absent=_none_installed(spec, location))
    return replace(
        suite,
        files=sorted({*files, *python_files(Path(suite.root or ""))}),
        collected=frozenset(files),
        default_files=files,
        pytest=replace(suite.pytest, settings=Path(settings) if settings else None),
    )


def _none_installed(spec: SuiteSpec, location: Path) -> str:
    return f"no tests of {spec.package} are installed in {location}; name its sources with 'folder' and --test-dir"


def _named_settings(suite: Suite, spec: SuiteSpec, session: Session) -> Path:
    path = Path(suite.pytest.top or suite.root or "", spec.settings)
    if not session.readable(path):
        raise InputError(f"There is no {path}. Correct 'settings' in the list's suite.")
    return path


def _ask_pytest(suite: Suite, session: Session) -> tuple[list[str], str]:
    """Return the test files, and the file of settings."""
    output = session.scratch / "discovered.json"
    output.unlink(missing_ok=True)
    order = {**pytest_order(suite), "lent": session.pool.lend(suite.pytest.lent), "preload": suite.preload[:1]}
    arguments = [str(BOOT_SCRIPT), "discovery", str(output), json.dumps(order)]
    finished = session.run_python(arguments, Timeouts().server, {**suite.environment, **thread_environment(1)})
    if output.exists():
        answer = json.loads(output.read_text())
        return answer["files"], answer["settings"]
    if session.stop_reason:
        raise PlanningStopped
    last_lines = "\n  ".join(finished.output.strip().splitlines()[-8:]) or "It did not end."
    raise InputError(
        f"pytest cannot start on the tests in {suite.root}:\n  {last_lines}\n"
        "Load the module that has what is missing, or set 'plugins', 'options' or 'settings' in the list's suite."
    )
