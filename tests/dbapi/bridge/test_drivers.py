"""Real drivers connect, list tables and columns, and run a statement with parameters."""

import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import connectorx
import pytest
import trustme
from bridge import PASSWORD, serving
from paths import TOOLS

from mongosql.localserver import installed

pytestmark = pytest.mark.slow

DATABASE = "bridge_drivers"
TABLES, COLUMNS = ["orders", "orders_tags"], ["_id", "name", "qty", "placed"]
QUERY = "SELECT _id, qty FROM orders WHERE name = ? AND qty > ? AND placed >= ?"
WITH_LITERALS = QUERY.replace("?", "{}").format("'Zoë'", 2.5, "'2024-03-01'")
# MySQL's PASSWORD('password').
USERS = "bob:*2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19\n"


@pytest.fixture(scope="module")
def shop(client):
    march, january = datetime(2024, 3, 3), datetime(2024, 1, 1)
    orders = [("Zoë", 3, march), ("Zoe", 3, march), ("Zoë", 2, march), ("Zoë", 3, january)]
    client[DATABASE].orders.insert_many(
        {**dict(zip(COLUMNS, (at, *order), strict=True)), "tags": ["new"]}
        for at, order in enumerate(orders, 1)
    )
    client[DATABASE].orders.create_index("name")
    yield
    client.drop_database(DATABASE)


@pytest.fixture(scope="module", params=["password", "users file", "users file and TLS"])
def login(request, uri, shop, tmp_path_factory):
    """A port, a user and a password. Each kind of login takes another way through the handshake."""
    folder = tmp_path_factory.mktemp("drivers")
    (folder / "users").write_text(USERS)
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    tls = ["--tls-cert", folder / "server.pem"] if "TLS" in request.param else []
    with serving(uri, "-d", DATABASE, "--users", folder / "users", *tls) as bridge:
        yield (
            bridge.port,
            *(("bob", "password") if "file" in request.param else ("alice", PASSWORD)),
        )


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("options", ["", "useServerPrepStmts=true&useInformationSchema=false"])
def test_connector_j(login, options):
    port, user, password = login
    # conda-forge has the driver only as a part of Trino.
    java = installed("java", "trino-server")
    jar = next(java.parent.parent.glob("opt/*/plugin/mysql/*mysql-connector-j*.jar"))
    url = f"jdbc:mysql://127.0.0.1:{port}/{DATABASE}?{options}"
    source = TOOLS / "JdbcClient.java"
    lines = output_of(java, "-cp", jar, source, url, user, password, QUERY)
    assert dict(line.split("=") for line in lines) == {
        "catalogs": f"{DATABASE},information_schema",
        "tables": ",".join(TABLES),
        "columns": ",".join(COLUMNS),
        "types": "BIGINT,MEDIUMTEXT,BIGINT,DATETIME",
        "key": "_id",
        "indexes": "_id,name",
        "parent": "orders",
        "children": "orders_tags",
        "procedures": "",
        "keywords": "true",
        "table": "orders",
        "rows": "1,3",
    }


@pytest.mark.parametrize("maker", ["MySQL", "MariaDB"])
def test_odbc(login, maker):
    port, user, password = login
    libraries = installed("myodbc-installer", "mysql-connector-odbc 9.*").parent.parent / "lib"
    if maker == "MySQL":
        driver = libraries / "libmyodbc9w.so"
    elif not (driver := next(Path("/usr/lib").glob("*/odbc/libmaodbc.so"), None)):
        pytest.skip("Debian's package odbc-mariadb is not installed.")
    settings = f"DRIVER={driver};SERVER=127.0.0.1;PORT={port};DATABASE={DATABASE};CHARSET=utf8mb4"
    if maker == "MySQL":  # mysql_native_password is a plugin, which comes with the client.
        settings += f";PLUGIN_DIR={installed('mysql', 'mysql-client 9.*').parent.parent}/lib/plugin"
    client = [sys.executable, TOOLS / "odbc_client.py", f"{settings};UID={user};PWD={password}"]
    [line] = output_of(*client, DATABASE, QUERY, env={**os.environ, "LD_LIBRARY_PATH": libraries})
    assert json.loads(line) == {
        "tables": TABLES,
        "columns": dict(zip(COLUMNS, ["bigint", "mediumtext", "bigint", "datetime"], strict=True)),
        # MariaDB's driver looks for 'pri' in lower case, which MySQL does not match either.
        "key": ["_id"] if maker == "MySQL" else [],
        "indexes": ["_id", "name"],
        "rows": [[1, 3]],
        "year": 2024,
    }


@pytest.mark.parametrize("protocol", ["binary", "text"])
def test_connectorx(login, protocol):
    """It has no parameters. With the binary protocol it prepares each statement."""
    port, user, password = login
    url = f"mysql://{user}:{password.replace(' ', '%20').replace(':', '%3A')}@127.0.0.1:{port}"

    def read(sql):
        return connectorx.read_sql(f"{url}/{DATABASE}", sql, return_type="arrow", protocol=protocol)

    listing = "SELECT {0}_name FROM information_schema.{0}s WHERE table_schema = DATABASE()"
    assert read(listing.format("table"))[0].to_pylist() == TABLES
    assert read(f"{listing.format('column')} AND table_name = 'orders'")[0].to_pylist() == COLUMNS
    assert read(WITH_LITERALS).to_pylist() == [{"_id": 1, "qty": 3}]
    assert read("SELECT placed FROM orders WHERE _id = 1")[0].to_pylist() == [datetime(2024, 3, 3)]


def test_the_mysql_client(login):
    port, user, password = login
    mysql = installed("mysql", "mysql-client 9.*")
    script = (
        f'SHOW TABLES; SHOW COLUMNS FROM orders; PREPARE q FROM "{QUERY}";'
        " SET @name = 'Zoë', @qty = 2.5, @day = DATE '2024-03-01';"
        " EXECUTE q USING @name, @qty, @day; DEALLOCATE PREPARE q"
    )
    command = [mysql, "--no-defaults", "-h127.0.0.1", f"-P{port}", f"-u{user}", "-N", DATABASE]
    environment = {**os.environ, "MYSQL_PWD": password}
    lines = output_of(*command, "--default-character-set=utf8mb4", input=script, env=environment)
    assert [line.split("\t")[0] for line in lines[:-1]] == TABLES + COLUMNS
    assert lines[-1] == "1\t3"
