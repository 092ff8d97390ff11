"""Runs a test list in place of the test step, and holds every test step to the time limit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from easybuild.framework.easyblock import SANITYCHECK_STEP, TEST_STEP, EasyBlock
from easybuild.framework_patches.patching import wrap
from easybuild.framework_patches.state import STATE
from easybuild.framework_patches.test_step.choice import choose_list, chosen_mode, tester_of_bundle
from easybuild.framework_patches.test_step.files import keep_lists_with_patches
from easybuild.teststep.eb.errors import Refusal, refusing
from easybuild.teststep.units import format_duration, parse_duration
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option
from easybuild.tools.run import RunShellCmdError


def apply() -> None:
    EasyBlock.test_step_plan = None
    wrap("EasyBlock._test_step", _main_or_extension)
    wrap("EasyBlock.run_step", _component)


def plan_installation(block: EasyBlock) -> None:
    from easybuild.teststep.eb.step import BuildTests

    limit = build_option("test_step_max_time")
    STATE.builds.append(BuildTests(block.cfg.path, block.logfile, parse_duration(limit) if limit else None))
    _plan(block, is_part=False)
    if block.test_step_plan.test_list and tester_of_bundle(block.cfg, type(block)):
        block.get_steps = functools.partial(_tests_after_extensions, block.get_steps)
    keep_lists_with_patches(block)
    if limit:
        _cover_perl_modules()


def _tests_after_extensions(get_steps: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
    """Move the test step to where a bundle is complete. Stock runs it before anything is installed."""
    steps = get_steps(*args, **kwargs)
    test_step = next(step for step in steps if step[0] == TEST_STEP)
    steps = [step for step in steps if step[0] != TEST_STEP]
    steps.insert([step[0] for step in steps].index(SANITYCHECK_STEP), test_step)
    return steps


def _plan(block: EasyBlock, is_part: bool) -> None:
    from easybuild.teststep.eb.step import Step

    with refusing():
        test_list = choose_list(block.cfg, type(block), is_part)
    block.test_step_plan = Step(block, STATE.builds[-1], chosen_mode(), test_list)
    if block.runs_test_lists:
        _cover_python_packages()
    if block.runs_test_lists or test_list:
        STATE.builds[-1].steps.append(block.test_step_plan)


def _main_or_extension(original: Callable[..., Any], block: EasyBlock) -> Any:
    with _taken_over(block):
        return original(block)


def _component(original: Callable[..., Any], block: EasyBlock, step: str, *args: Any, **kwargs: Any) -> Any:
    if step != TEST_STEP:
        return original(block, step, *args, **kwargs)
    with _taken_over(block):
        return original(block, step, *args, **kwargs)


@contextmanager
def _taken_over(block: EasyBlock) -> Iterator[None]:
    """Shadow `test_step` on the instance, so that hooks and `--ignore-test-failure` work around it as ever."""
    if not STATE.builds or "test_step" in vars(block):
        yield
        return
    if block.test_step_plan is None:
        _plan(block, is_part=True)
    plan, own_step = block.test_step_plan, block.test_step
    refusals = []

    @functools.wraps(own_step)
    def test_step(*args: Any, **kwargs: Any) -> Any:
        try:
            if plan.test_list and (tester := tester_of_bundle(block.cfg, type(block))):
                return tester.test_bundle(block)
            if plan.test_list and not block.runs_test_lists:
                from easybuild.teststep.eb.commands import run_commands

                return run_commands(plan)
            return _within_limit(block, lambda: own_step(*args, **kwargs))
        except Refusal as refusal:
            # A test name that only the built software shows to be wrong. That is no test failure to be ignored.
            refusals.append(refusal)

    block.test_step = test_step
    try:
        yield
    finally:
        del block.test_step
    if refusals:
        raise refusals[0]


def _within_limit(block: EasyBlock, run: Callable[[], Any]) -> Any:
    watchdog = STATE.builds[-1].watchdog
    if watchdog.limit is None or watchdog.is_watching or block.dry_run:
        return run()
    result = None
    try:
        with watchdog.watching():
            result = run()
    except (Exception, RunShellCmdError) as error:
        # Whatever the easyblock made of its killed command, the limit is the cause.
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


@functools.cache
def _cover_perl_modules() -> None:
    """Limit the tests of Perl modules, whose easyblock calls this method from its install step."""

    def limited(original: Callable[..., Any], block: EasyBlock, *args: Any, **kwargs: Any) -> Any:
        return _within_limit(block, lambda: original(block, *args, **kwargs))

    wrap("ConfigureMake.test_step", limited)


@functools.cache
def _cover_python_packages() -> None:
    """Leave an easyblock that runs lists its test installation, and the output of its stock test step."""
    wrap("remove_dir", _spare_test_installation)
    wrap("PythonPackage.test_step", _note_output)


def _spare_test_installation(original: Callable[..., None], path: str) -> None:
    blocks = (step.block for step in STATE.builds[-1].steps if step.block.runs_test_lists)
    # It goes with the temporary folder of `eb`.
    if all(path != getattr(block, "pypkg_test_installdir", None) for block in blocks):
        original(path)


def _note_output(original: Callable[..., Any], block: EasyBlock, *args: Any, **kwargs: Any) -> Any:
    result = original(block, *args, **kwargs)
    if result and block.runs_test_lists and block.test_step_plan:
        block.test_step_plan.stock_output = result[0]
    return result
