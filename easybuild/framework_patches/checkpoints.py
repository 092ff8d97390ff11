"""The seams that several features share. Each is wrapped once, here, so that the order of the checks is visible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework_patches import options
from easybuild.framework_patches.experimental import gates, naming, providers
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE, Entries
from easybuild.framework_patches.test_step import choice, kept_builds, names, resuming, running

Original = Callable[..., Any]


def apply() -> None:
    wrap("process_easystack", _before_easystack)
    wrap("process_eb_args", _before_command)
    wrap("parse_easyconfigs", _after_parsing)
    wrap("build_easyconfigs_in_parallel", _before_submitting)
    wrap("build_and_install_software", _before_building)
    wrap("EasyBlock.run_all_steps", _before_installation)


def _before_easystack(original: Original, path: str, *args: Any, **kwargs: Any) -> Any:
    """Check all entries now. Stock EasyBuild reads each one only after it has built those before it."""
    from easybuild.framework.easystack import parse_easystack

    entries = [(name, given or {}) for name, given in parse_easystack(path).ec_opt_tuples]
    gates.check_easystack(path, entries)
    options.check_easystack(path, entries)
    names.check_names_in_easystack(entries)
    resuming.check_easystack(entries)
    return original(path, *args, **kwargs)


def _before_command(original: Original, arguments: Sequence[str], parser: Any, *args: Any, **kwargs: Any) -> Any:
    STATE.options = parser.options
    providers.set_named([])
    return original(arguments, parser, *args, **kwargs)


def _after_parsing(original: Original, *args: Any, **kwargs: Any) -> Any:
    entries, are_generated = original(*args, **kwargs)
    choice.name_bare_file(entries)
    return gates.check_named(entries, are_generated), are_generated


def _before_submitting(original: Original, command: str, entries: Entries, *args: Any, **kwargs: Any) -> Any:
    gates.check_jobs(entries)
    resuming.check_entries(entries)
    names.check_names(entries)
    choice.check_lists(entries)
    return original(command, entries, *args, **kwargs)


def _before_building(original: Original, entries: Entries, *args: Any, **kwargs: Any) -> Any:
    resuming.check_entries(entries)
    kept_builds.announce_kept_builds(entries)
    names.check_names(entries)
    choice.check_lists(entries)
    return original(entries, *args, **kwargs)


def _before_installation(original: Original, block: EasyBlock, *args: Any, **kwargs: Any) -> Any:
    STATE.is_experimental = naming.counts_as_experimental(block.cfg)
    running.plan_installation(block)
    return original(block, *args, **kwargs)
