"""Plants faults in the collectives of a copy of the reference. Warm ranks and `spawn` must detect the same ones."""

import sys
from pathlib import Path

from easybuild.teststep.processes.session import Session
from easybuild.teststep.targets.local import build_python_target
from test.benchmarks import full_suite, shortcuts
from test.faults.copies import fresh_copy

GLOO, OBJECTS = "distributed/test_c10d_gloo.py", "distributed/test_c10d_object_collectives.py"
REPLICATE = "distributed/_composable/test_replicate.py"
WRAPPING = """
def _plant(owner, name, fault):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments: fault(original, *arguments))

def _after(change):
    def fault(original, group, *arguments):
        work = original(group, *arguments)
        work.wait()
        change(group.rank(), arguments[0])
        return work
    return fault

import atexit, os, time
from torch._C._distributed_c10d import Backend as _Backend
"""
ALLREDUCE = (GLOO, "test_allreduce_basics", "test_broadcast_basics")
# The fault, and a file with a test that must detect it and a test that must still pass.
FAULTS = {
    "wrong sum": ("_plant(_Backend, 'allreduce', _after(lambda rank, tensors: tensors[0].add_(rank)))", *ALLREDUCE),
    "crash of one rank": (
        "_plant(_Backend, 'allreduce', _after(lambda rank, _: rank == 1 and os.abort()))",
        *ALLREDUCE,
    ),
    "crash at exit": ("_plant(_Backend, 'allreduce', _after(lambda *_: atexit.register(os.abort)))", *ALLREDUCE),
    "hang of one rank": ("_plant(_Backend, 'allreduce', _after(lambda rank, _: time.sleep(999 * rank)))", *ALLREDUCE),
    "gathered from the wrong rank": (
        "_plant(ProcessGroup, 'allgather', _after(lambda _, lists: lists[0][0].copy_(lists[0][-1])))",
        *(OBJECTS, "test_all_gather_object_cpu", "test_broadcast_object_list_cpu"),
    ),
    "no broadcast": (
        "distributed_c10d.broadcast = lambda *arguments, **options: None",
        *(OBJECTS, "test_broadcast_object_list_cpu", "test_all_gather_object_cpu"),
    ),
    "gradients not averaged": (
        "import torch.distributed as dist\n_plant(dist.Reducer, 'prepare_for_backward', lambda *_: None)",
        *(REPLICATE, "test_replicate_single_module", "test_replicate_single_module_save_load"),
    ),
}


def try_fault(folder, code, file, *tests):
    """Return the outcomes of the tests with warm ranks, and with `spawn`."""

    def select(_plan, _group, _file, names):
        return [name for name in names if name.rpartition("::")[2] in tests]

    with fresh_copy() as copy, Session(build_python_target(str(copy.installation.python))) as session:
        copy.append("torch/distributed/__init__.py", WRAPPING + code)
        options, installation, _ = full_suite.examined(session, folder, file)
        for is_fast in (True, False):
            outcomes = shortcuts.run_file(session, options, installation, file, is_fast, select).outcomes
            yield [next(outcomes[each] for each in outcomes if each.endswith(f"::{test}")) for test in tests]


def compare(folder):
    for number, (title, fault) in enumerate(FAULTS.items()):
        warm, spawn = try_fault(Path(folder, str(number)), *fault)
        print(f"{title}: {warm} warm, {spawn} with spawn{'' if warm == spawn else ' DIFFERS'}", flush=True)


def main(folder):
    full_suite.run_offline(__name__, folder)


if __name__ == "__main__":
    compare(*sys.argv[1:])
