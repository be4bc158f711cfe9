"""Indexes on array elements, partial and TTL indexes, and SHOW CREATE TABLE."""

from datetime import datetime

import pytest
from bson import Decimal128, ObjectId
from odd_documents import SAMPLE, fill

import mongosql

DAY = datetime(2999, 1, 1)


@pytest.fixture
def t(db):
    db.t.insert_many(
        {
            "_id": n,
            "n": n,
            "state": "open" if n % 10 == 0 else "done",
            "seen": DAY,
            "gone": n % 2 == 1,
            "items": [{"sku": f"s{n}", "lots": [{"at": n}]}],
            "note": "x" if n % 3 else None,
        }
        for n in range(300)
    )
    return db.t


def used_indexes(db, con, sql):
    db.command("profile", 2)
    rows = con.execute(sql).fetchall()
    db.command("profile", 0)
    return rows, " ".join(each.get("planSummary", "") for each in db.system.profile.find())


def test_an_index_on_members_of_elements_is_used(t, db, con):
    con.execute(
        "CREATE UNIQUE INDEX by_sku ON t (items.SKU); CREATE INDEX ON t (items.lots.at DESC)"
    )
    assert t.index_information()["items.lots.at_-1"]["key"] == [("items.lots.at", -1)]
    rows, plans = used_indexes(db, con, "SELECT _id FROM t, unnest(items) u(i) WHERE i.sku = 's7'")
    assert (rows, "items.sku" in plans) == ([(7,)], True)
    with pytest.raises(mongosql.IntegrityError):
        con.execute("INSERT INTO t (_id, items) VALUES (-1, [{sku: 's7'}])")
    with pytest.raises(mongosql.ProgrammingError, match=r'no column "items\.skew"'):
        con.execute("CREATE INDEX ON t (items.skew)")


def test_a_member_outside_the_sample_and_in_a_mixed_field(db, connect):
    fill(db.t, {"items": {"a": 1}}, {"items": [{"rare": 1}]})
    connect(sample_size=SAMPLE).execute("CREATE INDEX ON t (items.rare)")
    assert "items.rare_1" in db.t.index_information()


@pytest.mark.parametrize(
    "condition",
    [
        "state = 'open'",
        "NOT gone AND t.n >= 200",
        "note IS NULL",
        "note IS NOT NULL",
        "n IN (1, 2) OR is_open(state)",
    ],
)
def test_a_partial_index_has_the_rows_of_its_condition(t, con, condition):
    con.execute("CREATE TEMP MACRO is_open(s) AS s = 'open'")
    con.execute(f"CREATE INDEX part ON t (seen) WHERE {condition}")
    expected = con.execute(f"SELECT _id FROM t WHERE {condition} ORDER BY 1").fetchall()
    assert sorted((each["_id"],) for each in t.find().hint("part")) == expected
    assert 0 < len(expected) < 300


def test_a_partial_index_serves_queries_and_is_unique_among_its_rows(t, db, con):
    con.execute("CREATE UNIQUE INDEX one_open ON t (n) WHERE state = ?", ["open"])
    rows, plans = used_indexes(db, con, "SELECT _id FROM t WHERE state = 'open' AND n = 20")
    assert (rows, "IXSCAN { n: 1 }" in plans) == ([(20,)], True)
    con.execute("INSERT INTO t (n, state) VALUES (20, 'done'), (NULL, 'open'), (NULL, 'open')")
    with pytest.raises(mongosql.IntegrityError):
        con.execute("INSERT INTO t (n, state) VALUES (20, 'open')")
    con.rollback()
    db.t.insert_one({"_id": -1, "n": "20", "state": "open"})
    sql = "SELECT _id FROM t WHERE state = 'open' AND n = 20 ORDER BY _id"
    assert con.execute(sql).fetchall() == [(-1,), (20,)]


@pytest.mark.parametrize(
    "condition", ["state <> 'open'", "n % 2 = 0", "seen > now()", "state LIKE '%e'", "true"]
)
def test_other_conditions_are_refused(t, con, condition):
    with pytest.raises(mongosql.NotSupportedError, match="partial index"):
        con.execute(f"CREATE INDEX ON t (n) WHERE {condition}")
    assert list(t.index_information()) == ["_id_"]


@pytest.mark.parametrize(
    "clauses",
    [
        "WITH (ttl = '2 days')",
        "WITH (expireAfterSeconds = 172800) WHERE gone",
        "WHERE gone WITH (ttl = INTERVAL 48 HOURS)",
    ],
)
def test_a_ttl(t, con, clauses):
    con.execute(f"CREATE INDEX expiry ON t (seen) {clauses}")
    index = t.index_information()["expiry"]
    assert (index["expireAfterSeconds"], "partialFilterExpression" in index) == (
        172_800,
        "WHERE" in clauses,
    )


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("(n) WITH (ttl = 5)", "BSON dates"),
        ("(seen, n) WITH (ttl = 5)", "one column"),
        ("(seen) WITH (ttl = -1)", "whole number"),
        ("(seen) WITH (ttl = 'soon')", "whole number"),
    ],
)
def test_a_ttl_that_would_not_work_is_refused(t, con, index, message):
    with pytest.raises(mongosql.ProgrammingError, match=message):
        con.execute(f"CREATE INDEX ON t {index}")


def shown(con, name):
    [(_, sql)] = con.execute(f"SHOW CREATE TABLE {name}").fetchall()
    return sql


@pytest.mark.parametrize(
    "mapping",
    [
        "",
        "CREATE MAPPING t (*, box.at TIMESTAMP EPOCH SECONDS)",
        "CREATE MAPPING t OPTIONS ('flatten' = 'maps')",
    ],
)
def test_the_shown_mapping_fixes_the_schema(db, con, mapping):
    box = {"at": 5, "day": DAY, "list": [{"p": Decimal128("1.50")}]}
    db.t.insert_many(
        [{"_id": ObjectId(), "a": 1, "A": "x", 'q"': 1, "v": v, "box": box} for v in (1, "x")]
    )
    if mapping:
        con.execute(mapping)
    before = [con.execute(sql).fetchall() for sql in ("DESCRIBE t", "FROM t")]
    con.execute(shown(con, "t"))
    db.t.update_many({}, {"$set": {"later": 1}})
    con.execute("ANALYZE t")
    assert [con.execute(sql).fetchall() for sql in ("DESCRIBE t", "FROM t")] == before


def test_the_shown_statement_makes_the_same_table_or_view(db, con, connect):
    con.execute(
        "CREATE TABLE t (id INTEGER GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, s VARCHAR NOT NULL DEFAULT 'x', box STRUCT(a DATE[]), n INTEGER UNIQUE)"
    )
    con.execute("CREATE VIEW v AS SELECT id FROM t")

    def state():
        return (
            con.execute("DESCRIBE t").fetchall(),
            db.t.options(),
            db.t.index_information(),
            con.execute("SHOW VIEWS").fetchall(),
        )

    before, statements = state(), [shown(connect(read_only=True), name) for name in "tv"]
    con.execute("DROP VIEW v; DROP TABLE t")
    con.execute(";".join(statements))
    assert state() == before
    with pytest.raises(mongosql.ProgrammingError, match='did you mean "t"'):
        shown(con, "tt")
