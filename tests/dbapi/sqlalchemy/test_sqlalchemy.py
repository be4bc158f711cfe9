import os
import re
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from bson import Decimal128, ObjectId
from odd_documents import RARE, SAMPLE, fill
from paths import TOOLS
from servers import failing
from sqlalchemy import orm

import mongosql
from mongosql.dbapi.sqlalchemy.column_types import ARRAY, MAP, STRUCT

ON_2 = not sa.__version__.startswith("1.")
needs_2 = pytest.mark.skipif(
    not ON_2 and pd.__version__ >= "2.2", reason="pandas needs SQLAlchemy 2"
)


@pytest.fixture
def url(uri, db):
    return uri.replace("mongodb", "mongosql", 1).replace("/?", f"/{db.name}?")


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url, future=True)
    yield engine
    engine.dispose()


@pytest.mark.parametrize(
    ("url", "uri", "options"),
    [
        (
            "mongosql://a:p%40%2F%25@h:1/d?pushdown=off&tls=true",
            "mongodb://a:p%40%2F%25@h:1/d?tls=true",
            {"pushdown": "off"},
        ),
        ("mongosql://h:1/d?host=i:2&host=j&replicaSet=r", "mongodb://h:1,i:2,j/d?replicaSet=r", {}),
        ("mongosql://[h:1,i:2]/d", "mongodb://h:1,i:2/d", {}),
        ("mongosql://[::1]:5", "mongodb://[::1]:5/", {}),
        ("mongosql+srv://a:b@cluster.test/d", "mongodb+srv://a:b@cluster.test/d", {}),
    ],
)
def test_urls(url, uri, options):
    url = sa.engine.make_url(url)
    assert url.get_dialect()().create_connect_args(url) == ([uri], options)


def test_reflection_and_core(engine, db):
    db.t.insert_one(
        {"n": 1, "box": {"w": 1.5, "tags": ["a"]}, "by_day": {"2024-01-01": 2}, "grid": [[1]]}
    )
    db.t.create_index([("n", -1)], name="by_n")
    db.create_collection("v", viewOn="t", pipeline=[{"$project": {"n": 1}}])
    inspector = sa.inspect(engine)
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["t"], ["v"])
    assert db.name in inspector.get_schema_names()
    assert "$project" in inspector.get_view_definition("v")
    table = sa.Table("t", sa.MetaData(), schema=db.name, autoload_with=engine)
    assert [type(column.type) for column in table.c] == [
        sa.VARCHAR,
        sa.BIGINT,
        STRUCT,
        MAP,
        ARRAY,
    ]
    assert table.c.box.type.compile(engine.dialect) == 'STRUCT("w" DOUBLE, "tags" VARCHAR[])'
    assert (table.primary_key.columns.keys(), [index.name for index in table.indexes]) == (
        ["_id"],
        ["by_n"],
    )
    with engine.begin() as connection:
        connection.execute(table.update().values(n=table.c.n + 1))
        query = sa.select(table.c.n, table.c.box, table.c.grid[1][1]).where(table.c.n.in_([2, 3]))
        results = [connection.execute(query) for _ in range(2)]
        assert results[1].context.cache_hit == engine.dialect.CACHE_HIT
        assert results[1].all() == [(2, {"w": 1.5, "tags": ["a"]}, 1)]
        explained = connection.exec_driver_sql(
            f"EXPLAIN {query.compile(engine, compile_kwargs={'literal_binds': True})}"
        )
        assert '{"n": {"$in": [2, 3, "2", "3"]}}' in explained.first()[1]


def test_a_map_is_indexed_by_a_text_or_a_column(engine, db):
    db.t.insert_one({"day": "2024-01-02", "by_day": {"2024-01-01": 2, "2024-01-02": 5}})
    t = sa.Table("t", sa.MetaData(), autoload_with=engine)
    with engine.connect() as connection:
        for key, value in [("2024-01-01", 2), ("2024-01-02", 5), ("it's", None), (t.c.day, 5)]:
            assert t.c.by_day[key].type.python_type is int
            assert connection.scalar(sa.select(t.c.by_day[key])) == value


def test_check_constraints_are_left_out_with_a_warning(engine, db):
    column = sa.Column("n", sa.Integer, sa.CheckConstraint("n > 0"))
    t = sa.Table("t", sa.MetaData(), column, sa.CheckConstraint("n > 1", name="large"))
    with pytest.warns(mongosql.Warning, match="CHECK constraint is left out") as caught:
        t.create(engine)
    assert len(caught) == 2
    with engine.begin() as connection:
        connection.execute(t.insert().values(n=-1))
    assert db.t.distinct("n") == [-1]


def test_an_empty_list_expands_in_a_textual_query(engine, db):
    db.t.insert_many([{"_id": 1, "n": "a"}, {"_id": 2, "n": None}])
    with engine.connect() as connection:
        for test, count in [("_id IN", 0), ("n IN", 0), ("n NOT IN", 2)]:
            query = sa.text(f"SELECT count(*) FROM t WHERE {test} :given")
            query = query.bindparams(sa.bindparam("given", [], expanding=True))
            assert connection.scalar(query) == count


def test_the_orm(engine, db):
    base = orm.declarative_base()

    class Author(base):
        __tablename__ = "authors"
        id = sa.Column(sa.Integer, primary_key=True)
        name = sa.Column(sa.String(20), unique=True)
        books = orm.relationship("Book", cascade="all, delete-orphan")

    class Book(base):
        __tablename__ = "books"
        id = sa.Column("_id", sa.String, primary_key=True, server_default=sa.FetchedValue())
        author_id = sa.Column(sa.ForeignKey("authors.id"))
        price = sa.Column(sa.Numeric(6, 2))

    base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        ann, bo = (
            Author(name="Ann", books=[Book(price=Decimal("1.50"))]),
            Author(name="Bo", books=[Book()]),
        )
        session.add_all([ann, bo])
        session.commit()
        ann.books[0].price += 1
        session.delete(bo)
        session.commit()
        stored = {"_id": ObjectId(ann.books[0].id), "author_id": 1, "price": Decimal128("2.50")}
        assert list(db.books.find()) == [stored]
        session.add(Author(name="Ann"))
        with pytest.raises(sa.exc.IntegrityError):
            session.commit()


def test_isolation_levels_and_disconnects(url, db):
    db.t.insert_one({"_id": 1})
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True, future=True)
    with engine.connect() as connection:
        connection.execute(sa.text("INSERT INTO t VALUES (:n)"), {"n": 2})
        assert db.t.count_documents({}) == 2
        with (
            failing(db.client, ["aggregate"], 99, closeConnection=True),
            pytest.raises(sa.exc.OperationalError) as caught,
        ):
            connection.execute(sa.text("SELECT _id FROM t"))
        assert caught.value.connection_invalidated
    with engine.connect() as connection:
        first = connection.connection.dbapi_connection
    with failing(db.client, ["ping"], closeConnection=True), engine.connect() as connection:
        assert first.closed
        assert connection.execute(sa.text("SELECT count(*) FROM t")).scalar() == 2
    engine.dispose()


@pytest.mark.parametrize(
    ("written", "level"), [("autocommit", "AUTOCOMMIT"), ("read_committed", "READ COMMITTED")]
)
def test_an_isolation_level_has_sqlalchemys_other_spellings(url, written, level):
    engine = sa.create_engine(url, isolation_level=written, future=True)
    for _ in range(2):  # The pool restores the level in between.
        with engine.connect() as connection:
            assert connection.get_isolation_level() == level
            connection.execution_options(isolation_level="SNAPSHOT")
    engine.dispose()


@needs_2
def test_pandas(engine):
    frame = pd.DataFrame(
        {
            "n": pd.array([2**60 + 1, None], "Int64"),
            "p": [Decimal("0.10"), Decimal("12345678901234567.89")],
            "at": [datetime(2024, 1, 2, 3, 4, 5, 6000), None],
            "s": ["007", None],
        }
    )
    exact = {"index": False, "dtype": {"p": sa.Numeric(20, 2)}}
    assert frame.to_sql("t", engine, **exact) == 2
    with pytest.raises(ValueError, match="already exists"):
        frame.to_sql("t", engine, if_exists="fail")
    frame.to_sql("t", engine, if_exists="append", method="multi", **exact)
    query = sa.text("SELECT s FROM t WHERE p > :least")
    assert [len(c) for c in pd.read_sql(query, engine, params={"least": 0}, chunksize=3)] == [3, 1]
    frame.to_sql("t", engine, if_exists="replace", **exact)
    back = pd.read_sql_table("t", engine, coerce_float=False, dtype_backend="numpy_nullable")
    assert back.n.tolist() == frame.n.tolist()
    assert back["at"].tolist() == frame["at"].tolist()
    assert pd.read_sql("SELECT p FROM t", engine, coerce_float=False).p.tolist() == frame.p.tolist()


@needs_2
def test_decimals_without_a_dtype_keep_their_digits(engine, con):
    prices = [Decimal("0.10"), None]
    pd.DataFrame({"p": prices}).to_sql("t", engine, index=False)
    assert con.execute("SELECT p::DECIMAL(9, 2) AS p FROM t").df().p.tolist() == prices


def test_polars(engine, con, db):
    db.t.insert_many([{"n": 1, "p": Decimal128("0.5")}, {"n": None}])
    for source in (con, con.cursor(), *[engine] * ON_2):
        assert pl.read_database("SELECT n, p FROM t", source).rows() == [
            (1, Decimal("0.5")),
            (None, None),
        ]


def test_importing_the_driver_loads_no_integration():
    program = "import mongosql, sys; print({'boto3', 'pandas', 'sqlalchemy', 'IPython'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.slow
@pytest.mark.skipif(not ON_2, reason="the requirements are written for SQLAlchemy 2's suite")
def test_sqlalchemys_compliance_suite(url):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-c", "setup.cfg", "--confcutdir=.", "--dburi", url],
        cwd=TOOLS / "sqlalchemy_suite",
        env={**os.environ, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) > 1000


@pytest.mark.parametrize("small", [True, False], ids=["learned exactly", "too large for that"])
def test_reflected_types_change_no_rare_value(uri, db, monkeypatch, small):
    if not small:
        monkeypatch.setattr("mongosql.dbapi.sqlalchemy.reflection.EXACT_DOCUMENTS", 10)
    usual = {"price": 20, "paid": True, "seen": datetime(2024, 1, 1), "x": 0.5}
    rare = {"price": 19.99, "paid": "no", "seen": "unknown", "x": "12.50"}
    fill(db.t, usual, rare)
    url = uri.replace("mongodb", "mongosql", 1).replace("/?", f"/{db.name}?sample_size={SAMPLE}&")
    engine = sa.create_engine(url, poolclass=sa.pool.NullPool)
    table = sa.Table("t", sa.MetaData(), autoload_with=engine)
    assert table.c._id.type.python_type is int
    assert isinstance(table.c._id.type, sa.BIGINT) or not small
    assert str(table.c._id.type.compile(engine.dialect)) == "BIGINT"
    with engine.connect() as connection, pytest.warns(mongosql.Warning):
        assert connection.execute(table.select().where(table.c._id == RARE)).one() == (
            RARE,
            *rare.values(),
        )
    if ON_2:
        with pytest.warns(mongosql.Warning):
            assert pd.read_sql_table("t", engine, index_col="_id").loc[RARE].to_dict() == rare


def test_json_over_inferred_documents_and_arrays(address, db):
    db.t.insert_one({"_id": 1, "address": {"city": "Bern", "zip": 1}, "tags": ["a"]})
    columns = [
        sa.Column("_id", sa.Integer),
        sa.Column("address", sa.JSON),
        sa.Column("tags", sa.JSON),
    ]
    t = sa.Table("t", sa.MetaData(), *columns)
    rows = [
        {"_id": 1, "address": {"city": 'Zürich "1"'}, "tags": ["a\nb"]},
        {"_id": 2, "address": {"city": "Köln", "new": [1]}, "tags": [1, {"k": "é"}]},
    ]
    engine = sa.create_engine(address.replace("mongodb", "mongosql", 1))
    with engine.begin() as connection:
        assert connection.execute(t.select()).fetchall() == [(1, {"city": "Bern", "zip": 1}, ["a"])]
        connection.execute(t.update().values(rows[0]))
        connection.execute(t.insert(), [rows[1]])
        cities = sa.select(t.c.address["city"].as_string()).order_by(t.c._id)
        assert connection.execute(cities).scalars().all() == ['Zürich "1"', "Köln"]
    engine.dispose()
    assert list(db.t.find()) == rows
