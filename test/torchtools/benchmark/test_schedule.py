import pytest

from easybuild.teststep.errors import InputError
from easybuild.torchtools.benchmark.runners import Nodes
from easybuild.torchtools.benchmark.schedule import Candidate, assign_ranks
from easybuild.torchtools.benchmark.workloads import Workload, load_workloads
from easybuild.torchtools.builds.build import Build
from easybuild.torchtools.builds.installed import InstalledBuild


def seeing(*gpus):
    return [Candidate("X", ("--module", "M"), InstalledBuild(Build(), "torch", ("Card",) * count)) for count in gpus]


def test_gpu_patterns_get_the_gpus_that_all_targets_have():
    candidates = seeing(4, 2, 0)
    workloads = load_workloads(["default", "gpu"], ["import", "gpu-gemm-beside-*"])
    assert assign_ranks(workloads, candidates, Nodes())[1].processes == 2
    skipped = {"gpu-gemm-beside-all-reduce": {"skipped": "needs 2 GPU(s), and sees 0"}}
    assert [each.problems for each in candidates] == [{}, {}, skipped]


def test_a_target_that_can_run_nothing_is_refused():
    with pytest.raises(InputError, match="--module M can run none of the workloads"):
        assign_ranks(load_workloads(["gpu"]), seeing(1, 0), Nodes())


def test_a_sender_needs_a_receiver_on_this_node_or_another():
    alone = [Workload("t", "transport", processes=1)]
    assert assign_ranks(alone, seeing(0, 0), Nodes(count=2)) == alone
    with pytest.raises(InputError, match="no receiver"):
        assign_ranks(alone, seeing(0, 0), Nodes())


@pytest.mark.parametrize(("axis", "complaint"), [("ranks: [2]", "no rank 2 among 2"), ("group_size: 4", "not divide")])
def test_axes_are_checked_against_the_ranks_of_all_nodes(tmp_path, axis, complaint):
    path = tmp_path / "mine.yml"
    path.write_text(
        f"workloads: [{{kind: overlap, axes: {{a: {{{axis}}}}}, blocks: [{{op: gemm, axis: a, size: 4}}]}}]"
    )
    workloads = load_workloads([str(path)])
    assert assign_ranks(workloads, seeing(0, 0), Nodes(count=2)) == workloads
    with pytest.raises(InputError, match=complaint):
        assign_ranks(workloads, seeing(0, 0), Nodes())
