"""The inherited configure, build, test and install steps, on the reference's binaries and its real tests."""

import pytest

from test.support.source_release import real_release

TWO_FILES = (
    "runtest = 'cd test && PYTHONUNBUFFERED=1 %(python)s run_test.py --continue-through-error --verbose "
    "-i test_complex test_dlpack test_nn %(excluded_tests)s'\nexcluded_tests = {'': ['test_nn']}\n"
)


FAILING = "groups: [{name: fails, commands: [exit 1]}]"


def files_that_ran(report):
    return {test["id"].partition("::")[0] for test in report["tests"] if test["outcome"] == "passed"}


def test_minimal_and_then_the_kept_tests(site, reference):
    output = site.eb(real_release(site, reference, TWO_FILES), "--test-step-mode=minimal")
    report = site.report()
    assert report["mode"] == "minimal"
    assert report["verdict"] == "passed"
    assert report["installation"]["location"].startswith(str(site.folder / "tmp"))
    assert "structure is also right with its module loaded" in output
    assert output.count("Verdict: ") == 1
    assert "Report: " not in output
    later = site.run(["eb-pytorch", "run-test-suite", "--module", "PyTorch/2.7.1", "--only", "test_complex"])
    assert later.returncode == 0, later.stdout
    module = site.folder / "modules/all/PyTorch/2.7.1.lua"
    module.write_text(f'{module.read_text()}\nsetenv("ATEN_CPU_CAPABILITY", "default")')
    output = site.eb("PyTorch-2.7.1.eb", "--sanity-check-only", succeeds=False)
    assert "structural checks with the module loaded, verdict failed" in output


@pytest.mark.slow
def test_basic_is_the_default_and_runs_pytorchs_tests_less_the_excluded(site, reference):
    site.eb(real_release(site, reference, TWO_FILES))
    report = site.report()
    assert report["mode"] == "basic"
    assert report["verdict"] == "passed"
    assert "test_linalg.py" in files_that_ran(report)
    assert "test_nn.py" not in files_that_ran(report)


@pytest.mark.slow
def test_full_is_the_stock_step_and_leaves_a_report(site, reference):
    site.eb(real_release(site, reference, TWO_FILES), "--test-step-mode=full")
    report = site.report()
    assert report["mode"] == "full"
    assert report["verdict"] == "passed"
    assert report["runner"] == "stock"
    assert files_that_ran(report) == {"test_complex.py", "test_dlpack.py"}
    assert f"Detected 0 failed tests (out of {len(report['tests'])})" in site.logs()


@pytest.mark.slow
def test_skip_tests_nothing_and_keeps_the_tests(site, reference):
    assert "testing [skipped]" in site.eb(real_release(site, reference, TWO_FILES), "--test-step-mode=skip")
    assert not site.run_directories()
    assert (site.folder / "software/PyTorch/2.7.1/share/pytorch-tests/tests.tar.gz").is_file()


@pytest.mark.slow
def test_a_build_with_another_blas_than_its_dependency_fails(site, reference):
    site.write("modules/all/FlexiBLAS/3.lua", f'setenv("EBROOTFLEXIBLAS", "{site.folder}")')
    easyconfig = real_release(site, reference, TWO_FILES + "dependencies += [('FlexiBLAS', '3')]")
    site.eb(easyconfig, "--test-step-input=PyTorch:structure.yml", succeeds=False)
    (failure,) = [test for test in site.report()["tests"] if test["outcome"] == "failed"]
    assert "blas" in failure["id"].lower()


@pytest.mark.slow
def test_a_real_build_is_resumed_into_the_files_of_a_straight_one(site, reference):
    easyconfig, prefix = real_release(site, reference), site.folder / "software/PyTorch/2.7.1"

    def modes():
        return {path: path.lstat().st_mode for path in prefix.rglob("*") if prefix / "easybuild" not in path.parents}

    site.eb(easyconfig, "--test-step-mode=skip")
    straight = modes()
    site.eb(easyconfig, "--rebuild", f"--test-step-input={site.write('no.yml', FAILING)}", succeeds=False)
    assert "Nothing is compiled" in site.eb(easyconfig, "--test-step-resume", "--test-step-mode=minimal")
    assert modes() == straight
