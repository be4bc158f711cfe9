"""Lazy frames, compared with what Polars and DuckDB give on the collected table."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import duckdb
import odd_documents
import polars as pl
import pyarrow as pa
import pytest
import random_predicates
from polars.testing import assert_frame_equal

import mongosql
from mongosql import DataError, InterfaceError, NotSupportedError, ProgrammingError

COUNT = 3_000
col = pl.col


def raises(error, message):
    """Polars 1 wraps the error of a source in its own."""
    return pytest.raises((error, pl.exceptions.ComputeError), match=message)


@pytest.fixture(scope="module")
def shop(client):
    shop = client.lazy_frames
    shop.things.insert_many(random_predicates.documents(random.Random(1), 150))
    shop.accounts.insert_many(
        {"_id": n, "name": f"n{n}", "at": datetime(2024, 1, 1, n % 24), "tags": [n], "in": {"n": n}}
        for n in range(COUNT)
    )
    for key in ("name", "tags", "in.n"):
        shop.accounts.create_index(key)
    yield shop
    client.drop_database(shop)


@pytest.fixture
def reader(connect, shop):
    return connect(database=shop.name)


def reads(shop, work):
    """The second result of the work, the documents returned for it, and the commands."""
    work()
    shop.system.profile.drop()
    shop.command("profile", 2)
    try:
        result = work()
    finally:
        shop.command("profile", 0)
    found = list(shop.system.profile.find({"ns": shop.accounts.full_name}))
    return result, sum(read.get("nreturned", 0) for read in found), str(found)


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 60))]
)
def test_random_predicates_give_the_rows_that_polars_gives(connect, shop, seed):
    con = connect(database=shop.name, pushdown=["max", "auto", "off"][seed % 3])
    sql = random_predicates.QUERY if seed % 2 else "FROM things"
    chance, frame, whole = random.Random(seed), con.lazy_frame(sql), con.execute(sql).pl()
    compared = 0
    for _ in range(60):
        with warnings.catch_warnings(action="ignore"):
            try:
                predicate = random_predicates.predicate(chance, whole.columns)
                expected = whole.lazy().filter(predicate).select("_id").collect()
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError):
                continue
            found = frame.filter(predicate).select("_id").collect()
        assert sorted(found["_id"]) == sorted(expected["_id"]), str(predicate)
        compared += 1
    assert compared > 25


def test_a_whole_frame_equals_the_cursors(reader):
    for sql in (
        random_predicates.QUERY,
        "SELECT b, sum(_id), 1 AS a, 2 AS a FROM things GROUP BY b ORDER BY b",
    ):
        frame, expected = reader.lazy_frame(sql), reader.execute(sql).pl()
        assert frame.collect_schema() == expected.schema
        assert_frame_equal(frame.collect(), expected)


@pytest.mark.parametrize(
    ("predicate", "count"),
    [
        (col("_id") == 7, 1),
        (col("name").is_in(["n1", "n2", "' OR 1=1 --"]), 2),
        (col("_id").is_between(10, 20, "left") | (col("_id") >= COUNT - 1), 11),
        (~(col("_id") >= 5), 5),
        ((col("_id") < 24) & (col("at") > datetime(2024, 1, 1, 21)), 2),
        (col("name").str.starts_with("n299"), 11),
        (col("in").struct.field("n") == 7, 1),
        (col("tags").list.contains(7), 1),
        ((col("_id") < 10) & (col("name").str.reverse() == "3n"), 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_filter_reaches_mongodb(reader, shop, predicate, count):
    frame = reader.lazy_frame("accounts").filter(predicate)
    rows, returned, _ = reads(shop, frame.collect)
    assert len(rows) == count
    assert returned < 20


def test_columns_and_a_limit_reach_mongodb(reader, shop):
    frame, returned, _ = reads(shop, lambda: reader.lazy_frame("accounts"))
    assert returned == 1  # It confirms that the frame's columns still exist.
    rows, returned, commands = reads(shop, frame.select("name").head(3).collect)
    assert (rows.shape, returned) == ((3, 1), 3)
    assert "name" in commands
    assert "tags" not in commands


@pytest.mark.parametrize(
    "steps",
    [
        lambda frame: frame.head(10).filter(col("_id") % 2 == 0),
        lambda frame: frame.head(10).filter(col("_id") < 45),
        lambda frame: frame.filter(col("_id") < 45).head(3),
        lambda frame: frame.filter(col("_id").is_in(list(range(0, 60, 2)))),
        lambda frame: frame.filter(col("_id") > 42).sort("name").head(2),
        lambda frame: frame.sort("name").head(2),
        lambda frame: frame.with_row_index().filter(col("_id") == 44),
        lambda frame: frame.filter(col("_id") > col("_id").mean()).slice(2, 3),
        lambda frame: frame.filter(col("_id") < 0),
        lambda frame: frame.head(0),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.join(frame.filter(col("_id") > 45), on="_id").sort("_id"),
    ],
)
@pytest.mark.parametrize("limit", ["", "LIMIT 20 OFFSET 1"])
def test_steps_keep_their_order_over_an_ordered_query(reader, steps, limit):
    sql = f"SELECT _id, name FROM accounts WHERE _id < ? ORDER BY _id DESC {limit}; -- the last"
    whole = reader.execute(sql, [50]).pl()
    assert_frame_equal(steps(reader.lazy_frame(sql, [50])).collect(), steps(whole.lazy()).collect())


def test_a_text_that_reads_like_a_hint_of_polars_stays_in_the_filter(reader):
    predicate = col("name").is_in(["n1", "n2"]) & (col("_id") > 1) & (col("name") != "dynamic_pred")
    assert reader.lazy_frame("accounts").filter(predicate).collect()["_id"].to_list() == [2]


def test_parameters_are_taken_when_the_frame_is_made(reader):
    given = {"ids": [1, 2, 3]}
    frame = reader.lazy_frame("SELECT _id FROM accounts WHERE _id IN :ids", given)
    given["ids"].clear()
    assert sorted(frame.filter(col("_id") > 1).collect()["_id"]) == [2, 3]


def test_a_collation_does_not_change_a_filter(connect, shop):
    con = connect(database=shop.name, external_access=True)
    collated = con.lazy_frame("SELECT name COLLATE nocase AS name FROM accounts WHERE _id = 1")
    plain = con.lazy_frame("SELECT name FROM accounts WHERE _id = 1")
    assert collated.filter(col("name") != "N1").collect().rows() == [("n1",)]
    con.execute("SET default_collation = 'nocase'")
    assert plain.filter(col("name") != "N1").collect().rows() == [("n1",)]


@pytest.mark.parametrize("buffer_size", [0, 2**28])
def test_duckdb_scans_it_again_and_twice_at_once(connect, shop, buffer_size):
    con = connect(database=shop.name, buffer_size=buffer_size)
    with duckdb.connect() as duck:
        duck.register("lazy", con.lazy_frame("accounts"))
        duck.register("whole", con.execute("FROM accounts").fetch_arrow_table())
        for sql in (
            "SELECT count(*), sum(b._id) FROM {0} a JOIN {0} b USING (_id)",
            "SELECT name FROM {0} WHERE _id IN (1, 5) OR _id > 2998 UNION ALL SELECT name FROM {0} WHERE name = 'n9' ORDER BY 1",
            "SELECT _id FROM {0} ORDER BY _id DESC LIMIT 2",
            "SELECT count(*) FROM (FROM {0} LIMIT 2)",
        ):
            assert (
                duck.sql(sql.format("lazy")).fetchall() == duck.sql(sql.format("whole")).fetchall()
            )


def test_duckdbs_filter_reaches_mongodb(reader, shop):
    with duckdb.connect() as duck:
        duck.register("lazy", reader.lazy_frame("accounts"))
        rows, returned, _ = reads(
            shop, lambda: duck.sql("SELECT name FROM lazy WHERE _id = 7").fetchall()
        )
    assert (rows, returned) == ([("n7",)], 1)


def test_threads_scan_at_once(reader):
    frame = reader.lazy_frame("accounts").select("_id", "name")
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda n: frame.filter(col("_id") == n).collect().rows(), range(40))
        assert list(found) == [[(n, f"n{n}")] for n in range(40)]


def test_a_lazy_frame_can_be_registered_with_its_own_connection(reader):
    reader.register("few", reader.lazy_frame("accounts").filter(col("_id") < 3).select("_id"))
    frame = reader.lazy_frame("SELECT name FROM few JOIN accounts USING (_id) ORDER BY name")
    assert frame.collect()["name"].to_list() == ["n0", "n1", "n2"]


@pytest.mark.parametrize(
    "name", ["order", "my-logs", "order items", "logs.old", "2024", "from-x", "update log"]
)
def test_names_that_need_quotes(con, db, name):
    db[name].insert_many([{"_id": 1, 'a "b"': "x", "c.d": 1, "*": 2}, {"_id": 2, 'a "b"': "y"}])
    for text in (name, f'"{name}"', f"{db.name}.{name}", f'{db.name}."{name}"'):
        frame = con.lazy_frame(text).filter(col('a "b"') == "x")
        assert frame.collect().rows() == [(1, "x", 1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DELETE FROM t", "neither"),
        ("INSERT INTO t (a) VALUES ('x')", "neither"),
        ("FROM t; DROP TABLE t", "neither"),
        ("", "neither"),
        ("WITH a AS (FROM t) DELETE FROM t", "neither"),
        ("FROM t) UNION (FROM t", "Syntax error"),
        ("tt", 'no table "tt"'),
        ("SELECT b FROM t", 'no column "b"'),
        ("FROM t WHERE a = ?", "1 parameters"),
        (5, "must be a str"),
    ],
)
def test_only_a_table_or_a_query_is_taken(connect, db, text, message):
    db.t.insert_one({"a": "kept"})
    with pytest.raises(ProgrammingError, match=message):
        connect(autocommit=True).lazy_frame(text)
    assert db.t.count_documents({}) == 1


def test_a_scan_sees_the_open_transaction_and_needs_an_open_connection(con, db):
    db.t.insert_one({"_id": 1})
    frame = con.lazy_frame("t")
    con.execute("INSERT INTO t VALUES (2)")
    assert frame.join(frame, on="_id").sort("_id").collect().rows() == [(1,), (2,)]
    con.rollback()
    assert frame.collect().rows() == [(1,)]
    con.close()
    with raises(InterfaceError, "closed"):
        frame.collect()
    with pytest.raises(InterfaceError, match="closed"):
        con.lazy_frame("t")


@pytest.mark.filterwarnings("ignore::mongosql.Warning")
@pytest.mark.parametrize(("odd", "type"), [(1.5, "DOUBLE"), ("n/a", "VARCHAR")])
def test_a_value_of_another_type_is_an_error_that_names_the_cure(sampling, db, odd, type):
    odd_documents.fill(db.t, {"n": 1}, {"n": odd})
    con = sampling()
    frame = con.lazy_frame("t")
    assert frame.select("_id").collect().height == odd_documents.COUNT
    with raises(DataError, f'"n" was BIGINT .* now reads as {type}. Run ANALYZE'):
        frame.collect()
    con.execute("ANALYZE t")
    assert con.lazy_frame("t").filter(col("n") == odd).collect()["_id"].to_list() == [
        odd_documents.RARE
    ]


def test_fields_outside_the_sample_are_left_out_with_a_warning(sampling, db):
    odd_documents.fill(db.t, {"l": [{"a": 1}]}, {"l": [{"z": 0, "a": 2}], "rare": 1})
    con = sampling()
    frame = con.lazy_frame("t")
    with pytest.warns(mongosql.Warning, match='"rare", members of "l"'):
        rows = frame.collect()
    assert rows.filter(col("_id") == odd_documents.RARE).rows() == [
        (odd_documents.RARE, [{"a": 2}])
    ]
    assert con.lazy_frame("t").collect().columns == ["_id", "l", "rare"]


@pytest.mark.parametrize(
    ("new", "message"),
    [({"n": "9"}, '"n" (was BIGINT .* now reads as|holds the kinds)'), ({"m": 9}, "is gone")],
)
@pytest.mark.filterwarnings("ignore:.*does not fit BIGINT")  # The scan may meet the text first.
def test_a_table_that_was_replaced(con, db, new, message):
    db.t.insert_one({"_id": 1, "n": 9})
    frame = con.lazy_frame("t")
    db.t.drop()
    db.t.insert_one({"_id": 1, **new})
    for changed in (frame, frame.filter(col("n") > 5), frame.filter(col("n") == 5)):
        with raises(DataError, message):
            changed.collect()


def test_a_sum_beyond_64_bits(con):
    with raises(DataError, "does not fit 64 bits"):
        con.lazy_frame("SELECT sum(9223372036854775807) FROM range(2)").collect()


def test_a_change_stream_is_not_collected(con, db):
    db.t.insert_one({"_id": 1})
    con.execute("CREATE TEMPORARY MAPPING changes EXTERNAL NAME t OBJECT TYPE ChangeStream")
    with raises(NotSupportedError, "no end"):
        con.lazy_frame("changes").collect()


def test_a_cursor_is_an_arrow_stream_of_its_remaining_rows(reader):
    sql = "SELECT _id, name FROM accounts WHERE _id < 3 ORDER BY _id"
    rows = [(0, "n0"), (1, "n1"), (2, "n2")]
    assert pl.DataFrame(reader.execute(sql)).rows() == rows
    cursor = reader.execute(sql)
    cursor.fetchone()
    assert pa.table(cursor).to_pydict() == {"_id": [1, 2], "name": ["n1", "n2"]}
    assert pa.table(cursor.execute(f"{sql} LIMIT 0")).column_names == ["_id", "name"]
    with duckdb.connect() as duck:
        cursor.execute(sql)
        assert duck.sql("FROM cursor").fetchall() == rows
        cursor.execute(sql)
        assert duck.sql("SELECT count(*) FROM cursor a JOIN cursor b USING (_id)").fetchall() == [
            (3,)
        ]
        with pytest.raises(duckdb.Error, match="only once"):
            duck.sql("FROM cursor").fetchall()
    with pytest.raises(ProgrammingError, match="no rows"):
        pa.table(reader.cursor())


def test_a_view_keeps_its_collation_and_its_database(con, client, db):
    db.t.insert_many([{"s": "a"}, {"s": "A"}])
    con.execute("CREATE VIEW v AS SELECT s COLLATE NOCASE AS s FROM t")
    frame = con.lazy_frame("v")
    assert frame.filter(pl.col("s") != "a").collect().rows() == [("A",)]
    assert con.lazy_frame("SHOW TABLES").collect().rows() == [("t",), ("v",)]
    con.execute("USE admin")
    with pytest.raises(Exception, match="was made in the database"):
        frame.collect()


@pytest.mark.parametrize("source", ["c", "FROM c", "v", "FROM m()"])
def test_a_collation_from_anywhere_does_not_change_a_filter(con, db, source):
    db.t.insert_many({"s": s} for s in ["a", "A", "B", "é", None])
    columns = "SELECT s, {'x': s} AS inside, [s] AS items"
    con.execute(f"""CREATE TEMP TABLE base (s VARCHAR COLLATE NOCASE.NOACCENT);
    INSERT INTO base SELECT s FROM t; CREATE TEMP TABLE c AS {columns} FROM base;
    CREATE TEMP VIEW v AS {columns} FROM t; CREATE TEMP MACRO m() AS TABLE {columns} FROM base""")
    frame = con.lazy_frame(source)
    con.execute("CREATE OR REPLACE TEMP VIEW v AS FROM c")
    whole = frame.collect()
    for predicate in [
        col("s") != "a",
        col("s") < "a",
        col("s") > "f",
        ~col("s").is_in(["a", "e"]),
        ~col("s").str.starts_with("a"),
        col("inside").struct.field("x") != "a",
        col("items").list.contains("A"),
    ]:
        expected = whole.filter(predicate)
        assert len(expected)
        assert_frame_equal(frame.filter(predicate).collect(), expected, check_row_order=False)


def test_a_filter_leaves_a_slice_in_the_query_alone(con):
    frame = con.lazy_frame("SELECT n, 'abc'[:1] AS a FROM range(5) t(n)")
    assert frame.filter(pl.col("n") == 2).collect().rows() == [(2, "a")]
