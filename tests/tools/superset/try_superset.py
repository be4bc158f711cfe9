"""A real Superset on the demo's shop: a database, SQL Lab, a stopped query and a chart."""

import collections
import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pymongo
import requests
from playwright.sync_api import sync_playwright

from mongosql import demo, localserver

CONFIG = """
SECRET_KEY = {secret!r}
SQLALCHEMY_DATABASE_URI = "sqlite:///{home}/superset.db?check_same_thread=false"
WTF_CSRF_ENABLED = TALISMAN_ENABLED = False
"""


def midnight(moment):
    return datetime(moment.year, moment.month, moment.day)


GRAINS = {
    "PT15M": lambda t: t.replace(minute=t.minute // 15 * 15, second=0, microsecond=0),
    "PT6H": lambda t: midnight(t) + timedelta(hours=t.hour // 6 * 6),
    "P1D": midnight,
    "P1W": lambda t: midnight(t) - timedelta(t.weekday()),
    "1969-12-28T00:00:00Z/P1W": lambda t: midnight(t) - timedelta(t.isoweekday() % 7),
    "P1W/1970-01-03T00:00:00Z": lambda t: midnight(t) + timedelta(6 - t.isoweekday() % 7),
    "P1W/1970-01-04T00:00:00Z": lambda t: midnight(t) + timedelta(6 - t.weekday()),
    "P3M": lambda t: datetime(t.year, (t.month - 1) // 3 * 3 + 1, 1),
}


@contextlib.contextmanager
def superset(password):
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w+") as log:
        Path(home, "config.py").write_text(CONFIG.format(secret=secrets.token_hex(), home=home))
        environment = {
            **os.environ,
            "SUPERSET_HOME": home,
            "SUPERSET_CONFIG_PATH": f"{home}/config.py",
        }
        how = {"env": environment, "stdout": log, "stderr": log, "cwd": home}
        program, port = Path(sys.executable).with_name("superset"), localserver.free_port()
        admin = [
            "--username=admin",
            "--firstname=Demo",
            "--lastname=Admin",
            "--email=admin@example.invalid",
        ]
        try:
            for step in (
                ["db", "upgrade"],
                ["fab", "create-admin", *admin, f"--password={password}"],
                ["init"],
            ):
                subprocess.run([program, *step], check=True, **how)
            with subprocess.Popen(
                [program, "run", "-h", "127.0.0.1", "-p", str(port), "--with-threads"], **how
            ) as process:
                try:
                    while process.poll() is None:
                        time.sleep(1)
                        with contextlib.suppress(requests.ConnectionError):
                            requests.get(f"http://127.0.0.1:{port}/health")
                            break
                    yield f"http://127.0.0.1:{port}"
                finally:
                    process.terminate()
        except BaseException:
            print(Path(log.name).read_text()[-4000:], file=sys.stderr)
            raise


class Api:
    def __init__(self, site, password):
        self._site, self._headers = site, {}
        token = self.post("security/login", username="admin", password=password, provider="db")
        self._headers = {"Authorization": f"Bearer {token['access_token']}"}

    def post(self, path, **body):
        return requests.post(f"{self._site}/api/v1/{path}", json=body, headers=self._headers).json()

    def get(self, path):
        return requests.get(f"{self._site}/api/v1/{path}", headers=self._headers).json()


def add_database(api, uri):
    address = uri.replace("mongodb://", "mongosql://")
    assert "mongosql" in [d["engine"] for d in api.get("database/available/")["databases"]]
    refused = api.post(
        "database/test_connection/", sqlalchemy_uri=address.replace("://", "://a:b@")
    )
    assert refused["errors"][0]["error_type"] == "CONNECTION_ACCESS_DENIED_ERROR", refused
    opened = api.post("database/test_connection/", sqlalchemy_uri=f"{address}&external_access=true")
    assert opened.get("message") != "OK", opened
    added = api.post("database/", database_name="Shop", sqlalchemy_uri=address)
    tables = api.get(f"database/{added['id']}/tables/?q=(schema_name:shop)")["result"]
    assert [table["value"] for table in tables] == ["customers", "orders", "products"], tables
    return added["id"]


def sql_lab(api, database, shop):
    def run(sql, name=None):
        name = name or secrets.token_hex(5)
        return api.post(
            "sqllab/execute/",
            database_id=database,
            schema="shop",
            sql=sql,
            client_id=name,
            queryLimit=100,
        )

    joined = run(
        "SELECT c.address.city, count(*) n, [1] l FROM orders o JOIN customers c ON c._id = o.customer_id GROUP BY ALL"
    )
    cities = {customer["_id"]: customer["address"]["city"] for customer in shop.customers.find()}
    expected = collections.Counter(cities[order["customer_id"]] for order in shop.orders.find())
    assert {row["city"]: row["n"] for row in joined["data"]} == expected, joined
    assert [column["type_generic"] for column in joined["columns"]] == [1, 0, 1], joined["columns"]
    [error] = run("SELECT statu FROM orders")["errors"]
    assert error["error_type"] == "COLUMN_DOES_NOT_EXIST_ERROR", error
    assert error["message"].endswith('did you mean "status"?'), error
    assert run("CREATE MAPPING m EXTERNAL NAME orders")["errors"]
    assert "_mongosql_catalog" not in shop.list_collection_names()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(
            run, "SELECT sum(a._id * b._id * c._id) FROM orders a, orders b, orders c", "slow"
        )
        time.sleep(4)
        assert not slow.done(), slow.result()
        api.post("query/stop", client_id="slow")
        assert slow.result(10)["status"] == "stopped", slow.result()


def chart(api, database, shop):
    dataset = api.post("dataset/", database=database, schema="shop", table_name="orders")["id"]
    times = [
        order["placed"] for order in shop.orders.find({"placed": {"$gte": datetime(2025, 11, 5)}})
    ]
    for grain, truncate in GRAINS.items():
        axis = {
            "columnType": "BASE_AXIS",
            "expressionType": "SQL",
            "sqlExpression": "placed",
            "label": "placed",
            "timeGrain": grain,
        }
        since = {"col": "placed", "op": "TEMPORAL_RANGE", "val": "2025-11-05 : "}
        query = {"columns": [axis], "metrics": ["count"], "filters": [since]}
        answer = api.post(
            "chart/data", datasource={"id": dataset, "type": "table"}, queries=[query]
        )
        counts = {
            datetime.fromtimestamp(row["placed"] / 1000, UTC).replace(tzinfo=None): row["count"]
            for row in answer["result"][0]["data"]
        }
        assert counts
        assert counts == collections.Counter(map(truncate, times)), grain
    form = {
        "viz_type": "echarts_timeseries_line",
        "x_axis": "placed",
        "time_grain_sqla": "P1W",
        "metrics": ["count"],
        "groupby": ["status"],
    }
    source = {"datasource_id": dataset, "datasource_type": "table"}
    return api.post(
        "chart/",
        slice_name="Orders a week",
        viz_type=form["viz_type"],
        params=json.dumps(form),
        **source,
    )["id"]


def photograph(site, password, number, picture):
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.request.post(f"{site}/login/", form={"username": "admin", "password": password})
        page.goto(f"{site}/explore/?slice_id={number}")
        page.wait_for_selector(".chart-container canvas", timeout=90_000)
        page.wait_for_timeout(3000)
        page.screenshot(path=picture)


def main(picture=None):
    password = secrets.token_hex()
    with demo.server() as uri, pymongo.MongoClient(uri) as client, superset(password) as site:
        api = Api(site, password)
        database = add_database(api, uri)
        sql_lab(api, database, client.shop)
        number = chart(api, database, client.shop)
        if picture:
            photograph(site, password, number, picture)
    print("Superset added the database, ran and stopped queries in SQL Lab, and made the chart.")


if __name__ == "__main__":
    main(*sys.argv[1:])
