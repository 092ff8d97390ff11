import pytest
from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.errors import InputError
from easybuild.teststep.planning.sharding import FileWork, Shard, ShardAssignment

NAMES = st.text("abc", min_size=1, max_size=4)
FILES = st.dictionaries(
    NAMES,
    st.builds(FileWork, st.dictionaries(NAMES, st.floats(0, 1000)), st.sampled_from([0.0, 30.0]), st.booleans()),
    max_size=8,
)


@given(FILES, st.integers(1, 9), st.sets(NAMES))
def test_every_test_is_in_exactly_one_shard_whatever_the_order(files, count, untimed):
    assignment = ShardAssignment(files, count)
    backwards = {
        file: FileWork(dict(reversed(work.tests.items())), work.untimed_seconds, work.divisible)
        for file, work in reversed(files.items())
    }
    assert ShardAssignment(backwards, count).digest == assignment.digest
    for file, work in files.items():
        names = sorted({*work.tests, *untimed})
        shares = {shard: assignment.tests(shard, file, names) for shard in range(1, count + 1)}
        assert sorted(name for share in shares.values() for name in share) == names
        assert {shard for shard, share in shares.items() if share} <= set(assignment.shards_of[file])
        assert work.divisible or len(assignment.shards_of[file]) == 1


def test_shards_get_equal_time_though_one_file_dominates():
    files = {"huge": FileWork({f"t{n}": 1.0 + n % 7 for n in range(1000)})}
    files.update({f"small{n}": FileWork({"t": 10.0 + n}) for n in range(30)})
    assignment = ShardAssignment(files, 4)
    loads = [
        sum(
            work.tests[name] for file, work in files.items() for name in assignment.tests(shard, file, list(work.tests))
        )
        for shard in (1, 2, 3, 4)
    ]
    assert max(loads) < 1.05 * min(loads)


@pytest.mark.parametrize("typed", ["0/2", "3/2", "1", "a/b", "1/0", "1/5000"])
def test_bad_shards(typed):
    with pytest.raises(InputError, match="like 2/4"):
        Shard.parse(typed)
