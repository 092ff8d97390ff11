"""Reads Markdown with GitHub's own parser."""

import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

# What GitHub turns into mentions, references, emoji and formulas afterwards, unless it is in code.
_ACTIVE = re.compile(r"@\w|#\d|GH-\d|:[\w+-]+:|\$")


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.active, self._is_code = [], "", [], False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._is_code = tag == "code"
        if tag in ("a", "img"):
            self.active.append(tag)

    def handle_endtag(self, tag):
        self._is_code = False

    def handle_comment(self, text):
        self.active.append(text)

    def handle_data(self, text):
        self.text += text
        if not self._is_code:
            self.active += _ACTIVE.findall(text)
