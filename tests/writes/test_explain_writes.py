"""EXPLAIN shows how a write would run, and writes nothing."""

import json

import pytest

import mongosql

ADVICE = "CREATE INDEX ON t (email)"
PUSHED = "UPDATE t SET n = 1 WHERE email = 'u7'"
WRITES = {
    PUSHED: ['command: {"update": "t"', '"$set": {"n": 1}', ADVICE],
    "DELETE FROM t WHERE email = 'u7'": ['command: {"delete": "t"', ADVICE],
    "TRUNCATE t": ['"q": {}'],
    "UPDATE t SET l[1] = hash(n) % 5 WHERE email = 'u7'": ["by its _id", ADVICE],
    "INSERT INTO t (n, email) VALUES (1, DEFAULT), (2, 'a')": ["inserted"],
    "INSERT INTO t (_id) VALUES (1) ON CONFLICT DO NOTHING": ["looked up by _id"],
    "WITH v AS (FROM t WHERE email = 'u7') INSERT INTO t (n) SELECT n FROM v": [ADVICE],
    "MERGE INTO t USING (VALUES ('u7')) s(email) USING (email) WHEN MATCHED THEN DELETE"
    " WHEN NOT MATCHED THEN INSERT BY NAME": ["THEN DELETE", "THEN INSERT", ADVICE],
    "UPDATE kept SET n = 1 FROM t WHERE t.email = 'u7'": ["update kept", ADVICE],
}


def test_each_write_is_explained_on_a_read_only_connection(connect, db):
    documents = [{"_id": n, "email": f"u{n}", "n": 0, "l": [0]} for n in range(20_000)]
    db.t.insert_many(documents)
    con = connect(read_only=True)
    con.execute("CREATE TEMP TABLE kept AS SELECT 0 AS n")
    for sql, parts in WRITES.items():
        rows = con.execute(f"EXPLAIN {sql}").fetchall()
        text = "\n".join(cell for row in rows for cell in row)
        assert [part for part in parts if part not in text] == [], text
    [(_, plan)] = con.execute(f"EXPLAIN (FORMAT JSON) {PUSHED}").fetchall()
    assert json.loads(plan)["write"]["command"]["updates"][0]["u"] == {"$set": {"n": 1}}
    assert con.execute("FROM kept").fetchall() == [(0,)]
    assert list(db.t.find()) == documents


def test_explaining_a_write_does_not_let_it_run(connect, db):
    db.t.insert_one({"_id": 1, "n": 0})
    sql = "UPDATE t SET n = $1 WHERE _id = $2"
    reader = connect(read_only=True, autocommit=True)
    reader.execute(f"EXPLAIN {sql}", [1, 1])
    with pytest.raises(mongosql.ProgrammingError, match="read-only"):
        reader.execute(sql, [1, 1])
    writer = connect(autocommit=True)
    for _ in range(3):
        assert writer.execute(f"EXPLAIN {sql}", [1, 1]).fetchall()
    with pytest.raises(mongosql.NotSupportedError, match="ANALYZE"):
        writer.execute(f"EXPLAIN ANALYZE {sql}", [1, 1])
    assert db.t.find_one()["n"] == 0
