"""What a suite's own runner would say, in the cases that the generated packages do not have."""

import pytest

from test.support.toy import EVERYTHING, Toy

WARNS = "import warnings\nwarnings.warn('size changed', RuntimeWarning)"
DOCTEST = '''
    import doctest, unittest
    class Own(unittest.TestCase):
        def test_once(self): open({notes!r}, "a").write("ran ")
    def add():
        """
        >>> 1 + 1
        3
        """
'''
SUITES = {
    "load_tests": "def load_tests(loader, tests, pattern): return unittest.TestSuite([tests, doctest.DocTestSuite()])",
    "test_suite": "def test_suite(): return unittest.TestSuite([Own('test_once'), doctest.DocTestSuite()])",
}


def run(toy, keys="", *more):
    return toy.run(EVERYTHING % (keys and f", {keys}"), "--no-experiments", *more)


def test_the_filters_apply_to_a_warning_at_import(toy):
    toy.write("__init__.py", WARNS)
    toy.write("tests/test_a.py", "import toy\ndef test_a(): pass")
    assert run(toy).code == 0
    toy.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    done = run(toy)
    assert done.outcomes == {"tests/test_a.py::<import>": "error"}
    assert "size changed" in done.output


@pytest.mark.parametrize(("name", "heading"), [("pytest.toml", "[pytest]"), ("pyproject.toml", "[tool.pytest]")])
def test_settings_of_pytest_9_are_honoured_or_refused(toy, name, heading):
    settings = f'{heading}\npython_files = ["check_*.py"]\nfilterwarnings = ["error"]\npythonpath = ["helpers"]\n'
    toy.write(name, settings + "strict_xfail = true\nstrict_config = true")
    toy.write("helpers/helper.py", "")
    tests = """
        import helper, pytest, warnings
        def test_warns(): warnings.warn("x")
        @pytest.mark.xfail
        def test_passes(): pass
    """
    toy.write("check_a.py", tests)
    assert run(toy).outcomes == {"check_a.py::test_warns": "failed", "check_a.py::test_passes": "failed"}
    toy.write(name, settings + "strict = true")
    refused = run(toy)
    assert refused.code == 2
    assert "'strict' needs pytest 9" in refused.output


def test_pytest_loses_no_test_of_load_tests_or_test_suite(toy):
    for name, function in SUITES.items():
        toy.write(f"test_{name}.py", DOCTEST.format(notes=str(toy.folder / name)) + f"    {function}")
    toy.write("inner/__init__.py", DOCTEST.format(notes=str(toy.folder / "inner")) + "    " + SUITES["load_tests"])
    done = run(toy)
    assert {test_id for test_id, outcome in done.outcomes.items() if outcome != "passed"} == {
        "test_load_tests.py::load_tests",
        "test_test_suite.py::test_suite",
        "inner/__init__.py::load_tests",
    }
    assert "runner: unittest" in done.tests["test_test_suite.py::test_suite"]["message"]
    assert (toy.folder / "test_suite").read_text() == "ran " * 2  # Once more in the plain run.


@pytest.mark.parametrize("folder", ["tests", "src/toy/tests"])
def test_unittest_runs_what_test_suite_returns_against_the_installation(toy, folder):
    sources = toy.folder / "sources"
    for path in ("toy/__init__.py", "src/toy/__init__.py", f"{folder}/__init__.py"):
        toy.write(path, "ANSWER = 'of the sources'", sources)
    toy.write("doc/guide.txt", ">>> import toy\n>>> toy.ANSWER\n41", sources)
    toy.write(f"{folder}/helper.py", "WANTED = 42", sources)
    tests = """
        import doctest, unittest, toy
        from .helper import WANTED
        class Abstract(unittest.TestCase):
            def test_it(self): self.assertEqual(self.answer, WANTED)
        class Concrete(Abstract):
            answer = toy.ANSWER
        def test_suite():
            guide = doctest.DocFileSuite("doc/guide.txt", module_relative=False)
            return unittest.TestSuite([Concrete("test_it"), guide])
    """
    toy.write(f"{folder}/test_a.py", tests, sources)
    done = run(toy, f"runner: unittest, folder: {folder}", "--test-dir=sources")
    assert done.outcomes == {"test_a.py::Concrete::test_it": "passed", "test_a.py::guide_txt": "failed"}, done.output


def test_unittest_takes_its_options_and_a_packages_load_tests(toy):
    case = (
        "import unittest\nclass Case(unittest.TestCase):\n    def test_one(self): pass\n    def test_two(self): 1 / 0"
    )
    toy.write("check_a.py", case)
    toy.write("inner/check_b.py", case.replace("Case(", "Inner("))
    loader = "def load_tests(loader, tests, pattern): return loader.discover(__path__[0], pattern)"
    toy.write("inner/__init__.py", loader)
    done = run(toy, "runner: unittest, options: -v -p 'check_*.py' -k one")
    assert done.outcomes == {"check_a.py::Case::test_one": "passed", "inner/__init__.py::Inner::test_one": "passed"}


def test_expected_failures_and_skips_are_no_passes(toy):
    toy.write("test_a.py", "import pytest\n@pytest.mark.xfail(run=False)\ndef test_a(): pass")
    toy.write("test_b.py", "import pytest\npytest.importorskip('absent')")
    toy.write("test_c.py", "import pytest\n@pytest.mark.xfail(reason='known')\ndef test_c(): 1 / 0")
    groups = "suite: {package: toy}\ngroups: [{name: a, tests: [%s], required: true}, {name: c, tests: [test_c]}]"
    done = toy.run(groups % "test_a, test_b")
    assert done.report["counts"] == {"skipped": 3}
    assert done.tests["test_c.py::test_c"]["message"] == "expected failure: known"
    assert done.report["reasons"] == ["required group(s) in which every test skipped: a"]


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_the_packages_own_exception_skips(toy, runner):
    toy.write("__init__.py", "from toy.errors import Later")
    toy.write("errors.py", "class Later(Exception): pass\nclass Never(ImportError): pass")
    tests = """
        import toy, unittest
        class Case(unittest.TestCase):
            def test_later(self): raise toy.Later("needs HDF5 <= 1.10")
            def test_other(self): raise KeyError
    """
    toy.write("test_a.py", tests)
    toy.write("test_b.py", "import toy\nraise toy.errors.Never('no')")
    done = run(toy, f"runner: {runner}, skip_exceptions: [toy.Later, Never]")
    assert done.outcomes == {
        "test_a.py::Case::test_later": "skipped",
        "test_a.py::Case::test_other": "failed",
        "test_b.py::<import>": "skipped",
    }
    assert "1  needs HDF5 <= 1.10" in done.output


@pytest.mark.parametrize("folder", ["'@file'", "tests/inner"])
def test_the_working_folder_can_be_chosen_and_stays_clean(toy, folder):
    toy.write("tests/inner/data.txt", "")
    toy.write("tests/above.txt", "")
    toy.write("tests/inner/test_a.py", "def test_a(): open('data.txt'), open('../above.txt'), open('new', 'x')")
    assert run(toy, f"working_folder: {folder}").outcomes == {"tests/inner/test_a.py::test_a": "passed"}
    assert not list(toy.package.rglob("new"))


def test_brackets_and_dollars_in_a_path_are_text(tmp_path):
    toy = Toy(tmp_path, "torch[1]a$HOME")
    toy.write("pytest.ini", "[pytest]")
    toy.write("b[2]/test_a.py", "def test_a(request): assert (request.config.rootpath / 'pytest.ini').exists()")
    assert run(toy).outcomes == {"b[2]/test_a.py::test_a": "passed"}


def test_a_conftest_of_the_sources_comes_before_the_package(toy):
    toy.write("__init__.py", "import os\nIS_STRICT = 'TOY_STRICT' in os.environ")
    toy.write("tests/conftest.py", "import os\nos.environ['TOY_STRICT'] = '1'", toy.folder)
    toy.write("tests/test_a.py", "import toy\ndef test_a(): assert not toy.IS_STRICT", toy.folder)
    assert run(toy, "folder: tests").outcomes == {"test_a.py::test_a": "failed"}


def test_an_error_in_a_folder_without_tests_fails(toy):
    toy.write("test_a.py", "def test_a(): pass")
    toy.write("inner/conftest.py", "import absent")
    assert run(toy).outcomes == {"test_a.py::test_a": "passed", "inner::<import>": "error"}


def test_a_named_file_without_tests_is_a_warning(toy):
    toy.write("test_a.py", "def test_a(): pass")
    toy.write("test_empty.py", "")
    done = toy.run("suite: {package: toy}\ngroups: [{name: a, tests: [test_a, test_empty]}]")
    assert done.code == 0
    assert "'test_empty' of group a has no tests" in done.output


def test_a_lists_variables_win_everywhere(toy):
    toy.write("__init__.py", "import os\nassert os.environ['OMP_NUM_THREADS'] == '3'")
    toy.write("test_a.py", "import os\ndef test_a(): assert 'MKL_NUM_THREADS' not in os.environ")
    groups = "groups: [{name: a, threads: 2, tests: [test_a], commands: ['test $OMP_NUM_THREADS = 3']}]"
    done = toy.run("suite: {package: toy, variables: {OMP_NUM_THREADS: 3}}\n" + groups)
    assert done.report["counts"] == {"passed": 2}
    assert done.report["warnings"] == []


def test_a_shipped_list_says_once_that_no_tests_are_installed(toy):
    toy.write("../numpy/__init__.py", "__version__ = '2.0'")
    toy.write("../numpy/ma/mrecords.py", "")
    toy.write("../numpy/stray/test_left.py", "")
    done = toy.run("include: [basic.yml]", "--software=numpy", "--no-experiments")
    assert "no tests of numpy are installed" in done.output
    assert "in this version" not in done.output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("runner: nose", "'nose' is not a known runner"),
        ("runner: unittest, settings: a.ini", "'settings' is for pytest"),
        ("runner: unittest, options: -m slow", "has no use for '-m'"),
        ("skip_exceptions: [Exception]", "would turn failures into skips"),
        ("working_folder: ../up", "is outside the tests"),
        ("working_folder: absent", "has no folder 'absent'"),
    ],
)
def test_bad_keys_are_refused(toy, keys, message):
    toy.write("test_a.py", "def test_a(): pass")
    done = run(toy, keys)
    assert done.code == 2
    assert message in done.output


def test_a_test_may_mock_the_process_id_or_end_the_session(toy):
    tests = """
        import pytest
        def test_mock(monkeypatch): monkeypatch.setattr("os.getpid", lambda: 1)
        def test_exit(): pytest.exit("enough", returncode=0)
        def test_later(): assert False
    """
    toy.write("test_a.py", tests)
    assert list(run(toy).outcomes.values()) == ["passed", "skipped", "skipped"]


def test_unittest_fails_on_a_package_that_does_not_import(toy):
    toy.write("test_a.py", "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass")
    toy.write("inner/__init__.py", "import absent")
    assert run(toy, "runner: unittest").outcomes["inner/__init__.py::<import>"] == "error"


def test_a_new_conftest_above_the_tests_is_a_change(toy):
    toy.write("tests/test_a.py", "def test_a(): pass", toy.folder)
    assert run(toy, "folder: tests").code == 0
    toy.write("conftest.py", "VALUE = 1", toy.folder)
    assert "The test file ../conftest.py has changed" in run(toy, "folder: tests", "--resume").output
