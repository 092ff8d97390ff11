"""What the children of the warm process share."""

import shutil

import pytest


def add_to_torch(suite, source):
    path = suite.folder / "tested/torch/__init__.py"
    path.write_text(path.read_text() + source)
    return path


TEMPORARY_FILES = """
import atexit, os, shutil, tempfile, weakref
shared, cleaned = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory()
PATHS = [shared.name, cleaned.name, tempfile.mkdtemp(), tempfile.mkdtemp(), tempfile.mkstemp()[1]]
atexit.register(cleaned.cleanup)
atexit.register(shutil.rmtree, PATHS[2])
weakref.finalize(os, shutil.rmtree, PATHS[3])
atexit.register(os.unlink, PATHS[4])
"""


def test_the_temporary_files_of_the_import_remain_after_the_first_file(suite):
    add_to_torch(suite, TEMPORARY_FILES)
    for name in "ab":
        suite.write(f"test_{name}.py", "import torch\ndef test_x(): assert all(map(os.path.exists, torch.PATHS))")
    assert suite.run("--jobs", 1).outcomes == {"test_a.py::test_x": "passed", "test_b.py::test_x": "passed"}


@pytest.mark.parametrize("is_compiled", [True, False])
def test_byte_code_is_cached_for_the_run_if_the_installation_has_none(suite, is_compiled):
    package = add_to_torch(suite, "").parent
    (package / "late.py").touch()
    if not is_compiled:
        shutil.rmtree(package / "__pycache__")
    before = sorted(package.rglob("*"))
    suite.write(
        "test_a.py",
        """
        def test_x():
            program = "import os, torch.late; print(os.path.exists(torch.late.__cached__))"
            note(subprocess.check_output([sys.executable, "-c", program], text=True).strip())
        """,
    )
    assert suite.run().code == 0
    assert suite.notes() == [str(not is_compiled)]
    assert sorted(package.rglob("*")) == before
