"""Alembic's commands on a project that `alembic init` has made, checked against the stored BSON."""

import contextlib
import io
import subprocess
import sys

import pytest
import sqlalchemy as sa

pytest.importorskip("alembic")

from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.util import CommandError

import mongosql
from mongosql.dbapi.sqlalchemy.column_types import MAP, STRUCT

FIRST = """
def upgrade():
    users = op.create_table(
        "users",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(20)),
        sa.Column("old", sa.Text),
    )
    op.bulk_insert(users, [{"name": "O'Neil; 5% :x", "old": "x"}, {"name": None, "old": "y"}])
    with op.get_context().autocommit_block():
        op.execute("UPDATE users SET old = upper(old)")
    op.create_index("by_name", "users", ["name"])

def downgrade():
    op.drop_index("by_name")
    op.drop_table("users")
"""
SECOND = """
def upgrade():
    op.execute("UPDATE users SET name = 'nobody' WHERE name IS NULL")
    op.alter_column("users", "name", type_=sa.String(99), nullable=False, new_column_name="Login")
    op.add_column("users", sa.Column("rank", sa.Integer, server_default="3", nullable=False))
    with op.batch_alter_table("users") as batch:
        batch.drop_column("old")
        batch.alter_column("rank", type_=sa.BigInteger, server_default="4", comment="Left out.")
        batch.create_unique_constraint("one_each", ["id", "Login"])
    op.rename_table("users", "accounts")

def downgrade():
    op.rename_table("accounts", "users")
    op.drop_constraint("one_each", "users", type_="unique")
    op.add_column("users", sa.Column("old", sa.Text))
    op.drop_column("users", "rank")
    op.alter_column("users", "Login", nullable=True, new_column_name="name")
"""


@pytest.fixture
def url(address):
    return address.replace("mongodb", "mongosql", 1)


@pytest.fixture
def project(url, tmp_path):
    """The stock env.py, with the metadata as an attribute and without its setup of logging."""
    command.init(Config(str(tmp_path / "alembic.ini")), str(tmp_path / "migrations"))
    env = tmp_path / "migrations" / "env.py"
    metadata = "target_metadata = config.attributes.get('metadata')"
    env.write_text(env.read_text().replace("target_metadata = None", metadata))
    config = Config(output_buffer=io.StringIO())
    config.set_main_option("script_location", str(env.parent))
    config.set_main_option("sqlalchemy.url", url)
    return config


@pytest.fixture
def revisions(project, tmp_path):
    for name, before, code in [("one", None, FIRST), ("two", "one", SECOND)]:
        (tmp_path / "migrations" / "versions" / f"{name}.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            f"revision, down_revision = {name!r}, {before!r}\n{code}"
        )


@contextlib.contextmanager
def operations(url, **options):
    engine = sa.create_engine(url, future=True, poolclass=sa.pool.NullPool)
    with engine.begin() as connection:
        yield Operations(MigrationContext.configure(connection, opts=options))


@pytest.mark.usefixtures("revisions")
@pytest.mark.parametrize("offline", [False, True], ids=["online", "offline"])
def test_upgrade_and_downgrade(project, connect, db, offline):
    def migrate(direction, start, end):
        if not offline:
            return direction(project, end)
        project.output_buffer = io.StringIO()
        direction(project, f"{start}:{end}", sql=True)
        return connect(autocommit=True).execute(project.output_buffer.getvalue())

    migrate(command.upgrade, "base", "head")
    assert db.alembic_version.distinct("version_num") == ["two"]
    db.accounts.delete_one({"id": 2, "Login": "nobody", "rank": 3})
    connect(autocommit=True).execute("INSERT INTO accounts (login) VALUES ('new')")
    assert list(db.accounts.find({}, {"_id": 0})) == [
        {"id": 1, "Login": "O'Neil; 5% :x", "rank": 3},
        {"id": 3, "Login": "new", "rank": 4},
    ]
    indexes = db.accounts.index_information()
    assert (indexes["by_name"]["key"], indexes["one_each"]["unique"]) == ([("Login", 1)], True)
    assert "Login" in db.accounts.options()["validator"]["$jsonSchema"]["required"]

    migrate(command.downgrade, "two", "one")
    assert db.users.find_one({"id": 3}, {"_id": 0}) == {"id": 3, "name": "new"}
    assert set(db.users.index_information()) == {"_id_", "primary_key", "by_name"}
    migrate(command.downgrade, "one", "base")
    assert not {"users", "accounts"} & set(db.list_collection_names())
    assert not db.alembic_version.count_documents({})


def test_a_script_that_release_0_1_generated_still_runs(project, tmp_path, db):
    (tmp_path / "migrations" / "versions" / "old.py").write_text("""
import sqlalchemy as sa
from alembic import op
from mongosql.dbapi import dialect_types
revision, down_revision = "old", None

def upgrade():
    box = dialect_types.STRUCT({"by_day": dialect_types.MAP(sa.Boolean())})
    op.create_table("t", sa.Column("box", box))
""")
    command.upgrade(project, "head")
    box = db.t.options()["validator"]["$jsonSchema"]["properties"]["box"]
    assert box["properties"]["by_day"]["additionalProperties"] == {"bsonType": ["bool", "null"]}


def models(changed):
    metadata, column = sa.MetaData(), sa.Column
    types = [sa.Boolean, sa.SmallInteger, sa.Float, sa.Numeric, sa.Numeric(9, 2), sa.Date, sa.Time]
    types += [sa.DateTime, sa.DateTime(timezone=True), sa.Interval, sa.LargeBinary, sa.JSON]
    types += [sa.Enum("a", "b"), sa.Unicode(5), sa.ARRAY(sa.Integer)]
    box = STRUCT({"a b": sa.ARRAY(STRUCT({"n": sa.Integer})), "by_day": MAP(sa.Numeric(9, 2))})
    sa.Table(
        "users",
        metadata,
        column("id", sa.Integer, primary_key=True),
        column("email", sa.String(50), unique=True, nullable=not changed),
        column("code", sa.String, unique=True, index=True),
        column("visits", sa.BigInteger if changed else sa.Integer, index=changed),
        column("state", sa.String, server_default="it's new"),
        column("made", sa.DateTime, server_default=sa.func.now()),
        column("nick", sa.Text) if changed else column("box", box),
        *(column(f"c{at}", type) for at, type in enumerate(types)),
        *([sa.UniqueConstraint("state", "nick", name="one_nick")] if changed else []),
    )
    sa.Table(
        "posts" if changed else "drafts",
        metadata,
        column("id", sa.Integer, primary_key=True),
        column("author", sa.ForeignKey("users.id")),
    )
    return metadata


def test_autogenerate_finds_each_change_once(project, url, db):
    def differences(metadata):
        with operations(url, compare_type=True, compare_server_default=True) as op:
            found = compare_metadata(op.get_context(), metadata)
        return sorted((each[0] if isinstance(each, list) else each)[0] for each in found)

    def migrate_to(metadata):
        project.attributes["metadata"] = metadata
        command.revision(project, autogenerate=True)
        command.upgrade(project, "head")
        assert differences(metadata) == []

    migrate_to(models(changed=False))
    assert differences(models(changed=True)) == [
        *("add_column", "add_constraint", "add_index", "add_table"),
        *("modify_nullable", "modify_type", "remove_column", "remove_table"),
    ]
    migrate_to(models(changed=True))
    assert db.users.index_information()["one_nick"]["key"] == [("state", 1), ("nick", 1)]
    command.downgrade(project, "-1")
    assert differences(models(changed=False)) == []
    other = models(changed=False)
    other.tables["users"].c.state.server_default = sa.DefaultClause("old")
    assert differences(other) == ["modify_default"]


@pytest.mark.slow
def test_autogenerate_writes_the_types_of_a_sample(project, db, monkeypatch):
    monkeypatch.setattr("mongosql.dbapi.sqlalchemy.reflection.EXACT_DOCUMENTS", 0)
    db.t.insert_one({"n": 1, "box": {"w": 1.5}})
    project.attributes["metadata"] = sa.MetaData()
    command.revision(project, autogenerate=True)
    command.upgrade(project, "head")
    command.downgrade(project, "base")
    rules = db.t.options()["validator"]["$jsonSchema"]["properties"]
    assert "long" in rules["n"]["bsonType"]
    assert "double" in rules["box"]["properties"]["w"]["bsonType"]


@pytest.mark.usefixtures("revisions")
def test_a_migration_that_fails_is_not_recorded(project, db):
    db.accounts.insert_one({"_id": 1})
    with pytest.raises(sa.exc.DBAPIError, match='"accounts" exists already'):
        command.upgrade(project, "head")
    assert db.alembic_version.distinct("version_num") == ["one"]


def test_a_table_in_another_database(uri, db):
    with operations(uri.replace("mongodb", "mongosql", 1).replace("/?", "/x?")) as op:
        op.create_table("t", sa.Column("a", sa.Integer), schema=db.name)
        op.create_unique_constraint(None, "t", ["a"], schema=db.name)
        op.create_index("gone", "t", [sa.text("a DESC")], schema=db.name)
        op.drop_index("gone", schema=db.name)
        op.rename_table("t", "u", schema=db.name)
    assert set(db.u.index_information()) == {"_id_", "a_1"}


@pytest.mark.slow
def test_a_batch_can_copy_a_table_to_change_a_type(url, db):
    with operations(url) as op:
        op.create_table("t", sa.Column("k", sa.Integer, primary_key=True), sa.Column("a", sa.Text))
        op.execute("INSERT INTO t (a) VALUES ('5')")
        with op.batch_alter_table("t", recreate="always") as batch:
            batch.alter_column("a", type_=sa.Integer)
        op.execute("INSERT INTO t (a) VALUES (6)")
    assert list(db.t.find({}, {"_id": 0})) == [{"k": 1, "a": 5}, {"k": 2, "a": 6}]


def test_what_mongodb_cannot_do(url, db):
    with operations(url) as op:
        op.create_table("t", sa.Column("k", sa.Integer, primary_key=True), sa.Column("a", sa.Text))
        before = db.t.options(), db.t.index_information()
        with pytest.warns(mongosql.Warning, match="foreign key"):
            op.create_foreign_key("fk", "t", "t", ["a"], ["k"])
        with pytest.warns(mongosql.Warning, match="CHECK"):
            op.create_check_constraint("ck", "t", "k > 0")
        op.drop_constraint("fk", "t", type_="foreignkey")
        op.create_table_comment("t", "Left out.")
        with pytest.raises(CommandError, match="primary key"):
            op.create_primary_key("pk", "t", ["a"])
        with pytest.raises(CommandError, match="primary key"):
            op.drop_constraint("pk", "t", type_="primary")
        with pytest.raises(CommandError, match="without its name"):
            op.drop_constraint(None, "t", type_="unique")
        with pytest.raises(CommandError, match="identity"):
            op.alter_column("t", "a", autoincrement=True)
        with pytest.raises(sa.exc.NotSupportedError, match="Add a new column"):
            op.alter_column("t", "a", type_=sa.Integer, nullable=False)
    assert (db.t.options(), db.t.index_information()) == before


@pytest.mark.slow
@pytest.mark.usefixtures("revisions")
def test_the_command_needs_no_import_in_env_py(url, db, tmp_path):
    ini = tmp_path / "alembic.ini"
    ini.write_text(ini.read_text().replace("driver://user:pass@localhost/dbname", url))
    subprocess.run([sys.executable, "-m", "alembic", "-c", ini, "upgrade", "head"], check=True)
    assert db.accounts.count_documents({}) == 2
