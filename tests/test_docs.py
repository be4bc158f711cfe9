"""The manual's examples run on the demo shop, and its links lead somewhere."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from paths import ROOT

import mongosql
from mongosql import demo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITHOUT_OTHER_TOOLS = [page for page in PAGES if page.name != "recipes.md"]  # See test_recipes.py.
# Those that install the project or run its tests, and the server that never ends with its clients.
NOT_RUN = re.compile(r"\.venv/|\.bench/|tests/|mongosql serve|mysqldump")


def examples(page):
    found = re.findall(r"^```(python|sql|sh)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(language, code) for language, code in found if not NOT_RUN.search(code)]


@pytest.fixture(scope="module")
def shop():
    with demo.server() as uri:
        yield uri


@pytest.mark.parametrize(
    "page", [*filter(examples, WITHOUT_OTHER_TOOLS)], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore::mongosql.Warning")  # Some examples show one.
def test_the_examples_of_a_page(page, shop, tmp_path, request):
    if page.name == "sharing.md":
        request.getfixturevalue("lease_table")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in examples(page):
        for written, here in {
            "mongodb://localhost/shop": f"'{shop}'" if language == "sh" else shop,
            "mongosql://localhost/shop": shop.replace("mongodb", "mongosql", 1),
            '"tcp://scheduler:8786"': "n_workers=1, dashboard_address=None, host='127.0.0.1'",
            "s3://lake/": "",
        }.items():
            code = code.replace(written, here)
        if language == "sql":
            with contextlib.chdir(tmp_path), mongosql.connect(shop) as con:
                con.execute(code)
            continue
        done = subprocess.run(
            ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, "XDG_CONFIG_HOME": str(tmp_path)},
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_fixture_of_the_guide_isolates_its_tests(shop, tmp_path):
    [code] = (code for _, code in examples(ROOT / "docs/applications.md") if "pytest" in code)
    code = code.replace("mongodb://localhost/shop", shop)
    code = code.replace("mongosql://localhost/shop", shop.replace("mongodb", "mongosql", 1))
    (tmp_path / "test_guide.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_guide.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
