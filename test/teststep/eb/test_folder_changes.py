"""Which changes to a kept build folder come from running its tests again by hand."""

import os

import pytest

from easybuild.teststep.eb.resume.folders import Folder
from easybuild.teststep.errors import InputError


def write_program(path, content):
    path.write_bytes(b"\x7fELF" + content)
    path.chmod(0o755)


def test_the_tools_may_add_their_logs(tmp_path):
    (tmp_path / "meson-logs").mkdir()
    folder = Folder.record(str(tmp_path))
    (tmp_path / "Testing/Temporary").mkdir(parents=True)
    for name in ("Testing/Temporary/LastTest.log.tmp", "meson-logs/testlog.json", "test-suite.log", "hang.trs"):
        (tmp_path / name).touch()
    assert not folder.check(tmp_path, "node")
    assert not folder.list_disturbed()
    (tmp_path / "Testing/new.h").touch()
    with pytest.raises(InputError, match=r"added: Testing/new\.h\n"):
        folder.check(tmp_path, "node")


def test_a_test_may_write_its_program_again_but_not_another(tmp_path):
    program = tmp_path / "program"
    write_program(program, b"one")
    os.utime(program, (0, 0))
    folder = Folder.record(str(tmp_path), tests_started=0)
    write_program(program, b"one")
    assert not folder.check(tmp_path, "node")
    write_program(program, b"two")
    with pytest.raises(InputError, match="changed: program"):
        folder.check(tmp_path, "node")
