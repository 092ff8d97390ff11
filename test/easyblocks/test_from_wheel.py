import json

import pytest

from test import demo


@pytest.mark.slow
def test_the_demo_installs_the_official_wheel(tmp_path, capfd):
    assert demo.main(tmp_path) == 0
    output = capfd.readouterr().out
    assert f"2.13.0+cpu {tmp_path}/software/PyTorch/2.13.0-EXPERIMENTAL/" in output
    assert output.count("Verdict: ") == 1
    assert output.count("Mode basic") == 1
    assert "Report: " not in output
    assert "## PyTorch merge policy: experimental" in output
    (path,) = tmp_path.glob("software/PyTorch/*/easybuild/*-tests/report.json")
    assert json.loads(path.read_text())["verdict"] == "passed"


def test_full_is_refused_for_a_bare_wheel_before_it_is_fetched(site):
    options = ["--use-experimental-easyconfigs", "--test-step-mode=full"]
    output = site.eb("PyTorch-2.13.0.eb", *options, succeeds=False)
    assert "a wheel has none" in output
    assert "fetching" not in output
