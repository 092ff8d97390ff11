"""The points in `eb` at which features run their checks. Most are EasyBuild's own hooks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from easybuild.framework_patches import features, requests, seams, settings
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.seams import Feature
from easybuild.framework_patches.state import STATE, Entries

# EasyBuild's hooks, with their arguments. Our checks run after the site's hook.
PARSED = "parse"  # easyconfig
BEFORE_BUILDING = "pre_build_and_install_loop"  # entries
BEFORE_MODULE = "pre_module"  # easyblock
AFTER_INSTALLATION = "post_easyblock"  # easyblock
AFTER_COMMAND = "post_run_shell_cmd"  # its output
# Points for which EasyBuild has no hook.
BEFORE_EASYSTACK = "easystack"  # path, its entries
NAMED = "named"  # entries, whether they are generated
BEFORE_SUBMITTING = "submitting"  # entries
BEFORE_INSTALLATION = "installation"  # easyblock

Original = Callable[..., Any]
_checks: dict[str, list[tuple[Feature, Callable[..., None]]]] = defaultdict(list)


def apply() -> None:
    for feature, name, wrapper in (
        (seams.HOOKS, "run_hook", _after_hook),
        (seams.NAMED_FILES, "parse_easyconfigs", _after_parsing),
        (seams.JOBS, "build_easyconfigs_in_parallel", _before_submitting),
        (seams.INSTALLATIONS, "EasyBlock.run_all_steps", _before_installation),
    ):
        if features.is_available(feature):
            wrap(name, wrapper)


def add(point: str, feature: Feature, check: Callable[..., None]) -> None:
    _checks[point].append((feature, check))


def _run_checks(point: str, *arguments: Any) -> None:
    for feature, check in _checks[point]:
        if features.is_available(feature):
            with features.giving_up_on_error(feature):
                check(*arguments)


def _after_hook(original: Original, label: str, hooks: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(label, hooks, *args, **kwargs)
    prefix = "pre_" if kwargs.get("pre_step_hook") else "post_" if kwargs.get("post_step_hook") else ""
    point, arguments = prefix + label, kwargs.get("args") or ()
    if point == "start":
        _check_easystack()
    elif point == AFTER_COMMAND:
        _run_checks(point, (kwargs.get("kwargs") or {}).get("output") or "")
    elif point == BEFORE_BUILDING:
        requests.check_entries(*arguments)
    if point in (PARSED, BEFORE_BUILDING, BEFORE_MODULE, AFTER_INSTALLATION):
        _run_checks(point, *arguments)
    return result


def _check_easystack() -> None:
    """Check all entries now. Stock EasyBuild reads each one only after it has built those before it."""
    if STATE.options is None or not STATE.options.easystack:
        return
    from easybuild.framework.easystack import parse_easystack

    path = STATE.options.easystack
    entries = [(name, given or {}) for name, given in parse_easystack(path).ec_opt_tuples]
    requests.check_easystack(entries)
    _run_checks(BEFORE_EASYSTACK, path, entries)


def _after_parsing(original: Original, *args: Any, **kwargs: Any) -> Any:
    entries, are_generated = original(*args, **kwargs)
    _run_checks(NAMED, entries, are_generated)
    return entries, are_generated


def _before_submitting(original: Original, command: str, entries: Entries, *args: Any, **kwargs: Any) -> Any:
    requests.check_entries(entries)
    _run_checks(BEFORE_SUBMITTING, entries)
    if settings.MODE in STATE.given:
        # EasyBuild passes on no default value, so a job would let the site's default override this one.
        command += f" --{settings.MODE}={STATE.mode}"
    if defaults := [name for name in settings.DEFINITIONS if f" --{name}" in command and name not in STATE.given]:
        command = f"export {settings.DEFAULTS_OF_JOB}={','.join(defaults)} && {command}"
    return original(command, entries, *args, **kwargs)


def _before_installation(original: Original, block: Any, *args: Any, **kwargs: Any) -> Any:
    _run_checks(BEFORE_INSTALLATION, block)
    # Again, since a feature may have failed just now, and the check before the builds needs another seam.
    requests.check_easyconfig(block.cfg)
    return original(block, *args, **kwargs)
