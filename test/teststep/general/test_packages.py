"""The files, requirements, compiled modules and age of Python packages."""

import platform
import shutil
import sys

import pytest

from test.teststep.general.building import (
    ANSWER,
    ASK,
    EXTENSION,
    check_folder,
    check_package,
    distribution,
    library,
    linking,
    list_evidence,
    list_failures,
)

FILES = {
    "algebra/__init__.py": "",
    "algebra/solve.py": "from . import (\n    _inner,\n)\n",
    "algebra/_inner.py": "ANSWER = 42",
    "algebra/_unused.py": "pass",
    "algebra/tests/test_solve.py": "pass",
    "algebra/LICENSE": "text",
}


@pytest.mark.parametrize(
    "file, fails",
    [
        ("solve.py", True),
        ("_inner.py", True),
        ("_unused.py", False),
        ("tests/test_solve.py", False),
        ("LICENSE", False),
    ],
)
def test_a_missing_file_fails_if_it_can_be_imported(tmp_path, file, fails):
    distribution(tmp_path, "algebra", "1.0", FILES)
    assert check_package(tmp_path, "algebra") == []
    (tmp_path / "algebra" / file).unlink()
    expected = [f"Files of algebra 1.0 are missing: algebra/{file}."] if fails else []
    assert list_failures(check_package(tmp_path, "algebra")) == expected


def test_a_patched_file_is_only_evidence_in_a_traceback(tmp_path):
    distribution(tmp_path, "algebra", "1.0", FILES)
    (tmp_path / "algebra/_inner.py").write_text("ANSWER = 6 * 7")
    assert check_package(tmp_path, "algebra") == []
    flaws = check_package(tmp_path, "algebra", frames=[str(tmp_path / "algebra/_inner.py")])
    assert list_evidence(flaws) == ["algebra/_inner.py was changed after algebra 1.0 was installed."]


@pytest.mark.parametrize("leftover", [f"algebra/_inner{EXTENSION}", "algebra/_inner/__init__.py"])
def test_another_releases_file_that_hides_a_module_fails(tmp_path, leftover):
    site = tmp_path / "lib/python{}.{}/site-packages".format(*platform.python_version_tuple())
    distribution(site, "algebra", "2.0", {"algebra/__init__.py": "NEWER = 1", leftover: "other"})
    distribution(site, "algebra", "1.0", FILES)
    for flaws in (check_package(site, "algebra"), check_folder(tmp_path)):
        assert list_failures(flaws) == ["The files of algebra 1.0 and 2.0 are mixed in one folder."]


def test_harmless_leftovers_and_another_version_are_evidence(tmp_path):
    distribution(tmp_path, "algebra", "0.9", {"algebra/__init__.py": "OLDER = 1", "algebra/old.py": "pass"})
    distribution(tmp_path, "algebra", "1.0", FILES)
    assert len(check_package(tmp_path, "algebra", version="1.0.0a0+git12")) == 1
    assert list_evidence(check_package(tmp_path, "algebra", version="1.1")) == [
        "algebra 1.0 was installed over 0.9, whose files were not removed.",
        "algebra says that it is 1.1, and its metadata says 1.0.",
    ]


def test_an_unmet_requirement_fails_only_if_an_import_then_fails(tmp_path):
    needs = ["geometry[exact]>=2", "filtered", "never; python_version<'3'", "optional; extra == 'plots'"]
    distribution(tmp_path, "algebra", "1.0", FILES, *(f"Requires-Dist: {each}" for each in needs))
    distribution(tmp_path, "geometry", "1.5", {"geometry.py": "pass"}, "Requires-Dist: digits; extra == 'exact'")
    assert list_evidence(check_package(tmp_path, "algebra")) == [
        "geometry 1.5 is not the version that algebra 1.0 requires.",
        "The required package filtered is missing.",
        "The required package digits is missing.",
    ]
    (tmp_path / "geometry.py").write_text("import digits")
    assert list_failures(check_package(tmp_path, "algebra")) == ["The required package digits is missing."]


@pytest.mark.parametrize(
    "tag, code, fails",
    [
        ("cp3-cp3-linux_x86_64", "", True),
        ("cp3-cp3-manylinux2014_x86_64", "", False),
        ("cp3-cp3-linux_x86_64", "import ctypes; ctypes.CDLL({!r})", False),
    ],
)
def test_a_module_fails_if_it_was_built_here_and_really_does_not_load(tmp_path, tag, code, fails):
    needed = library(tmp_path / "elsewhere/libanswer.so", ANSWER)
    library(tmp_path / f"algebra/_fast{EXTENSION}", ASK, needed)
    files = {"algebra/__init__.py": code.format(str(needed)), f"algebra/_fast{EXTENSION}": None}
    distribution(tmp_path, "algebra", "1.0", files, tag=tag)
    (flaw,) = check_package(tmp_path, "algebra")
    assert flaw.summary == "The library libanswer.so is not found."
    assert flaw.breaks == fails


def test_a_published_wheel_with_the_tag_of_a_local_build_may_have_optional_modules(tmp_path):
    library(tmp_path / f"algebra/_gpu{EXTENSION}", ASK, library(tmp_path / "elsewhere/libanswer.so", ANSWER))
    files = {"algebra/__init__.py": "", f"algebra/_gpu{EXTENSION}": None}
    distribution(tmp_path, "algebra", "1.0", files, tag="cp3-cp3-linux_x86_64")
    (tmp_path / "algebra-1.0.dist-info/direct_url.json").write_text('{"url": "algebra-1.0-manylinux2014_x86_64.whl"}')
    assert list_failures(check_package(tmp_path, "algebra")) == []


def test_a_plain_library_may_leave_symbols_open_but_not_lack_a_library(tmp_path):
    distribution(tmp_path, "scipy", "99", {"scipy/__init__.py": ""})
    library(tmp_path / "scipy/libhelper.so", ASK)
    assert list_failures(check_package(tmp_path, "scipy")) == []
    library(tmp_path / "scipy/libhelper.so", ASK, library(tmp_path / "libgone.so", ANSWER))
    assert list_failures(check_package(tmp_path, "scipy")) == ["The library libgone.so is not found."]


def test_a_packages_script_fails_unless_the_whole_environment_was_moved(tmp_path):
    site = tmp_path / "site"
    distribution(site, "algebra", "1.0", {**FILES, "../bin/solve": "#!/gone/bin/python\n"})
    (tmp_path / "bin/solve").chmod(0o755)
    assert list_failures(check_package(site, "algebra")) == ["The interpreter /gone/bin/python is not found."]
    shutil.copy(tmp_path / "bin/solve", tmp_path / "bin/pip")
    assert list_failures(check_package(site, "algebra")) == []


def test_helper_scripts_and_a_moved_environment_do_not_fail_a_folder(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(sys.executable)
    for name, python in (("gdb-helper.py", "/usr/bin/python0"), ("pip", "/gone/bin/python")):
        (tmp_path / "bin" / name).write_text(f"#!{python}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    assert list_failures(check_folder(tmp_path)) == ["The interpreter /gone/bin/python is not found."]
    (tmp_path / "pyvenv.cfg").touch()
    assert list_failures(check_folder(tmp_path)) == []


@pytest.mark.parametrize(
    ("removed", "summary"),
    [
        ("algebra.libs/libanswer.so", "The library libanswer.so is not found."),
        ("algebra/_inner.py", "Files of algebra 1.0 are missing: algebra/_inner.py."),
        ("dateutil*", "The required package python-dateutil is missing."),
    ],
)
def test_a_folder_fails_if_a_flaw_keeps_a_wheel_from_being_imported(tmp_path, removed, summary):
    site = tmp_path / "lib/python3.11/site-packages"
    library(site / f"algebra/_fast{EXTENSION}", ASK, *linking(library(site / "algebra.libs/libanswer.so", ANSWER)))
    start = f"if True:\n import ctypes, dateutil, algebra._inner; ctypes.CDLL(__path__[0] + '/_fast{EXTENSION}')"
    files = {**FILES, "algebra/solve.py": "", "algebra/__init__.py": start}
    files.update(dict.fromkeys([f"algebra/_fast{EXTENSION}", "algebra.libs/libanswer.so"]))
    distribution(
        site, "algebra", "1.0", files, "Requires-Dist: python-dateutil", tag="cp311-cp311-manylinux2014_x86_64"
    )
    distribution(site, "dateutil", "2.9", {"dateutil.py": ""})
    (site / "dateutil-2.9.dist-info/METADATA").write_text("Name: python-dateutil\nVersion: 2.9\n")
    variables = {"PYTHONPATH": str(site), "LD_LIBRARY_PATH": str(site / "algebra.libs")}
    assert list_failures(check_folder(tmp_path, sys.executable, **variables)) == []
    for path in site.glob(removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert list_failures(check_folder(tmp_path, sys.executable, **variables)) == [summary]


DOT = "double ddot_({0} *n, double *x, {0} *a, double *y, {0} *b) {{ return *n == 2 ? x[0] * y[0] + x[1] * y[1] : 0; }}"


@pytest.mark.parametrize(
    "integer, is_first, fails", [("long", True, True), ("int", True, False), ("long", False, False)]
)
def test_a_takeover_fails_if_the_libraries_disagree_and_the_loader_confirms_it(tmp_path, integer, is_first, fails):
    own = library(tmp_path / "own/libown.so", DOT.format("int"))
    other = library(tmp_path / "other/libother.so", DOT.format(integer))
    user = library(tmp_path / "algebra/_dot.so", "double ddot_(); double dot(void) { return ddot_(); }", *linking(own))
    steps = [f"ctypes.CDLL('{other}', ctypes.RTLD_GLOBAL)", f"ctypes.CDLL('{user}')"]
    code = "\n".join(["import ctypes", *(steps if is_first else reversed(steps))])
    distribution(tmp_path, "algebra", "1.0", {"algebra/__init__.py": code})
    (flaw,) = check_package(tmp_path, "algebra", global_symbols={"dgemm_": str(other)})
    assert flaw.summary.startswith("Two BLAS libraries are in one process: libother.so")
    assert flaw.breaks == fails


def test_age_is_evidence(tmp_path):
    fields = ["Classifier: Programming Language :: Python :: 3.8", "Requires-Dist: numpy"]
    distribution(tmp_path, "scipy", "1.11.4", {"scipy/__init__.py": ""}, *fields)
    distribution(tmp_path, "numpy", "2.1.0", {"numpy/__init__.py": ""})
    assert list_evidence(check_package(tmp_path, "scipy", loaded=["/x/libopenblasp-r0.3.26.so"])) == [
        f"scipy 1.11.4 is older than this Python {platform.python_version()}.",
        "scipy 1.11.4 is older than its numpy 2.1.0.",
        "scipy 1.11.4 is older than its LAPACK, OpenBLAS 0.3.26.",
    ]
    assert "LAPACK" not in str(check_package(tmp_path, "scipy", loaded=["/x/libopenblasp-r0.3.25.so"]))
