"""ALTER TABLE ... ALTER COLUMN, compared with DuckDB and with a table that was created that way."""

import duckdb
import pytest
from bson import ObjectId
from odd_documents import fill
from servers import failing

import mongosql
from mongosql import (
    DataError,
    IntegrityError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
)

TABLE = """
CREATE TABLE t (k INTEGER PRIMARY KEY, a VARCHAR NOT NULL UNIQUE, n INTEGER, d DECIMAL(9, 2));
INSERT INTO t VALUES (1, 'x', 40000, 1.25), (2, 'y', NULL, 2)
"""


@pytest.fixture
def con(sampling):
    return sampling()


def definition(collection):
    catalog = collection.database["_mongosql_catalog"]
    columns = catalog.find_one(collection.name)["columns"]
    return collection.options()["validator"], collection.index_information(), columns


def test_statements_succeed_and_fail_as_in_duckdb(con):
    script = """CREATE TABLE t (n INTEGER, d DECIMAL(9, 2), s VARCHAR);
    INSERT INTO t VALUES (NULL, 1.25, 'a'); ALTER TABLE t ALTER n SET NOT NULL; UPDATE t SET n = 1;
    ALTER TABLE t ALTER COLUMN N SET NOT NULL; INSERT INTO t (s) VALUES ('b');
    ALTER TABLE t ALTER n SET DEFAULT 2 + 3; INSERT INTO t (s) VALUES ('c');
    INSERT INTO t (n) VALUES (3000000000); ALTER TABLE t ALTER n TYPE BIGINT;
    INSERT INTO t (n) VALUES (4000000000); ALTER TABLE t ALTER n TYPE INTEGER;
    ALTER TABLE t ALTER d SET DATA TYPE DECIMAL(12, 4); ALTER TABLE t ALTER s TYPE VARCHAR(9);
    ALTER TABLE t ALTER n DROP DEFAULT; ALTER TABLE t ALTER n DROP NOT NULL;
    INSERT INTO t (d) VALUES (0.0001)"""

    def outcomes(database):
        for sql in script.split(";"):
            try:
                database.execute(sql)
            except (duckdb.Error, mongosql.Error):
                yield sql
        yield repr(database.execute("FROM t ORDER BY ALL").fetchall())

    with duckdb.connect() as duck:
        assert list(outcomes(con)) == list(outcomes(duck))


def test_the_table_is_as_if_it_had_been_created_so(con, db):
    con.execute(f"""{TABLE}; ALTER TABLE t ALTER a DROP NOT NULL; ALTER TABLE t ALTER k TYPE BIGINT;
    ALTER TABLE t ALTER d SET NOT NULL; ALTER TABLE t ALTER n TYPE UINTEGER;
    CREATE TABLE u (k BIGINT PRIMARY KEY, a VARCHAR UNIQUE, n UINTEGER, d DECIMAL(9, 2) NOT NULL)""")
    assert definition(db.t) == definition(db.u)
    assert con.execute("INSERT INTO t (k, d) VALUES (3, 0), (4, 0)").rowcount == 2


def test_copied_types_stay_allowed(con, db):
    db.source.insert_one({"ref": ObjectId()})
    con.execute("CREATE TABLE t AS FROM source; ALTER TABLE t ALTER ref SET NOT NULL")
    db.t.insert_one({"ref": ObjectId()})
    with pytest.raises(IntegrityError):
        con.execute("UPDATE t SET ref = NULL")


def test_the_checks_ignore_the_connections_options(connect):
    """Every connection will use the default, so it must be valid without this one's options."""
    con = connect(external_access=True)
    con.execute(f"{TABLE}; SET old_implicit_casting = true")
    assert con.execute("SELECT length(55)").fetchall() == [(2,)]
    with pytest.raises(ProgrammingError, match="length"):
        con.execute("ALTER TABLE t ALTER n SET DEFAULT length(55)")


def test_refusals_and_failures_change_nothing(con, client, db):
    con.execute(TABLE)
    db.plain.insert_one({"a": 1})
    before = definition(db.t)
    for change, error, message in [
        ("t ALTER n SET NOT NULL", IntegrityError, "has NULLs"),
        ("t ALTER k DROP NOT NULL", ProgrammingError, "is a key"),
        ("t ALTER n TYPE SMALLINT", DataError, "does not fit SMALLINT"),
        ("t ALTER d TYPE DECIMAL(9, 1)", DataError, "does not fit DECIMAL"),
        ("t ALTER n TYPE VARCHAR", NotSupportedError, "Add a new column"),
        ("t ALTER n TYPE BIGINT USING n + 1", NotSupportedError, "Add a new column"),
        ("t ALTER n SET DEFAULT 'x'", DataError, "'x'"),
        ("t ALTER n SET DEFAULT (SELECT 1)", ProgrammingError, "subquery"),
        ("t ALTER nope DROP DEFAULT", ProgrammingError, 'no column "nope"'),
        ("plain ALTER a SET NOT NULL", NotSupportedError, "CREATE MAPPING"),
    ]:
        with pytest.raises(error, match=message):
            con.execute(f"ALTER TABLE {change}")
        assert definition(db.t) == before, change
    for step in ["dropIndexes", "createIndexes", "collMod", "update"]:
        with failing(client, [step], 1, errorCode=14031), pytest.raises(OperationalError):
            con.execute("ALTER TABLE t ALTER a DROP NOT NULL")
        assert definition(db.t) == before, step


def test_a_null_outside_the_sample_is_found(con, db):
    fill(db.t, {"a": 1}, {"a": 2})
    con.execute("ALTER TABLE t ADD n INTEGER DEFAULT 1; UPDATE t SET n = NULL WHERE a = 2")
    with pytest.raises(IntegrityError, match="has NULLs"):
        con.execute("ALTER TABLE t ALTER n SET NOT NULL")
