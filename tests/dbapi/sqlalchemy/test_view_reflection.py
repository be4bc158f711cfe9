import pytest
import sqlalchemy as sa
from odd_documents import RARE, SAMPLE, fill


@pytest.fixture
def connection(uri, db):
    url = uri.replace("mongodb", "mongosql", 1).replace("/?", f"/{db.name}?sample_size={SAMPLE}&")
    engine = sa.create_engine(url, future=True)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def test_a_stored_view_is_reflected_and_its_values_are_not_cast(connection, con, db):
    fill(db.t, {"n": 1, "o": {"s": "a"}}, {"n": 1.5})
    con.execute("CREATE VIEW v AS SELECT _id AS id, n, o.s, INTERVAL 1 DAY AS i FROM t")
    inspector = sa.inspect(connection)
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["t"], ["v"])
    assert inspector.get_view_definition("v").startswith('CREATE VIEW "v" AS SELECT _id AS id')
    for schema in (None, db.name):
        view = sa.Table("v", sa.MetaData(), schema=schema, autoload_with=connection)
        assert view.columns.keys() == ["id", "n", "s", "i"]
        assert view.c.s.type.python_type is str
        assert connection.scalar(sa.select(view.c.n).where(view.c.id == RARE)) == 1.5


def test_a_temporary_table(connection, db):
    columns = (
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("s", sa.Text),
    )
    table = sa.Table("mine", sa.MetaData(), *columns, prefixes=["TEMPORARY"])
    table.create(connection)
    connection.execute(table.insert(), [{"id": 1, "s": "a"}, {"id": 2, "s": "b"}])
    connection.execute(table.update().where(table.c.id == 2).values(s="c"))
    connection.execute(sa.text("CREATE TEMP VIEW own AS FROM mine"))
    assert connection.execute(table.select().order_by("id")).all() == [(1, "a"), (2, "c")]
    inspector = sa.inspect(connection)
    assert (inspector.get_temp_table_names(), inspector.get_temp_view_names()) == (
        ["mine"],
        ["own"],
    )
    assert [(c["name"], c["nullable"]) for c in inspector.get_columns("mine")] == [
        ("id", False),
        ("s", True),
    ]
    table.drop(connection, checkfirst=True)
    assert not sa.inspect(connection).has_table("mine")
    assert db.list_collection_names() == []
