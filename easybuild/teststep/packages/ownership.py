"""Checks that the package under test belongs to the target, and does not come from the caller's shell."""

from __future__ import annotations

import os
from collections.abc import Iterable

from easybuild.teststep.errors import InputError
from easybuild.teststep.packages.probe import Question, ask
from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.callers_shell import is_in_a_module, name_module_variable
from easybuild.teststep.targets.local import Target


def check_ownership(session: Session, software: str, package: str, location: str) -> list[str]:
    """Refuse a copy that hides the package of an environment or a module. For a bare Python, return a warning."""
    target = session.target
    if target.own_search_paths is None:
        return []
    alone, _ = ask(session, [Question("place", package), Question("set_up")], target.own_search_paths)
    if "is_environment" not in alone:
        return []
    own, environment = alone["location"], target.environment
    if own and os.path.realpath(own) == os.path.realpath(location):
        search_path = [target.own_search_paths[name] for name in ("PYTHONPATH", "EBPYTHONPREFIXES")]
        if target.lacks_own_python and any(search_path) and not _is_below(location, search_path):
            raise _make_error(target, package, None, location, f"it is that of {target.python}", "Repair the module")
        return []
    is_named_python = target.name is not None and target.name.kind == "python"
    # The user has loaded a module and named its Python, or a virtual environment made from that Python.
    are_in_modules = all(is_in_a_module(each, environment) for each in (location, alone["base_prefix"]))
    if is_named_python and not own and are_in_modules:
        return []
    is_loaded = name_module_variable("ROOT", software) in environment
    is_module_missed = is_loaded and not is_in_a_module(location, environment)
    if is_named_python and not alone["is_environment"] and not is_module_missed:
        return [f"{location} is tested, and it hides this Python's own {own}"] if own else []
    if _is_below(location, [environment.get("PYTHONPATH", "")]):
        raise _make_error(target, package, own, location, "$PYTHONPATH leads to it", "Take it out of $PYTHONPATH")
    if _is_below(location, [environment.get("EBPYTHONPREFIXES", "")]):
        raise _make_error(target, package, own, location, "another module brings it", "Unload that module")
    raise _make_error(target, package, own, location, "it is among the user's own packages", "Set PYTHONNOUSERSITE=1")


def _is_below(location: str, search_paths: Iterable[str]) -> bool:
    folders = (folder for path in search_paths for folder in path.split(os.pathsep) if folder)
    return location.startswith(tuple(os.path.abspath(folder) + os.sep for folder in folders))


def _make_error(target: Target, package: str, own: str | None, location: str, cause: str, fix: str) -> InputError:
    name = " ".join(target.options) or "The build"
    state = f"has its {package} in {own}" if own else f"has no {package} of its own, or a broken one"
    return InputError(
        f"{name} {state}, and {location} would be tested in its place: {cause}. "
        f"{fix}. To test that other one, name its module, or a wrapper script that sets it up."
    )
