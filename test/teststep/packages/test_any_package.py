"""`eb-test` on packages that only a list describes."""

import re
import shutil

import pytest

from test.support.standin import eb_pytorch, eb_test
from test.support.toy import EVERYTHING, Toy


def test_the_package_alone_gets_the_whole_runner(toy):
    toy.write("random.py", "raise ImportError('this is not the one')")
    toy.write(
        "tests/test_a.py",
        """
        import os, subprocess, sys, time, unittest, hypothesis, toy
        def test_crash(): os.abort()
        def test_hang(): time.sleep(600)
        def test_known(): assert False
        def test_child(cache, record_property): subprocess.run([sys.executable, "-c", "import random"], check=True)
        class Old(unittest.TestCase):
            def test_answer(self): self.assertEqual(toy.ANSWER, 42)
        """,
    )
    toy.write("inner/tests.py", "def test_x(): pass")
    text = """
        suite: {package: toy}
        groups: [{name: all, tests: [toy/tests/test_a.py, inner/], timeout: 3s, when: {version: "1.5"}}]
        known_failures: [{test: test_known, reason: always}]
        min_tests: {toy: 2}
    """
    done = toy.run(text, "--no-experiments")
    assert done.outcomes == {
        "tests/test_a.py::test_crash": "crashed",
        "tests/test_a.py::test_hang": "timeout",
        "tests/test_a.py::test_known": "known-failure",
        "tests/test_a.py::test_child": "passed",
        "tests/test_a.py::Old::test_answer": "passed",
        "inner/tests.py::test_x": "passed",
    }, done.output
    assert done.code == 1, done.output
    assert done.report["software"] == "toy"
    assert done.report["installation"]["version"] == "1.5"
    command = re.search(r"reproduce: eb-test (.*test_crash)", done.output)[1]
    again = eb_test(*command.split(), "--no-experiments", cwd=toy.folder)
    assert again.code == 1, again.output
    assert "1 crashed" in again.output


def test_its_own_settings_count_and_none_above_it(toy):
    settings = """
        [tool.pytest.ini_options]
        addopts = "--strict-config --strict-markers -n auto --cov toy --junitxml=x.xml -m 'not slow' checks"
        junit_family = "xunit2"
        python_files = "check_*.py"
        filterwarnings = ["error"]
        markers = ["slow"]
    """
    toy.write("pyproject.toml", settings)
    toy.write("conftest.py", "collect_ignore = ['checks/check_not.py']")
    tests = "import pytest, warnings\ndef test_warns(): warnings.warn('x')\n@pytest.mark.slow\ndef test_slow(): pass"
    for name in ("check_a", "check_not", "test_not"):
        toy.write(f"checks/{name}.py", tests)
    toy.write("checks/check_b.py", "def test_b(): pass")
    toy.write("checks/absent/conftest.py", "import pytest\npytest.importorskip('absent')")
    toy.write("checks/broken/conftest.py", "import absent")
    for folder in ("absent", "broken"):
        toy.write(f"checks/{folder}/check_c.py", "def test_c(): pass")
    toy.write("../conftest.py", "raise SystemExit('above')")
    toy.write("../pytest.ini", "[pytest]\naddopts = -k nothing")
    done = toy.run(EVERYTHING % "", "--no-experiments")
    assert done.outcomes == {
        "checks/check_a.py::test_warns": "failed",
        "checks/check_b.py::test_b": "passed",
        "checks/absent/check_c.py::<import>": "skipped",
        "checks/broken/check_c.py::<import>": "error",
    }, done.output
    assert not list(toy.folder.rglob("x.xml"))
    (toy.package / "pyproject.toml").unlink()
    (toy.package / "checks/broken/conftest.py").unlink()
    assert len(toy.run(EVERYTHING % ", options: -k warns", "--no-experiments").outcomes) == 1


@pytest.mark.parametrize("folder", ["tests", "toy/tests"])
def test_tests_from_the_sources_use_the_installation(toy, folder):
    sources = toy.folder / "toy-1.5"
    toy.write("toy/__init__.py", "ANSWER = 'of the sources'", sources)
    toy.write("tox.ini", "[pytest]\npython_functions = check", sources)
    toy.write("README", "", sources)
    toy.write(f"{folder}/__init__.py", "", sources)
    toy.write(f"{folder}/helper.py", "WANTED = 42", sources)
    tests = """
        import os, subprocess, sys, toy
        from .helper import WANTED
        def check():
            assert toy.ANSWER == WANTED
            assert os.path.exists("README")
            assert os.environ["WHO"] == "me"
            subprocess.run([sys.executable, "-c", "import toy; assert toy.ANSWER == 42"], check=True)
    """
    toy.write(f"{folder}/test_a.py", tests, sources)
    text = EVERYTHING % f", folder: {folder}, variables: {{WHO: me}}"
    archive = shutil.make_archive(toy.folder / "packed", "gztar", toy.folder, "toy-1.5")
    for given in (sources, archive, sources / folder):
        done = toy.run(text, "--test-dir", given)
        assert done.code == 0, done.output
        assert done.outcomes == {"test_a.py::check": "passed"}, done.output


def test_tests_that_import_the_sources_do_not_pass_for_the_installation(toy):
    by_force = "import importlib.util as u, sys\nsys.modules['toy'] = u.module_from_spec(u.spec_from_file_location(%s))"
    files = {"toy/__init__.py": "", "tests/test_a.py": by_force % f"'toy', '{toy.folder}/sources/toy/__init__.py'"}
    for name, text in files.items():
        toy.write(name, f"{text}\ndef test_x(): pass", toy.folder / "sources")
    done = toy.run(EVERYTHING % ", folder: tests", "--test-dir=sources", "--no-experiments")
    assert done.code == 1
    assert f"in place of {toy.package}" in done.output


def test_shards_resume_and_triage(toy):
    reference = Toy(toy.folder, "other", answer=41)
    for each in (toy, reference):
        each.write("test_a.py", "import toy\ndef test_a(): assert toy.ANSWER == 41")
        each.write("test_b.py", "def test_b(): pass")
    shards = [toy.folder / name for name in "12"]
    toy.run(EVERYTHING % "", "--shard=1/2", "--no-experiments", out=shards[0])
    eb_test("merge", shards[0], "--output-dir", toy.out)
    done = toy.run(EVERYTHING % "", "--resume", "--no-experiments")
    assert done.report["counts"] == {"passed": 1, "failed": 1}, done.output
    assert "No test changed" in eb_test("compare", toy.out, toy.out).output
    triaged = eb_test("triage", toy.out, "--python", reference.python, cwd=toy.folder)
    assert triaged.code == 1, triaged.output
    assert "1 fails only here" in triaged.output
    toy.write("new.py", "")
    assert toy.run(EVERYTHING % "", "--resume").code == 2


def test_a_package_that_does_not_import_fails_with_its_cause(toy):
    toy.write("test_a.py", "def test_a(): pass")
    toy.write("__init__.py", "import ctypes\nctypes.CDLL('libabsent.so.1')")
    done = toy.run("suite: {package: toy}\ngroups: [{name: a, tests: [test_a]}]")
    assert done.code == 1, done.output
    assert done.report["causes"][0]["summary"] == "The library libabsent.so.1 is not found."


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("- test_a", [], "Name their package, as in 'suite: {package: NAME}'"),
        (EVERYTHING % ", foldr: x", [], "line 1: 'suite' has no key 'foldr'. Did you mean 'folder'?"),
        (EVERYTHING % "-learn", [], "Python cannot import 'toy-learn'"),
        (EVERYTHING % "s", [], "has no toys"),
        (EVERYTHING.replace("package: toy", "") % "folder: x", [], "this suite has no 'package'"),
        (EVERYTHING % ", folder: absent", [], "folder 'absent' of toy is not available"),
        (EVERYTHING % ", options: --bad", [], "unrecognized arguments: --bad"),
        (EVERYTHING % ", settings: absent.ini", [], "Correct 'settings'"),
        (EVERYTHING % ", adapter: 'os:abort'", [], "has no key 'adapter'"),
        (EVERYTHING % "", ["--only", "test_b"], "Did you mean 'test_a'?"),
        (EVERYTHING % "", ["--waive", "lapack"], "no features to waive"),
        (EVERYTHING % "", ["--software", "numpy"], "tests toy, not numpy"),
    ],
)
def test_bad_input_is_refused(toy, text, more, message):
    toy.write("test_a.py", "def test_a(): pass")
    done = toy.run(text, *more)
    assert done.code == 2, done.output
    assert message in done.output


def test_the_software_has_to_be_known(toy):
    assert "--software with one of: numpy, pytorch, scipy, torchvision" in eb_test("run-test-suite").output
    assert "Did you mean 'scipy'?" in eb_test("run-test-suite", "--software=scipi", cwd=toy.folder).output
    path = toy.write("list.yml", EVERYTHING % "", toy.folder)
    assert "Run it with eb-test" in eb_pytorch("run-test-suite", "--input", path).output


def test_pytorch_is_one_such_suite(suite):
    suite.write("test_a.py", "def test_a(): import torch")
    done = eb_test(*suite.arguments("--software", "pytorch"), directory=suite.out)
    assert done.code == 0, done.output
    assert done.report["software"] == "PyTorch"
    assert done.report["reproduce"][0] == "eb-pytorch"


def test_a_list_for_eb_serves_as_a_health_check(site):
    site.write("list.yml", "groups: [{name: a, commands: ['test -f $EBROOTTOY/bin/result.txt'], when: {version: 1}}]")
    site.eb(site.easyconfig())
    command = ["eb-test", "run-test-suite", "--module=toy/1.0", "--input=list.yml", "--output-dir=out"]
    done = site.run(command)
    assert done.returncode == 0
    assert f"Tested: toy 1.0 in {site.folder}/software/toy/1.0" in done.stdout
    (site.folder / "software/toy/1.0/bin/result.txt").unlink()
    assert [site.run([*command, *more]).returncode for more in (["--resume"], [])] == [2, 1]


@pytest.mark.parametrize("is_dangling", [True, False])
def test_a_module_whose_python_is_broken_is_not_tested_with_another(site, toy, is_dangling):
    toy.write("test_a.py", "def test_a(): pass")
    (folder := site.folder / "python/bin").mkdir(parents=True)
    if is_dangling:
        (folder / "python").symlink_to("absent")
    module = f'setenv("EBROOTPYTHON", "{folder.parent}")\nprepend_path("PATH", "{folder}")\n'
    site.write("modules/all/toy/1.lua", f'{module}prepend_path("PYTHONPATH", "{toy.package.parent}")')
    site.write("list.yml", EVERYTHING % "")
    done = site.run(["eb-test", "run-test-suite", "--module=toy/1", "--input=list.yml"])
    assert done.returncode == 2
    assert f"The module's Python, {folder}/python, is missing" in done.stdout
