"""Debian root file systems, in which this checkout's `eb` and `eb-pytorch` run."""

import shlex
import subprocess
import sysconfig

from test.support.installations import ROOT

SUITE = "trixie"
# The interpreter inside that has EasyBuild and this package.
RUNNER = "/opt/eb/bin/python"


def bootstrap(folder, packages, *options):
    subprocess.run(["mmdebstrap", "--quiet", f"--include={','.join(packages)}", *options, SUITE, folder], check=True)


def add_environment(root, prefix, with_system_packages=False):
    """Make a virtual environment without running the Python inside, and return its site-packages."""
    version = (root / "usr/bin/python3").readlink().name
    folder = root / prefix.lstrip("/")
    packages = folder / "lib" / version / "site-packages"
    if not packages.exists():
        packages.mkdir(parents=True)
        (folder / "bin").mkdir()
        (folder / "bin/python").symlink_to("/usr/bin/python3")
        (folder / "pyvenv.cfg").write_text(f"home = /usr/bin\ninclude-system-site-packages = {with_system_packages}\n")
    return packages


def add_runner(root):
    """EasyBuild and this package are pure Python, so the Python inside can use those of the checkout."""
    line = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (add_environment(root, "/opt/eb") / "checkout.pth").write_text(line)


def inside(root, *command, shared=(), before="true", unshare=()):
    """The command line that runs `command` in `root`, with no network but loopback.

    The checkout and the `shared` folders have the paths that they have outside. `before` is shell text for the new
    namespaces.
    """
    folders = [shlex.quote(str(path)) for path in ("/dev", "/proc", "/sys", ROOT, *shared)]
    mounts = [f'mkdir -p "$0"{folder} && mount --rbind {folder} "$0"{folder}' for folder in folders]
    script = " && ".join([before, "ip link set lo up", *mounts, 'exec chroot "$0" "$@"'])
    return ["unshare", *unshare, "--mount", "--net", "sh", "-c", script, str(root), *map(str, command)]
