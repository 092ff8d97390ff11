"""Files that RECORD lists, and that a conda recipe has left out."""

import json

import pytest

from test.teststep.general.building import check_package, distribution, list_failures

SITE = "lib/python3.11/site-packages"
FILES = ["toy/__init__.py", "toy/core.py", "toy/dropped.py", "toy/include/toy.h", "toy/share/data.txt"]


@pytest.fixture
def packages(tmp_path):
    site = tmp_path / SITE
    distribution(site, "toy", "1.0", dict.fromkeys(FILES, ""))
    (site / "toy-1.0.dist-info/INSTALLER").write_text("conda")
    (tmp_path / "conda-meta").mkdir()
    parts = {"pytoy": [*FILES[:2], "toy-1.0.dist-info/RECORD"], "libtoy": ["toy/share"]}
    for name, files in parts.items():
        (tmp_path / f"conda-meta/{name}-1.0-0.json").write_text(json.dumps({"files": [f"{SITE}/{f}" for f in files]}))
    for path in FILES[2:4]:
        (site / path).unlink()
    return site


def test_they_are_only_shown_beside_an_error_that_names_them(packages):
    (flaw,) = check_package(packages, "toy")
    assert flaw.summary == "Files of toy 1.0 are missing: toy/dropped.py, toy/include/toy.h."
    assert flaw.needs_clue
    assert not flaw.breaks


def test_files_that_conda_has_installed_still_count(packages):
    for path in ("toy/core.py", "toy/share/data.txt"):
        (packages / path).unlink()
    failures = list_failures(check_package(packages, "toy"))
    assert failures == ["Files of toy 1.0 are missing: toy/core.py, toy/share/data.txt."]


def test_without_a_readable_list_of_conda_all_files_count(packages, tmp_path):
    (tmp_path / "conda-meta/pytoy-1.0-0.json").write_text("{")
    assert list_failures(check_package(packages, "toy"))
