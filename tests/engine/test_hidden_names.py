"""Tables whose first name is that of a catalog or a schema of DuckDB's own."""

import pytest

from mongosql import ProgrammingError


@pytest.mark.parametrize("first", ["temp", "memory", "main", "pg_catalog"])
def test_a_collection_with_such_a_name(connect, db, mode, first):
    db[f"{first}.t"].insert_many([{"_id": 1, "n": 5}, {"_id": 2, "n": 6}])
    db.t.insert_one({"_id": 1, "n": -1})
    con = connect(pushdown=mode, autocommit=True)
    con.execute(f"CREATE VIEW v AS FROM {first}.t; UPDATE {first}.t SET n = n * n WHERE n % 2 = 1")
    for sql in (
        f"SELECT {first}.t.n FROM {first.upper()}.t WHERE _id = 1",
        f'SELECT x.n FROM "{first}"."t" x JOIN t USING (_id), range(1)',
        "SELECT max(n) FROM v",
    ):
        assert con.execute(sql).fetchall() == [(25,)]
    with pytest.raises(ProgrammingError, match=f'no table "{first}.nothing"'):
        con.execute(f"FROM {first}.t, {first}.nothing")


def test_a_database_with_such_a_name(con, client):
    client.memory.hidden_names.insert_one({"_id": 7})
    try:
        assert con.execute("FROM memory.hidden_names").fetchall() == [(7,)]
    finally:
        client.drop_database("memory")


def test_the_profile(con, db):
    db.command("profile", 2)
    db.t.insert_one({})
    db.command("profile", 0)
    expected = db["system.profile"].count_documents({"op": "insert"})
    sql = "SELECT count(*) FROM system.profile WHERE op = 'insert'"
    assert con.execute(sql).fetchall() == [(expected,)] != [(0,)]
