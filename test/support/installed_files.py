"""Compares installations file by file."""

import hashlib
import marshal
import os
import re
import stat


def describe_tree(prefix):
    """Return each entry's mode and content, without EasyBuild's logs and the times in byte code and kept tests."""
    found = {}
    for path in prefix.rglob("*"):
        name, content = str(path.relative_to(prefix)), None
        if path.is_symlink():
            content = os.readlink(path)
        elif path.suffix == ".pyc":
            content = marshal.loads(path.read_bytes()[16:]).co_filename
        elif path.is_file() and path.name != "tests.tar.gz":
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        if not name.startswith("easybuild"):
            found[name] = (stat.filemode(path.lstat().st_mode), content)
    return found


def describe_installed(site):
    """Return the files and the modules of all software at a site."""
    prefixes = sorted(site.folder.glob("software/[!.]*/*"))
    files = {
        f"{prefix.parent.name}/{name}": each for prefix in prefixes for name, each in describe_tree(prefix).items()
    }
    # EasyBuild adds the revision of any repository that it is installed in, and a commit may happen between two builds.
    revision = re.compile("-r[0-9a-f]{40}$", re.M)
    modules = {str(path): revision.sub("", path.read_text()) for path in site.folder.glob("modules/all/*/*.lua")}
    assert files
    return {**files, **modules}
