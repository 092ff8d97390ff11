import json
import os

from easybuild.teststep.paths import TEST_SUITES


def test_real_reframe_runs_each_module_and_reports_the_causes(site):
    packages = site.folder / "packages"
    for version, text in (("1", ""), ("2", "import ctypes; ctypes.CDLL('libabsent.so')")):
        site.write(f"packages/{version}/toy/__init__.py", text)
        site.write(f"packages/{version}/toy/test_a.py", "def test_a(): pass")
        site.write(f"modules/all/toy/{version}.lua", f'prepend_path("PYTHONPATH", "{packages}/{version}")')
    site.write("list.yml", "suite: {package: toy}\ngroups: [{name: a, tests: [test_a]}]")
    options = ["-P", "module_name=toy/1,toy/2,toy/3", "-S", "test_list=list.yml", "--report-file=reframe.json"]
    done = site.run(["reframe", "-c", TEST_SUITES / "reframe_check.py", *options, "-r"])
    cases = json.loads((site.folder / "reframe.json").read_text())["runs"][0]["testcases"]
    by_module = {case["module_name"]: case for case in cases}
    assert [by_module[f"toy/{version}"]["result"] for version in "123"] == ["pass", "fail", "fail"], done.stdout
    assert "The library libabsent.so is not found. Next: load" in by_module["toy/2"]["fail_reason"]
    assert "Module toy/3 cannot be loaded" in by_module["toy/3"]["fail_reason"]
    (report,) = (json.loads(path.read_text()) for path in site.folder.glob("output/**/run/report.json"))
    assert report["host"] == os.uname().nodename
    assert report["date"][:2] == "20"
