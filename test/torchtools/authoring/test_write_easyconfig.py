"""Real pip and EasyBuild's real easyconfigs, offline, on small wheels with the official names and requirements."""

import hashlib
import json
import platform
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.teststep.errors import InputError
from easybuild.teststep.paths import EXPERIMENTAL_EASYCONFIGS
from easybuild.torchtools.authoring.wheels import Wheel
from easybuild.torchtools.easyconfigs.stack import read_stack
from easybuild.torchtools.easyconfigs.wheel_source import installs_official_wheel
from test.support import installations
from test.torchtools.authoring.wheelhouse import ARCHITECTURES, CPU, CUDA, FOR_CUDA_12, FOR_CUDA_13, native

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheels here are first for x86-64")
REQUIRES = [
    "filelock", "typing-extensions>=4.10.0", "setuptools; python_version >= '3.12'", "sympy>=1.13.3", "networkx>=2.5.1",
    "jinja2", "fsspec>=0.8.5", "optree; extra == 'optree'",
]  # fmt: skip


def write(site, *arguments, code=0):
    done = site.run(["eb-pytorch", "write-easyconfig", *map(str, arguments)])
    assert done.returncode == code, done.stdout
    return done.stdout


def written(site):
    (path,) = site.folder.glob("experimental/easyconfigs/p/PyTorch/*.eb")
    stock = f"--robot-paths={Path(sys.prefix, 'easybuild', 'easyconfigs')}"
    site.eb("--check-contrib", stock, *site.folder.glob("experimental/easyconfigs/*/*/*.eb"))
    return path


def parsed(path):
    return EasyConfigParser(str(path)).get_config_dict(validate=False)


@pytest.mark.parametrize("like", [CPU, CUDA])
def test_easybuilds_own_easyconfigs_are_reproduced_from_a_version(site, house, like):
    wheels = {
        CPU: house.add_torch("2.9.1+cpu", REQUIRES),
        CUDA: house.add_torch("2.9.1+cu128", REQUIRES + FOR_CUDA_12, "12.8"),
    }
    output = write(site, "2.9.1", "--like", like)
    path = written(site)
    ours, theirs = parsed(path), read_stack(like).config
    assert path.name == like, output
    assert ours["experimental"] is True, output
    assert "Not settled" not in output, output
    for key in ("easyblock", "name", "version", "versionsuffix", "toolchain", "dependencies", "modextrapaths"):
        assert ours[key] == theirs[key]
    assert [each[:2] for each in ours["exts_list"]] == [each[:2] for each in theirs["exts_list"]]
    options = ours["exts_list"][-1][2]
    assert options["source_urls"] == theirs["exts_list"][-1][2]["source_urls"]
    digests = {each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in wheels[like]}
    assert options["checksums"] == [digests]
    assert installs_official_wheel(ours) and installs_official_wheel(theirs)
    assert ("exists  Triton-3.5.1-gfbf-2025a-CUDA-12.8.0-whl.eb" in output) == (like == CUDA), output
    assert len(list(site.folder.glob("sources/p/PyTorch/*.whl"))) == 3
    site.eb(like, "--use-experimental-easyconfigs", "--fetch", "--robot-paths=/absent")
    assert str(path) in site.logs()
    assert site.run(["eb-pytorch", "check-release", "experimental"]).returncode == 0
    assert "exists. Move it away" in write(site, "2.9.1", "--like", like, code=2)


def test_a_cuda_without_an_easyconfig_comes_as_wheels(site, house):
    requires = [
        "sympy>=1.13.3",
        "networkx>=9",
        "numpy>=9",
        "toolkit[blas]==13.9; platform_machine == 'x86_64'",
        "triton==9.0",
    ]
    house.add_torch("2.20.0", requires, "13.9")
    house("networkx", "9.1")
    house("numpy", "9.0")
    house("toolkit", "13.9", "nvidia_cublas==13.9.1; extra == 'blas'", "absent; extra == 'other'")
    house("nvidia_cublas", "13.9.1", tags=native("x86_64"), files={"nvidia/lib.so": ""})
    for architecture in ARCHITECTURES:
        house("triton", "9.0", tags=native(architecture))
    output = write(site, "2.20", "--like", CUDA)
    path = written(site)
    config = parsed(path)
    assert path.name == "PyTorch-2.20.0-foss-2025a-CUDA-13.9-whl.eb"
    assert [each[0] for each in config["dependencies"]] == ["Python", "Triton", "SciPy-bundle", "networkx"]
    extensions = {name: options for name, _, options in config["exts_list"]}
    assert list(extensions) == ["sympy", "numpy", "networkx", "torch", "nvidia_cublas", "toolkit"]
    assert extensions["nvidia_cublas"]["modulename"] is False
    triton = parsed(next(site.folder.glob("experimental/easyconfigs/t/Triton/Triton-9.0-gfbf-2025a-CUDA-13.9-whl.eb")))
    assert [each[0] for each in triton["dependencies"]] == ["Python", "SciPy-bundle"]
    assert len(triton["exts_list"][0][2]["checksums"][0]) == 2
    assert [name for name, options in extensions.items() if "easyblock" in options] == ["numpy"]
    for sentence in ("added 9.1; 3.5 from its own module is not >=9", "Dropped CUDA/", "No easyconfig of CUDA 13.9"):
        assert sentence in output


def test_a_wheel_file_needs_only_its_folder_and_gives_one_for_the_systems_python(site, house):
    wheel, _ = house.add_torch("2.9.1+cpu", ["sympy", "setuptools; python_version >= '3.12'"], python="cp312")
    for name, version in (("mpmath", "1.3.0"), ("mpmath", "1.4.0"), ("setuptools", "80.0"), ("ninja", "1.0")):
        house(name, version)
    for architecture in ARCHITECTURES:
        house("numpy", "2.0", tags=native(architecture, "cp312"))
    house("numpy", "2.1", tags=native("x86_64", "cp313"))
    del site.environment["PIP_FIND_LINKS"]
    write(site, wheel, "--output-dir=experimental", "--sourcepath=kept")
    config = parsed(written(site))
    names = [re.match(r"\w+-[\d.]+", each["filename"])[0] for each in config["sources"]]
    assert names == ["torch-2.9.1", "mpmath-1.3.0", "ninja-1.0", "numpy-2.0", "setuptools-80.0", "sympy-1.14.0"]
    assert config["req_py_minver"] == 12
    assert len(list(site.folder.glob("kept/p/PyTorch/*.whl"))) == 8
    assert installs_official_wheel(config)


def test_bad_input_leaves_nothing_behind(site, house):
    (wheel,) = house.add_torch("2.9.1+cpu", ["sympy>=1.13", "absent"], architectures=["x86_64"])
    house.add_torch("2.9.2", [], "12.8")
    for arguments, message in (
        (["latest"], "neither a wheel nor a version"),
        (["absent.whl"], "There is no file"),
        ([wheel.with_name("sympy-1.14.0-py3-none-any.whl")], "is not for CPython on Linux"),
        (["2.9.1", "--like=absent.eb"], "--like absent.eb is not a file"),
        ([wheel, "--like=PyTorch-2.6.0-foss-2024a.eb"], "has Python 3.12"),
        (["2.9.2", "--like", CPU], "is the build cu128"),
        ([wheel, "--like", CPU], "pip finds no wheel of absent"),
    ):
        assert message in write(site, *arguments, code=2)
    assert not (site.folder / "experimental").exists()
    assert not list(site.folder.glob("sources/*"))
    assert not list(site.folder.glob("tmp/*"))


@pytest.mark.parametrize(
    "change",
    [
        {"checksums": []},
        {"patches": ["x.patch"]},
        {"sources": ["pytorch-v2.13.0.tar.gz"]},
        {"sources": ["torch-2.13.0+cpu-cp311-cp311-linux_x86_64.whl"], "source_urls": ["https://example.org"]},
        {"sources": ["torch-2.13.0a0+git1-cp311-cp311-linux_x86_64.whl"]},
    ],
)
def test_only_a_pinned_wheel_from_an_official_url_is_official(change):
    config = {**read_stack("PyTorch-2.13.0.eb").config, "source_urls": ["https://download.pytorch.org/whl/cpu"]}
    assert installs_official_wheel(config)
    assert not installs_official_wheel({**config, **change})


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it is for the system's Python")
def test_the_shipped_easyconfig_is_reproduced(site):
    shipped = EXPERIMENTAL_EASYCONFIGS / "p/PyTorch/PyTorch-2.13.0.eb"
    wheel = shutil.copy(next(installations.wheel_files().glob("torch-*.whl")), site.folder / "tmp")
    pins = ["==".join(each["filename"].split("-")[:2]) for each in parsed(shipped)["sources"][1:]]
    installations.pip(sys.executable, "download", "--no-deps", "--dest", site.folder / "tmp", *pins)
    site.environment["PIP_NO_INDEX"] = "1"
    write(site, wheel)
    assert written(site).read_text() == shipped.read_text()


def add_python_module(site):
    python = site.folder / "python"
    subprocess.run([installations.python311(), "-m", "venv", python], check=True)
    module = f'setenv("EBROOTPYTHON", "{python}")\nsetenv("EBVERSIONPYTHON", "3.11")\n'
    site.write("modules/all/Python/3.11.lua", f'{module}prepend_path("PATH", "{python}/bin")')


@pytest.mark.slow
def test_a_cuda_set_is_installed_by_the_command_that_is_printed(site, house):
    add_python_module(site)
    cuda = site.folder / "toolkit"
    module = f'setenv("EBROOTCUDA", "{cuda}")\nsetenv("EBVERSIONCUDA", "13.0.2")\n'
    site.write("modules/all/CUDA/13.0.2.lua", f'{module}prepend_path("PATH", "{cuda}/bin")')
    site.write("toolkit/bin/cuobjdump", "#!/bin/sh\necho 'does not contain device code'\nexit 1").chmod(0o755)
    house.add_cuda_13("cp311")
    site.write("nccl.c", "int answer(void) { return 42; }")
    assert site.run(["gcc", "-shared", "-fPIC", "-o", "nccl.so", "nccl.c"]).returncode == 0
    house.add_library("nvidia_nccl_cu13", "2.30.7", "libnccl.so.2", content=(site.folder / "nccl.so").read_bytes())
    house("numpy", "2.0")
    code = "import ctypes, cuda.bindings, triton\nanswer = ctypes.CDLL('libnccl.so.2').answer()"
    wheels = house.add_torch("2.14.1+cu130", FOR_CUDA_13[2:], "13.0", python="cp311", more={"torch/__init__.py": code})
    more = """
        dependencies = [('Python', '3.11')]
        exts_list = [('torch', '2.9.1+cpu', {
            'source_urls': ['https://download.pytorch.org/whl/cpu'],
            'sources': ['torch-2.9.1%2Bcpu-cp311-cp311-manylinux_2_28_x86_64.whl'],
            'checksums': ['0'],
        })]
    """
    like = site.easyconfig("PyTorch", "2.9.1", more, "PythonBundle")
    output = write(site, wheels[0], "--like", like, "--output-dir=elsewhere")
    site.eb("--check-contrib", *site.folder.glob("elsewhere/experimental/easyconfigs/*/*/*.eb"))
    assert "--accept-eula-for=CUDA,cuDNN" in output
    command = shlex.split(output.rpartition("Next: eb ")[2])
    site.eb(*command, "--accept-eula-for=CUDA,cuDNN", "--test-step-mode=skip", "--disable-rpath")
    script = "module load PyTorch/.2.14.1-CUDA-13.0.2-EXPERIMENTAL && python -c 'import torch; print(torch.answer)'"
    assert site.with_modules(script).stdout.split()[-1] == "42"


@pytest.mark.slow
def test_a_bundle_of_the_real_wheel_is_installed_and_tested(site):
    add_python_module(site)
    more = "versionsuffix = '-whl'\ndependencies = [('Python', '3.11')]\nexts_list = [('torch', '2.9.1+cpu', {})]"
    like = site.easyconfig("PyTorch", "2.9.1", more, "PythonBundle")
    write(site, next(installations.wheel_files().glob("torch-*.whl")), "--like", like)
    site.eb(written(site).name, "--use-experimental-easyconfigs", "--test-step-mode=minimal")
    reports = (json.loads((folder / "report.json").read_text()) for folder in site.run_directories())
    report = next(each for each in reports if each["software"] == "PyTorch")
    assert report["verdict"] == "passed"
    assert report["easyconfig"]["official_wheel"] is True
    assert (site.folder / "modules/all/PyTorch/.2.13.0-whl-EXPERIMENTAL.lua").exists()


def odd_torch(house, version_file, *requires):
    files = {"torch/__init__.py": "", "torch/version.py": version_file}
    return house("torch", "2.9.1", *requires, tags=native("x86_64"), files=files)


@pytest.mark.parametrize(
    ("key", "suffix"), [("cuda", "-CUDA-13.9"), pytest.param("hip", "-ROCm-13.9", marks=pytest.mark.slow)]
)
def test_odd_text_in_a_wheel_is_neither_code_nor_a_template(site, house, key, suffix):
    odd = "\\N%(name)s%(absent)s/..\0\rname=1"
    wheel = odd_torch(house, f"{key} = '13.9{odd}'", "nvidia-nccl-cu13===%(absent\0\\; python_version < '3'")
    house("numpy", "2.0")
    house("ninja", "1.0")
    write(site, wheel)
    (path,) = site.folder.glob("experimental/easyconfigs/p/PyTorch/*.eb")
    assert path.name == f"PyTorch-2.9.1{suffix}.eb"
    config = read_stack(str(path)).config
    assert config["name"] == "PyTorch"
    assert config["versionsuffix"] == suffix
    site.eb(path, "--use-experimental-easyconfigs", "--fetch")


@pytest.mark.parametrize("odd", ["\\N", "%(name)s", '"""', "\n name = 1"])
@pytest.mark.parametrize("field", ["Name", "Version", "file"])
def test_a_name_or_version_that_pip_could_not_install_is_refused(tmp_path, field, odd):
    fields = {"Name": "toy", "Version": "1.0", "file": "toy-1.0-1"}
    fields[field] += odd
    path = tmp_path / f"{fields.pop('file')}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("toy-1.0.dist-info/METADATA", "".join(f"{key}: {value}\n" for key, value in fields.items()))
    with pytest.raises(InputError, match=field):
        Wheel.read(path)


@pytest.mark.parametrize("line", ["__version__ = '2.9.1%(name)s'", "cuda = '%(name)s'"])
def test_a_build_without_a_readable_version_is_refused(site, house, line):
    assert "%(name)s', which is not a version" in write(site, odd_torch(house, line), code=2)
