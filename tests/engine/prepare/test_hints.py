"""Errors that teach. Each suggestion is run, and compared with MongoDB's answer to the filter."""

import re

import odd_documents
import pytest

import mongosql
from mongosql import NotSupportedError, ProgrammingError

BOOKS = [
    {"_id": 1, "title": "Oak", "authors": ["x", "y"], "years": [1, 5], "items": [{"sku": "a", "size": {"w": 1}}], "meta": {"order": ["t"]}, "item": 0},
    {"_id": 2, "title": "Elm", "authors": ["z'"], "years": [2], "items": [{"sku": "b"}, {"sku": "c"}], "meta": {"order": []}, "item": 0},
]  # fmt: skip


@pytest.fixture(scope="module")
def library(client):
    client.hints.books.insert_many(BOOKS)
    yield client.hints
    client.drop_database("hints")


@pytest.fixture
def con(connect, library):
    return connect(database=library.name)


def failure(con, sql, parameters=()):
    with pytest.raises(mongosql.Error) as caught:
        con.execute(sql, parameters)
    assert "\n" not in str(caught.value)
    assert "__" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("where", "parameters", "filter"),
    [
        ("authors = 'x'", (), {"authors": "x"}),
        ("'z''' = books.authors", (), {"authors": "z'"}),
        ("authors = ?", ["y"], {"authors": "y"}),
        ("authors = :who", {"who": "y"}, {"authors": "y"}),
        ("authors <> 'x'", (), {"authors": {"$ne": "x"}}),
        ("authors IN ('q', 'y')", (), {"authors": {"$in": ["q", "y"]}}),
        ("authors NOT IN (?, ?)", ["q", "y"], {"authors": {"$nin": ["q", "y"]}}),
        ("authors IN ?", [["q", "y"]], {"authors": {"$in": ["q", "y"]}}),
        ("authors LIKE 'z%'", (), {"authors": {"$regex": "^z"}}),
        ("authors NOT ILIKE 'Z%'", (), {"authors": {"$not": {"$regex": "^z"}}}),
        ("years = 2", (), {"years": 2}),
        ("4 < years", (), {"years": {"$gt": 4}}),
        ("years BETWEEN 2 AND 3", (), {"years": {"$elemMatch": {"$gte": 2, "$lte": 3}}}),
        ("meta.\"order\" = 't'", (), {"meta.order": "t"}),
        ("items.sku = 'c'", (), {"items.sku": "c"}),
        ("items['sku'] IN ('c')", (), {"items.sku": "c"}),
        ("items.size.w >= 1", (), {"items.size.w": {"$gte": 1}}),
    ],
)
def test_a_test_of_a_list_suggests_one_of_its_elements(con, library, where, parameters, filter):
    [expected] = library.books.distinct("_id", filter)
    for start in ("SELECT _id FROM books", "UPDATE books SET title = ''", "DELETE FROM books"):
        message = failure(con, f"{start} WHERE {where}", parameters)
        suggested = re.search(r"write: (.*?list_(contains|has_any).*?\))\.( For|$)", message)[1]
        end = "" if start.startswith("SELECT") else "RETURNING _id"
        assert con.execute(f"{start} WHERE {suggested} {end}", parameters).fetchall() == [
            (expected,)
        ]
        con.rollback()


@pytest.mark.parametrize("source", ["books b", "(FROM books) b"])
def test_a_member_of_a_list_suggests_unnest(con, source):
    message = failure(con, f"SELECT b.items.sku FROM {source}")
    column, join = re.search(r"select (\S+) and add to FROM: (.*unnest.*)\.$", message).groups()
    assert con.execute(f"SELECT {column} FROM {source} {join} ORDER BY 1").fetchall() == [
        ("a",),
        ("b",),
        ("c",),
    ]


def test_a_list_outside_the_sample(sampling, db):
    odd_documents.fill(db.t, {"n": 1}, {"tags": ["x"]})
    assert "list_contains(tags, 'x')" in failure(sampling(), "FROM t WHERE tags = 'x'")


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ('FROM books WHERE title = "Oak\'s"', "for text, write 'Oak''s'."),
        ('DELETE FROM books WHERE title IN ("Oak", "Elm")', "for text, write 'Oak'."),
        ('UPDATE books SET title = "Fir"', "for text, write 'Fir'."),
        ('INSERT INTO books (_id, title) VALUES (3, "Fir")', "for text, write 'Fir'."),
        ('SELECT "meta.order" FROM books', 'by itself: meta."order".'),
        ("show collections", "write SHOW TABLES."),
        ("show dbs", "write SHOW DATABASES."),
        ("db.books.find()", "such as: SELECT * FROM books."),
        ('db.books.find({years: {$gt: 1}, title: "Oak"});', "such as: SELECT * FROM books."),
        ("db.getCollection('my-books').countDocuments({})", 'SELECT count(*) FROM "my-books".'),
        (
            f"FROM books WHERE authors = ObjectId('{'a' * 24}')",
            f"(authors, ObjectId('{'a' * 24}')).",
        ),
        ("FROM books WHERE authors = 'mongodb://me:secret@host'", "mongodb://..."),
    ],
)
def test_habits_of_mongodbs_shell(con, sql, advice):
    assert failure(con, sql).endswith(advice)


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT _id, "titel" FROM books',
        "FROM books WHERE authors = ['x'] AND title::INT = 1 OR title::INT[] IS NULL",
        "UPDATE books SET authors = 'x'",
    ],
)
def test_other_errors_get_no_advice(con, sql):
    assert "write" not in failure(con, sql)


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("CREATE SEQUENCE", "s"),
        ("CREATE OR REPLACE TEMP SEQUENCE", "s"),
        ("CREATE SCHEMA", "s"),
        ("CREATE TYPE", "mood AS ENUM ('a')"),
        ("CREATE USER", "me PASSWORD 'secret'"),
        ("DROP DATABASE", "s"),
        ("ALTER SEQUENCE", "s OWNED BY books"),
        ("ATTACH", "':memory:' AS other"),
        ("PRAGMA", "threads = 1"),
        ("CALL", "pragma_version()"),
        ("VACUUM", ""),
        ("CHECKPOINT", ""),
        ("GRANT", "SELECT ON books TO me"),
        ("COMMENT ON", "TABLE books IS 'x'"),
        ("DEALLOCATE", "p"),
    ],
)
def test_a_refusal_names_the_statement(con, name, rest):
    with pytest.raises(NotSupportedError, match=f"does not run this {name} statement") as caught:
        con.execute(f"/* first */ {name.lower()} {rest}")
    assert "secret" not in str(caught.value)


def test_other_refusals_name_the_statement_too(con, connect):
    assert "DROP TABLE is not one" in failure(con, "EXPLAIN DROP TABLE books")
    assert failure(con, "RESET threads").startswith("RESET needs a connection with external_access")
    assert "so DROP TABLE was refused" in failure(connect(read_only=True), "DROP TABLE t")
    with pytest.raises(ProgrammingError, match='Syntax error at or near "TABEL"'):
        con.execute("CREATE TABEL t (a INT)")
