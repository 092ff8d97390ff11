"""The deadlock of Gloo's teardown needs no fork, and the shortcut of the distributed files avoids it."""

import subprocess

import pytest

from easybuild.torchtools.suites.shortcuts import choose_shortcuts

FILE = "distributed/test_a.py"
# Large operations delay a small one until only Gloo holds its tensors. Gloo cannot free them while we keep the GIL.
DEADLOCKING = """
import faulthandler, os, runpy, sys, time, torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
for script in sys.argv[1:]:
    runpy.run_path(script)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
sys.setswitchinterval(100)
large = torch.ones(10**7)
results = [[large.clone()] for _ in range(4)]
for result in results:
    dist.all_gather(result, large, async_op=True)
dist.all_gather([torch.ones(1)], torch.ones(1), async_op=True)
end = time.monotonic() + 2
while time.monotonic() < end:
    pass
faulthandler.dump_traceback_later(10, exit=True)
dist.destroy_process_group()
"""


def run_deadlocking(reference, *scripts):
    return subprocess.run([reference.python, "-B", "-c", DEADLOCKING, *scripts], capture_output=True, text=True)


def test_the_shortcut_avoids_the_deadlock(reference):
    done = run_deadlocking(reference, choose_shortcuts([FILE])[FILE].script)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_without_the_shortcut_a_correct_build_hangs(reference):
    assert "Timeout (0:00:10)" in run_deadlocking(reference).stderr
