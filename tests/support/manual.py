"""Reads the examples on the manual's pages, and the results that are shown beside them."""

import os
import re
import sys
from pathlib import Path

from paths import ROOT

README = ROOT / "README.md"
DOCS = ROOT / "docs"
# For examples that run `mongosql` or `python`.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def code_blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def blocks_in(language, page):
    return [code for name, code in code_blocks(page) if name == language]


def cells(table):
    """The rows of a table as the command line prints it on a terminal, with the header first."""
    lines = [line.strip() for line in table.splitlines() if "─" not in line]
    return [re.split(r" {2,}", line) for line in lines]
