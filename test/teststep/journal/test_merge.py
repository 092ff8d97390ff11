import pytest

from easybuild.easyblocks.p.pytorch import get_test_results
from test.support.standin import StandIn, eb_pytorch

TESTS = "@pytest.mark.parametrize('n', range({}))\ndef test_x(n):\n    note(f'{{__file__}} {{n}}')\n"


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    suite = StandIn(tmp_path_factory.mktemp("shards"))
    for name, count in (("a", 40), ("b", 5), ("c", 3)):
        suite.write(f"test_{name}.py", TESTS.format(count))
    suite.timings = ["--timings", suite.folder / "timings"]
    suite.shards = [suite.folder / f"shard{number}" for number in (1, 2, 3)]
    for number, out in enumerate(suite.shards, 1):
        assert suite.run("--shard", f"{number}/3", *suite.timings, out=out).code == 0
    suite.ran = suite.notes()
    return suite


def merge(out, *runs):
    return eb_pytorch("merge", *runs, "--output-dir", out, directory=out)


def test_shards_run_every_test_once_and_merge_to_the_whole(sharded, tmp_path):
    assert len(sharded.ran) == len(set(sharded.ran)) == 48
    done = merge(tmp_path / "all", *sharded.shards)
    assert done.code == 0, done.output
    assert done.report["counts"] == {"passed": 48}
    assert done.report["shard"] is None
    assert sum(suite.num_tests for suite in get_test_results(tmp_path / "all").values()) == 48
    assert done.log("test_a").count("--- passed") == 40
    assert list((tmp_path / "timings").rglob("*.json.gz"))


def test_a_missing_shard_is_not_run_and_can_be_resumed(sharded, tmp_path):
    done = merge(tmp_path / "part", sharded.shards[0], sharded.shards[2])
    assert done.code == 3, done.output
    assert done.report["verdict"] == "incomplete"
    assert "shard 2/3 is missing" in done.output
    passed, before = done.report["counts"]["passed"], len(sharded.notes())
    resumed = sharded.run("--resume", out=tmp_path / "part")
    assert resumed.code == 0, resumed.output
    assert resumed.report["counts"] == {"passed": 48}
    assert len(sharded.notes()) - before == 48 - passed
    assert "is missing" not in resumed.output


def test_what_does_not_belong_together_is_refused(sharded, tmp_path):
    others = {
        "different installations": (["--shard", "2/3"], sharded.installation("other", blas="mkl")),
        "not shards of one run": (["--shard", "2/2"], None),
        "different test lists": (["--shard", "2/3", "--only", "test_b"], None),
        "both shard 1": (["--shard", "1/3"], None),
    }
    for complaint, (options, python) in others.items():
        sharded.run(*options, *sharded.timings, out=tmp_path / complaint, python=python)
        done = merge(tmp_path / "merged", sharded.shards[0], tmp_path / complaint)
        assert done.code == 2, done.output
        assert not (tmp_path / "merged").exists()
        assert complaint in done.output.replace(str(tmp_path / complaint), "")


def test_shards_assigned_with_other_timings_are_refused(sharded, tmp_path):
    sharded.run(out=tmp_path / "whole")
    sharded.run("--shard", "2/3", out=tmp_path / "late")
    assert "assigned their tests differently" in merge(tmp_path / "merged", sharded.shards[0], tmp_path / "late").output


def test_runs_of_different_lists_merge_and_keep_a_failure(suite):
    suite.write("test_a.py", "def test_x(): assert (HERE / 'fixed').exists()")
    suite.write("test_b.py", "def test_x(): pass")
    suite.run("--only", "test_a", out=suite.folder / "first")
    (suite.folder / "fixed").touch()
    suite.run(out=suite.folder / "second")
    for order in (("first", "second"), ("second", "first")):
        done = merge(suite.out, *(suite.folder / name for name in order))
        assert done.code == 1, done.output
        assert done.outcomes == {"test_a.py::test_x": "failed", "test_b.py::test_x": "passed"}
