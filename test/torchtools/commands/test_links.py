import json
import os
import shutil
import subprocess

import pytest

from easybuild.torchtools.cli import main
from test.support import installations

PACKAGES = "lib/python3.11/site-packages"


class Tree:
    """An EasyBuild software tree of real ELF files. Any of them leaves a trace if it is run or loaded."""

    def __init__(self, folder):
        self.root, self.trace = folder / "software", folder / "trace"
        self.torch = self.module("PyTorch/2.7.1") / PACKAGES / "torch"
        self.c10 = self.binary(self.torch / "lib/libc10.so")
        self.cpu = self.binary(self.torch / "lib/libtorch_cpu.so", self.c10)
        self.binary(self.torch / "_C.so", self.cpu)
        self.write(self.torch / "nn.py", "import torch")

    def module(self, name, text=""):
        self.write(self.root / name / "easybuild" / f"{name.replace('/', '-')}.eb", text)
        return self.root / name

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def binary(self, path, *needed, options=(), code="", program=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        trace = "int creat(const char *, unsigned); __attribute__((constructor)) static void trace(void) {\n"
        trace += f'creat("{self.trace}", 0600); }}\n'
        kind = ["-Wl,--allow-shlib-undefined"] if program else ["-shared", "-fPIC", f"-Wl,-soname,{path.name}"]
        command = ["cc", "-o", path, *kind, *options, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *needed]
        source = trace + code + ("int main(void) { return 0; }" if program else "")
        subprocess.run(command, input=source, text=True, check=True, capture_output=True)
        return path


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def links(capsys):
    def scan(*paths):
        assert main(["links", "--json", *map(str, paths)]) == 0
        return json.loads(capsys.readouterr().out)

    return scan


def rebuilt(found):
    return {
        owner["name"]: {
            os.path.basename(file["path"]): [*map(os.path.basename, file["through"]), file["needs"]]
            for file in owner["files"]
        }
        for owner in found["rebuild"]
    }


def names(owners):
    return [owner["name"] for owner in owners]


def test_modules_that_link_are_listed_apart_from_those_that_import(tree, links, capsys):
    vision = tree.module("vision/0.22", "dependencies = [\n    # ('PyTorch', '1.0'),\n    ('PyTorch', '2.7.1'),\n]")
    tree.binary(vision / PACKAGES / "vision/_C.so", tree.cpu)
    tree.write(vision / PACKAGES / "vision/ops.py", "import torch")
    plugin = tree.binary(tree.module("plugin/1") / "lib/libplugin.so.1", tree.c10)
    engine = tree.binary(tree.module("engine/2") / "lib/libengine.so", plugin)
    tree.binary(tree.module("simulator/3") / "bin/simulate", engine, program=True)
    tree.write(tree.module("trainer/4") / PACKAGES / "trainer/loop.py", "def fit():\n    from torch.nn import Linear")
    zlib = tree.binary(tree.module("zlib/1.3") / "lib/libz.so")
    tree.binary(tree.module("gzip/1") / "bin/gzip", zlib, program=True)

    found = links(tree.root)
    assert found["format"] == 1
    assert rebuilt(found) == {
        "engine/2": {"libengine.so": ["libplugin.so.1", "libc10.so"]},
        "plugin/1": {"libplugin.so.1": ["libc10.so"]},
        "simulator/3": {"simulate": ["libengine.so", "libplugin.so.1", "libc10.so"]},
        "vision/0.22": {"_C.so": ["libtorch_cpu.so"]},
    }
    assert names(found["pytorch"]) == ["PyTorch/2.7.1"]
    assert names(found["import_only"]) == ["trainer/4"]

    assert main(["links", str(tree.root)]) == 0
    must, only = capsys.readouterr().out.split("Only import torch (1):")
    assert "vision/0.22 (depends on PyTorch/2.7.1)" in must
    assert "bin/simulate  needs libc10.so through libengine.so, libplugin.so.1" in must
    assert only.strip() == "trainer/4: trainer"

    assert not tree.trace.exists()
    subprocess.run([tree.root / "gzip/1/bin/gzip"], env={"LD_LIBRARY_PATH": str(zlib.parent)}, check=True)
    assert tree.trace.exists()


def test_an_rpath_decides_between_libraries_of_one_name(tree, links):
    with_torch = tree.binary(tree.module("solver/1-torch") / "lib/libsolver.so", tree.c10)
    without = tree.binary(tree.module("solver/1") / "lib/libsolver.so")
    tree.binary(tree.module("clean/1") / "lib/a.so", without, options=["-Wl,-rpath,$ORIGIN/../../../solver/1/lib"])
    tree.binary(tree.module("bound/1") / "lib/b.so", with_torch, options=[f"-Wl,-rpath,{with_torch.parent}"])
    tree.binary(tree.module("either/1") / "lib/c.so", without)
    assert list(rebuilt(links(tree.root))) == ["bound/1", "either/1", "solver/1-torch"]
    assert rebuilt(links(tree.root / "bound")) == {"bound/1": {"b.so": ["libsolver.so", "libc10.so"]}}


def test_an_rpath_into_pytorch_is_pointed_out(tree, capsys):
    tree.binary(tree.module("pinned/1") / "lib/a.so", tree.cpu, options=[f"-Wl,-rpath,{tree.cpu.parent}"])
    main(["links", str(tree.root / "pinned")])
    assert f"RPATH leads to the PyTorch in {tree.cpu.parent}\n" in capsys.readouterr().out


def test_a_library_that_leaves_the_loading_to_python_is_found_by_its_symbols(tree, links):
    call = "void _ZN3c105ErrorC1Ev(void); void run(void) { _ZN3c105ErrorC1Ev(); }"
    tree.binary(tree.module("loose/1") / "lib/loose.so", code=call)
    tree.binary(tree.module("namesake/1") / "lib/own.so", code="void _ZN2at3fooEv(void) {}")
    assert rebuilt(links(tree.root)) == {"loose/1": {"loose.so": [""]}}


def test_only_pytorchs_own_libraries_count_under_any_of_their_names(tree, links, tmp_path):
    for number, name in enumerate(["libtorchlight.so", "libc100.so", "libtorch_cuda.so", "libc10-0123abcd.so.2"]):
        tree.binary(tree.module(f"user/{number}") / "lib/user.so", tree.binary(tmp_path / "elsewhere" / name))
    assert list(rebuilt(links(tree.root))) == ["user/2", "user/3"]


def test_libraries_that_need_each_other_end_the_search(tree, links):
    folder = tree.module("ring/1") / "lib"
    second = tree.binary(folder / "libsecond.so", tree.binary(folder / "libfirst.so"))
    tree.binary(folder / "libfirst.so", second, tree.binary(folder / "libthird.so", tree.c10))
    assert rebuilt(links(tree.root))["ring/1"]["libsecond.so"] == ["libfirst.so", "libthird.so", "libc10.so"]


@pytest.mark.parametrize(
    ("source", "imports"),
    [
        ("import torch.nn as nn", True),
        ("import os, torch", True),
        ("try:\n\tfrom torch import nn", True),
        ("import torchgeo", False),
        ("from torch_geometric import data", False),
        ("# import torch", False),
        ("from . import torch", False),
    ],
)
def test_imports_outside_any_module_are_listed_by_package(tmp_path, links, source, imports):
    package = tmp_path / PACKAGES / "tool"
    package.mkdir(parents=True)
    (package / "main.py").write_text(source)
    assert names(links(tmp_path)["import_only"]) == (["tool"] if imports else [])


def test_odd_files_neither_stop_the_scan_nor_go_unmentioned(tree, links, tmp_path):
    prefix = tree.module("odd/1")
    whole = tree.binary(prefix / "lib" / os.fsdecode(b"caf\xe9") / "whole.so", tree.c10)
    (prefix / "lib/cut.so").write_bytes(whole.read_bytes()[:100])
    os.mkfifo(prefix / "lib/pipe.so")
    (prefix / "lib/dangling.so").symlink_to("absent")
    (prefix / "lib/alias.so").symlink_to(whole)
    (prefix / "lib64").symlink_to("lib")
    (prefix / "away").symlink_to(tmp_path)
    found = links(tree.root)
    assert rebuilt(found) == {"odd/1": {"whole.so": ["libc10.so"]}}
    assert len(found["warnings"]) == 2
    assert "away leads out of the scanned paths" in found["warnings"][0]
    assert "cut.so is a damaged ELF file" in found["warnings"][1]
    assert main(["links", str(tree.root)]) == 0


def test_a_path_that_does_not_exist_is_refused(tmp_path, capsys):
    assert main(["links", str(tmp_path), str(tmp_path / "absent")]) == 2
    assert "absent does not exist. Name a software tree" in capsys.readouterr().err


@pytest.mark.slow
def test_the_real_torchvision_must_be_rebuilt(tree, links):
    real = installations.conda("torchvision").site_packages / "torchvision"
    shutil.copytree(real, tree.module("torchvision/0.22.0") / PACKAGES / "torchvision")
    found = links(tree.root)
    assert set(rebuilt(found)["torchvision/0.22.0"]) == {"_C.so", "image.so"}
    assert found["import_only"] == found["warnings"] == []
