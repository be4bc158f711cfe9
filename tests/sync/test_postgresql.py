"""What is particular to PostgreSQL as a target."""

from datetime import datetime

import pytest
from bson import DatetimeMS, Decimal128
from warehouse import Warehouse, source

import mongosql

pytestmark = [pytest.mark.snapshots, pytest.mark.slow]


@pytest.fixture
def pg(request, db):
    db.t.insert_many(
        {"_id": n, "n": n, "price": Decimal128("1.5"), "box": {"a": 1}} for n in (1, 2)
    )
    return Warehouse("postgresql", request)


def test_views_indexes_and_grants_survive_drift(pg, db, sync_all):
    sync_all(pg)
    assert pg.types("t")["box"] == "jsonb"
    s, reader, other = pg.schema, f"reader_{db.name}", f"other_{db.name}"
    pg.run(f"""
        CREATE ROLE {reader}; CREATE ROLE {other}; CREATE INDEX mine ON {s}.t (n);
        CREATE VIEW {s}."50% off" WITH (security_barrier) AS SELECT _id, n, price / 2 AS half FROM {s}.t;
        CREATE VIEW {s}.above AS SELECT _id, n FROM {s}."50% off" WHERE n::text LIKE '%';
        CREATE MATERIALIZED VIEW {s}.kept AS SELECT n FROM {s}.above; CREATE INDEX ON {s}.kept (n);
        GRANT SELECT ON {s}.t, {s}."50% off" TO {reader}; GRANT SELECT (n) ON {s}.above TO {reader};
        COMMENT ON VIEW {s}.above IS 'it''s'; COMMENT ON COLUMN {s}.above.n IS 'a count';
        ALTER VIEW {s}.above OWNER TO {other}; GRANT SELECT ON {s}."50% off" TO {other};
        ALTER DEFAULT PRIVILEGES IN SCHEMA {s} GRANT SELECT ON TABLES TO PUBLIC
    """)
    described = f"""
        SELECT relname, relkind, relowner, reloptions, obj_description(oid), col_description(oid, 2),
            ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
            ARRAY(SELECT attacl::text FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
        FROM pg_class c WHERE relnamespace = '{s}'::regnamespace ORDER BY 1
    """
    before = pg.run(described)
    for change, rows in [({"price": Decimal128("9.55")}, 1), ({"n": 0.5}, 1), ({"n": "many"}, 2)]:
        db.t.update_one({"_id": 1}, {"$set": change})
        assert sync_all(pg).rows == rows
        assert pg.tables() == source(db)
        assert pg.run(described) == before
    assert sorted(pg.run(f"SELECT n FROM {s}.kept")) == [("2",), ("many",)]


def test_a_view_that_cannot_take_the_new_type_is_named_and_kept(pg, db, sync_all):
    sync_all(pg)
    pg.run(f"CREATE VIEW {pg.schema}.total AS SELECT sum(n) FROM {pg.schema}.t")
    db.t.update_one({}, {"$set": {"n": "many"}})
    with pytest.raises(mongosql.ProgrammingError, match=r"view \w+\.total cannot be made again"):
        sync_all(pg)
    assert pg.run(f"SELECT * FROM {pg.schema}.total") == [(3,)]


@pytest.mark.parametrize("field", ["note", "box.list.1"])
def test_a_nul_is_named_or_replaced(pg, db, sync_all, field):
    db.t.update_many({}, {"$set": {"note": r"\u0000", "box.list": [r"\u0000", "\\"]}})
    sync_all(pg)
    db.t.update_one({"_id": 2}, {"$set": {field: "\\\0b"}})
    with pytest.raises(
        mongosql.DataError, match=rf'"{field}" of the document with _id .?2.*--replace-nul'
    ):
        sync_all(pg)
    sync_all(pg, replace_nul='"')
    db.t.update_one({"_id": 2}, {"$set": {field: '\\"b'}})
    assert pg.tables() == source(db)


def test_a_nul_in_a_join_value_is_no_fault(pg, db, con):
    db.a.insert_one({"_id": 1, "code": "x\0"})
    db.b.insert_one({"_id": 1, "code": "x\0", "v": 1})
    sql = "SELECT a._id, v FROM a JOIN b USING (code)"
    for rows in ([(1, 1)], []):
        con.sync(sql, into=pg.into, table=f"{pg.schema}.joined", key="_id", once=True)
        assert pg.run(f"SELECT * FROM {pg.schema}.joined") == rows
        db.b.delete_many({})


def test_a_json_column_of_an_earlier_release_stays_and_takes_a_nul(pg, db, sync_all):
    sync_all(pg)
    pg.run(f"ALTER TABLE {pg.schema}.t ALTER box TYPE json")
    db.t.update_one({"_id": 1}, {"$set": {"box.b": "\0"}})
    sync_all(pg)
    assert (pg.types("t")["box"], pg.tables()) == ("json", source(db))


def test_odd_values_and_long_names(pg, db, sync_all):
    long = "é" * 40
    values = {
        "empty": "",
        "text": '\\.\n"\r,\\N',
        "bytes": b"\0\\",
        "inf": float("-inf"),
        "at": datetime(1, 1, 2, 3),
    }
    db[long].insert_one(
        {"_id": 1, **values, long + "a": 1, long + "b": 2, "bc": DatetimeMS(-(10**14))}
    )
    sync_all(pg, long)
    db[long].update_one({}, {"$set": {long + "a": 3}})
    assert sync_all(pg, long).rows == 1
    [(name,)] = pg.run(
        f"SELECT tablename FROM pg_tables WHERE schemaname = '{pg.schema}' AND tablename LIKE 'é%'"
    )
    table = f'{pg.schema}."{name}"'
    assert pg.run(f"SELECT bc::text FROM {table}") == [("1200-02-15 14:13:20 BC",)]
    pg.run(f"ALTER TABLE {table} DROP bc")
    assert pg.run(f"SELECT * FROM {table}") == [(1, *values.values(), 3, 2)]
