import pytest
from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.errors import InputError
from easybuild.teststep.units import format_duration, parse_duration, parse_megabytes


@pytest.mark.parametrize(
    ("typed", "seconds"),
    {"90s": 90, "45m": 2700, "1h30m": 5400, "1.5h": 5400, "1d": 86400, "01:30:00": 5400, "90": 90, "10:00": 600,
     "2-12": 216000, "1-00:30": 88200, " 1H 30 min ": 5400, "2 hours": 7200}.items(),
)  # fmt: skip
def test_durations(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize(
    "typed", ["", "0", "0s", "-5", "1x", "m", "1h30", "30m1h", "1,5h", "nan", "inf", "1e3", "1:99", "5ms"]
)
def test_what_is_no_duration(typed):
    with pytest.raises(InputError, match="duration"):
        parse_duration(typed)


@given(st.integers(0, 30), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_every_spelling_means_the_same(days, hours, minutes, seconds):
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    spellings = [f"{days}d{hours}h{minutes}m{seconds}s", f"{days}-{hours:02}:{minutes:02}:{seconds:02}"]
    spellings += [f"{days * 24 + hours}:{minutes:02}:{seconds:02}", f"{total // 60}:{seconds:02}", str(total)]
    assert {parse_duration(typed) for typed in spellings} == {total}
    assert 0 <= total - parse_duration(format_duration(total)) < 60


@given(st.text("0123456789.:-dhms é", max_size=12))
def test_any_text_is_a_positive_time_or_a_clear_error(typed):
    try:
        seconds = parse_duration(typed)
    except InputError as error:
        assert typed in str(error)
    else:
        assert 0 < seconds < float("inf")


def test_memory_needs_a_unit():
    assert [parse_megabytes(typed) for typed in ("500M", "1.5 GiB", "8gb")] == [500, 1536, 8192]
    with pytest.raises(InputError, match="unit"):
        parse_megabytes("8")
