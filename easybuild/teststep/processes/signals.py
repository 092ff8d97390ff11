"""The signals that end a run. A process has one set of handlers, so all its sessions share this state."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class _Signals:
    def __init__(self) -> None:
        # The signal of the latest `caught` block. It can still be read after the block.
        self.received: int | None = None
        self._is_catching = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Record SIGINT, SIGTERM and SIGHUP instead of exiting. Blocks may be nested."""
        if self._is_catching or not _is_main_thread():
            yield
            return
        with ExitStack() as stack:
            self.received, self._is_catching = None, True
            stack.callback(setattr, self, "_is_catching", False)
            _set_handlers(self._note, stack)
            yield

    def _note(self, number: int, _frame: object) -> None:
        self.received = number


SIGNALS = _Signals()


@contextmanager
def raise_on_signal() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that temporary files are removed. Later signals let that finish."""
    is_stopping = False

    def interrupt(_number: int, _frame: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if _is_main_thread():
            _set_handlers(interrupt, stack)
        yield


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _set_handlers(handler: Callable[[int, object], None], undo: ExitStack) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            undo.callback(signal.signal, number, signal.signal(number, handler))
