"""What a failed ConfigureMake build has stored in format 1 still opens. Never change those files."""

from easybuild.teststep.eb.resume.block_state import thaw
from easybuild.teststep.eb.resume.folders import read_folders, write_archive
from easybuild.teststep.eb.resume.replay import Replay
from easybuild.teststep.eb.resume.side_folder import SideFolder
from test.support.installations import ROOT

STORED = ROOT / "test/stored/kept-folders-format-1"


def test_the_record_of_the_folders_opens():
    build, prefix, _side = read_folders(STORED / "folders.json.gz")
    assert build.path == "/tmp/stored/build/toy/1.0/system-system"
    assert build.stamps["toy/program"][:2] == [0o100755, 15960]
    assert build.outputs == ["toy/check.log"]
    assert prefix.stamps == {}


def test_the_progress_opens(tmp_path):
    side = SideFolder(str(tmp_path / "build"))
    (side.path / "tmpyvz22oa8").mkdir(parents=True)
    write_archive(side.path / "temporary.tar", str(side.path), ["tmpyvz22oa8"])
    (tmp_path / "tmp").mkdir()
    text = (STORED / "progress.json").read_text()
    (side.path / "progress.json").write_text(text.replace("/tmp/stored", str(tmp_path)))

    progress = side.read()
    assert progress.failed == "toy 1.0"
    assert (tmp_path / "tmp/eb-6_uqjt9k/tmpyvz22oa8").is_dir()
    replay = Replay({})
    replay.load(progress.work)
    assert replay.is_replaying
    ((_kind, _name, _action, sources, _key),) = progress.work["toy 1.0: extract_step 1"][0]
    assert thaw(sources)[0]["finalpath"] == f"{tmp_path}/build/toy/1.0/system-system/toy"
