"""How busy the workers are in modes minimal and basic, with the shipped timings alone."""

from test.support import installations
from test.support.standin import eb_pytorch

IN_TESTS = {"minimal": 0.8, "basic": 0.9}


def measure(mode, folder):
    reference = installations.conda(installations.REFERENCE)
    target = ["--python", reference.python, "--test-dir", reference.sources]
    files = ["--output-dir", folder, "--timings", folder / "timings"]
    report = eb_pytorch("run-test-suite", "--mode", mode, *target, *files, directory=folder).report
    workers = report["workers"]
    print(f"{mode} {report['verdict']} in {report['seconds']:.0f} s: {report['counts']}")
    shares = f"busy {workers['busy']:.1%}, inside a test {workers['in_tests']:.1%} (goal: {IN_TESTS[mode]:.0%})"
    print(f"{workers['count']} workers, {shares}")
    return report


def main(folder):
    for mode in IN_TESTS:
        measure(mode, folder / mode)
