"""Reads the code blocks of the manual's pages."""

import re

from harness import ROOT


def blocks_in(markdown):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", markdown, re.DOTALL | re.MULTILINE)


def blocks(page):
    return blocks_in((ROOT / page).read_text())


def joined(page, wanted):
    """All of a page's blocks in one language, as one text."""
    return "".join(text for language, text in blocks(page) if language == wanted)
