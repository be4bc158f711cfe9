"""A result above `buffer_size` has the rare fields and types that its sample has missed."""

import pytest

import mongosql

COUNT = 9000
LATE = 7777
ODD = {"n": 0.5, "items": [{"k": 1, "gift": True}], "refund": 30}
COLUMNS = ["_id", "n", "items", "refund"]


@pytest.fixture
def con(connect, db):
    usual = {"n": 1, "items": [{"k": 1}]}
    db.t.insert_many({"_id": n, **(ODD if n == LATE else usual)} for n in range(COUNT))
    return connect(sample_size=20, buffer_size=0, autocommit=True)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("mongosql.engine.statements.select.CHEAP_ANALYSIS", COUNT - 1)


@pytest.mark.parametrize(
    "fetch",
    [
        lambda cursor: [dict(zip(COLUMNS, row, strict=True)) for row in cursor.fetchall()],
        lambda cursor: cursor.fetch_arrow_table().to_pylist(),
        lambda cursor: cursor.pl().to_dicts(),
        lambda cursor: [
            row | {"items": list(row["items"])} for row in cursor.df().to_dict("records")
        ],
    ],
    ids=["fetchall", "arrow", "pl", "df"],
)
@pytest.mark.parametrize("sql", ["FROM t", "CREATE TEMP VIEW v AS FROM t; FROM v"])
def test_a_whole_fetch_starts_again(con, large, fetch, sql):
    cursor = con.execute(sql)
    rows = {row["_id"]: row for row in fetch(cursor)}
    assert (len(rows), rows[LATE]) == (COUNT, {"_id": LATE, **ODD})
    assert [column.name for column in cursor.description] == COLUMNS


def test_a_stream_of_a_small_collection_learns_the_schema_first(con):
    assert con.execute("FROM t").fetch_record_batch().read_all().column_names == COLUMNS


def test_so_does_its_description(con):
    cursor = con.execute("FROM t")
    assert [column.name for column in cursor.description] == COLUMNS
    assert (LATE, *ODD.values()) in list(cursor)


@pytest.mark.parametrize(
    ("sql", "cause"), [("SELECT items FROM t", '"items.gift"'), ("SELECT n FROM t", f"_id {LATE}")]
)
def test_a_stream_of_a_large_collection_names_analyze(con, large, sql, cause):
    with pytest.raises(mongosql.DataError, match=f"{cause}.*ANALYZE"):
        list(con.execute(sql))
    assert len(list(con.execute(sql))) == COUNT


def test_rows_never_have_more_columns_than_were_described(con, large):
    cursor = con.execute("FROM t")
    assert len(cursor.description) == 3
    with pytest.raises(mongosql.DataError, match="ANALYZE"):
        cursor.fetchall()


def test_a_description_does_not_fix_the_types(con, large):
    cursor = con.execute("SELECT n FROM t")
    assert cursor.description[0].type_code == "BIGINT"
    assert sum(n for (n,) in cursor.fetchall()) == COUNT - 0.5


def test_a_frame_has_distinct_column_names(con):
    sql = "SELECT n, n, _id AS n_1 FROM t LIMIT 1"
    assert (
        list(con.execute(sql).df().columns) == con.execute(sql).pl().columns == ["n", "n_2", "n_1"]
    )
