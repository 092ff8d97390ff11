"""The tests that a package ships, or has in its sources. Its runner, in the target, says which files those are."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from easybuild.teststep.errors import InputError, PlanningStopped
from easybuild.teststep.execution.launcher import runner_order
from easybuild.teststep.processes.session import Session
from easybuild.teststep.processes.clock import Timeouts
from easybuild.teststep.lists.model import FOLDER_OF_FILE, UNITTEST, SuiteSpec
from easybuild.teststep.packages.probe import Probe
from easybuild.teststep.unpacking import unpack
from easybuild.teststep.paths import python_files
from easybuild.teststep.planning.suite import PytestSetup, Suite, UnittestSetup, WorkingFolder
from easybuild.teststep.targets.environment import with_thread_limit
from easybuild.teststep.targets.local import BOOT_SCRIPT

# Many a conftest.py imports hypothesis, which EasyBuild's modules lack. It needs the other.
PLAIN_PYTEST = PytestSetup(lent=("hypothesis", "sortedcontainers"))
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
        runner=spec.runner,
        unittest=_read_unittest_options(spec.options) if spec.runner == UNITTEST else UnittestSetup(),
        skip_exceptions=spec.skip_exceptions,
        whole_files=not spec.split,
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
    is_inside = is_inside or root.name == own_name
    options = ("--import-mode=importlib",) if is_inside else ()
    first = (spec.package,) if is_inside else ()
    if spec.working_folder != FOLDER_OF_FILE and not (top / spec.working_folder).is_dir():
        raise InputError(f"{top} has no folder '{spec.working_folder}'. Correct 'working_folder' in the list's suite.")
    return replace(
        suite,
        root=root,
        imported_first=first,
        # A conftest.py outside the package may set something up before it imports the package.
        preload=tuple(dict.fromkeys((*first, *(spec.preload if spec.has_preload_key else ())))),
        pytest=replace(setup, top=top, options=(*options, *setup.options)),
        # Without the package's sources, which a subprocess would import in place of the installation.
        working_folder=WorkingFolder(top, spec.working_folder, without=(own_name, f"{own_name}.py")),
    )


def _read_unittest_options(options: tuple[str, ...]) -> UnittestSetup:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-p", "--pattern", default=UnittestSetup.pattern)
    parser.add_argument("-k", action="append", default=[])
    # These change no outcome.
    parser.add_argument("-v", "--verbose", "-q", "--quiet", "-b", "--buffer", "--locals", action="store_true")
    try:
        given, unknown = parser.parse_known_args(options)
    except argparse.ArgumentError as error:
        raise InputError(f"The suite's 'options' cannot be read: {error}. Correct them.") from None
    if unknown:
        raise InputError(f"The runner unittest has no use for '{unknown[0]}'. In 'options', it takes -p and -k.")
    return UnittestSetup(given.pattern, tuple(given.k))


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
        return replace(suite, root=None, absent=describe_absence(spec, location))
    if suite.is_installed:
        suite = replace(suite, root=location, working_folder=_installed_working_folder(spec, location, session))
    if spec.settings:
        suite = replace(suite, pytest=replace(suite.pytest, settings=_named_settings(suite, spec, session)))
    if found.problem:
        # No test can run. These files only keep a list's selectors from being taken for mistakes.
        return replace(suite, files=python_files(Path(suite.root or "")), default_files=())
    files, settings = _discover(suite, session)
    if not files and suite.is_installed:
        return replace(suite, root=None, absent=describe_absence(spec, location))
    return replace(
        suite,
        files=sorted({*files, *python_files(Path(suite.root or ""))}),
        collected=frozenset(files),
        default_files=files,
        pytest=replace(suite.pytest, settings=Path(settings) if settings else None),
    )


def _installed_working_folder(spec: SuiteSpec, location: Path, session: Session) -> WorkingFolder:
    if not spec.working_folder:
        return WorkingFolder(None)  # In the package's own folder, its modules would hide Python's from a subprocess.
    is_checkable = spec.working_folder != FOLDER_OF_FILE and not session.target.isolated
    if is_checkable and not (location / spec.working_folder).is_dir():
        raise InputError(f"{location} has no folder '{spec.working_folder}'. Correct 'working_folder' in the suite.")
    return WorkingFolder(location, spec.working_folder)


def describe_absence(spec: SuiteSpec, location: Path) -> str:
    return f"no tests of {spec.package} are installed in {location}; name its sources with 'folder' and --test-dir"


def _named_settings(suite: Suite, spec: SuiteSpec, session: Session) -> Path:
    path = Path(suite.pytest.top or suite.root or "", spec.settings)
    if not session.readable(path):
        raise InputError(f"There is no {path}. Correct 'settings' in the list's suite.")
    return path


def _discover(suite: Suite, session: Session) -> tuple[list[str], str]:
    """Return the test files, and the file of settings."""
    output = session.scratch / "discovered.json"
    output.unlink(missing_ok=True)
    order = {**runner_order(suite), "lent": session.pool.lend(suite.pytest.lent)}
    arguments = [str(BOOT_SCRIPT), "discovery", str(output), json.dumps(order)]
    finished = session.run_python(arguments, Timeouts().server, with_thread_limit(suite.environment, 1))
    if output.exists():
        answer = json.loads(output.read_text())
        return answer["files"], answer["settings"]
    if session.stop_reason:
        raise PlanningStopped
    last_lines = "\n  ".join(finished.output.strip().splitlines()[-8:]) or "It did not end."
    raise InputError(
        f"{suite.runner} cannot start on the tests in {suite.root}:\n  {last_lines}\n"
        "Load the module that has what is missing, or set 'plugins', 'options' or 'settings' in the list's suite."
    )
