"""The tutorial's steps, taken from its page, lead to a chart of the demo and of a reader's data."""

import ast
import contextlib
import csv
import json
import os
import re
import subprocess
from collections import Counter

import pytest
from manual import DOCS, PATH, blocks_in, cells
from paths import ROOT

PAGE = DOCS / "tutorial.md"
INSTALL, CONNECT, *STEPS = blocks_in("sh", PAGE)
PRINT_BARS = """
labels = [label.get_text() for label in axes.get_xticklabels()]
print(list(zip(labels, [int(bar.get_height()) for bar in axes.patches])))
"""

COUNTRIES = ["Peru"] * 4 + ["Ghana"] * 7 + ["Nepal"] * 2
BOOKS = [
    {"label": f"Book {number}", "publisher": {"country": country}}  # The query has this alias too.
    for number, country in enumerate(COUNTRIES)
]


def shell(script, folder, path):
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        input="",
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def save_programs(folder):
    for code in blocks_in("python", PAGE):
        name = re.match(r"# (\S+)\n", code)[1]
        (folder / name).write_text(code)
    with (folder / "chart.py").open("a") as chart:
        chart.write(PRINT_BARS)


@contextlib.contextmanager
def second_terminal(folder, path):
    """Runs server.py until the block ends, and gives the line that the reader is to paste."""
    with subprocess.Popen(
        ["python", "server.py"],
        cwd=folder,
        env={**os.environ, "PATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield server.stdout.readline()
        finally:
            server.communicate("\n", timeout=60)
    assert server.returncode == 0


def check_chart_of_own_file(pasted, folder, path):
    """Follows the steps with the reader's collection and field in place of the demo's."""
    (folder / "books.json").write_text(json.dumps(BOOKS))
    load = re.search(r"`(mongosql import .*?)`", PAGE.read_text())[1]
    steps = "".join(STEPS)
    steps = steps.replace("=customers", "=books")
    steps = steps.replace("=address.city", "=publisher.country")

    output = shell(f"{CONNECT}{pasted}{load}\n{steps}", folder, path)

    assert ast.literal_eval(output.splitlines()[-1]) == Counter(COUNTRIES).most_common()
    assert (folder / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_steps_after_the_installation(tmp_path):
    save_programs(tmp_path)
    with second_terminal(tmp_path, PATH) as pasted:
        check_chart_of_own_file(pasted, tmp_path, PATH)


@pytest.mark.slow
def test_the_whole_tutorial_from_an_empty_folder(tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    folder = tmp_path / "empty"
    folder.mkdir()
    install = INSTALL.replace("/path/to/mongosql", str(clone))
    activated = shell(f'{install}echo "$PATH"', folder, PATH).splitlines()[-1]
    assert shell("command -v mongosql", folder, activated).startswith(str(folder))

    save_programs(folder)
    with second_terminal(folder, activated) as pasted:
        output = shell("".join([CONNECT, pasted, *STEPS]), folder, activated)
        check_chart_of_own_file(pasted, folder, activated)

    printed = list(csv.reader(output.splitlines()))  # A pipe gets CSV in place of a table.
    for table in blocks_in("text", PAGE):
        shown = cells(table)
        start = printed.index(shown[0])
        assert printed[start : start + len(shown)] == shown
