"""Random documents of every BSON type, with rare fields and types, through each way to copy."""

import random
import re
import struct

import pytest
import random_bson as rb
from click.testing import CliRunner
from odd_documents import SAMPLE
from servers import has_snapshots

import mongosql
from mongosql.cli.main import main
from mongosql.dbapi.sessions import open_session

pytestmark = pytest.mark.filterwarnings("ignore::mongosql.Warning")

COUNT = 120
FIELDS = ["u", "v", "w", "items"]


def fill(collection, rng):
    makers = {name: rb.maker(rng) for name in FIELDS[:3]}
    item = rb.maker(rng, 1)
    makers["items"] = lambda r: rb.array([item(r) for _ in range(r.randrange(4))])
    documents = [
        {
            "_id": (rb.INT, struct.pack("<i", n)),
            **{name: make(rng) for name, make in makers.items()},
        }
        for n in range(COUNT)
    ]
    for members in rng.sample(documents, 4):
        name = rng.choice([*FIELDS, "rare"])
        members[name] = rb.oddly(rng, members.get(name, (rb.NULL, b"")))
        if name != "items" and rng.random() < 0.2:
            del members[name]
        if members["items"][0] != rb.ARRAY:
            members["items"] = rb.array([members["items"]])
    rb.insert(collection, documents)


def create_table_as(lab):
    lab.con.execute("CREATE TABLE copy AS FROM t")


def create_table_as_with_a_computed_column(lab):
    lab.con.execute("CREATE TABLE copy AS SELECT *, 1 AS one FROM t ORDER BY _id DESC")
    lab.db.copy.update_many({}, {"$unset": {"one": ""}})


def insert_select(lab):
    lab.db.create_collection("copy")
    lab.con.execute("INSERT INTO copy SELECT * FROM t")


def sink_select(lab):
    lab.db.copy.insert_many(lab.raw.find())
    lab.con.execute("SINK INTO copy BY NAME SELECT * FROM t")


def reversing_update(lab):
    lab.db.copy.insert_many(lab.raw.find())
    before = rb.stored(lab.db.copy)
    try:
        lab.con.execute("UPDATE copy SET items = list_reverse(items)")
    except mongosql.DataError:
        assert rb.stored(lab.db.copy) == before
        lab.db.copy.drop()
        raise
    lab.db.copy.update_many({}, [{"$set": {"items": {"$reverseArray": "$items"}}}])


def extended_json(lab):
    path = str(lab.folder / "copy.json")
    for command in (["query", "FROM t", "-f", "ejson", "-o", path], ["import", path]):
        done = CliRunner().invoke(
            main, command, env={"MONGOSQL_URI": lab.uri}, catch_exceptions=False
        )
        if done.exit_code:
            raise mongosql.DataError(done.stderr)


def sync_into_mongodb(lab):
    """Half of the documents come with the load, and half with changes."""
    later = list(lab.raw.find({"_id": {"$gte": COUNT // 2}}))
    options = {"into": lab.uri, "table": "copy", "key": "_id", "once": True}
    lab.con.sync("FROM t", **options)
    lab.db.t.delete_many({"_id": {"$gte": COUNT // 2}})
    lab.con.sync("FROM t", **options)
    lab.db.t.insert_many(later)
    lab.con.sync("FROM t", **options)


ROUTES = [
    create_table_as,
    create_table_as_with_a_computed_column,
    insert_select,
    sink_select,
    reversing_update,
    extended_json,
    sync_into_mongodb,
]


class Lab:
    def __init__(self, con, db, uri, folder):
        self.con, self.db, self.folder = con, db, folder
        self.uri = uri.replace("/?", f"/{db.name}?")
        self.raw = db.t.with_options(rb.DEFAULT_RAW_BSON_OPTIONS)


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.mostly_slow
def test_what_arrives_is_what_was_stored(connect, db, uri, tmp_path, monkeypatch, route, seeds):
    if route is sync_into_mongodb and not has_snapshots():
        pytest.skip("Snapshot reads need MongoDB 5.0.")
    monkeypatch.setattr(
        "mongosql.cli.connection.open_session",
        lambda uri, database, options, policy, **more: open_session(
            uri, database, {"sample_size": SAMPLE, **options}, policy, **more
        ),
    )
    arrived = 0
    for seed in seeds:
        db.client.drop_database(db)
        fill(db.t, random.Random(seed))
        original = rb.stored(db.t)
        with connect(autocommit=True, pushdown=["auto", "off", "max"][seed % 3]) as con:
            try:
                route(Lab(con, db, uri, tmp_path))
            except mongosql.DataError as refusal:
                names_a_field = re.search(r'"(u|v|w|items|rare)[".]', str(refusal))
                assert names_a_field, (seed, refusal)  # noqa: PT017
                assert route is sink_select or rb.stored(db.copy) == [], seed
            else:
                arrived += 1
                assert rb.stored(db.copy) == original, seed
        assert rb.stored(db.t) == original, seed
    print(f"{route.__name__}: {arrived} of {len(seeds)} arrived")
    assert arrived > len(seeds) * 0.6
