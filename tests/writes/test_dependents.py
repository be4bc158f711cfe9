"""A rename or a drop is refused if a pipeline, however indirect, would silently miss the name."""

import pytest

from mongosql import ProgrammingError

PAID = """'[{"$match": {"payé": true}}]'"""
LOOKUP = {"$lookup": {"from": "everything", "as": "j", "pipeline": [{"$match": {"payé": True}}]}}
READERS = [
    {"viewOn": "everything", "pipeline": [{"$match": {"payé": True}}]},
    {"viewOn": "other", "pipeline": [LOOKUP]},
    {"viewOn": "other", "pipeline": [{"$unionWith": "everything"}, {"$sort": {"payé": 1}}]},
    'CREATE MAPPING r EXTERNAL NAME everything ("payé" BOOLEAN)',
    f"CREATE MAPPING r EXTERNAL NAME everything OPTIONS ('pipeline' = {PAID})",
    f"CREATE VIEW r AS FROM read_pipeline('t', {PAID})",
    f"CREATE TEMP VIEW r AS FROM read_pipeline('EVERYTHING', {PAID})",
    f"CREATE MAPPING m EXTERNAL NAME everything; CREATE VIEW r AS FROM read_pipeline('m', {PAID})",
    f"CREATE MACRO r() AS TABLE FROM read_pipeline('t', {PAID})",
    f"CREATE MACRO m(x) AS TABLE FROM read_pipeline(x, {PAID}); CREATE VIEW r AS FROM m('t')",
    f"CREATE MACRO m() AS {PAID}; CREATE VIEW r AS FROM read_pipeline('t', m())",
    """CREATE VIEW r AS FROM read_pipeline('t', $j$[{"$sort": {"pay\\u00e9": 1}}]$j$)""",
]


@pytest.fixture
def con(connect, db):
    db.t.insert_one({"_id": 1, "payé": True, "n": 1})
    db.other.insert_one({"_id": 1, "payé": True})
    db.create_collection("everything", viewOn="t", pipeline=[])
    return connect(autocommit=True)


@pytest.mark.parametrize("reader", READERS)
def test_a_field_that_a_pipeline_needs_stays(con, db, reader):
    if isinstance(reader, dict):
        db.create_collection("r", **reader)
    else:
        con.execute(reader)
    for change in ["RENAME payé TO paid", "DROP COLUMN payé"]:
        with pytest.raises(ProgrammingError, match='"r" needs the field "payé"'):
            con.execute(f"ALTER TABLE t {change}")
    con.execute("ALTER TABLE t RENAME n TO m")
    assert list(db.t.find()) == [{"_id": 1, "payé": True, "m": 1}]


def test_readers_of_other_tables_and_plain_sql_are_no_obstacle(con, db):
    con.execute(f"CREATE VIEW piped AS FROM read_pipeline('other', {PAID})")
    con.execute("CREATE VIEW plain AS SELECT payé FROM t; ALTER TABLE t RENAME payé TO paid")
    assert con.execute("FROM piped").fetchall() == [(1, True)]
    with pytest.raises(ProgrammingError, match="payé"):
        con.execute("FROM plain")


def test_another_database_may_keep_the_reader(con, connect, client, db):
    reports = connect(database=f"{db.name}_reports", autocommit=True)
    try:
        reports.execute(f"CREATE VIEW r AS FROM read_pipeline('{db.name}.t', {PAID})")
        reports.execute(f"CREATE MAPPING m EXTERNAL NAME {db.name}.t (n INTEGER)")
        with pytest.raises(ProgrammingError, match='view "r" needs'):
            con.execute("ALTER TABLE t RENAME payé TO paid")
        con.execute("ALTER TABLE t RENAME n TO count")
        assert reports.execute("FROM m").fetchall() == [(1,)]
        with pytest.raises(ProgrammingError, match='mapping "m" needs'):
            con.execute("ALTER TABLE t DROP COLUMN count")
    finally:
        client.drop_database(f"{db.name}_reports")


def test_a_table_that_a_lookup_names_keeps_its_name(con):
    stages = """'[{"$lookup": {"from": "other", "as": "j", "pipeline": []}}]'"""
    con.execute(f"CREATE VIEW r AS FROM read_pipeline('t', {stages})")
    with pytest.raises(ProgrammingError, match='view "r" reads "other"'):
        con.execute("ALTER TABLE other RENAME TO u")
