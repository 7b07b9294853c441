"""Hostile text, after the parsers that will read each format."""

from html.parser import HTMLParser

import cmarkgfm
import junitparser
import pytest
from markdown_it import MarkdownIt

OUR_ELEMENTS = {
    "h2",
    "h3",
    "p",
    "strong",
    "ul",
    "li",
    "code",
    "pre",
    "details",
    "summary",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}
AS_WRITTEN = (
    "<script>document.title='run'</script> <img src=x onerror=alert(1)> </svg></td> | a \\| b `c` ``` **d** _e_"
)

PARSERS = {
    # GitHub's own, with raw HTML let through, so that none of its filters can hide a fault.
    "cmark-gfm": lambda text: cmarkgfm.markdown_to_html_with_extensions(
        text, options=cmarkgfm.Options.CMARK_OPT_UNSAFE, extensions=["table", "autolink", "strikethrough"]
    ),
    "markdown-it": MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
}


class Rendered(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.outside_code, self.code_depth = set(), "", "", 0
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.add(tag)
        self.code_depth += tag == "code"

    def handle_endtag(self, tag):
        self.code_depth -= tag == "code"

    def handle_data(self, data):
        self.text += data
        self.outside_code += "" if self.code_depth else data


@pytest.mark.parametrize("parser", PARSERS)
@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_markdown_shows_hostile_text_as_written(ledger, hostile, parser, flags):
    page = Rendered(PARSERS[parser](ledger(*hostile, *flags, "--format", "markdown", code=1)))
    assert page.elements <= OUR_ELEMENTS
    assert AS_WRITTEN in page.text
    assert "@someone" not in page.outside_code


def test_junit_parses_and_counts_the_failure(ledger, hostile):
    (suite,) = junitparser.JUnitXml.fromstring(ledger(*hostile, "--format", "junit", code=1).encode())
    failures = [result for case in suite for result in case.result if isinstance(result, junitparser.Failure)]
    assert len(failures) == suite.failures >= 1
    assert "<script>" in failures[0].text
