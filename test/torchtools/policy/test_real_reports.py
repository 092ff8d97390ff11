"""Reports of real runs, as the policy needs them: they name their easyconfig, and can be published."""

import json
import shutil

import pytest

from easybuild.teststep.eb import easyconfig_text
from easybuild.torchtools.cli import main
from easybuild.torchtools.policy.thresholds import SHIPPED_POLICY
from test.framework_patches.experimental.easyconfigs import EXPERIMENTAL, FLAG
from test.support import installations
from test.support.source_release import real_release
from test.support.standin import EB_PYTORCH

SECRET = "hunter2-0123456789abcdef"
# Each test fails with the environment visible in its traceback.
CARELESS_TESTS = """\
import os, subprocess, unittest

class TestSite(unittest.TestCase):
    def test_passes(self):
        pass

    def test_unset_variable(self):
        os.environ["NOT_SET"]

    def test_child_process(self):
        subprocess.run(["/absent"], env={"SITE_TOKEN": os.environ["SITE_TOKEN"]})

    def test_shortened_by_pytest(self):
        assert os.environ["SITE_TOKEN"] * 20 is None

    def test_membership(self):
        self.assertIn("NOT_SET", {key: value for key, value in os.environ.items() if "SITE" in key})
"""


def run_test_suite(site, *arguments, **variables):
    command = [*EB_PYTORCH, "run-test-suite", "--output-dir", "run"]
    done = site.run([*command, *arguments], **variables)
    assert (site.folder / "run/report.json").exists(), done.stdout
    return json.loads((site.folder / "run/report.json").read_text())


def test_runs_inside_and_outside_eb_count_for_the_same_easyconfig(site, capsys):
    wheel = installations.wheel()
    packages = "lib/python3.11/site-packages"
    more = f"""
postinstallcmds = ['mkdir -p %(installdir)s/{packages} && ln -s {wheel.site_packages}/* %(installdir)s/{packages}']
modextrapaths = {{'PYTHONPATH': '{packages}'}}
modextravars = {{'PYTHONDONTWRITEBYTECODE': '1'}}
"""
    path = site.easyconfig("PyTorch", installations.WHEEL_VERSION, more + EXPERIMENTAL)
    tests = site.write("list.yml", "groups: [{name: site, commands: ['true']}]")
    site.eb(path, FLAG, f"--test-step-input={tests}")
    inside = site.report()
    search_path = f"{installations.python311().parent}:/usr/bin:/bin"
    outside = run_test_suite(site, "--module", "PyTorch/.2.13.0-EXPERIMENTAL", "--input", tests, PATH=search_path)
    for key in ("file", "name", "version", "experimental", "digest"):
        assert outside["easyconfig"][key] == inside["easyconfig"][key]

    policy = SHIPPED_POLICY.read_text().replace("min_pytorch_tests: 1000", "min_pytorch_tests: 0")
    policy = site.write("policy.yml", policy.replace("  basic:\n", f"  basic:\n    - {outside['list']['digest']}\n"))
    assert main(["check-policy", str(site.folder / "run"), "--easyconfig", str(path)]) == 1
    assert main(["check-policy", str(site.folder / "run"), "--easyconfig", str(path), "--policy", str(policy)]) == 0
    assert "## PyTorch merge policy: experimental" in capsys.readouterr().out


def test_a_report_contains_no_secrets_from_the_environment(site):
    site.write("tree/test/test_site.py", CARELESS_TESTS)
    site.write("tree/test/run_test.py", "")
    tests = site.write("list.yml", "groups: [{name: site, tests: [test_site], commands: ['env; false']}]")
    arguments = ["--python", installations.wheel().python, "--test-dir", "tree/test", "--input", tests]
    report = run_test_suite(site, *arguments, "--no-experiments", SITE_TOKEN=SECRET)
    assert "easyconfig" not in report
    assert report["counts"] == {"passed": 1, "failed": 5}
    run = site.folder / "run"
    assert any("{'SITE_TOKEN': '[hidden]'}" in test["message"] for test in report["tests"])
    for path in (run / "report.json", run / "report.html", *run.glob("journal*"), *run.rglob("*.xml")):
        assert SECRET[:8] not in path.read_text() and SECRET[-8:] not in path.read_text(), path


def test_the_reports_of_eb_contain_no_secrets(site):
    tests = site.write("list.yml", "groups: [{name: site, commands: ['echo $SITE_TOKEN; false']}]")
    options = [f"--test-step-input={tests}", "--dump-test-report=report.md", "--ignore-test-failure"]
    site.eb(site.easyconfig(more=EXPERIMENTAL), FLAG, *options, SITE_TOKEN=SECRET)
    (test,) = site.report()["tests"]
    assert "[hidden]" in test["message"] and SECRET not in json.dumps(site.report())
    for text in ((site.folder / "report.md").read_text().partition("#### Time info")[0], site.logs()):
        assert "list list.yml, verdict failed" in text
    assert SECRET not in (site.folder / "report.md").read_text()


@pytest.mark.parametrize(
    ("text", "is_same"),
    [
        ("# Author\r\nname = 'a#b'  # why\r\n\r\nversion = '1'", True),
        ("name = 'a#b'\nexperimental = True  # for now\nversion = '1'\n", True),
        ("name = 'a#b'\nversion = '1'\n\nexperimental = False", True),
        ("name = 'a#c'\nversion = '1'\n", False),
        ("name = 'a#b'\nexperimental = True; patches = ['x']\nversion = '1'\n", False),
    ],
)
def test_the_digest_changes_with_the_build_alone(text, is_same):
    assert (easyconfig_text.digest(text) == easyconfig_text.digest("name = 'a#b'\nversion = '1'\n")) == is_same


@pytest.mark.slow
def test_real_reports_reach_each_answer(site, reference):
    """The whole suite takes a day, so this tree has two of its files, and the policy floors that those can reach."""
    site.eb(real_release(site, reference), "--test-step-mode=skip")
    tree = site.folder / "tree"
    shutil.copytree(reference.sources / "tools", tree / "tools")
    shutil.copytree(reference.sources / "test", tree / "test", ignore=shutil.ignore_patterns("test_*"))
    for name in ("test_complex.py", "test_dlpack.py"):
        shutil.copy(reference.sources / "test" / name, tree / "test")
    only_two = "\nCUSTOM_HANDLERS.clear()\nTESTS[:] = ['test_complex', 'test_dlpack']\n"
    runner = tree / "test/run_test.py"
    runner.write_text(
        runner.read_text().replace('\nif __name__ == "__main__":', f'{only_two}if __name__ == "__main__":')
    )
    report = run_test_suite(site, "--module", "PyTorch/2.7.1", "--mode", "full", "--test-dir", tree)
    assert report["verdict"] == "passed"
    assert report["expectations"]["blas"] == ["open", "openblas"]
    for floors, answer in (((1000, 50000), "not yet"), ((100, 50000), "experimental"), ((100, 100), "mature")):
        text = SHIPPED_POLICY.read_text()
        for shipped, floor in zip((1000, 50000), floors):
            text = text.replace(f"min_pytorch_tests: {shipped}", f"min_pytorch_tests: {floor}")
        done = site.run([*EB_PYTORCH, "check-policy", "run", "--policy", site.write("policy.yml", text)])
        assert done.stdout.startswith(f"## PyTorch merge policy: {answer}\n"), done.stdout
