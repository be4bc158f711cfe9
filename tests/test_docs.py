"""The manual's examples run on the demo shop, and its links lead somewhere."""

import contextlib
import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from manual import DOCS, PATH, README, blocks_in, cells, code_blocks
from paths import ROOT

import mongosql
from mongosql import demo
from mongosql.cli.main import main

PAGES = [README, *sorted(DOCS.rglob("*.md"))]
WITH_OWN_TESTS = [README, DOCS / "tutorial.md", DOCS / "guides/recipes.md"]
# Those that install the project or run its tests, and the server that never ends with its clients.
NOT_RUN = re.compile(r"\.venv/|\.ci/|\.bench/|tests/|mongosql serve|mysqldump")


def examples(page):
    return [
        (language, code)
        for language, code in code_blocks(page)
        if language in ("python", "sql", "sh") and not NOT_RUN.search(code)
    ]


def page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def shop():
    with demo.server() as uri:
        yield uri


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page not in WITH_OWN_TESTS], ids=page_id
)
@pytest.mark.filterwarnings("ignore::mongosql.Warning")  # Some examples show one.
@pytest.mark.mostly_slow
def test_the_examples_of_a_page(page, shop, tmp_path, request):
    if page.name == "sharing.md":
        request.getfixturevalue("lease_table")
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
            env={**os.environ, "PATH": PATH, "XDG_CONFIG_HOME": str(tmp_path)},
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_fixture_of_the_guide_isolates_its_tests(shop, tmp_path):
    [code] = (code for _, code in examples(DOCS / "guides/applications.md") if "pytest" in code)
    code = code.replace("mongodb://localhost/shop", shop)
    code = code.replace("mongosql://localhost/shop", shop.replace("mongodb", "mongosql", 1))
    (tmp_path / "test_guide.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_guide.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_the_guide_shows_the_plan_of_its_query(shop):
    page = DOCS / "guides/slow-queries.md"
    [sql] = blocks_in("sql", page)
    [shown] = blocks_in("text", page)
    with mongosql.connect(shop) as con:
        assert "".join(f"{step}\n{plan}\n" for step, plan in con.execute(sql)) == shown


def test_the_readme_shows_what_its_query_prints(uri, db):
    [documents] = blocks_in("json", README)
    [sql] = blocks_in("sql", README)
    [shown] = blocks_in("text", README)
    db.events.insert_many(map(json.loads, documents.splitlines()))
    command = ["query", uri, "--database", db.name, "--format", "table"]

    printed = CliRunner().invoke(main, [*command, sql])
    assert cells(printed.output)[:2] == cells(shown)

    unfiltered = CliRunner().invoke(main, [*command, "SELECT sum(payload.value) FROM events"])
    assert unfiltered.exit_code == 1
    assert '"payload.value"' in unfiltered.output
    assert any(str(event["_id"]) in unfiltered.output for event in db.events.find())


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_the_links_of_a_page(page):
    """The anchors are those of a git host. `mkdocs build --strict` checks those of the site."""
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
