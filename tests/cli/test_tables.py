"""How results look on a terminal."""

import io
import re

from rich.cells import cell_len
from rich.console import Console

from mongosql.cli.tables import show
from mongosql.dbapi.connection import session_of


def shown(con, sql, width, terminal=True):
    session, out = session_of(con), io.StringIO()
    result = session.execute(sql)
    console = Console(file=out, width=width, height=25, force_terminal=terminal, color_system=None)
    show(console, session.rows(result), result.rowcount)
    return out.getvalue().splitlines()


def fields(lines):
    return [tuple(re.split(r"  +", line, maxsplit=1)) for line in lines]


def test_a_wide_result_is_shown_a_field_to_a_line(con, db):
    post = {
        "_id": 1,
        "text": "[b]x\x1b[2J\ny",
        "place": None,
        "geo": {"x": 1},
        "ids": list(range(15)),
    }
    post |= {
        "user": {"name": "n" * 30, "a b": {"c": True}},
        "urls": [{"u": "u" * 20}, {"u": "v" * 20}],
    }
    db.posts.insert_many([post, {"_id": 2}])
    lines = shown(con, "FROM posts ORDER BY _id", 80)
    assert lines[0].startswith("Row 1 ─")
    assert fields(lines[1:11]) == [
        ("_id", "1"),
        ("text", "[b]x\\x1b[2J"),
        ("", "y"),
        ("place", "NULL"),
        ("geo", "{'x': 1}"),
        ("ids", str(list(range(15)))),
        ("user.name", "n" * 30),
        ('user."a b"', "{'c': True}"),
        ("urls[1]", f"{{'u': '{'u' * 20}'}}"),
        ("urls[2]", f"{{'u': '{'v' * 20}'}}"),
    ]
    assert lines[11].startswith("Row 2 ─")
    assert lines[-1] == "2 rows"
    assert shown(con, "FROM posts LIMIT 0", 30)[0].startswith("_id, text, place")


def test_a_table_is_kept_exactly_as_long_as_it_fits(con):
    sql = "SELECT '日本語' AS a, repeat('x', 30) AS b, 5 AS number"
    table = shown(con, sql, 200)
    width = cell_len(table[0])
    assert shown(con, sql, width) == table
    assert fields(shown(con, sql, width - 1)[1:4]) == [
        ("a", "日本語"),
        ("b", "x" * 30),
        ("number", "5"),
    ]


def test_pipes_keep_their_table(con, run):
    sql = "SELECT repeat('x', 300) AS a, 1 AS b"
    assert shown(con, sql, 80, terminal=False)[0].split() == ["a", "b"]
    assert run("query", sql, "--format", "table").stdout.splitlines()[2].split() == ["x" * 300, "1"]


def test_describe_stays_a_table_and_points_to_nested(con, db):
    db.t.insert_one({"d": {f"member{n}": n for n in range(20)}})
    lines = shown(con, "DESCRIBE t", 80)
    assert lines[0].split()[:2] == ["column_name", "column_type"]
    assert "DESCRIBE NESTED" in lines[-2]
    assert "DESCRIBE NESTED" not in "".join(shown(con, "DESCRIBE NESTED t", 80))
