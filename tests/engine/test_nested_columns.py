import odd_documents
import pytest

from mongosql import ProgrammingError


def test_a_table_has_a_row_for_each_path(con, db):
    visits = {f"2024-01-{day:02}": {"pages": day} for day in range(1, 29)}
    db.t.insert_one(
        {
            "_id": 1,
            "tags": ["a"],
            "items": [{"sku": "a", "a.b": {"order": [[1.5]]}}],
            "visits": visits,
        }
    )
    rows = [
        ("_id", "BIGINT"),
        ("tags", "VARCHAR[]"),
        ("items", "STRUCT[]"),
        ("items[].sku", "VARCHAR"),
        ('items[]."a.b"', "STRUCT"),
        ('items[]."a.b"."order"', "DOUBLE[][]"),
        ("visits", "MAP(VARCHAR, STRUCT)"),
        ("visits.*.pages", "BIGINT"),
    ]
    for sql in ("DESCRIBE NESTED t", f"desc nested table {db.name}.t", "DESCRIBE NESTED (FROM t)"):
        assert con.execute(sql).fetchall() == rows
    assert [row[0] for row in con.execute("DESCRIBE t")] == ["_id", "tags", "items", "visits"]


def test_a_query_is_described_without_running(sampling, db):
    odd_documents.fill(db.t, {"n": 1}, {"rare": {"a": True}})
    cursor = sampling().execute(
        "DESCRIBE NESTED SELECT rare, [{'x': ?}]::STRUCT(x INT)[1] AS l FROM t WHERE error('ran')",
        [1],
    )
    assert cursor.fetchall() == [
        ("rare", "STRUCT"),
        ("rare.a", "BOOLEAN"),
        ("l", "STRUCT[1]"),
        ("l[].x", "INTEGER"),
    ]


def test_a_table_may_be_called_nested(con, db):
    db.nested.insert_one({"_id": {"a": 1}})
    db["nested.old"].insert_one({"_id": 1})
    assert [row[:2] for row in con.execute("DESCRIBE nested")] == [("_id", "STRUCT(a BIGINT)")]
    assert [row[:2] for row in con.execute("DESCRIBE nested.old")] == [("_id", "BIGINT")]
    assert con.execute("DESCRIBE NESTED nested").fetchall() == [
        ("_id", "STRUCT"),
        ("_id.a", "BIGINT"),
    ]
    with pytest.raises(ProgrammingError, match='no table "nestd"'):
        con.execute("DESCRIBE NESTED nestd")
