import pytest

import mongosql
from mongosql import DataError, NotSupportedError, ProgrammingError
from mongosql.inference.flatten import flatten_all, flatten_arrays, flatten_maps

# As release 0.1 writes it. Every later release must read it.
VERSION_1 = {
    "_id": "m",
    "version": 1,
    "name": "M",
    "database": None,
    "collection": "t",
    "dataConnection": "",
    "infers": False,
    "isTable": False,
    "options": {"idColumn": "n"},
    "columns": [
        {
            "name": "n",
            "path": ["a", "n"],
            "type": "INTEGER",
            "required": False,
            "default": None,
            "identity": False,
        }
    ],
}
CREATE = """CREATE MAPPING "M" EXTERNAL NAME "t" ("n" INTEGER EXTERNAL NAME "a.n") OPTIONS ('idColumn' = 'n')"""


@pytest.fixture(autouse=True)
def one_row(db):
    db.t.insert_one({"_id": 1, "a": {"n": 2}})


def test_a_stored_mapping_is_for_every_connection(con, connect, db):
    other = connect()
    con.execute(CREATE)
    assert db["_mongosql_catalog"].find_one() == VERSION_1 | {"isStream": False}
    assert other.execute(f"FROM m UNION ALL FROM {db.name}.m").fetchall() == [(2,), (2,)]
    assert other.execute("SHOW MAPPINGS").fetchall() == [("M", "t", "stored", CREATE)]
    other.execute("CREATE TEMPORARY MAPPING m EXTERNAL NAME t (_id INT)")
    assert other.execute("FROM m").fetchall() == [(1,)]
    other.execute("DROP MAPPING m; DROP MAPPING m; DROP MAPPING IF EXISTS m")
    with pytest.raises(ProgrammingError, match='no table "m"'):
        con.execute("FROM m")
    assert db.t.count_documents({}) == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"version": 2}, NotSupportedError, "upgrade"),
        ({"columns": 5}, ProgrammingError, "damaged"),
        ({"options": {"pipeline": '[{"$out": "u"}]'}}, ProgrammingError, "may not write"),
        (
            {"columns": [VERSION_1["columns"][0] | {"default": "1) FROM t; --"}]},
            ProgrammingError,
            "default",
        ),
    ],
)
def test_the_catalog_is_checked(con, db, change, error, message):
    db["_mongosql_catalog"].insert_one(VERSION_1)
    assert con.execute("FROM m").fetchall() == [(2,)]
    db["_mongosql_catalog"].update_one({}, {"$set": change})
    mongosql.catalog.metadata.MetadataCache.invalidate()
    with pytest.raises(error, match=message):
        con.execute("FROM m")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_mappings_file(connect, db, tmp_path, encoding, newline):
    path = tmp_path / "mappings.sql"
    path.write_text(
        f"-- é\n\n{CREATE};\n;\nCREATE MAPPING é\nEXTERNAL NAME t\n", encoding, newline=newline
    )
    con = connect(mappings=path, read_only=True)
    assert con.execute("SELECT n, _id FROM m, é").fetchall() == [(2, 1)]
    assert db.list_collection_names() == ["t"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{CREATE}; DROP TABLE t".encode(), "statement 2 of .* expected CREATE MAPPING"),
        (CREATE.encode("utf-16"), "as UTF-8"),
    ],
)
def test_a_bad_mappings_file(connect, tmp_path, content, message):
    (tmp_path / "m.sql").write_bytes(content)
    with pytest.raises(mongosql.Error, match=message):
        connect(mappings=tmp_path / "m.sql")


def test_check_existence(con):
    con.execute("CREATE MAPPING later (n INT) OPTIONS ('checkExistence' = 'false')")
    assert con.execute("FROM later").fetchall() == []
    con.execute("INSERT INTO later VALUES (1)")
    assert con.execute("FROM later").fetchall() == [(1,)]


def test_a_pipeline(con, mode):
    stages = '[{"$set": {"at": {"$date": "2024-01-01T00:00:00Z"}, "n": "$a.n"}}, {"$unset": "a"}]'
    con.execute(f"CREATE MAPPING p EXTERNAL NAME t OPTIONS ('pipeline' = '{stages}')")
    assert con.execute('SELECT year("at"), n FROM p WHERE n = 2').fetchall() == [(2024, 2)]
    assert (
        '{"$unset": "a"}, {"$match": {"n"'
        in con.execute("EXPLAIN FROM p WHERE n = 2").fetchone()[1]
    )
    with pytest.raises(NotSupportedError, match="pipeline"):
        con.execute("DELETE FROM p")
    for bad in ('[{"$merge": "u"}]', '[{"$out": "u"}]', "[{$match: {}}]", "{}"):
        with pytest.raises(ProgrammingError, match="pipeline"):
            con.execute(f"CREATE MAPPING q EXTERNAL NAME t OPTIONS ('pipeline' = '{bad}')")


def test_the_flattening_steps_compose():
    document = {"m": {"foo": 1, "deep": {"l": [1]}}, "a": [{"foo": 2}, [3]], "none": {}}
    assert flatten_maps(document) == {"m.foo": 1, "m.deep.l": [1], "a": [{"foo": 2}, [3]]}
    assert flatten_arrays(document) == {
        "m": document["m"],
        "a.0": {"foo": 2},
        "a.1.0": 3,
        "none": {},
    }
    flat = {"m.foo": 1, "m.deep.l.0": 1, "a.0.foo": 2, "a.1.0": 3}
    assert flatten_all(document) == flatten_arrays(flatten_maps(flatten_arrays(document))) == flat
    with pytest.raises(DataError, match=r'"a\.b" to both'):
        flatten_maps({"a": {"b": 1}, "a.b": 2})


MESSY = [
    {"_id": 1, "m": {"foo": 1}, "a": [1, "x", {"foo": True}]},
    {"_id": 2, "m": 5, "a": [2]},
    {"_id": 3, "m": [{"foo": 1}], "a": None},
    {"_id": 4, "m": None},
]


@pytest.mark.parametrize(
    ("how", "step"), [("maps", flatten_maps), ("arrays", flatten_arrays), ("all", flatten_all)]
)
def test_a_flattened_table_has_the_functions_columns(con, db, how, step):
    documents = [MESSY[0] | {"a": [1, 2]}, MESSY[3]] if how != "all" else MESSY
    db.u.insert_many(documents)
    con.execute(f"CREATE MAPPING u OPTIONS ('flatten' = '{how}')")

    def present(row):
        return {name: value for name, value in row.items() if value is not None}

    rows = con.cursor(dict).execute("FROM u ORDER BY _id")
    assert list(map(present, rows)) == [present(step(document)) for document in documents]


def test_filters_on_flattened_columns(connect, db, mode):
    db.u.insert_many(MESSY)
    con = connect(pushdown=mode, autocommit=True)
    con.execute("CREATE MAPPING u OPTIONS ('flatten' = 'all')")
    for where, ids in {
        '"m.foo" = 1': [1],
        '"m.foo" IS NULL': [2, 3, 4],
        '"m.0.foo" = 1': [3],
        "m IS NULL": [1, 3, 4],
        "m <> 1": [2],
        """"a.0" > 0 AND "a.1" = 'x' AND "a.2.foo" """: [1],
    }.items():
        assert [n for (n,) in con.execute(f"SELECT _id FROM u WHERE {where} ORDER BY 1")] == ids, (
            where
        )
    assert con.execute('SELECT count(m), sum("m.foo") FROM u').fetchall() == [(1, 1)]
    plan = con.execute("""EXPLAIN FROM u WHERE "a.1" = 'x' AND "m.foo" = 1""").fetchone()[1]
    assert ('{"a.1": {"$eq": "x"}, "m.foo": {"$in": [1, "1"]}}' in plan) == (mode != "off")
    con.execute("""INSERT INTO u (_id, "m.foo", "a.1") VALUES (5, 7, 'y')""")
    assert db.u.find_one({"_id": 5}) == {"_id": 5, "m": {"foo": 7}, "a": [None, "y"]}
    db.u.insert_one({"_id": 6, "a": [[9], "z", None, 4]})
    assert con.execute('SELECT "a.0", "a.0.0", "a.3" FROM u WHERE _id = 6').fetchall() == [
        (None, 9, 4)
    ]


@pytest.mark.parametrize(
    ("document", "error", "message"),
    [
        ({"a": {"b": 1}, "a.b": 2}, DataError, "to both"),
        ({"a": list(range(100_000))}, NotSupportedError, "more than 2,000 columns"),
    ],
)
def test_flattening_refuses(con, db, document, error, message):
    db.u.insert_one(document)
    con.execute("CREATE MAPPING u OPTIONS ('flatten' = 'all')")
    with pytest.raises(error, match=message):
        con.execute("FROM u")


def test_spaces_pasted_from_a_web_page(con):
    con.execute(
        'CREATE\u00a0MAPPING m EXTERNAL\u00a0NAME t ("a\u00a0b"\u2009INT EXTERNAL NAME "_id")'
    )
    cursor = con.execute("FROM\u00a0m\u00a0WHERE\u00a0'\u00a0' = ?", ["\u00a0"])
    assert (cursor.description[0].name, cursor.fetchall()) == ("a\u00a0b", [(1,)])
