"""How a test step ends: with an error, or with a signal."""

from __future__ import annotations

import os
import re
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from easybuild.teststep.worker import process_tree
from easybuild.tools.config import build_option

# Extensions and components are tested inside other steps, so only the functions on the stack show a test step.
_TEST_FUNCTION = re.compile(r"_?test_step|_run_list")
_TERM_GRACE = 2.0


def has_come_from_tests(error: BaseException | None) -> bool:
    while error:
        if any(_TEST_FUNCTION.fullmatch(frame.f_code.co_name) for frame, _ in traceback.walk_tb(error.__traceback__)):
            return True
        error = error.__context__
    return False


@contextmanager
def ending_children_first() -> Iterator[None]:
    """With a keep path, do not wait for tests after SIGTERM or SIGHUP: the job's last seconds are needed to save."""
    stock_handler = signal.getsignal(signal.SIGTERM)
    if not build_option("test_step_keep_path") or not callable(stock_handler):
        yield
        return
    spare = {entry.pid for entry in process_tree.list_descendants(os.getpid())}

    def handle(number: int, frame: Any) -> None:
        process_tree.end_descendants(_TERM_GRACE, spare)
        stock_handler(number, frame)

    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
