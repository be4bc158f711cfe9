"""`create_async_engine`, on SQLAlchemy 1.4 and 2."""

import asyncio
import collections
import gc
import threading

import pytest
import sqlalchemy as sa
from awaiting import cancel_when, in_event_loop, until
from long_statements import Commands, fill_for_many_batches, slow_query, threads
from servers import eventually, idle_cursors, operations
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import mongosql

IS_OLD = sa.__version__.startswith("1.")
Base = orm.declarative_base()


class Author(Base):
    __tablename__ = "authors"
    id = sa.Column("_id", sa.Integer, primary_key=True)
    name = sa.Column(sa.String)
    books = orm.relationship("Book", order_by="Book.title")


class Book(Base):
    __tablename__ = "books"
    id = sa.Column("_id", sa.Integer, primary_key=True)
    author = sa.Column(sa.ForeignKey("authors._id"))
    title = sa.Column(sa.String)


@pytest.fixture
def commands():
    return Commands()


@pytest.fixture
def new_engine(address, db, commands):
    url = address.replace("mongodb", "mongosql+asyncio" if IS_OLD else "mongosql", 1)

    def new_engine(buffer_size=2**26, **options):
        arguments = {"event_listeners": [commands], "buffer_size": buffer_size}
        return create_async_engine(url, connect_args=arguments, **options)

    yield new_engine
    assert threading.current_thread() not in commands.notes()
    eventually(lambda: not threads() and not idle_cursors(db) and not operations(db))


@in_event_loop
async def test_the_orm_and_reflection(new_engine, db):
    engine = new_engine()
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with AsyncSession(engine) as session:
        async with session.begin():
            session.add(Author(name="Ann", books=[Book(title="B"), Book(title="A")]))
        query = sa.select(Author).options(orm.selectinload(Author.books))
        ann = (await session.scalars(query)).one()
        assert [book.title for book in ann.books] == ["A", "B"]
        ann.name = "Anna"
        await session.flush()
        await session.rollback()
        assert (await session.execute(sa.delete(Book).where(Book.title == "B"))).rowcount == 1
        await session.commit()
        session.add(Book(id=db.books.find_one()["_id"]))
        with pytest.raises(sa.exc.IntegrityError):
            await session.commit()
    assert (db.authors.distinct("name"), db.books.distinct("title")) == (["Ann"], ["A"])
    reflected = sa.MetaData()
    async with engine.connect() as connection:
        await connection.run_sync(reflected.reflect)
        with pytest.raises(sa.exc.NoSuchTableError):
            await connection.run_sync(lambda c: sa.Table("none", reflected, autoload_with=c))
    assert reflected.tables["books"].c.keys() == ["_id", "author", "title"]
    assert engine.dialect.default_schema_name == db.name
    await engine.dispose()


@in_event_loop
async def test_rows_are_written_in_bulk_and_fetched_in_parts(new_engine, db):
    db.t.insert_one({"_id": 0})
    engine = new_engine()
    async with engine.begin() as connection:
        insert = sa.text("INSERT INTO t VALUES (:key)")
        assert (await connection.execute(insert, [{"key": 1}, {"key": 2}])).rowcount == 2

    def fetch_in_parts(connection):
        cursor = connection.connection.cursor()
        cursor.execute("SELECT _id FROM t ORDER BY _id")
        return [cursor.fetchmany(), cursor.fetchmany(5), cursor.fetchmany()]

    async with engine.connect() as connection:
        assert await connection.run_sync(fetch_in_parts) == [[(0,)], [(1,), (2,)], []]
    assert db.t.distinct("_id") == [0, 1, 2]
    await engine.dispose()


@pytest.mark.skipif(IS_OLD, reason="SQLAlchemy 1.4 has no skip_autocommit_rollback.")
@pytest.mark.parametrize(("level", "kept"), [("AUTOCOMMIT", 0), ("READ COMMITTED", 1)])
@in_event_loop
async def test_only_autocommit_skips_a_rollback(new_engine, db, level, kept):
    db.t.insert_one({"_id": 0})
    engine = new_engine(isolation_level=level, skip_autocommit_rollback=True)
    async with engine.connect() as connection:
        await connection.execute(sa.text("DELETE FROM t"))
        await connection.rollback()
        assert await connection.scalar(sa.text("SELECT count(*) FROM t")) == kept
    await engine.dispose()


@pytest.mark.slow
@in_event_loop
async def test_a_stream_reads_as_it_goes(new_engine, db, monkeypatch):
    fill_for_many_batches(db, monkeypatch)
    engine = new_engine(buffer_size=0)
    async with engine.connect() as connection:
        result = await connection.stream(sa.text("FROM t"))
        assert len(await result.fetchmany(3)) == 3
        await until(lambda: idle_cursors(db))
        await result.close()
        await until(lambda: not idle_cursors(db))
        result = await connection.stream(sa.text("SELECT _id FROM t"))
        assert sum([key async for key in result.scalars()]) == 20_000 * 19_999 // 2
        assert len((await connection.execute(sa.text("SELECT _id FROM t"))).all()) == 20_000
    await engine.dispose()


@in_event_loop
async def test_a_change_stream_is_streamed(new_engine, db):
    db.t.insert_one({"_id": 0})
    engine = new_engine()
    changes = sa.text("SELECT documentKey._id FROM changes")
    async with engine.connect() as connection:
        mapping = "CREATE TEMPORARY MAPPING changes EXTERNAL NAME t OBJECT TYPE ChangeStream"
        await connection.execute(sa.text(mapping))
        opening = asyncio.ensure_future(connection.stream(changes))
        await until(lambda: db.t.update_one({}, {"$inc": {"n": 1}}) and opening.done())
        assert await opening.result().fetchone() == (0,)
        await opening.result().close()
        with pytest.raises(sa.exc.NotSupportedError, match="no end"):
            await connection.execute(changes)
    await engine.dispose()


@in_event_loop
async def test_the_pool_pings_and_replaces_connections(new_engine, commands, db):
    db.t.insert_one({"_id": 1})
    engine = new_engine(pool_pre_ping=True, pool_size=1, isolation_level="AUTOCOMMIT")

    async def insert(key):
        async with engine.connect() as connection:
            await connection.execute(sa.text("INSERT INTO t VALUES (:key)"), {"key": key})
            return (await connection.get_raw_connection()).driver_connection

    first = await insert(2)
    assert isinstance(first, mongosql.AsyncConnection)
    commands.sent.clear()
    assert await insert(3) is first
    assert commands.sent[0][0] in ("ping", "hello")
    await first.close()
    assert await insert(4) is not first
    assert db.t.distinct("_id") == [1, 2, 3, 4]
    await engine.dispose()


@in_event_loop
async def test_a_cancelled_task_gives_its_place_in_the_pool_back(new_engine, db):
    engine = new_engine(pool_size=1, max_overflow=0)

    async def scalar(sql):
        async with engine.connect() as connection:
            return await connection.scalar(sa.text(sql))

    await cancel_when(lambda: operations(db), scalar(slow_query(db)))
    assert await scalar("SELECT count(*) FROM t") == 1000
    await engine.dispose()
    await until(lambda: not operations(db))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The garbage collector")
@in_event_loop
async def test_a_connection_that_is_lost_rolls_back(new_engine, db):
    db.t.insert_one({"_id": 1})
    engine = new_engine()
    connection = await engine.connect()
    await connection.execute(sa.text("DELETE FROM t"))
    del connection
    await until(lambda: gc.collect() >= 0 and not threads())
    assert db.t.delete_many({}).deleted_count == 1


@pytest.mark.parametrize(
    ("scheme", "wanted"),
    [("asyncio", "mongodb://"), ("srv_asyncio", "mongodb+srv://"), ("srv", "mongodb+srv://")],
)
def test_the_schemes(scheme, wanted):
    if IS_OLD and scheme == "srv":
        pytest.skip("SQLAlchemy 1.4 cannot choose an asynchronous dialect by itself.")
    engine = create_async_engine(f"mongosql+{scheme}://localhost/shop")
    assert engine.dialect.create_connect_args(engine.url)[0] == [f"{wanted}localhost/shop"]


@in_event_loop
async def test_a_service_whose_requests_are_cancelled_leaves_nothing_behind(
    new_engine, commands, client, db, monkeypatch
):
    fastapi, httpx = pytest.importorskip("fastapi"), pytest.importorskip("httpx")
    monkeypatch.setattr("mongosql.catalog.deployment.IDLE_SECONDS", 0)
    slow = slow_query(db)
    db.authors.insert_many({"_id": n, "name": f"a{n}"} for n in range(50))
    db.books.insert_one({"_id": -1, "author": 0, "title": "t"})
    engine, app = new_engine(pool_size=10, max_overflow=40), fastapi.FastAPI()
    stuck = []

    async def open_session():
        async with AsyncSession(engine) as session:
            yield session

    @app.post("/books/{key}")
    async def add_book(key: int, then: str, session=fastapi.Depends(open_session)):  # noqa: B008
        name = (await session.get(Author, key)).name
        session.add(Book(id=key, author=key, title=then))
        await session.flush()
        if then == "wait":
            stuck.append(key)
            await asyncio.Event().wait()
        if then == "query":
            await session.execute(sa.text(slow))
        await session.commit()
        return name

    plans = ["query" if n % 25 == 0 else "wait" if n % 5 == 0 else "commit" for n in range(50)]
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://service") as http:
        requests = collections.defaultdict(dict)
        for key, then in enumerate(plans):
            request = http.post(f"/books/{key}", params={"then": then})
            requests[then][key] = asyncio.ensure_future(request)
        for key, request in requests["commit"].items():
            assert (await request).json() == f"a{key}"
        await until(lambda: len(stuck) == 8 and len(operations(db)) >= 2)
        cancelled = [*requests["query"].values(), *requests["wait"].values()]
        await asyncio.gather(*(cancel_when(lambda: True, request) for request in cancelled))
    assert engine.pool.checkedout() == 0
    await engine.dispose()
    assert db.books.distinct("_id") == [-1, *requests["commit"]]

    def sessions_left():
        used = {command["lsid"]["id"] for _, command, _ in commands.sent if "lsid" in command}
        ended = {
            each["id"] for sent in commands.named("endSessions") for each in sent["endSessions"]
        }
        return used - ended

    await until(lambda: not threads() and not idle_cursors(db) and not sessions_left())
    stages = [
        {"$currentOp": {"idleSessions": True}},
        {"$match": {"transaction": {"$exists": True}}},
    ]
    assert not list(client.admin.aggregate(stages))
    await until(lambda: not operations(db))
