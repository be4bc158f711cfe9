import math
from dataclasses import dataclass
from datetime import datetime

import pytest

from mongosql import ProgrammingError


@dataclass
class Item:
    _id: int
    name: str = "none"


def test_row_factories(connect, db):
    db.t.insert_one({"_id": 1, "name": "a"})
    con = connect(row_factory=dict)
    assert con.execute("FROM t").fetchall() == [{"_id": 1, "name": "a"}]
    assert list(con.cursor(Item).execute("SELECT name, _id FROM t")) == [Item(1, "a")]
    assert con.cursor(tuple).execute("FROM t").fetchone() == (1, "a")
    with pytest.raises(ProgrammingError, match="do not fit Item"):
        con.cursor(Item).execute("SELECT name FROM t").fetchone()
    with pytest.raises(ProgrammingError, match="two columns"):
        con.execute("SELECT 1 a, 2 a").fetchone()


@pytest.mark.parametrize("order", ["_id", "x DESC, _id", "s, d DESC, _id DESC"])
def test_new_connections_continue_through_every_row(connect, db, order):
    xs, texts = [0.1, None, math.nan, 0.1 + 0.2, -math.inf], ["a", None, "'; --", ""]
    db.t.insert_many(
        {"_id": n, "x": xs[n % 5], "s": texts[n % 4], "d": datetime(2024, 1, 1 + n % 3)}
        for n in range(31)
    )
    db.t.create_index("x")
    sql, connections, seen, token = "FROM t WHERE _id > ?", [connect(), connect()], [], None
    for turn in range(5):
        page = connections[turn % 2].page(sql, [0], order_by=order, size=6, after=token)
        seen, token = seen + [row[0] for row in page.rows], page.token
    assert token is None
    assert seen == [row[0] for row in connections[0].execute(f"{sql} ORDER BY {order}", [0])]
    assert [column.name for column in page.description] == ["_id", "x", "s", "d"]


def test_a_late_page_reads_only_its_rows(con, db):
    db.t.insert_many({"_id": n, "k": n // 2} for n in range(6000))
    db.t.create_index("k")
    token = con.page("FROM t", order_by=["k", "_id"], size=5000).token
    db.command("profile", 2)
    assert con.page("FROM t", order_by=["k", "_id"], size=10, after=token).rows[0] == (5000, 2500)
    db.command("profile", 0)
    reads = db.system.profile.find({"ns": f"{db.name}.t", "keysExamined": {"$exists": True}})
    assert 10 <= sum(read["keysExamined"] for read in reads) < 200


def test_paging_refuses(con, db):
    db.t.insert_many({"_id": n, "k": 1} for n in range(3))
    token = con.page("FROM t", order_by="_id", size=1).token
    for arguments, message in [
        ({"order_by": "k"}, "add a unique column"),
        ({"order_by": "_id DESC", "after": token}, "another query"),
        ({"order_by": "_id", "after": token[:-9]}, "damaged"),
        ({"order_by": "_id; DROP TABLE t"}, "Syntax error"),
    ]:
        with pytest.raises(ProgrammingError, match=message):
            con.page("FROM t", size=1, **arguments)
