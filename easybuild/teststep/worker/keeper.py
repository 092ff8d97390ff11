"""The keeper: a small parent that logs its child's output and leaves none of its descendants alive.

The keeper stops the child when the supervisor closes the connection, on purpose or because it has died.
"""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import resource
import select
import signal
import sys
import time

from . import process_tree
from .channel import Channel
from .output import BoundedLog

# A signal that tests are unlikely to use.
STACKS_SIGNAL = signal.SIGRTMAX - 1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TERM_GRACE = 0.5
_FLUSH_INTERVAL = 2.0
_GATHERING, _LITTLE_OUTPUT = 0.02, 1024


def main(address: str, name: str) -> None:
    """Run one command under a keeper."""
    channel = Channel(address, name)
    order = channel.receive()
    if order is None:
        return
    fork_kept_child(channel, order["log"], order["python_stacks"], report_output=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and a command would inherit that.
    for limit, values in order["limits"].items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, limit), tuple(values))
    try:
        if order["cpus"]:
            os.sched_setaffinity(0, order["cpus"])
        os.chdir(order["folder"])
        os.execvpe(order["argv"][0], order["argv"], order["environment"])
    except OSError as error:
        print(f"cannot start {order['argv'][0]}: {error}", file=sys.stderr, flush=True)
        os._exit(127)


def enable_stack_traces() -> None:
    # A descriptor of our own, because tests redirect stderr.
    log = os.dup(2)
    faulthandler.enable(log)
    faulthandler.register(STACKS_SIGNAL, log)


def fork_kept_child(channel: Channel, log_path: str, python_stacks: bool, report_output: bool = False) -> None:
    """Fork. Only the child returns; this process becomes its keeper.

    `report_output` is for a child that does not use the channel itself: its output is its only sign of life.
    """
    process_tree.adopt_orphans()
    output, child_output = os.pipe()
    child = os.fork()
    if child == 0:
        os.setsid()  # A test that signals its process group must not hit the keeper.
        process_tree.die_with_parent()
        os.dup2(child_output, 1)
        os.dup2(child_output, 2)
        os.close(output)
        os.close(child_output)
        return
    os.close(child_output)
    try:
        _Keeper(channel, child, output, BoundedLog(log_path), report_output).keep(python_stacks)
    finally:
        os._exit(0)


class _Keeper:
    def __init__(self, channel: Channel, child: int, output: int, log: BoundedLog, report_output: bool) -> None:
        self.channel = channel
        self.next_output_report = 0.0 if report_output else math.inf
        self.child = child
        self.output = output
        self.log = log
        self.code: int | None = None
        self.hung_up = False
        self.last_flush = time.monotonic()
        self.wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        # Slurm signals every process of a job, but the keeper has to end last.
        for number in (signal.SIGCHLD, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        self.poller = select.poll()
        self.poller.register(output, select.POLLIN)
        self.poller.register(self.wakeup, select.POLLIN)
        # Orders on this socket are for the child, so watch for the end of the connection without reading.
        self.poller.register(channel.descriptor, select.POLLRDHUP)

    def keep(self, python_stacks: bool) -> None:
        self.reap()
        while self.code is None and not self.hung_up:
            sections = self.log.sections
            self.wait(_FLUSH_INTERVAL)
            if self.log.sections > sections and len(self.log.recent) < _LITTLE_OUTPUT:
                # Waking for each of a thousand tests in a second would slow them. A child's end ends the wait.
                select.select([self.wakeup], [], [], _GATHERING)
        if python_stacks:
            self.wait_for_child(0.1)
            if self.code is None:
                self.dump_stacks()
        if self.reap():
            process_tree.end_descendants(_TERM_GRACE)
            self.reap()
        drained_by = time.monotonic() + 0.5
        while self.wait(0) and time.monotonic() < drained_by:
            pass
        self.log.end_section()
        if self.code is not None and -self.code in _STOP_SIGNALS:
            # If the whole job is being stopped, let the supervisor learn that before it blames a test.
            self.wait_for_hang_up(1.0)
        self.channel.send("exit", code=self.code, output=self.log.recent.decode(errors="replace"))

    def dump_stacks(self) -> None:
        self.log.feed(b"\n--- stopped; Python stack traces follow ---\n")
        # Forked helpers answer the signal too. The child goes first, as the signal ends any other program.
        tree = sorted(process_tree.list_descendants(os.getpid()), key=lambda entry: entry.pid != self.child)
        for entries in (tree[:1], tree[1:]):
            process_tree.send_signal(entries, STACKS_SIGNAL)
            self.wait_for_child(0.3 if entries else 0)

    def wait_for_child(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while self.code is None and time.monotonic() < end:
            self.wait(0.02)

    def wait_for_hang_up(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.hung_up and time.monotonic() < end:
            self.wait(0.05)

    def wait(self, seconds: float) -> bool:
        """Handle the events that occur within `seconds`. Return True if there were any."""
        events = self.poller.poll(seconds * 1000)
        for descriptor, _ in events:
            if descriptor == self.wakeup:
                os.read(self.wakeup, 4096)
                self.reap()
            elif descriptor == self.output:
                self.read_output()
            else:
                self.hung_up = True
                self.poller.unregister(descriptor)
        if time.monotonic() - self.last_flush >= _FLUSH_INTERVAL:
            self.log.flush()
            self.last_flush = time.monotonic()
        return bool(events)

    def read_output(self) -> None:
        data = os.read(self.output, 1 << 16)
        if data:
            self.log.feed(data)
            if time.monotonic() >= self.next_output_report:
                self.next_output_report = time.monotonic() + 0.5
                self.channel.send("output")
        else:
            self.poller.unregister(self.output)

    def reap(self) -> bool:
        """Collect finished children, adopted ones too. Return True if other children are left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.child:
                self.code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
