import io
import shutil
import tarfile
import zipfile

import pytest

from easybuild.teststep import unpacking
from easybuild.teststep.errors import InputError
from easybuild.torchtools.suites import archive


def tar(path, *entries):
    """Each entry is a name, or a name with the type and the target of a link."""
    with tarfile.open(path, "w:gz") as packed:
        for name, kind, target in (
            each if isinstance(each, tuple) else (each, tarfile.REGTYPE, "") for each in entries
        ):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, str(target), 4 if kind == tarfile.REGTYPE else 0
            packed.addfile(member, io.BytesIO(b"text"))
    return path


@pytest.mark.parametrize("form", ["test folder", "source tree", "gztar", "bztar", "xztar", "zip"])
def test_every_form_leads_to_the_tests(tmp_path, form):
    tree = tmp_path / "release" / "pytorch-v2.7.1"
    for name in ("test/run_test.py", "test/nn/test_a.py", "tools/stats.py", "third_party/x/test/run_test.py"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(name)
    folders = {"test folder": tree / "test", "source tree": tree}
    given = folders.get(form) or tmp_path / shutil.make_archive(str(tmp_path / "packed"), form, tree.parent)
    found = archive.locate_tests(given, tmp_path / "scratch")
    assert (found / "nn/test_a.py").read_text() == "test/nn/test_a.py"
    assert (found.parent / "tools/stats.py").exists()
    assert not list(tmp_path.glob("scratch/**/third_party"))


@pytest.mark.parametrize("name", ["../escaped", "test/../../escaped", "{}/escaped"])
def test_an_entry_outside_the_folder_is_refused(tmp_path, name):
    name = name.format(tmp_path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
        packed.writestr(zipfile.ZipInfo(name), "text")
    for path in (tar(tmp_path / "a.tgz", "test/run_test.py", name), tmp_path / "a.zip"):
        with pytest.raises(InputError, match="outside its own folder"):
            unpacking.unpack(path, tmp_path / "into")
    assert not list(tmp_path.rglob("escaped"))


def test_links_lead_nowhere_outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/mine").write_text("untouched")
    links = [
        ("test/soft", tarfile.SYMTYPE, tmp_path / "outside"),
        ("test/hard", tarfile.LNKTYPE, tmp_path / "outside/mine"),
    ]
    unpacking.unpack(tar(tmp_path / "a.tgz", *links, "test/soft/mine", "test/hard"), tmp_path / "into")
    assert (tmp_path / "outside/mine").read_text() == "untouched"
    assert not any(path.is_symlink() for path in (tmp_path / "into").rglob("*"))


def test_what_is_no_archive_of_tests_is_refused(tmp_path, monkeypatch):
    whole = tar(tmp_path / "whole.tgz", *(f"test/test_{number}.py" for number in range(300)))
    (tmp_path / "cut.tgz").write_bytes(whole.read_bytes()[:400])
    (tmp_path / "page.tgz").write_text("<html>Not found</html>")
    (tmp_path / "empty").mkdir()
    complaints = {
        "cut.tgz": "cannot be unpacked",
        "page.tgz": "cannot be unpacked",
        "empty": "has no tests",
        "x": "not exist",
    }
    for name, complaint in complaints.items():
        with pytest.raises(InputError, match=complaint):
            archive.locate_tests(tmp_path / name, tmp_path / "scratch")
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to over"):
        archive.locate_tests(whole, tmp_path / "scratch")
