"""The signals that end a run. A process has one set of handlers, so all its sessions share this state."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class _Signals:
    def __init__(self) -> None:
        # The signal of the latest `caught` block. It can still be read after the block.
        self.received: int | None = None
        self._is_catching = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Record SIGINT, SIGTERM and SIGHUP instead of exiting. Blocks may be nested."""
        if self._is_catching or threading.current_thread() is not threading.main_thread():
            yield
            return
        with ExitStack() as stack:
            self.received, self._is_catching = None, True
            stack.callback(setattr, self, "_is_catching", False)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    stack.callback(signal.signal, number, signal.signal(number, self._note))
            yield

    def _note(self, number: int, _frame: object) -> None:
        self.received = number


SIGNALS = _Signals()
