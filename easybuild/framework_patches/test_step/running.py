"""Runs a test list instead of the test step, and applies the time limit to every test step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from easybuild.framework.easyblock import EXTENSIONS_STEP, INSTALL_STEP, SANITYCHECK_STEP, TEST_STEP, EasyBlock
from easybuild.framework_patches import checkpoints, features, seams
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE
from easybuild.framework_patches.test_step.choice import (
    check_list,
    choose_for_part,
    choose_list,
    chosen_mode,
    find_bundle_tester,
    load_default_for_part,
)
from easybuild.framework_patches.test_step.files import keep_lists_with_patches
from easybuild.framework_patches.test_step.own_runner import taking_over
from easybuild.framework_patches.test_step.parts import find_part, list_parts
from easybuild.teststep.eb.easyblocks import is_kind_of
from easybuild.teststep.eb.errors import Refusal, refusing
from easybuild.teststep.eb.printing import print_msg, without_wrapping
from easybuild.teststep.modes import SKIP
from easybuild.teststep.units import format_duration, parse_duration
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError

if TYPE_CHECKING:
    from easybuild.teststep.lists.model import TestList


def apply() -> None:
    EasyBlock.test_step_plan = None
    wrap("EasyBlock.run_step", _run_step)
    wrap("Extension.install_extension_substep", _run_extension_substep)
    checkpoints.add(checkpoints.BEFORE_INSTALLATION, seams.LISTS, _plan_installation)


class _RefusedList(Exception):
    """Carries a refusal past EasyBuild, which would let --ignore-test-failure hide it."""


def _plan_installation(block: EasyBlock) -> None:
    from easybuild.teststep.eb.step import BuildTests

    limit = build_option("test_step_max_time")
    STATE.builds.append(BuildTests(block, parse_duration(limit) if limit else None))
    with refusing():
        _plan(block, choose_list(block.cfg, type(block)))
    if block.test_step_plan.is_after_install:
        block.get_steps = functools.partial(_move_test_step, block.get_steps)
    keep_lists_with_patches(block)
    if limit and not features.warn_if_unavailable(seams.PERL_TIME_LIMIT, "Perl modules have no time limit"):
        wrap("ConfigureMake.test_step", _limit_perl_module)


def _move_test_step(get_steps: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
    """Move a bundle's test step to after its installation. Stock EasyBuild runs it before anything is installed."""
    steps = get_steps(*args, **kwargs)
    test_step = next(step for step in steps if step[0] == TEST_STEP)
    steps = [step for step in steps if step[0] != TEST_STEP]
    steps.insert([step[0] for step in steps].index(SANITYCHECK_STEP), test_step)
    return steps


def _plan(block: EasyBlock, test_list: TestList | None, is_replaced: bool = False) -> None:
    from easybuild.teststep.eb.step import Step

    block.test_step_plan = Step(block, STATE.builds[-1], chosen_mode(), test_list, is_replaced)
    if block.runs_test_lists or test_list:
        if features.is_available(seams.PYTHON_LISTS):
            wrap("remove_dir", _spare_test_installation)
            wrap("PythonPackage.test_step", _note_output)
        STATE.builds[-1].steps.append(block.test_step_plan)


def _plan_part(block: EasyBlock) -> None:
    owner = STATE.builds[-1].owner
    with refusing():
        part = find_part(owner.cfg, block.name, block.version)
        test_list, is_replaced = choose_for_part(owner.cfg, type(owner), part) if part else (None, False)
        if test_list is None and not is_replaced:
            test_list = load_default_for_part(block)
        _plan(block, check_list(test_list, block.cfg, type(block)), is_replaced)


def _plan_extension(block: EasyBlock) -> None:
    _plan_part(block)
    if not is_kind_of(type(block), "PythonPackage"):
        block.test_step_plan.describe()
        if block.test_step_plan.test_list or block.test_step_plan.is_replaced:
            block.cfg["runtest"] = False  # Perl modules test while they install.


def _run_extension_substep(original: Callable[..., Any], block: Any, substep: str, *args: Any, **kwargs: Any) -> Any:
    """Replace a Python extension's test step, and run the lists of extensions that are tested after installation."""
    if not STATE.builds or not isinstance(block, EasyBlock):
        return original(block, substep, *args, **kwargs)
    if substep == "pre_install_extension":
        _plan_extension(block)
    has_test_step = substep == "install_extension" and is_kind_of(type(block), "PythonPackage")
    with _replace_test_step(block) if has_test_step else nullcontext():
        result = original(block, substep, *args, **kwargs)
    if substep == "post_install_extension":
        _run_if_due(block)
    return result


def _run_step(original: Callable[..., Any], block: EasyBlock, step: str, *args: Any, **kwargs: Any) -> Any:
    """Replace the test step of software and components. In a dry run, also describe the tests of extensions."""
    if step == TEST_STEP:
        with _replace_test_step(block):
            return original(block, step, *args, **kwargs)
    result = original(block, step, *args, **kwargs)
    if step == INSTALL_STEP:
        _run_if_due(block)
    elif step == EXTENSIONS_STEP and block.dry_run and STATE.builds and chosen_mode() != SKIP:
        _describe_extensions(block)
    return result


def _describe_extensions(block: EasyBlock) -> None:
    from easybuild.teststep.eb.step import describe_step

    for part in list_parts(block.cfg):
        if part.is_extension and TEST_STEP not in part.options.get("skipsteps", ()):
            test_list, is_replaced = choose_for_part(block.cfg, type(block), part)
            mode = test_list.resolve_mode(chosen_mode()) if test_list else chosen_mode()
            for line in describe_step(part.name, mode, test_list, is_replaced, block.test_step_plan):
                print_msg(f"  {line}", silent=block.silent, prefix=False)


def _run_if_due(block: EasyBlock) -> None:
    """Run the list of a part that has just been installed, unless the list has already run in its test step."""
    plan = block.test_step_plan
    if plan and plan.build_tests.keeper and plan.build_tests.keeper.is_replaying:
        return
    if plan and plan.is_part and plan.test_list and not (plan.has_run or block.runs_test_lists):
        _run_list(block, is_installed=True)


def _run_list(block: EasyBlock, is_installed: bool) -> None:
    from easybuild.teststep.eb.list_step import run_list

    try:
        run_list(block.test_step_plan, block.test_step_plan.test_list, is_installed)
    except Refusal:
        raise
    except EasyBuildError as error:
        # Stock EasyBuild applies --ignore-test-failure only to the test step of software and Python extensions.
        with without_wrapping():
            block.report_test_failure(error)


@contextmanager
def _replace_test_step(block: EasyBlock) -> Iterator[None]:
    """Replace `test_step` on the instance only, so that hooks and `--ignore-test-failure` still work as usual."""
    if not STATE.builds or "test_step" in vars(block):
        yield
        return
    if block.test_step_plan is None:
        _plan_part(block)
    plan, own_step = block.test_step_plan, block.test_step

    @functools.wraps(own_step)
    def test_step(*args: Any, **kwargs: Any) -> Any:
        try:
            plan.describe()
            if plan.is_replaced or (plan.is_part and plan.is_after_install):
                return None
            if plan.test_list and not plan.is_part and (tester := find_bundle_tester(block.cfg, type(block))):
                return tester.test_bundle(block)
            if plan.test_list and not block.runs_test_lists:
                return _run_list(block, plan.is_after_install)
            with taking_over(plan):
                return _run_within_limit(block, lambda: own_step(*args, **kwargs))
        except Refusal as refusal:
            raise _RefusedList from refusal

    block.test_step = test_step
    try:
        # EasyBuild repeats our error if it ignores the failure.
        with without_wrapping() if plan.test_list else nullcontext():
            yield
    except _RefusedList as carrier:
        raise carrier.__cause__ or carrier from None
    finally:
        del block.test_step


def _run_within_limit(block: EasyBlock, run: Callable[[], Any]) -> Any:
    watchdog = STATE.builds[-1].watchdog
    if watchdog.limit is None or watchdog.is_watching or block.dry_run:
        return run()
    result = None
    try:
        with watchdog.watching():
            result = run()
    except (Exception, RunShellCmdError) as error:
        # If the time limit killed the command, that is the cause, whatever error the easyblock raised.
        if not watchdog.expired:
            raise
        block.log.warning("After the time limit, the test step raised: %s", error)
        if isinstance(error, RunShellCmdError):
            error.print()
    if watchdog.expired:
        block.report_test_failure(
            EasyBuildError(
                "The test step of %s was ended at the time limit of %s; its output so far is in the log. "
                "If it needs longer, raise --test-step-max-time.",
                block.name,
                format_duration(watchdog.limit),
            )
        )
    return result


def _limit_perl_module(original: Callable[..., Any], block: EasyBlock, *args: Any, **kwargs: Any) -> Any:
    """Apply the time limit to the tests of Perl modules, whose easyblock runs them in its install step."""
    return _run_within_limit(block, lambda: original(block, *args, **kwargs))


def _spare_test_installation(original: Callable[..., None], path: str) -> None:
    """Keep the test installation for a list to run on."""
    blocks = (step.block for step in STATE.builds[-1].steps)
    # The test installation is removed later, with the temporary folder of `eb`.
    if all(path != getattr(block, "pypkg_test_installdir", None) for block in blocks):
        original(path)


def _note_output(original: Callable[..., Any], block: EasyBlock, *args: Any, **kwargs: Any) -> Any:
    result = original(block, *args, **kwargs)
    if result and block.runs_test_lists and block.test_step_plan:
        block.test_step_plan.stock_output = result[0]
    return result
