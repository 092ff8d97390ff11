"""The choice of the temporary folder."""

import tempfile
from pathlib import Path

import pytest

from easybuild.teststep.targets.environment import scratch_folder


@pytest.mark.parametrize(
    ("name", "is_used"), [("job-1.2_a", True), ("é", True), ("a b", False), ("a'b", False), ("a:b", False)]
)
def test_a_folder_that_needs_quotes_is_avoided(monkeypatch, name, is_used):
    # pytest's own folders are too long to be chosen.
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        given = Path(parent, name)
        given.mkdir()
        monkeypatch.setenv("TMPDIR", str(given))
        with scratch_folder() as scratch:
            assert (scratch.parent == given) == is_used
