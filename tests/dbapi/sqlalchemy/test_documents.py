"""SQLAlchemy on collections that it did not create."""

import pytest
import sqlalchemy as sa
from bson import ObjectId
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

from mongosql.dbapi.sqlalchemy import ARRAY, STRUCT, insert

COUNT = 300


@pytest.fixture
def engine(address, db):
    db.t.insert_many(
        {
            "_id": n,
            "address": {"city": f"c{n}", "it's": {"zip": n}},
            "tags": [f"t{n}", f"u{n % 2}"],
            "items": [{"qty": n}, {"qty": -1}],
        }
        for n in range(COUNT)
    )
    engine = sa.create_engine(address.replace("mongodb", "mongosql", 1))
    yield engine
    engine.dispose()


@pytest.fixture
def t(engine):
    return sa.Table("t", sa.MetaData(), autoload_with=engine)


@pytest.mark.filterwarnings("ignore:The ARRAY.Comparator.any")
@pytest.mark.parametrize(
    ("test", "ids"),
    [
        (lambda c: c.address["city"] == "c7", [7]),
        (lambda c: c.address["it's"]["zip"].between(7, 8), [7, 8]),
        (lambda c: c.address["city"].like("c29_") & c.tags.contains(["u0"]), [*range(290, 300, 2)]),
        (lambda c: c.tags.contains(["t7", "u1"]), [7]),
        (lambda c: c.tags.contains(["u1", "t7"]), [7]),
        (lambda c: c.tags.overlap(["t7", "t9", "none"]), [7, 9]),
        (lambda c: c.tags.any("t7"), [7]),
        (lambda c: sa.any_(c.tags) == "t7", [7]),
    ],
)
def test_a_filter_inside_a_document_is_pushed(engine, t, db, test, ids):
    with engine.connect() as connection:
        db.command("profile", 2)
        assert sorted(connection.scalars(sa.select(t.c._id).where(test(t.c)))) == ids
        db.command("profile", 0)
    scans = db.system.profile.find({"command.pipeline.0.$match": {"$exists": True}})
    assert [scan["nreturned"] for scan in scans if scan["ns"].endswith(".t")][-1] == len(ids)


def test_parts_are_selected_with_their_types(engine, t):
    city, zip = t.c.address["city"], t.c.address["it's"]["zip"]
    assert (city.type.python_type, zip.type.python_type) == (str, int)
    with engine.connect() as connection:
        for column, value in [(city + "!", "c7!"), (zip + 1, 8), (t.c["items"][1]["qty"], 7)]:
            inner = sa.select(column.label("v")).where(t.c._id == 7).subquery()
            assert connection.scalar(sa.select(inner.c.v)) == value
        tests = [
            t.c.tags.contained_by(["t7", "u1", "x"]),
            ~t.c.tags.contains(["t7"]),
            t.c.tags.contains([]),
        ]
        counts = [sa.select(sa.func.count()).select_from(t).where(test) for test in tests]
        assert list(map(connection.scalar, counts)) == [1, COUNT - 1, COUNT]


def test_a_declared_model_reaches_members_and_updates_one(engine, db):
    columns = sa.Column("address", STRUCT({"city": sa.String})), sa.Column("tags", ARRAY(sa.String))
    t = sa.Table("t", sa.MetaData(), *columns)
    with engine.begin() as connection:
        city = t.c.address["city"]
        connection.execute(sa.update(t).where(t.c.tags.contains(["t7"])).values({city: city + "x"}))
    assert db.t.find_one({"_id": 7})["address"] == {"city": "c7x", "it's": {"zip": 7}}


def test_an_insert_can_update_or_skip_a_conflict(engine, t, db):
    rows = insert(t).values([{"_id": 1, "tags": ["new"]}, {"_id": -1, "tags": ["new"]}])
    merged = {"tags": sa.func.list_concat(t.c.tags, rows.excluded.tags)}
    with engine.begin() as connection:
        connection.execute(rows.on_conflict_do_update(index_elements=["_id"], set_=merged))
        connection.execute(rows.on_conflict_do_nothing())
        only_negative = rows.on_conflict_do_update(
            constraint=t.primary_key, set_={"tags": ["x"]}, where=t.c._id < 0
        )
        connection.execute(only_negative)
    assert [d["tags"] for d in db.t.find({"_id": {"$in": [-1, 1]}}).sort("_id")] == [
        ["x"],
        ["t1", "u1", "new"],
    ]
    assert db.t.find_one({"_id": 1})["address"]["city"] == "c1"


def test_an_insert_through_automap_gets_its_generated_id(engine, db):
    db.users.insert_one({"name": "first"})
    base = automap_base()
    base.prepare(autoload_with=engine)
    users = [base.classes.users(name=name) for name in "abc"]
    with Session(engine) as session:
        session.add(users[0])
        session.commit()
        session.add_all(users[1:])
        session.commit()
        assert [db.users.find_one(ObjectId(user._id))["name"] for user in users] == list("abc")
    assert sa.inspect(engine).get_columns("users")[0]["default"] is None
