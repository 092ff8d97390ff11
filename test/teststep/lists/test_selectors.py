"""The indexed search finds just what trying every selector on every test would."""

from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.lists.selectors import Selector, SelectorSet, find_unmatched

WORDS = st.text("ab.", min_size=1, max_size=4)
PATTERNS = st.text("aab.*?", min_size=1, max_size=5)
TESTS = st.tuples(st.sampled_from(["a", "ab", "b/a"]), WORDS, WORDS, st.sampled_from(["", "[a]", "[b.a]"]))
SELECTORS = st.builds(
    lambda file, parts: Selector.parse("::".join([file, *parts])),
    st.sampled_from(["*", "a*", "a", "?b", "b/a"]),
    st.lists(PATTERNS, max_size=2),
)


def covers(selector, file, owner, function, parameters):
    forms = [f"{owner}::{function}{parameters}", f"{owner}::{function}", owner]
    forms += [] if "::" in selector.name else [function, function + parameters]
    return fnmatchcase(file, selector.file) and any(fnmatchcase(form, selector.name or "*") for form in forms)


def name_of(test):
    return f"{test[1]}::{test[2]}{test[3]}"


@given(st.lists(SELECTORS, min_size=8, max_size=40), st.lists(TESTS, min_size=1, max_size=10))
def test_the_index_misses_and_adds_nothing(selectors, tests):
    index = SelectorSet(selectors)
    for test in tests:
        found = index.match_test(index.files.matching(f"{test[0]}.py"), name_of(test))
        assert set(found) == {selector for selector in selectors if covers(selector, *test)}
    given = [(index.files.matching(f"{test[0]}.py"), [name_of(test)]) for test in tests]
    assert find_unmatched(selectors, given) == {each for each in selectors if not any(covers(each, *t) for t in tests)}
