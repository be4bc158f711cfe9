"""read_pipeline. The expected rows are those that PyMongo gets for the same stages."""

import datetime as dt
import json
import re
import uuid

import odd_documents
import pytest
from answers import heading
from bson import Binary, Decimal128, Int64, ObjectId

import mongosql
from mongosql import NotSupportedError, ProgrammingError

SCORED = {"$addFields": {"score": {"$meta": "textScore"}}}


def search(word):
    return {"$match": {"$text": {"$search": word}}}


def near(x, **more):
    return {"$geoNear": {"near": [x, 0], "distanceField": "far", **more}}


@pytest.fixture
def books(db):
    db.books.insert_many(
        [
            {"_id": 1, "title": "oak trees", "at": [1, 0], "owner": "ann"},
            {"_id": 2, "title": "oak", "at": [2, 0], "owner": "bo"},
            {"_id": 3, "title": "it's elm", "at": [3, 0], "owner": "ann", "subtitle": "tall"},
        ]
    )
    db.books.create_index([("title", "text")])
    db.books.create_index([("at", "2d")])
    return db.books


def rows(con, sql, parameters=()):
    return con.execute(sql, parameters).fetchall()


def test_searches_with_and_without_hits(connect, books, mode):
    con = connect(pushdown=mode)
    grouped = {"$group": {"_id": "$owner", "n": {"$sum": 1}}}
    for columns, stages in [
        *((["title", "score"], [search(word), SCORED]) for word in ("oak", "fir", "OAK", "elm")),
        *((["_id", "far"], [near(x, maxDistance=1)]) for x in (1, 50)),
        *((["_id", "n"], [search(word), grouped]) for word in ("fir", "oak")),
        (["_id", "subtitle"], [search("oak")]),
    ]:
        expected = [tuple(map(each.get, columns)) for each in books.aggregate(stages)]
        sql = f"SELECT {', '.join(columns)} FROM read_pipeline('books', ?) ORDER BY 1"
        assert rows(con, sql, [stages]) == sorted(expected)
        assert rows(con, sql, [json.dumps(stages)]) == sorted(expected)
    empty = con.execute("FROM read_pipeline('books', :stages)", {"stages": [search("fir"), SCORED]})
    assert {("title", "VARCHAR"), ("score", "DOUBLE")} < set(heading(empty))


def test_it_is_a_table_like_any_other(con, books, db):
    sql = "FROM read_pipeline(?, ?) a JOIN books b USING (_id) SELECT b.title WHERE a.owner = 'bo'"
    assert rows(con, sql, [f"{db.name}.books", [search("oak")]]) == [("oak",)]
    two = [[{"$match": {"title": title}}] for title in ("oak", "OAK")]
    sql = "SELECT count(*) FROM read_pipeline('books', ?) UNION ALL SELECT count(*) FROM read_pipeline('books', ?)"
    assert rows(con, sql, two) == [(1,), (0,)]
    con.execute(
        """CREATE MACRO found(word) AS TABLE
        FROM read_pipeline('books', '[{"$match": {"$text": {"$search": ' || to_json(word) || '}}}]')"""
    )
    assert rows(con, "SELECT _id FROM found(?)", ['elm", "$where": "']) == []
    assert rows(con, "SELECT _id FROM found(?)", ["elm"]) == [(3,)]
    con.execute("CREATE TABLE hits AS SELECT _id FROM read_pipeline('books', ?)", [[search("oak")]])
    con.commit()
    assert db.hits.distinct("_id") == [1, 2]


def test_a_parameter_keeps_its_bson_types(con, db):
    key = uuid.uuid4()
    values = [
        ObjectId(),
        dt.datetime(2020, 1, 2),
        Decimal128("1.50"),
        Int64(2**60),
        b"x",
        "$n ? 'q'",
    ]
    db.t.insert_many(
        {"_id": n, "v": v} for n, v in enumerate([*values, Binary.from_uuid(key), "Ab"])
    )
    for n, value in enumerate([*values, key, re.compile("^a", re.I)]):
        stages = [{"$match": {"v": value}}, {"$project": {"_id": 1}}]
        assert rows(con, "FROM read_pipeline('t', ?)", [stages]) == [(n,)]
    stages = [{"$match": {"v": {"$regex": "b|q", "$ne": "Ab"}}}, {"$project": {"_id": 1}}]
    assert rows(con, "FROM read_pipeline('t', ?)", [stages]) == [(5,)]


def test_a_mapping_without_hits_has_columns_and_later_follows_its_hits(con, db):
    db.t.insert_one({"_id": 1, "kind": "a", "v": "text"})
    con.execute(
        """CREATE MAPPING b EXTERNAL NAME t OPTIONS ('pipeline' = '[{"$match": {"kind": "b"}}]')"""
    )
    assert rows(con, "SELECT v FROM b") == []
    db.t.insert_one({"_id": 2, "kind": "b", "v": 5})
    assert rows(con, "SELECT v + 1 FROM b") == [(6,)]
    assert rows(con, "SELECT _id FROM read_pipeline('b', '[{\"$limit\": 1}]')") == [(2,)]


def test_odd_documents_outside_the_sample(sampling, db):
    odd_documents.fill(db.odd, {"n": 1}, {"n": 1.5, "rare": "here"})
    sql = "SELECT sum(n), max(rare) FROM read_pipeline('odd', ?)"
    assert rows(sampling(), sql, [[]]) == [(odd_documents.COUNT + 0.5, "here")]
    assert rows(sampling(), sql, [[{"$match": {"n": 9}}]]) == [(None, None)]


def test_ownership_holds(connect, books, db):
    db.open.insert_one({})
    con = connect(principal="ann")
    con.execute(
        "CREATE MAPPING mine EXTERNAL NAME books OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')"
    )
    for table in ("books", "mine"):
        sql = f"SELECT _id FROM read_pipeline('{table}', ?) ORDER BY 1"
        assert rows(con, sql, [[search("oak")]]) == [(1,)]
        assert rows(con, sql, [[near(2), {"$limit": 2}]]) == [(1,), (3,)]
        assert rows(con, sql, [[{"$set": {"owner": "ann"}}]]) == [(1,), (3,)]
        for stages in (
            [{"$unionWith": "books"}],
            [{"$lookup": {"from": "books", "pipeline": [], "as": "b"}}],
        ):
            for first in (table, "open"):
                with pytest.raises(ProgrammingError, match="hidden"):
                    con.execute("FROM read_pipeline(?, ?)", [first, stages])
    with pytest.raises(ProgrammingError, match='no column "subtitle"'):
        connect(principal="bo").execute(
            "SELECT subtitle FROM read_pipeline('books', ?)", [[search("fir")]]
        )


def test_what_is_refused(con, books, db):
    for stages, error, message in [
        ([{"$out": "x"}], ProgrammingError, r"may not write, as \$out"),
        ([{"$match": {}}, {"$merge": "x"}], ProgrammingError, "may not write"),
        ([{"$facet": {"a": [{"$out": "x"}]}}], mongosql.Error, r"\$out"),
        ([{"$changeStream": {}}], NotSupportedError, "cannot follow changes"),
        ([{"$nope": 1}], mongosql.Error, r"\$nope"),
        ([{"$match": {"a": object()}}], ProgrammingError, "BSON lacks"),
        ("[{$match: 1}]", ProgrammingError, "not Extended JSON.*double quotes around each name"),
        ({"$match": {"a": 1}}, ProgrammingError, "list of stages"),
        (None, ProgrammingError, "list of stages"),
    ]:
        with pytest.raises(error, match=message):
            con.execute("FROM read_pipeline('books', ?)", [stages])
    for sql, message in {
        "FROM read_pipeline('book', '[]')": 'did you mean "books"',
        "FROM read_pipeline('books')": "list of stages",
        "FROM books, read_pipeline('books', title)": "list of stages",
    }.items():
        with pytest.raises(ProgrammingError, match=message):
            con.execute(sql)
    assert db.list_collection_names() == ["books"]


def test_a_search_of_an_empty_collection_is_empty(con, db):
    con.execute("CREATE TABLE declared (title VARCHAR, pages INTEGER)")
    for name in ("plain", "declared"):
        db[name].create_index([("title", "text")])
    for table, columns in [("plain", "title, upper(author)"), ("declared", "title, pages + 1")]:
        sql = f"SELECT {columns} FROM read_pipeline('{table}', ?)"
        assert rows(con, sql, [[search("oak")]]) == []
        db[table].insert_one({"title": "oak", "author": "a", "pages": 1})
        assert rows(con, sql, [[search("oak")]]) == [("oak", "A" if table == "plain" else 2)]
