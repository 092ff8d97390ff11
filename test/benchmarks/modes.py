"""How busy the workers are in mode basic, with the shipped timings alone."""

from test.support import installations
from test.support.standin import eb_pytorch


def main(folder):
    reference = installations.conda(installations.REFERENCE)
    target = ["--python", reference.python, "--test-dir", reference.sources]
    done = eb_pytorch("run-test-suite", "--mode", "basic", *target, "--output-dir", folder, directory=folder)
    report, workers = done.report, done.report["workers"]
    print(done.output.splitlines()[0])
    print(f"{report['verdict']} in {report['seconds']:.0f} s: {report['counts']}")
    print(f"{workers['count']} workers, busy {workers['busy']:.1%}, inside a test {workers['in_tests']:.1%}")
    return report
