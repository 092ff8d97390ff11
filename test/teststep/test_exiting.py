import errno
import os

import pytest

from easybuild.teststep.exiting import run_command


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))])
def test_a_lack_of_memory_is_not_blamed_on_the_disk(error, capsys):
    def command():
        raise error

    assert run_command("eb-test", command) == 2
    message = capsys.readouterr().err
    assert "ran out of memory" in message
    assert "df" not in message
