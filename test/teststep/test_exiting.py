import errno
import os
import signal

import pytest

from easybuild.teststep.commands import cli, merge
from easybuild.teststep.exiting import run_command


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))])
def test_a_lack_of_memory_is_not_blamed_on_the_disk(error, capsys):
    def command():
        raise error

    assert run_command("eb-test", command) == 2
    message = capsys.readouterr().err
    assert "ran out of memory" in message
    assert "df" not in message


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_lets_any_command_clean_up_even_if_it_is_repeated(number, monkeypatch, capsys):
    steps = []

    def run(_arguments):
        try:
            signal.raise_signal(number)
            steps.append("continued")
        finally:
            signal.raise_signal(number)
            steps.append("cleaned up")

    def note(*_):
        steps.append("old handler")

    monkeypatch.setattr(merge, "run", run)
    before = signal.signal(number, note)
    try:
        assert cli.main(["merge", "a", "b", "--output-dir=c"]) == 3
        assert signal.getsignal(number) is note
    finally:
        signal.signal(number, before)
    assert steps == ["cleaned up"]
    assert "eb-test: interrupted" in capsys.readouterr().err
