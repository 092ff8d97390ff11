"""Before `eb` builds anything: queues the kept builds that will be resumed, and warns about the others."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from easybuild.framework_patches import checkpoints, seams
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import Entries, Entry
from easybuild.framework_patches.test_step.resuming import list_non_building_options
from easybuild.teststep.eb.printing import print_warning
from easybuild.tools.config import build_option


def apply() -> None:
    wrap("skip_available", _retain_resumed)
    wrap("create_job", _disable_resume_if_not_kept)
    checkpoints.add(checkpoints.BEFORE_BUILDING, seams.RESUME, _announce_kept_builds)


def _retain_resumed(original: Callable[..., Entries], ecs: Entries, *args: Any, **kwargs: Any) -> Entries:
    """Do not skip software that has a kept build, although a failed --rebuild has left its old module."""
    retained = original(ecs, *args, **kwargs)
    if not build_option("test_step_resume"):
        return retained
    from easybuild.teststep.eb.resume.store import locate_kept_build

    return [each for each in ecs if each in retained or locate_kept_build(each["ec"]).exists()]


def _disable_resume_if_not_kept(
    original: Callable[..., Any], backend: Any, command: str, entry: Entry, *args: Any, **kwargs: Any
) -> Any:
    """Turn off --test-step-resume in the job of software without a kept build, where it would be an error."""
    if build_option("test_step_resume"):
        from easybuild.teststep.eb.resume.store import locate_kept_build

        if not locate_kept_build(entry["ec"]).exists():
            command += " --disable-test-step-resume"
    return original(backend, command, entry, *args, **kwargs)


def _announce_kept_builds(ecs: Entries) -> None:
    from easybuild.teststep.eb.resume.store import TO_RESUME, list_all_builds, locate_kept_build

    ends_early = build_option("extended_dry_run") or build_option("stop")
    builds = [each for each in list_all_builds() if each not in TO_RESUME]
    is_replacing = builds and not list_non_building_options() and not ends_early
    replaced = [locate_kept_build(each["ec"]) for each in ecs] if is_replacing else []
    for kept in builds:
        if kept in replaced:
            advice = "This run will compile anew and replace it. To use it, stop and add --test-step-resume."
        elif not kept.is_saved():
            continue  # It takes almost no room.
        elif kept.exists():
            advice = "Finish its installation with --test-step-resume, or delete that folder."
        else:
            advice = "It was never completed. Unless another `eb` is writing it now, delete that folder."
        with suppress(OSError):  # Another `eb` is removing the build right now.
            print_warning(f"A build is kept in {kept.path} ({kept.describe_size_and_date()}). {advice}")
