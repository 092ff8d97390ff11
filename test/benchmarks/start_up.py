"""`eb` with and without this package, alternately, in processor time."""

import resource
import statistics

from test.support.eb import Site

ROUNDS = 15
# Python takes a module that is in sys.modules as imported, so the package stays inactive.
WITHOUT = "import sys; sys.modules['easybuild.tools.job.teststep_activation'] = sys; "
EB = "import runpy; runpy.run_module('easybuild.main', run_name='__main__', alter_sys=True)"
ACTIVATION = """
import time, easybuild.main
start = time.process_time()
import easybuild.tools.job.teststep_activation
print(time.process_time() - start)
"""


def seconds(site, script, arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    site.run([site.python, "-O", "-c", script, *arguments]).check_returncode()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(folder):
    site = Site(folder)
    site.easyconfig()
    # On a shared machine, noise hides the difference between two whole runs, so the package's own part is timed too.
    own = statistics.median(float(site.run([site.python, "-O", "-c", ACTIVATION]).stdout) for _ in range(ROUNDS))
    print(f"importing and applying the patches: {own * 1000:.0f} ms")
    for arguments in (["--version"], ["--show-config"], ["--dry-run", "toy-1.0.eb"]):
        pairs = [[seconds(site, prefix + EB, arguments) for prefix in (WITHOUT, "")] for _ in range(ROUNDS)]
        stock, extended = map(statistics.median, zip(*pairs))
        print(f"eb {' '.join(arguments)}: {stock * 1000:.0f} ms, with the package {extended / stock - 1:+.1%}")
