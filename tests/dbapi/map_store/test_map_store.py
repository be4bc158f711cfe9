import subprocess
import sys
import threading
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

import pytest
from bson import Decimal128, ObjectId
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pymongo import monitoring
from servers import eventually, failing

import mongosql
from mongosql import MapStore


@dataclass
class Person:
    id: int
    name: str
    tags: list = field(default_factory=list)


class Updates(monitoring.CommandListener):
    def __init__(self):
        self.sizes = []

    def started(self, event):
        self.sizes += [len(event.command["updates"])] if event.command_name == "update" else []

    succeeded = failed = lambda self, event: None


KEYS = st.sampled_from([1, 2, "1", "$x", "a.b", 2.5, b"k", uuid.UUID(int=1)])
VALUES = st.dictionaries(
    st.sampled_from(["a", "b.c", "é"]),
    st.sampled_from(
        [None, 1, "$a", {"$inc": 1}, [1, {"x": 2}], Decimal("1.10"), datetime(2020, 1, 1)]
    ),
)


@pytest.mark.parametrize("id_column", ["_id", "key"])
@pytest.mark.parametrize("write_behind", [None, 0, 60])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(st.tuples(KEYS, st.none() | VALUES), max_size=12))
def test_it_behaves_as_a_dict(con, id_column, write_behind, steps):
    model = {}
    with MapStore(con, "t", id_column, write_behind=write_behind, max_pending=3) as store:
        store.clear()
        for key, value in steps:
            if value is None:
                assert store.pop(key, "none") == model.pop(key, "none")
            else:
                store[key] = model[key] = value
            assert store.load_many(key for key, _ in steps) == model
    store = MapStore(con, "t", id_column)
    assert (dict(store), len(store)) == (model, len(model))


def test_what_sql_and_the_store_write_is_the_same(con, db):
    id = db.t.insert_one({"n": Decimal128("1.5")}).inserted_id
    store = MapStore(con, "t")
    [(text,)] = con.execute("SELECT _id FROM t").fetchall()
    assert (list(store), store[text], store[id]) == (
        [text],
        {"n": Decimal("1.5")},
        {"n": Decimal("1.5")},
    )
    other = ObjectId()
    store[str(other)] = {"n": Decimal(2)}
    assert db.t.find_one(other) == {"_id": other, "n": Decimal128("2")}


def test_chosen_columns_and_dataclasses_leave_other_fields(con, db):
    db.t.insert_many(
        [{"_id": "x", "id": 1, "name": "Ada", "age": 36}, {"id": [1, 2]}, {"name": "no key"}]
    )
    people, ages = (
        MapStore(con, "t", "id", value_type=Person),
        MapStore(con, "t", "id", columns=["age"]),
    )
    assert (dict(people), dict(ages)) == ({1: Person(1, "Ada")}, {1: {"age": 36}})
    people.update({1: Person(1, "$age", ["a"]), 2: Person(2, "Bo")})
    ages[1] = {"age": 37}
    assert db.t.find_one("x") == {"_id": "x", "id": 1, "name": "$age", "age": 37, "tags": ["a"]}
    assert ages[2] == {"age": None}


def test_a_mapping_gives_the_key_and_the_paths(con, db):
    con.execute(
        """CREATE TEMPORARY MAPPING m EXTERNAL NAME t (id INTEGER EXTERNAL NAME "_id", city VARCHAR EXTERNAL NAME "a.city") OPTIONS ('idColumn' = 'id', 'checkExistence' = 'false')"""
    )
    db.t.insert_one({"_id": 1, "a": {"city": "Quito", "zip": 5}})
    store = MapStore(con, "m")
    store.update({1: {"city": "Osaka"}, 2: {"city": "Porto"}})
    assert list(db.t.find()) == [
        {"_id": 1, "a": {"city": "Osaka", "zip": 5}},
        {"_id": 2, "a": {"city": "Porto"}},
    ]
    assert store[2] == {"city": "Porto"}


def test_misuse(connect, con, db):
    db.t.insert_many([{"id": 1}, {"id": 1}])
    store = MapStore(con, "t", "id", columns=["a"], write_behind=60)
    for key, value, message in [
        ({"$ne": 0}, {}, "key cannot be of type dict"),
        (2, 5, "dict or a dataclass"),
        (2, {"id": 3}, "not its key"),
        (2, {"b": 1}, "not among"),
        (2, {"a": object()}, "annot encode"),
        (2, {"a": "x" * 2**24}, "16 MB"),
    ]:
        with pytest.raises(mongosql.DatabaseError, match=message):
            store[key] = value
    assert {"$ne": 0} not in store
    with pytest.raises(KeyError):
        del store[2]
    with pytest.raises(mongosql.DataError, match="Several documents"):
        store[1]
    with pytest.raises(mongosql.ProgrammingError, match="read-only"):
        MapStore(connect(read_only=True), "t").clear()
    con.execute("CREATE MAPPING m EXTERNAL NAME t OPTIONS ('ownerColumn' = 'owner')")
    with pytest.raises(mongosql.NotSupportedError, match="owners"):
        MapStore(con, "t")
    store.close()
    with pytest.raises(mongosql.InterfaceError, match="closed"):
        store[3] = {}


def test_writes_behind_are_batched_and_coalesced(connect, db):
    updates = Updates()
    con = connect(event_listeners=[updates])
    store = MapStore(con, "t", write_behind=60)
    value = {"n": [0]}
    for n in range(500):
        value["n"][0] = n
        store[n % 50] = value
    assert (store[0], updates.sizes, db.t.count_documents({})) == ({"n": [450]}, [], 0)
    con.close()
    assert (updates.sizes, db.t.find_one(0)) == ([50], {"_id": 0, "n": [450]})


def test_they_go_by_themselves_and_at_exit(con, uri, db):
    MapStore(con, "t", write_behind=0.05)[1] = {}
    eventually(lambda: db.t.find_one(1))
    program = f"import mongosql; mongosql.MapStore(mongosql.connect({uri!r}, {db.name!r}), 't', write_behind=600)[2] = {{}}"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert db.t.find_one(2)


def test_a_full_store_holds_its_writer_while_it_retries(con, db, client):
    with MapStore(con, "t", write_behind=0, max_pending=2) as store:
        writer = threading.Thread(target=store.update, args=[{n: {} for n in range(5)}])
        with failing(client, ["update"], skip=0, errorCode=262):
            writer.start()
            writer.join(0.5)
            assert writer.is_alive()
        writer.join()
    assert db.t.count_documents({}) == 5


def test_failures_are_reported_with_their_values(con, db, client):
    db.t.create_index("n", unique=True)
    store = MapStore(con, "t", write_behind=60, retry_seconds=0.1)
    store.update({1: {"n": 1}, 2: {"n": 1}, 3: {"n": 3}})
    with pytest.raises(mongosql.IntegrityError, match="1 earlier write") as caught:
        store.flush()
    assert (caught.value.failed, sorted(store)) == ({2: {"n": 1}}, [1, 3])
    del store[1]
    with (
        failing(client, ["delete"], skip=0, closeConnection=True),
        pytest.raises(mongosql.OperationalError) as caught,
    ):
        store.close()
    assert caught.value.failed == {1: None}
