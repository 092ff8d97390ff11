"""Where builds are kept by default."""

from pathlib import Path

import pytest

from easybuild.teststep.eb.resume import store


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(installpath, sources, prefix=None, keep_path=None):
        settings = {"installpath": str(tmp_path / installpath), "prefix": prefix and str(tmp_path / prefix)}
        monkeypatch.setattr(store, "ConfigurationVariables", lambda: settings)
        monkeypatch.setattr(store, "DEFAULT_PREFIX", str(tmp_path / "home"))
        monkeypatch.setattr(store, "build_option", lambda _name: keep_path)
        monkeypatch.setattr(store, "install_path", lambda: str(tmp_path / installpath / "software"))
        monkeypatch.setattr(store, "source_paths", lambda: [str(tmp_path / each) for each in sources])
        return store.store().relative_to(tmp_path)

    return configure


@pytest.mark.parametrize(
    ("installpath", "sources", "prefix", "parent"),
    [
        ("apps", ["apps/sources"], "apps", "apps/sources"),
        ("published", ["shared"], "job", "shared"),
        ("published", ["published/sources", "shared"], None, "shared"),
        ("published", ["published/sources"], None, "home"),
        ("apps", ["apps/software/sources"], "apps", "apps"),
    ],
)
def test_the_default_is_with_the_sources_and_outside_what_is_installed(configure, installpath, sources, prefix, parent):
    assert configure(installpath, sources, prefix).parent == Path(parent, "kept-builds")


def test_a_source_path_that_is_read_only_is_passed_over(configure, monkeypatch, tmp_path):
    (tmp_path / "mirror").mkdir()
    monkeypatch.setattr(store.os, "access", lambda path, _mode: path.name != "mirror")
    assert configure("apps", ["mirror", "own"]).parent == Path("own/kept-builds")


def test_trees_that_share_their_sources_keep_their_builds_apart(configure):
    assert configure("zen4", ["shared"]) != configure("icelake", ["shared"])


def test_builds_at_the_earlier_default_are_listed_unless_a_path_is_given(configure, tmp_path):
    old = tmp_path / "apps/software/.kept-builds/PyTorch-2.7.1-0123abcd"
    old.mkdir(parents=True)
    (old / "build.json").touch()
    configure("apps", ["shared"])
    assert [build.path for build in store.list_all_builds()] == [old]
    assert configure("apps", ["shared"], keep_path=tmp_path / "given") == Path("given")
    assert store.list_all_builds() == []
