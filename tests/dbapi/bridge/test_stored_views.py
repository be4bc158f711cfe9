import pymysql
import pytest
from bridge import rows, serving


def test_a_view_is_served_flat_with_the_clients_rights(con, client, uri, db):
    hidden = client[f"{db.name}_hidden"]
    hidden.t.insert_one({"secret": 1})
    db.orders.insert_one({"_id": 1, "ship": {"city": "Quito"}, "items": [{"n": 2}, {"n": 5}]})
    con.execute(
        f"""CREATE MACRO twice(x) AS 2 * x;
        CREATE VIEW v AS SELECT _id, ship, items, twice(len(items)) AS n, ship.city FROM orders;
        CREATE VIEW piped AS SELECT ship.city FROM read_pipeline('orders', '[{{"$limit": 1}}]');
        CREATE VIEW elsewhere AS FROM {hidden.name}.t;
        CREATE VIEW setting AS SELECT current_setting('temp_directory');
        CREATE VIEW profiled AS FROM profile('orders')"""
    )
    with serving(uri, f"--database={db.name}") as bridge, bridge.connect(database=db.name) as mysql:
        assert rows(mysql, "SHOW FULL TABLES") == [
            ("orders", "BASE TABLE"),
            ("orders_items", "BASE TABLE"),
            ("piped", "VIEW"),
            ("v", "VIEW"),
            ("v_items", "VIEW"),
        ]
        assert [row[0] for row in rows(mysql, "DESCRIBE v")] == ["_id", "ship.city", "n", "city"]
        assert rows(mysql, "SELECT * FROM V WHERE `ship.city` = 'Quito'") == [
            (1, "Quito", 4, "Quito")
        ]
        sql = "SELECT SUM(i.`items.n`), MAX(p.city) FROM v JOIN v_items i USING (_id), piped p"
        assert rows(mysql, sql) == [(7, "Quito")]
        for sql in (
            *(f"SELECT * FROM {name}" for name in ("elsewhere", "setting", "profiled")),
            "SELECT * FROM read_pipeline('orders', '[]')",
            "CREATE VIEW w AS SELECT 1",
            "CREATE TEMPORARY TABLE w (n INT)",
            "DROP VIEW v",
        ):
            with pytest.raises(pymysql.MySQLError):
                rows(mysql, sql)
        con.execute("CREATE OR REPLACE VIEW piped AS SELECT 1 AS other")
        sql = "SELECT column_name FROM information_schema.columns WHERE table_name = 'piped'"
        assert rows(mysql, sql) == [("other",)]
    client.drop_database(hidden)
