"""Whatever the text is, GitHub's parser shows it unchanged and acts on none of it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from easybuild.teststep.reports import markdown
from test.support.markdown import Page

PIECES = [
    *"\\`*_~<>[]()|&@#$:!-+=.1aé \n",
    *["```", "<!--", "-->", "&amp;", "www.a.org", "http://a.org", "a@b.org", ":x:", "GH-1", "1.", "__"],
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


def check(source, words, tags):
    page = Page(source)
    assert page.active == []
    assert set(page.tags) - {"code"} == tags
    assert words is None or page.text.split() == words


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TEXTS)
def test_text_stays_text(text):
    words = text.split()
    check(f"- {markdown.escape(text)}", words, {"ul", "li"})
    check(f"- {markdown.format_code(text)}", words, {"ul", "li"})
    check(f"- {markdown.escape_around_code(text)}", None, {"ul", "li"})
    check(f"{markdown.format_block(text)}\n\nend", [*words, "end"], {"pre", "p"})
    check(f"| {markdown.escape_cell(text)} | end |\n|---|---|", [*words, "end"], {"table", "thead", "tr", "th"})


def test_ordinary_text_is_unchanged():
    text = "list my_list.yml, verdict failed (2 passed, 1 failed; a time limit: 10%)"
    assert markdown.escape(text) == text


def test_control_characters_and_undecodable_bytes_are_escaped():
    assert markdown.escape("a\x1b[0m \udce9") == r"`a\x1b[0m` `\udce9`"
