"""The command without a process: EasyBuild's real parser and easyconfigs, and a folder of small wheels."""

import argparse
import difflib
import errno
import os
import platform
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from easybuild.teststep.errors import InputError
from easybuild.torchtools.authoring.cuda import can_replace
from easybuild.torchtools.authoring.finding import WheelFinder
from easybuild.torchtools.commands import write_easyconfig
from easybuild.torchtools.easyconfigs.stack import find_source_file, parse_easyconfig, read_stack
from easybuild.torchtools.easyconfigs.wheel_source import installs_official_wheel
from test.torchtools.authoring.wheelhouse import CPU, CUDA, FOR_CUDA_12, FOR_CUDA_13, native

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheels here are first for x86-64")
BUNDLE = "CUDA-wheel-bundle"


@pytest.fixture
def write(site, house, monkeypatch, capsys):
    """Run the command, and return its output and the new easyconfigs by the name of their software."""
    settings = SimpleNamespace(robot_paths=[], sourcepath=[str(site.folder / "sources")], tmpdir=site.folder / "tmp")
    monkeypatch.setattr(write_easyconfig, "read_configuration", lambda: settings)
    monkeypatch.setattr(WheelFinder, "download", lambda *_: None)
    monkeypatch.chdir(site.folder)
    house.add_cuda_13()

    def run(wheel, like):
        before = set(site.folder.glob("experimental/**/*.eb"))
        arguments = argparse.Namespace(wanted=str(wheel), like=like and str(like), output_dir=None, sourcepath=None)
        assert write_easyconfig.run(arguments) == 0
        new = [parse_easyconfig(path.read_text(), path) for path in set(site.folder.glob("exp*/**/*.eb")) - before]
        return capsys.readouterr().out, {each.name: each for each in new}

    return run


@pytest.fixture
def wheel(house):
    return house.add_torch("2.14.1", FOR_CUDA_13, "13.0")[0]


@pytest.fixture(scope="module")
def stock():
    return read_stack(CUDA).text


def list_dependencies(stack):
    return list(map(str, stack.dependencies))


def list_lost_lines(old, new):
    return [line[2:].strip() for line in difflib.ndiff(old.splitlines(), new.splitlines()) if line.startswith("- ")]


def list_files(site):
    return sorted(path for name in ("experimental", "sources") for path in (site.folder / name).rglob("*"))


def test_a_new_cuda_gets_the_structure_of_easybuilds_own_easyconfigs(site, write, wheel, stock):
    output, new = write(wheel, CUDA)
    assert sorted(each.path.name for each in new.values()) == [
        "CUDA-wheel-bundle-13.0.2-gompi-2025a-CUDA-13.0.2.eb",
        "NCCL-2.30.7-CUDA-13.0.2-whl.eb",
        "PyTorch-2.14.1-foss-2025a-CUDA-13.0.2-whl.eb",
        "Triton-3.8.0-gfbf-2025a-CUDA-13.0.2-whl.eb",
        "cuDNN-9.24.0.43-CUDA-13.0.2-whl.eb",
    ]
    for each in new.values():
        assert each.config["experimental"] is True
        assert each.path.name == each.as_dependency.file
        assert list_dependencies(each)[0] == "CUDA/13.0.2"
    pytorch = new["PyTorch"]
    assert list_dependencies(pytorch)[1:4] == [
        f"{BUNDLE}/13.0.2-CUDA-13.0.2",
        "Python/3.13.1",
        "Triton/3.8.0-CUDA-13.0.2-whl",
    ]
    assert read_stack(str(pytorch.path)).unread == []
    assert list(pytorch.extensions) == ["sympy", "cuda-pathfinder", "cuda-bindings", "setuptools", "torch"]
    assert pytorch.config["exts_list"][2][2]["modulename"] == "cuda.bindings"
    assert installs_official_wheel(pytorch.config)
    assert new[BUNDLE].config["dummy_package"] is True
    assert new[BUNDLE].config["exts_list"] == [
        ("cuda-toolkit", "13.0.3"),
        ("nvidia-cublas", "13.1.1.3"),
        ("nvidia-nvjitlink", "13.0.88"),
        ("nvidia-cudnn-cu13", "9.24.0.43"),
        ("nvidia-nccl-cu13", "2.30.7"),
    ]
    assert new["NCCL"].config["start_dir"] == "nvidia/nccl"
    assert len(list(site.folder.glob("sources/n/NCCL/*.whl"))) == 2
    for text in (output, pytorch.text):
        assert "foss/2025a uses CUDA 12.8.0, but this wheel is for CUDA 13.0" in text
    assert "    # hides setuptools 75.6.0 of Python/3.13.1, which is not >=77.0.3\n    ('setuptools'" in pytorch.text
    changing = r"2\.9\.1|12\.8\.0|3\.5\.1|cu128|[0-9a-f]{64}|source_urls"
    assert [line for line in list_lost_lines(stock, pytorch.text) if not re.search(changing, line)] == []


def test_a_second_release_reuses_the_set_and_has_only_its_own_comments(house, write, wheel):
    first = write(wheel, CUDA)[1]["PyTorch"]
    output, new = write(house.add_torch("2.14.2+cu130", FOR_CUDA_13, "13.0")[0], first.path)
    assert list(new) == ["PyTorch"]
    assert new["PyTorch"].dependencies == first.dependencies
    assert new["PyTorch"].text.count("# hides") == 1
    assert new["PyTorch"].text.count("uses CUDA 12.8.0") == 1
    assert find_source_file(new["PyTorch"], "torch", "x86_64") == f"torch-2.14.2+cu130-{native('x86_64')}.whl"
    assert "exists  NCCL-2.30.7-CUDA-13.0.2-whl.eb" in output


def test_each_wheel_keeps_its_own_build_tag(house, write, wheel):
    tags = {("torch", "x86_64"): "3", ("torch", "aarch64"): "2", ("triton", "x86_64"): "1"}
    files = {}
    for (name, architecture), tag in tags.items():
        (path,) = house.folder.glob(f"{name}-*{architecture}.whl")
        files[name, architecture] = path.rename(path.with_name(path.name.replace("-cp", f"-{tag}-cp", 1)))
    output, new = write(files["torch", "x86_64"], CUDA)
    assert "not official" not in output
    assert installs_official_wheel(new["PyTorch"].config)
    owners = {"torch": new["PyTorch"], "triton": new["Triton"]}
    for (name, architecture), path in files.items():
        stack = parse_easyconfig(owners[name].text, architecture=architecture)
        assert find_source_file(stack, name, architecture) == path.name
        assert "_torch_wheel_source[ARCH]" in stack.text
    later = write(house.add_torch("2.14.2", FOR_CUDA_13, "13.0")[0], new["PyTorch"].path)[1]["PyTorch"]
    assert find_source_file(later, "torch", "x86_64") == f"torch-2.14.2-{native('x86_64')}.whl"
    assert "_torch_wheel_source[ARCH]" in later.text


def test_a_bundle_that_lacks_a_pin_gets_a_successor_with_another_name(house, write):
    house.add_library("nvidia_nvshmem_cu12", "3.4.5", "libnvshmem_host.so.3")
    house("nvidia_ml_py", "13.0", files={"pynvml.py": ""})
    requires = [*FOR_CUDA_12, "nvidia-nvshmem-cu12==3.4.5", "nvidia-ml-py", "cuda-bindings==12.8.0"]
    output, new = write(house.add_torch("2.10.0+cu128", requires, "12.8")[0], CUDA)
    assert sorted(new) == [BUNDLE, "NVSHMEM", "PyTorch"]
    assert list_dependencies(new[BUNDLE]) == [
        "CUDA/12.8.0",
        "cuDNN/9.10.1.4-CUDA-12.8.0",
        "NCCL/2.27.7-CUDA-12.8.0",
        "NVSHMEM/3.4.5-CUDA-12.8.0-whl",
        "Python/3.13.1",
    ]
    assert f"{BUNDLE}/12.8.0-CUDA-12.8.0-PyTorch-2.10.0" in list_dependencies(new["PyTorch"])
    assert "CUDA-Python/12.8.0-CUDA-12.8.0" in list_dependencies(new["PyTorch"])
    assert "nvidia-ml-py" in new["PyTorch"].extensions
    assert "Not settled" not in output


@pytest.mark.parametrize(
    ("available", "required", "fits"),
    [("9.10.1.4", "9.10.2.21", True), ("0.8.0.4", "0.7.1", True), ("9.5.1", "9.10.2", False), ("9.1", "8.9", False)],
)
def test_which_library_can_replace_another(available, required, fits):
    assert can_replace(available, required) is fits


@pytest.mark.parametrize(("like", "expected"), [(CPU, CUDA), (CUDA, CPU)])
def test_one_of_easybuilds_easyconfigs_becomes_the_other(house, write, like, expected):
    build = ("2.9.1+cu128", ["sympy", *FOR_CUDA_12], "12.8") if expected == CUDA else ("2.9.1+cpu", ["sympy"])
    theirs = read_stack(expected).text
    _, new = write(house.add_torch(*build)[0], like)
    assert list(new) == ["PyTorch"]
    assert new["PyTorch"].path.name == expected
    ours = new["PyTorch"].text.replace("experimental = True\n\n", "")
    differences = list_lost_lines(*(re.sub(r"[0-9a-f]{64}|%2B|\+", "", text) for text in (theirs, ours)))
    # This sympy is not the one on PyTorch's index, and pip 26.2 refuses a file name with %2B.
    assert differences == [
        "'source_urls': ['https://download.pytorch.org/whl'],",
        "'sources': [_torch_wheel_source[ARCH]],",
    ]
    (source,) = new["PyTorch"].config["exts_list"][-1][2]["sources"]
    assert "%2B" not in source["filename"]
    assert source["download_filename"] == source["filename"].replace("+", "%2B")


def test_a_source_build_gives_its_description_and_no_library_twice(house, write):
    like = read_stack("PyTorch-2.9.1-foss-2025b-CUDA-12.9.1.eb")
    house("triton", "3.5.1", tags=native("x86_64"))
    output, new = write(house.add_torch("2.9.1+cu129", FOR_CUDA_12, "12.9", ["x86_64"])[0], like.path)
    assert sorted(new) == [BUNDLE, "PyTorch", "Triton"]
    assert new["PyTorch"].config["description"] == like.config["description"]
    assert new["Triton"].path.name == "Triton-3.5.1-gfbf-2025b-CUDA-12.9.1-whl.eb"
    assert new[BUNDLE].path.name == "CUDA-wheel-bundle-12.9.1-gompi-2025b-CUDA-12.9.1.eb"
    assert read_stack(str(new["PyTorch"].path)).unread == []
    assert "cuDNN/9.15.0.57-CUDA-12.9.1" in list_dependencies(new[BUNDLE])
    assert "Dropped cuDNN/9.15.0.57-CUDA-12.9.1, which now comes through another module." in output
    assert "uses CUDA" not in output


def test_an_architecture_that_lacks_one_wheel_is_left_out_of_every_file(site, house, write, wheel):
    next(house.folder.glob("cuda_bindings*aarch64.whl")).unlink()
    output, new = write(wheel, CUDA)
    assert "does not support aarch64: pip finds no wheel of cuda-bindings" in output
    assert [name for name, each in new.items() if "aarch64" in each.text] == []
    assert list(site.folder.glob("sources/**/*aarch64.whl")) == []


def test_an_arm_wheel_alone_gives_files_that_any_machine_reads(house, write):
    output, new = write(house.add_torch("2.14.1+cu130", FOR_CUDA_13, "13.0", ["aarch64"])[0], CUDA)
    assert "does not support x86_64" in output
    assert find_source_file(new["PyTorch"], "torch", "aarch64") == f"torch-2.14.1+cu130-{native('aarch64')}.whl"
    assert [name for name, each in new.items() if "x86_64" in each.text or "_torch_wheel" in each.text] == []
    with pytest.raises(InputError, match="has no wheel for x86_64"):
        write(house.add_torch("2.14.2", FOR_CUDA_13, "13.0")[0], CUDA)


def test_a_wheel_that_contains_cuda_gets_no_cuda_module(house, write):
    (wheel,) = house.add_torch("2.7.1+cu128", [], "12.8", ["aarch64"], more={"torch/lib/libcudart.so.12": ""})
    output, new = write(wheel, CUDA)
    assert [each.name for each in new["PyTorch"].dependencies] == ["Python", "SciPy-bundle", "networkx"]
    assert "contains its own CUDA libraries" in output


@pytest.mark.parametrize("like", [None, "PyTorch-2.13.0.eb"])
def test_the_systems_python_gets_all_wheels_and_no_module(house, write, like):
    for name in ("numpy", "ninja"):
        house(name, "2.0")
    house.add_library("nvidia_nccl_cu13", "2.30.7", "libnccl.so.2")
    wheel = house.add_torch("2.14.1", ["nvidia-nccl-cu13==2.30.7"], "13.0")[0]
    output, new = write(wheel, like)
    assert [each.path.name for each in new.values()] == ["PyTorch-2.14.1-CUDA-13.0.eb"]
    assert new["PyTorch"].dependencies == []
    assert "nvidia-nccl-cu13" in new["PyTorch"].extensions
    assert "cu130 wheel" in new["PyTorch"].config["description"]
    assert "load no CUDA module" in output


def test_a_sites_own_lines_survive(site, write, wheel, stock):
    changes = {
        "easyblock =": "# Authör: Zoë\neasyblock =",
        "    ('networkx', '3.5'),\n": "    # für Graphen\n    ('networkx', '3.5'),  # ours\n"
        "    ('site', EXTERNAL_MODULE)\n",
        "exts_list = [\n": "exts_list = [\n    ('einops', '0.8.1', {'checksums': ['0']}),\n",
        "        'sources': [_torch_wheel_source[ARCH]],\n": "        'sources': [_torch_wheel_source[ARCH]],  # é\n"
        "        'installopts': '--no-compile',\n",
    }
    text = stock
    for old, replacement in changes.items():
        assert old in text
        text = text.replace(old, replacement)
    like = site.folder / "mine.eb"
    like.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    output, new = write(wheel, like)
    lost = list_lost_lines(text, new["PyTorch"].path.read_bytes().decode())
    assert set(lost) - set(list_lost_lines(stock, new["PyTorch"].text)) == {"('site', EXTERNAL_MODULE)"}
    assert "    ('site', EXTERNAL_MODULE),\n" in new["PyTorch"].text
    assert "Kept einops" in output


@pytest.mark.parametrize(
    ("old", "replacement", "message"),
    [
        ("\nexts_list = [", "\nexts_list = [] + [", "because exts_list is not a plain list"),
        ("\nmoduleclass", "\ndependencies += [('Triton', '3.5.1', versionsuffix)]\nmoduleclass", "are computed"),
        ("'sources': [_torch", "'patches': ['old.patch'], 'sources': [_torch", "Left out the patches of torch"),
    ],
)
def test_what_cannot_be_kept_is_reported(site, write, wheel, stock, old, replacement, message):
    output, new = write(wheel, site.write("mine.eb", stock.replace(old, replacement)))
    assert message in output
    assert "patch" not in new["PyTorch"].text
    assert list_dependencies(new["PyTorch"]).count("Triton/3.8.0-CUDA-13.0.2-whl") == 1
    assert "Triton/3.5.1" not in str(list_dependencies(new["PyTorch"]))
    assert new["PyTorch"].config["description"] == parse_easyconfig(stock).config["description"]


def test_a_dependency_that_loads_another_cuda_is_named(site, write, wheel, stock):
    site.easyconfig("tool", "1.0", "dependencies = [('CUDA', '12.8.0')]", "Bundle")
    output, _ = write(wheel, site.write("mine.eb", stock.replace("('networkx', '3.5')", "('tool', '1.0', '', SYSTEM)")))
    assert "tool/1.0 loads CUDA 12.8.0, which is a second CUDA" in output


@pytest.mark.parametrize(
    "place",
    [
        "experimental/easyconfigs/t/Triton/Triton-3.8.0-gfbf-2025a-CUDA-13.0.2-whl.eb",
        f"sources/t/Triton/triton-3.8.0-{native('x86_64')}.whl",
    ],
)
def test_an_existing_file_stops_the_whole_set(site, write, wheel, place):
    path = site.write(place, "mine")
    before = list_files(site)
    with pytest.raises(InputError, match=f"{path.name} exists"):
        write(wheel, CUDA)
    assert list_files(site) == before
    assert path.read_text() == "mine"


@pytest.mark.parametrize(("owner", "step"), [(shutil, "copyfile"), (Path, "replace")])
def test_a_full_disk_leaves_nothing_behind(site, write, wheel, monkeypatch, owner, step):
    real, calls = getattr(owner, step), []

    def fail_later(*arguments):
        calls.append(real(*arguments))
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(owner, step, fail_later)
    with pytest.raises(InputError, match=r"No space left on device.*nothing was saved"):
        write(wheel, CUDA)
    assert list_files(site) == []
    assert not (site.folder / "experimental").exists()


def test_a_library_wheel_without_its_library_is_refused(site, house, write, wheel):
    house.add_library("nvidia_nccl_cu13", "2.30.7", "libnccl.so.2;x")
    with pytest.raises(InputError, match="does not contain libnccl"):
        write(wheel, CUDA)
    assert list_files(site) == []


def test_a_signal_while_saving_leaves_nothing_behind(site, write, wheel, monkeypatch):
    real = shutil.copyfile

    def interrupt(source, target):
        real(source, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfile", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(wheel, CUDA)
    assert list_files(site) == []
    assert list((site.folder / "tmp").iterdir()) == []


def test_a_wheel_file_causes_no_download_for_another_architecture(house, write, monkeypatch):
    monkeypatch.delattr(WheelFinder, "download")
    # It could not be unpacked, if that were tried.
    library = {"torch/lib/libtorch_cpu.so": "no ELF file"}
    output, new = write(house.add_torch("2.14.1", FOR_CUDA_13, "13.0", ["x86_64"], more=library)[0], CUDA)
    assert "does not support aarch64: no wheel of this build for it is beside the given one" in output
    assert "aarch64" not in new["cuDNN"].text


def test_another_architecture_gets_the_same_version_if_there_is_one(house, write, wheel):
    house.add_torch("2.14.1+cu130", FOR_CUDA_13, "13.0", ["aarch64"])
    text = write(wheel, CUDA)[1]["PyTorch"].text
    assert f"torch-2.14.1-{native('aarch64')}.whl" in text
    assert "+cu130" not in text
