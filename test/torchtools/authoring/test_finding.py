"""Where wheels come from, and what a download shows and leaves behind."""

import os
import signal
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from easybuild.torchtools.authoring import finding
from easybuild.torchtools.authoring.finding import WheelFinder
from test.torchtools.authoring.wheelhouse import Wheelhouse, native


@pytest.fixture
def finder(site, house):
    return WheelFinder("3.13", [site.folder / "absent", house.folder], site.folder / "tmp")


@pytest.fixture
def index(site):
    """Serve wheels on loopback. Each download stops halfway until `may_finish` is set."""
    served = Wheelhouse(site.folder / "served")
    is_halfway, may_finish = threading.Event(), threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(served.folder / path.rpartition("/")[2])

        def copyfile(self, source, output):
            if self.path.endswith(".whl"):
                output.write(source.read(10**6))
                is_halfway.set()
                may_finish.wait(60)
            super().copyfile(source, output)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that is stopped closes its connection.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        served("large", "1.0", files={"large.py": "#" * 2 * 10**6})
        variables = {
            "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}/",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_NO_INDEX": "0",
            "PIP_NO_CACHE_DIR": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        yield SimpleNamespace(variables=variables, is_halfway=is_halfway, may_finish=may_finish)
        may_finish.set()
        server.shutdown()


def test_a_local_wheel_is_read_where_it_is(house, finder, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    assert finder.find("sympy>=1.13", "x86_64", 28).path == house.folder / "sympy-1.14.0-py3-none-any.whl"


def test_the_newest_local_wheel_that_fits_is_chosen(house, finder):
    house("Some_Name", "1.0")
    house("some_name", "2.0")
    best = house("some_name", "2.0", tags="cp39-abi3-manylinux2014_x86_64", python=">=3.13.1")
    house("some_name", "2.1", tags=native("aarch64"))
    house("some_name", "2.2", tags=native("x86_64", "cp312"))
    house("some_name", "2.3", tags="cp313-cp313t-manylinux_2_28_x86_64")
    house("some_name", "2.4", tags="cp313-cp313-manylinux_2_34_x86_64")
    house("some_name", "2.5", python=">=3.14")
    house("some_name", "2.6rc1")
    house("some_name", "3.0")
    (house.folder / "some_name.whl").touch()
    assert finder.find_local("some-name<3", "x86_64", 28).path == best
    assert finder.find_local("some-name>3", "x86_64", 28) is None


def test_a_wheel_that_eb_has_saved_under_its_quoted_name_is_found(house, finder):
    wheel = house("torch", "2.9.1+cpu")
    quoted = wheel.rename(wheel.with_name(wheel.name.replace("+", "%2B")))
    assert finder.find_local("torch===2.9.1+cpu", "x86_64", 28).path == quoted
    assert finder.find_local("torch===2.9.1", "x86_64", 28) is None


def test_a_download_shows_its_progress_and_is_not_repeated(finder, index, monkeypatch):
    lines = []

    def note(line):
        lines.append(line)
        if "pip has" in line and "0.0 MB" not in line:
            index.may_finish.set()

    monkeypatch.setattr(finding, "print_line", note)
    monkeypatch.setattr(finding, "_PROGRESS_SECONDS", 0.05)
    for name, value in index.variables.items():
        monkeypatch.setenv(name, value)
    wheel = finder.find("large", "x86_64", 28)
    assert index.may_finish.is_set()
    assert finder.find("large==1.0", "x86_64", 28).path == wheel.path
    assert lines[0] == "Asking pip for large on x86_64"
    assert lines[-1] == "  got large-1.0-py3-none-any.whl (2.0 MB)"
    assert sum("Asking" in line for line in lines) == 1


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGHUP, signal.SIGINT))]
)
def test_a_signal_during_a_download_leaves_nothing_behind(site, house, index, number):
    (wheel,) = house.add_torch("2.9.1+cpu", ["large"], architectures=["x86_64"])
    (site.folder / "other").mkdir()
    environment = {**site.environment, **index.variables, "TMPDIR": str(site.folder / "other")}
    command = ["eb-pytorch", "write-easyconfig", wheel]
    with subprocess.Popen(command, cwd=site.folder, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert index.is_halfway.wait(120)
        assert list((site.folder / "tmp").iterdir()) != []
        process.send_signal(number)
        errors = process.communicate(timeout=50)[1]
    assert process.returncode == 3
    assert "eb-pytorch: interrupted" in errors
    assert [path for name in ("tmp", "other", "sources") for path in (site.folder / name).iterdir()] == []
    assert not (site.folder / "experimental").exists()
