"""Reads the code blocks of the manual's pages."""

import re

from harness import ROOT


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def joined(page, wanted):
    """All of a page's blocks in one language, as one text."""
    return "".join(text for language, text in blocks(page) if language == wanted)
