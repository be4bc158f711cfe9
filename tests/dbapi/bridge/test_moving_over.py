"""What an administrator of MongoDB's BI Connector brings along: DRDL, accounts and a config file."""

import contextlib
import json
from datetime import datetime
from decimal import Decimal

import bson
import pymysql
import pytest
import yaml
from bridge import rows, serving
from bson import Decimal128, ObjectId
from click.testing import CliRunner
from deployments import with_logins

import mongosql
from mongosql import schema
from mongosql.cli.main import main
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.elements import as_array
from mongosql.scan.bson.layout import RowLayout

ID, DAY = ObjectId(), datetime(2024, 3, 3, 10)
DRDL = """\
schema:
- db: {db}
  tables:
  - table: sales
    collection: orders
    pipeline: []
    columns:
    - {{Name: _id, MongoType: bson.ObjectId, SqlName: id, SqlType: varchar}}
    - {{Name: ship.city, MongoType: string, SqlName: Städte, SqlType: varchar}}
    - {{Name: placed, MongoType: date, SqlName: day, SqlType: date}}
  - table: lines
    collection: orders
    pipeline:
    - $unwind: {{includeArrayIndex: items_idx, path: $items}}
    columns:
    - {{Name: _id, MongoType: bson.ObjectId, SqlName: sale, SqlType: varchar}}
    - {{Name: items.n, MongoType: int, SqlName: quantity, SqlType: int}}
    - {{Name: items_idx, MongoType: int, SqlName: line, SqlType: int}}
"""


@pytest.fixture
def shop(db):
    items = [{"n": 2, "sku": "a"}, {"n": 5, "sku": "b"}]
    db.orders.insert_one({"_id": ID, "ship": {"city": "Quito"}, "placed": DAY, "items": items})
    db.secrets.insert_one({"_id": 1})
    return db


def names(connection, what="TABLES"):
    return [row[0] for row in rows(connection, f"SHOW {what}")]


def code_of(connection, sql):
    with pytest.raises(pymysql.Error) as caught:
        rows(connection, sql)
    return caught.value.args[0]


def test_a_drdl_file_is_served_as_written(uri, shop, tmp_path):
    as_notepad_saves_it = DRDL.format(db=shop.name).replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "shop.drdl").write_bytes(as_notepad_saves_it)
    with serving(uri, "--schema", tmp_path / "shop.drdl") as bridge, bridge.connect() as my:
        assert names(my) == ["lines", "sales"]
        assert names(my, "COLUMNS FROM sales") == ["id", "Städte", "day"]
        assert rows(my, "SELECT * FROM sales") == [(str(ID), "Quito", DAY.date())]
        assert rows(my, "SELECT * FROM `lines`") == [(str(ID), 2, 0), (str(ID), 5, 1)]
        shop.orders.insert_one({"items": [{"n": "n/a"}, {"n": 1}]})
        assert rows(my, "SELECT SUM(quantity) FROM `lines`") == [(8,)]
        joined = "SELECT Städte, line FROM sales JOIN `lines` ON sale = id WHERE quantity = 5"
        assert rows(my, joined) == [("Quito", 1)]
        assert {code_of(my, f"SELECT * FROM {name}") for name in ("orders", "secrets")} == {1146}


def test_drdl_writes_the_tables_that_the_bridge_shows(uri, shop, tmp_path):
    file = tmp_path / "shop.drdl"
    assert CliRunner().invoke(main, ["drdl", uri, "-d", shop.name, "-o", file]).exit_code == 0
    [database] = yaml.safe_load(file.read_text())["schema"]
    assert [t["table"] for t in database["tables"]] == ["orders", "orders_items", "secrets"]
    with serving(uri, "--schema", file) as bridge, bridge.connect() as my:
        assert rows(my, "SELECT _id, `ship.city`, placed FROM orders") == [(str(ID), "Quito", DAY)]
        items = "SELECT _id, items_idx, `items.sku` FROM orders_items"
        assert rows(my, items) == [(str(ID), 0, "a"), (str(ID), 1, "b")]


def test_a_decimal_of_a_drdl_file_keeps_its_digits(uri, db, tmp_path):
    prices = [Decimal("10.00"), Decimal("33.333333333333")]
    db.t.insert_many(
        {"_id": n, "p": Decimal128(p), "a": [{"p": Decimal128(p)}]} for n, p in enumerate(prices)
    )
    file = tmp_path / "t.drdl"
    assert CliRunner().invoke(main, ["drdl", uri, "-d", db.name, "-o", file]).exit_code == 0
    with serving(uri, "--schema", file) as bridge, bridge.connect() as my:
        assert rows(my, "SELECT SUM(p) FROM t") == [(sum(prices),)]
        assert rows(my, "SELECT SUM(`a.p`) FROM t_a") == [(sum(prices),)]
        unsampled = Decimal("0.1234567890123456789")
        db.t.insert_one({"_id": 2, "p": Decimal128(unsampled), "a": [{"p": Decimal128(unsampled)}]})
        assert rows(my, "SELECT p FROM t WHERE p < 1") == [(unsampled,)]
        assert rows(my, "SELECT SUM(`a.p`) FROM t_a") == [(sum(prices) + unsampled,)]


@contextlib.contextmanager
def serving_decimals(uri, db, tmp_path):
    column = {"Name": "p", "SqlType": "decimal"}
    tables = [{"table": "t", "columns": [column, {"Name": "_id", "SqlType": "int"}]}]
    (tmp_path / "t.drdl").write_text(
        yaml.safe_dump({"schema": [{"db": db.name, "tables": tables}]})
    )
    with serving(uri, "--schema", tmp_path / "t.drdl") as bridge, bridge.connect() as my:
        yield my


def test_a_long_decimal_of_a_drdl_file_takes_digits_from_the_scale(uri, db, tmp_path):
    prices = [Decimal("1.25"), Decimal("1234567890123456789012345678901.5")]
    db.t.insert_one({"_id": 0, "p": Decimal128(prices[0])})
    with serving_decimals(uri, db, tmp_path) as my:
        assert rows(my, "SELECT p FROM t") == [(prices[0],)]
        db.t.insert_many([{"_id": 1, "p": Decimal128(prices[1])}, {"_id": 2, "p": "n/a"}])
        assert rows(my, "SELECT p FROM t ORDER BY _id") == [(prices[0],), (prices[1],), (None,)]


def test_a_decimal_of_a_drdl_file_that_cannot_fit_is_an_error(uri, db, tmp_path):
    db.t.insert_many([{"_id": 0, "p": Decimal128("1E+15")}, {"_id": 1, "p": "n/a"}])
    with serving_decimals(uri, db, tmp_path) as my:
        for unfit in [Decimal128("1E-30"), Decimal128("1E+40"), Decimal128("NaN"), 1e-30]:
            db.t.replace_one({"_id": 2}, {"p": unfit}, upsert=True)
            for sql in ["p FROM t", "COUNT(p) FROM t", "_id FROM t WHERE p IS NULL"]:
                with pytest.raises(
                    pymysql.Error, match=r'"p" of the document with _id 2 .*SqlType'
                ):
                    rows(my, f"SELECT {sql}")
            assert rows(my, "SELECT p FROM t WHERE _id < 2 ORDER BY _id") == [(10**15,), (None,)]


def test_other_mismatches_do_not_hide_a_refused_decimal_from_the_decoder():
    column = schema.decimal(38, 10).with_decoding(refuses=schema.NUMBERS)
    layout = RowLayout(schema.struct([schema.Field("p", ("p",), column)]))
    documents = [bson.encode({"p": p}) for p in ["n/a"] * 500 + [Decimal128("1E+40")]]
    [decoded] = decoder(layout)(as_array(documents))
    assert documents[-1] in decoded.culprits


@pytest.fixture(params=["inferred", "from a file"])
def serve(request, uri, db, tmp_path):
    @contextlib.contextmanager
    def connected():
        arguments = ["-d", db.name]
        if request.param != "inferred":
            command = ["drdl", uri, *arguments, "-o", tmp_path / "t.drdl"]
            assert CliRunner().invoke(main, command).exit_code == 0
            arguments = ["--schema", tmp_path / "t.drdl"]
        with serving(uri, *arguments) as bridge, bridge.connect() as my:
            yield my

    return connected


def test_conflicts_and_points_have_the_columns_of_the_bi_connector(db, serve):
    db.doc.insert_many([{"_id": 0, "a": "x"}, {"_id": 1, "a": {"b": 2, "c": [7]}}])
    db.arr.insert_many([{"_id": 0, "a": "x"}, {"_id": 1, "a": ["y", "z"]}, {"_id": 2}])
    items = [DAY, {"n": 5}, {"n": "a"}]
    db.deep.insert_many([{"_id": 0, "a": {"n": 10}}, {"_id": 1, "a": items}])
    db.geo.insert_one({"_id": 0, "pos": {"type": "Point", "coordinates": [-73.5, 40.25]}})
    db.geo.create_index([("pos", "2dsphere")])
    with serve() as my:
        assert rows(my, "SELECT * FROM doc ORDER BY 1") == [(0, "x", None), (1, None, 2)]
        assert rows(my, "SELECT _id FROM doc WHERE a IS NULL") == [(1,)]
        assert rows(my, "SELECT _id FROM doc WHERE `a.b` IS NULL") == [(0,)]
        assert rows(my, "SELECT * FROM doc_a_c") == [(1, 0, 7)]
        unwound = [(0, None, "x"), (1, 0, "y"), (1, 1, "z")]
        assert rows(my, "SELECT _id, a_idx, a FROM arr_a ORDER BY a") == unwound
        assert rows(my, "SELECT _id, a_idx, a, `a.n` FROM deep_a ORDER BY `a.n`") == [
            (1, 0, DAY, None),
            (0, None, None, "10"),
            (1, 1, None, "5"),
            (1, 2, None, "a"),
        ]
        [(point,)] = rows(my, "SELECT `pos.coordinates` FROM geo")
        assert json.loads(point) == [-73.5, 40.25]


def test_a_conflict_outside_the_sample_and_in_a_view(uri, db):
    db.t.insert_many([{"_id": n, "type": "buy", "v": v} for n, v in enumerate([9.4, 100, 0.4])])
    with mongosql.connect(uri, db.name, autocommit=True) as connection:
        connection.execute("CREATE VIEW big AS SELECT _id FROM t WHERE type = 'buy' AND v > 9")
    with serving(uri, "-d", db.name) as bridge, bridge.connect() as my:
        assert rows(my, "SELECT MAX(v) FROM t") == [(100,)]
        db.t.insert_one({"_id": 3, "type": "rate", "v": {"stars": 4}})
        assert rows(my, "SELECT MAX(v) FROM t") == [(100,)]
        assert rows(my, "SELECT SUM(`v.stars`) FROM t") == [(4,)]
        assert rows(my, "SELECT _id FROM big ORDER BY 1") == [(0,), (1,)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("SqlType: date", "SqlType: day", 'the SqlType "day"'),
        ("SqlName: day", "SqlName: id", '"id"'),
        ("table: lines", "table: sales", "there twice"),
        ("  tables:", "\ttables:", "not YAML at line 3"),
        ("schema:", "tables:", "needs schema"),
    ],
)
def test_a_fault_in_a_drdl_file_is_named(uri, tmp_path, old, new, cause):
    (file := tmp_path / "shop.drdl").write_text(DRDL.format(db="shop").replace(old, new))
    result = CliRunner().invoke(main, ["serve", uri, "--schema", file])
    assert result.exit_code == 1
    assert cause in result.output


def test_a_config_file_with_namespaces(uri, shop, tmp_path):
    patterns = [f"{shop.name}.*", "~*.secret*"]
    (file := tmp_path / "bridge.yml").write_text(yaml.dump({"namespaces": patterns, "log": "log"}))
    with serving(uri, "--config", file) as bridge, bridge.connect() as my:
        assert names(my, "DATABASES") == sorted(["information_schema", shop.name])
        assert names(my) == ["orders", "orders_items"]
        assert code_of(my, "SELECT * FROM secrets") == 1146
    assert "SHOW TABLES" in (tmp_path / "log").read_text()
    file.write_text("name-spaces: shop.*")
    assert "namespaces" in CliRunner().invoke(main, ["serve", uri, "--config", file]).output


def test_mongodb_accounts_see_what_their_roles_allow(tmp_path):
    with with_logins(replicates=True) as (server, root):
        for collection in (root.shop.orders, root.shop.salaries, root.other.notes):
            collection.insert_one({"_id": 1, collection.name: "text"})
        right = {"resource": {"db": "shop", "collection": "orders"}, "actions": ["find"]}
        root.shop.command("createRole", "clerk", privileges=[right], roles=[])
        root.shop.command("createUser", "ann", pwd="ann's pass", roles=["clerk"])
        with serving(server.uri, "--auth", "mongodb", "--cache", tmp_path) as bridge:
            for _ in range(2):  # Each takes over a process that the other has used.
                with bridge.connect(user="root", password="root") as my:
                    assert names(my, "TABLES FROM shop") == ["orders", "salaries"]
                    assert rows(my, "SELECT * FROM shop.salaries") == [(1, "text")]
                with bridge.connect(user="ann?source=shop", password="ann's pass") as my:
                    assert names(my, "DATABASES") == ["information_schema", "shop"]
                    assert names(my) == ["orders"]
                    assert rows(my, "SELECT * FROM orders") == [(1, "text")]
                    assert "salaries" not in str(
                        rows(my, "SELECT * FROM information_schema.columns")
                    )
                    assert code_of(my, "SELECT * FROM salaries") == 1146
                    assert code_of(my, "SELECT * FROM other.notes") == 1049
            for user, password in [("ann?source=shop", "no"), ("ann", "ann's pass"), ("root", "")]:
                with pytest.raises(pymysql.OperationalError, match="1045"):
                    bridge.connect(user=user, password=password)
            assert "pass" not in str(bridge.logged())
        # A login that clients share must be able to read whose documents they may see.
        as_ann = server.uri.replace("//", "//ann:ann%27s%20pass@") + "&authSource=shop"
        with serving(as_ann, "-d", "shop") as bridge, bridge.connect() as my:
            with pytest.raises(pymysql.Error, match=r"may not read shop\._mongosql_catalog"):
                rows(my, "SELECT * FROM orders")
            right["resource"]["collection"] = "_mongosql_catalog"
            root.shop.command("grantPrivilegesToRole", "clerk", privileges=[right])
            with bridge.connect() as later:
                assert rows(later, "SELECT * FROM orders") == [(1, "text")]


@pytest.mark.parametrize("sample", [20, 10_000])
def test_one_text_among_numbers_does_not_break_a_sum(uri, db, sample):
    db.t.insert_many([*({"_id": n, "v": 2} for n in range(3000)), {"_id": 3000, "v": "n/a"}])
    with serving(uri, "-d", db.name, "--sample-size", sample) as bridge, bridge.connect() as my:
        assert rows(my, "SELECT SUM(v), COUNT(v) FROM t") == [(6000, 3001)]
        assert rows(my, "SELECT v FROM t WHERE _id = 3000") == [("n/a",)]
        assert "json" not in str(rows(my, "SHOW COLUMNS FROM t"))


def test_a_child_table_and_its_parent_are_one_scan(shop, address):
    shop.orders.insert_one({"ship": {"city": "Lima"}, "items": [{"n": 7, "sku": "a"}]})
    sql = (
        "SELECT o.`ship.city`, sum(i.`items.n`) FROM orders o JOIN orders_items i ON i._id = o._id"
        " WHERE o.`ship.city` = 'Quito' GROUP BY 1"
    )
    with serving(address) as bridge, bridge.connect(database=shop.name) as connection:
        assert rows(connection, sql) == [("Quito", 7)]
        scans = [text for key, text in rows(connection, f"EXPLAIN {sql}") if key != "duckdb"]
        assert len(scans) == 1
        assert '"ship.city": {"$eq": "Quito"}' in scans[0]
        numbered = "SELECT items_idx FROM orders_items WHERE `items.n` = 5"
        assert rows(connection, numbered) == [(1,)]
