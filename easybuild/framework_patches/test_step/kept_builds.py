"""What `eb` does about kept builds before it builds anything: find the one to resume, and name the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.test_step.choice import easyblock_of
from easybuild.teststep.eb.errors import refusing
from easybuild.teststep.eb.printing import print_warning
from easybuild.teststep.errors import InputError
from easybuild.tools.config import build_option

Entries = Sequence[dict[str, Any]]
_NOT_BUILDING = ("module_only", "sanity_check_only", "skip")


def apply() -> None:
    # An easyblock that keeps its builds overrides this.
    EasyBlock.keeps_build = classmethod(lambda _class, _ec: False)
    wrap("skip_available", _retain_resumed)


def _retain_resumed(original: Callable[..., Entries], ecs: Entries, *args: Any, **kwargs: Any) -> Entries:
    """Keep software that has a kept build. A failed --rebuild leaves the old module, for which `eb` would skip it."""
    retained = original(ecs, *args, **kwargs)
    if not build_option("test_step_resume"):
        return retained
    from easybuild.teststep.eb.store import place_for

    return [each for each in ecs if each in retained or place_for(each["ec"]).exists()]


def look_at_store(ecs: Entries) -> None:
    from easybuild.teststep.eb.kept_build import kept_builds
    from easybuild.teststep.eb.store import builds_to_resume, place_for, store

    keeping = [each["ec"] for each in ecs if easyblock_of(each["ec"]).keeps_build(each["ec"])]
    not_building = [f"--{name.replace('_', '-')}" for name in _NOT_BUILDING if build_option(name)]
    resumed = []
    if build_option("test_step_resume") and keeping:
        with refusing("--test-step-resume: "):
            if not_building:
                raise InputError(f"{not_building[0]} installs no build. Leave one of the two options out.")
            resumed = builds_to_resume(keeping)
    elif build_option("test_step_resume"):
        print_warning("--test-step-resume has no effect: only a PyTorch that is compiled from source is ever kept.")
    ends_early = build_option("extended_dry_run") or build_option("stop")
    replaced = [] if not_building or ends_early else [place_for(ec) for ec in keeping]
    for kept in (each for each in kept_builds(store()) if each not in resumed):
        if kept in replaced:
            advice = "This run will compile anew and replace it. To use it, stop and add --test-step-resume."
        elif kept.exists():
            advice = "Finish its installation with --test-step-resume, or delete that folder."
        else:
            advice = "It was never completed. Unless another `eb` is writing it now, delete that folder."
        with suppress(OSError):  # Another `eb` is just removing it.
            print_warning(f"A build is kept in {kept.path} ({kept.size_and_date()}). {advice}")
