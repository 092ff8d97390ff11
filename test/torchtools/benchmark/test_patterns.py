import pytest

from easybuild.torchtools.benchmark.patterns import Axis, Block, bus_bytes, latency, overlap_share, summarise


@pytest.mark.parametrize(
    ("ranks", "size", "stride", "groups"),
    [
        ((), 0, 1, [[0, 1, 2, 3, 4, 5, 6, 7]]),
        ((), 4, 1, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ((), 0, 4, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ((), 2, 2, [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ((5, 1), 0, 1, [[1, 5]]),
    ],
)
def test_an_axis_divides_eight_ranks(ranks, size, stride, groups):
    assert Axis(None, ranks, size, stride, {}).groups(8) == groups


@pytest.mark.parametrize(
    ("op", "moved"),
    [("all_reduce", 1500), ("all_gather", 750), ("reduce_scatter", 750), ("all_to_all", 750), ("broadcast", 1000)],
)
def test_bus_bytes_follow_the_convention_of_nccls_tests(op, moved):
    assert bus_bytes(Block(op, op, "data", 1000), 4) == moved
    assert bus_bytes(Block(op, op, "data", 1000), 1) == 0


@pytest.mark.parametrize(("together", "share"), [(3, 0), (4, 0), (2.5, 0.5), (2, 1), (1.9, 1)])
def test_the_share_of_overlap_runs_from_the_sum_to_the_slowest_axis(together, share):
    assert overlap_share([2, 1], together) == share
    assert overlap_share([2], together) is None


def test_p99_leaves_out_the_slowest_hundredth():
    assert latency(range(200, 0, -1)) == {"mean": 100.5, "min": 1, "max": 200, "p99": 198}


def test_blocks_of_one_axis_add_up_and_rounds_are_pooled():
    blocks = [Block("a", "gemm", "compute", 100), Block("b", "gemm", "compute", 100), Block("c", "all_reduce", "x", 80)]
    times = {name: {"alone": [seconds], "overlapped": [2 * seconds]} for name, seconds in zip("abc", (1, 3, 2))}
    summary = summarise(blocks, {"compute": 1, "x": 2}, [{"pattern": [4.5], "blocks": times}] * 3)
    assert summary["share"] == 0.75
    assert summary["samples"] == 3
    gemm, _, reduce = summary["blocks"]
    assert gemm["alone"]["flops"] == 2e6
    assert gemm["overlapped"]["flops"] == 1e6
    assert reduce["alone"]["bus_bandwidth"] == 40
    assert reduce["overlapped"]["bus_bandwidth"] == 20
    assert summarise(blocks, {"compute": 1, "x": 1}, [{"pattern": [4.5], "blocks": times}])["share"] is None
