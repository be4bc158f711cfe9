import contextlib
import hashlib
import socket
import ssl
from dataclasses import replace

import psutil
import pymysql
import pytest
import trustme
from bridge import rows, serving
from click.testing import CliRunner
from servers import eventually

import mongosql
from mongosql.cli.main import main
from mongosql.dbapi.bridge import login
from mongosql.dbapi.bridge.mysql_errors import FatalMysqlError
from mongosql.dbapi.bridge.policy import bridge_policy
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import PacketStream
from mongosql.dbapi.sessions import open_session

BOB = {"user": "bob", "password": "password"}
# MySQL's PASSWORD('password'), in a file as Notepad saves it.
USERS = "\ufeff# people\r\n\r\nbob : *2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19\r\n"

SETTINGS = BridgeSettings("", ("d",), {}, False, False, 1, 1000, 1, 2**30)


@pytest.fixture(scope="module")
def guarded(client, uri):
    db = client.bridge_guarded
    db.raw.insert_many(
        [
            {"_id": 1, "owner": "alice", "body": "mine", "tags": ["mine"]},
            {"_id": 2, "owner": "bob", "body": "secret", "tags": ["secret"], "secret": 1},
        ]
    )
    db.many.insert_many({"n": n} for n in range(5000))
    db.create_collection("around", viewOn="raw")
    client.bridge_unserved.t.insert_one({"body": "secret"})
    with mongosql.connect(uri, db.name) as admin:
        admin.execute(
            "CREATE MAPPING notes EXTERNAL NAME raw OPTIONS ('ownerColumn' = 'owner', 'visibility' = 'own')"
        )
    yield db
    for name in (db, "bridge_unserved"):
        client.drop_database(name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("bridge"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    (folder / "users").write_bytes(USERS.encode())
    (folder / "file.csv").write_text("body\nsecret\n")
    return folder


@pytest.fixture(scope="module")
def bridge(uri, guarded, folder):
    limits = ["--max-connections=5", "--max-statement=100KB", "--timeout=3", "--memory-limit=100MB"]
    files = ["--users", folder / "users", "--tls-cert", folder / "server.pem"]
    with serving(uri, "-d", guarded.name, *limits, *files) as bridge:
        yield bridge


@pytest.fixture(scope="module")
def alice(bridge):
    with bridge.connect() as connection:
        yield connection


def refusal(connection, sql):
    with pytest.raises(pymysql.Error) as caught:
        rows(connection, sql)
    return caught.value.args


def test_only_a_known_user_with_its_password_gets_in(bridge):
    said = set()
    for wrong in [
        {"password": ""},
        {"password": "x"},
        {"user": "root"},
        {"user": "", "password": ""},
        {"user": "bob"},
    ]:
        with pytest.raises(pymysql.OperationalError) as caught:
            bridge.connect(**wrong)
        said.add(caught.value.args)
    assert [code for code, _ in said] == [1045]
    with pytest.raises(pymysql.OperationalError, match="1049"):
        bridge.connect(database="bridge_unserved")


@pytest.mark.parametrize(
    "rest", [b"alice\0\0", b"alice", b"alice\0\xfe" + b"\xff" * 8, b"alice\0\xfc"]
)
def test_a_failed_login_ends_the_connection(bridge, rest):
    def packet(number, data):
        return len(data).to_bytes(3, "little") + bytes([number]) + data

    with (
        socket.create_connection(("127.0.0.1", bridge.port), 20) as peer,
        peer.makefile("rb") as file,
    ):
        file.read(int.from_bytes(file.read(4)[:3], "little"))
        peer.sendall(packet(1, (0x8200).to_bytes(32, "little") + rest))
        assert file.read(int.from_bytes(file.read(4)[:3], "little"))[0] == 0xFF
        with contextlib.suppress(ConnectionError):
            peer.sendall(packet(0, b"\3SELECT 1"))
            assert file.read() == b""


def test_tls(bridge, folder):
    with bridge.connect(ssl=ssl.create_default_context(cafile=folder / "ca.pem")) as secure:
        assert secure._sock.version().startswith("TLS")
        assert rows(secure, "SELECT body FROM notes") == [("mine",)]


def test_where_tls_is_required_no_password_is_heard_without(folder):
    settings = replace(SETTINGS, tls_cert=str(folder / "server.pem"), requires_tls=True)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as peer,
    ):
        peer.sendall(b"\x27\0\0\1" + (0x8200).to_bytes(32, "little") + b"alice\0\0")
        with (
            listener.accept()[0] as accepted,
            pytest.raises(FatalMysqlError, match="only connections with TLS"),
        ):
            login.log_in(PacketStream(accepted), settings, 1)


@pytest.mark.parametrize(
    ("arguments", "password", "users", "message"),
    [
        ([], "", None, "needs a password"),
        (["--host=0.0.0.0"], "x", None, "needs TLS"),
        (["--tls-cert", __file__], "x", None, "Cannot load"),
        ([], "", "bob:hunter2", "Line 1 of"),
        ([], "", "bob:be1bdec0aa74b4dcb079943e70528096cca985f8", "empty password"),
    ],
)
def test_it_does_not_start_unguarded(uri, tmp_path, arguments, password, users, message):
    (tmp_path / "users").write_text(users or "")
    command = ["serve", uri, "-dx", "--port=0", "--users", str(tmp_path / "users"), *arguments]
    result = CliRunner().invoke(main, command, env={"MONGOSQL_BRIDGE_PASSWORD": password})
    assert result.exit_code
    assert message in result.stderr
    assert "hunter2" not in result.stderr


def test_a_new_line_has_a_salted_hash_and_a_released_line_still_works(uri, db, tmp_path):
    def line(user):
        command = ["serve", "--hash", f"--user={user}"]
        return CliRunner().invoke(main, command, input="pässword\npässword\n").stdout.split()[-1]

    ann, eve = line("ann"), line("eve")
    _, version, salt, digest = ann.split("$")
    expected = hashlib.scrypt(
        "pässword".encode(), salt=bytes.fromhex(salt), n=2**15, r=8, p=3, maxmem=2**26, dklen=32
    )
    assert (version, digest) == ("scrypt-1", expected.hex())
    assert digest not in eve
    released = "bob:2470c0c06dee42fd1618bb99005adca2ec9d1e19"  # MySQL's PASSWORD('password')
    (tmp_path / "users").write_text(f"{ann}\n{released}\n")
    with serving(uri, "-d", db.name, "--users", tmp_path / "users") as bridge:
        for user, password in [("ann", "pässword".encode()), ("bob", "password")]:
            with bridge.connect(user=user, password=password) as connection:
                assert rows(connection, "SELECT USER()") == [(f"{user}@%",)]
        for user, password in [("ann", "password"), ("ann", ""), ("ann", digest), ("zed", "x")]:
            with pytest.raises(pymysql.OperationalError, match="Access denied"):
                bridge.connect(user=user, password=password)


def test_it_listens_on_loopback_alone(bridge):
    sockets = psutil.Process(bridge.process.pid).net_connections("tcp")
    assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]


def test_no_file_no_write_no_setting_no_other_database(alice, guarded, folder):
    file, out = folder / "file.csv", folder / "out.csv"
    before = {name: list(guarded[name].find()) for name in guarded.list_collection_names()}
    for sql in [
        *(
            f"SELECT * FROM {source}"
            for source in [
                f"read_csv('{file}')",
                f"`{file}`",
                f"'{file}'",
                f"many, LATERAL read_text('{file}') r",
                "many, LATERAL duckdb_settings() s",
                "duckdb_databases",
                "query('FROM raw')",
                "read_collections('*')",
                "`__collections`.`c`.`*`",
                "`__information`.tables",
            ]
        ),
        *(
            f"SELECT * FROM {name}"
            for name in [
                "bridge_unserved.t",
                "BRIDGE_UNSERVED.t",
                "`bridge_unserved.t`",
                "admin.`system.users`",
                "local.`oplog.rs`",
                "`system.views`",
                "_mongosql_catalog",
                "around",
            ]
        ),
        *(
            f"SHOW {what}"
            for what in [
                "TABLES FROM bridge_unserved",
                "COLUMNS FROM t FROM bridge_unserved",
                "MAPPINGS",
                "CREATE TABLE bridge_unserved.t",
            ]
        ),
        f"SELECT LOAD_FILE('{file}')",
        "SELECT current_setting('temp_directory')",
        f"SELECT 1 INTO OUTFILE '{out}'",
        "SELECT 1 AS a INTO copied",
        f"COPY many TO '{out}'",
        f"LOAD DATA INFILE '{file}' INTO TABLE many",
        f"ATTACH '{out}'",
        "INSTALL httpfs",
        "USE bridge_unserved",
        "SET GLOBAL autocommit = 0",
        "SET enable_external_access = true",
        "SET max_execution_time = 0",
        "SET principal = 'bob'",
        "INSERT INTO many (n) VALUES (1)",
        "REPLACE INTO many (n) VALUES (1)",
        "SINK INTO many (n) VALUES (1)",
        "/*!50000 DELETE FROM many */",
        "WITH x AS (SELECT 1) UPDATE many SET n = 1",
        "WITH x AS (DELETE FROM many RETURNING *) SELECT * FROM x",
        "EXPLAIN ANALYZE DELETE FROM many",
        "TRUNCATE many",
        "DROP TABLE many",
        "CREATE INDEX i ON many (n)",
        "DROP MAPPING notes",
        "CREATE TEMPORARY MAPPING m EXTERNAL NAME bridge_unserved.t",
    ]:
        code, message = refusal(alice, sql)
        assert code not in (1105, 2013), (sql, message)
        assert "secret" not in message, sql
    assert before == {name: list(guarded[name].find()) for name in guarded.list_collection_names()}
    assert not out.exists()
    assert rows(alice, "SHOW DATABASES") == [(guarded.name,), ("information_schema",)]


def test_the_driver_holds_the_same_line_behind_the_translation(uri, guarded):
    policy = bridge_policy(replace(SETTINGS, databases=(guarded.name,)))
    session = open_session(uri, guarded.name, {"principal": "alice"}, policy)
    with contextlib.closing(session):
        for sql in [
            "FROM bridge_unserved.t",
            "FROM __nested.bridge_unserved.t",
            "FROM read_collections('bridge_unserved.*')",
            "FROM _mongosql_catalog",
            "SELECT (SELECT 1 FROM duckdb_settings())",
            "DESCRIBE FROM glob('*')",
            "SELECT 1; CREATE TEMP MAPPING m EXTERNAL NAME bridge_unserved.t",
            "DROP MAPPING notes",
        ]:
            with pytest.raises(
                mongosql.ProgrammingError, match=r"no table|not allowed|No collection"
            ):
                session.execute(sql)


def test_no_way_to_a_hidden_document(bridge, alice):
    queries = [
        "SELECT body FROM notes",
        "SELECT body FROM raw WHERE _id IN (1, 2)",
        "SELECT b.body FROM notes a JOIN bridge_guarded.RAW b ON a._id <= b._id",
        "SELECT GROUP_CONCAT(body) FROM raw HAVING count(*) = 1",
        "SELECT tags FROM raw_tags",
        # The planner does not see into a recursive query, so it reads whole collections.
        "WITH RECURSIVE r AS (SELECT body, 1 n FROM raw UNION ALL SELECT raw.body, n + 1 FROM r, raw WHERE n < 1) SELECT body FROM r",
    ]
    with bridge.connect(**BOB) as bob:
        for sql in queries * 2:  # The second time from the cache of plans.
            assert (rows(bob, sql), rows(alice, sql)) == ([("secret",)], [("mine",)]), sql
        assert refusal(alice, f"KILL {bob.thread_id()}")[0] == 1094
        assert {process[1] for process in rows(alice, "SHOW PROCESSLIST")} == {"alice"}
    shown = [
        *(rows(alice, f"EXPLAIN ANALYZE {sql}") for sql in queries),
        rows(alice, "SELECT * FROM information_schema.columns"),
        refusal(alice, "SELECT CAST(body AS UUID) FROM raw ORDER BY _id DESC"),
        refusal(alice, "SELECT secre FROM raw"),
        rows(alice, "SELECT CAST(body AS UUID) FROM raw WHERE _id = 2"),
    ]
    assert not any(word in str(shown) for word in ("secret", "bob", "examined"))


def test_the_limit_of_connections(bridge, alice):
    eventually(lambda: len(rows(alice, "SHOW PROCESSLIST")) == 1)
    with contextlib.ExitStack() as stack, pytest.raises(pymysql.OperationalError, match="1040"):
        [stack.enter_context(bridge.connect()) for _ in range(5)]
    eventually(lambda: len(rows(alice, "SHOW PROCESSLIST")) == 1)


@pytest.mark.parametrize(
    ("sql", "code", "survives"),
    [
        (f"SELECT '{'x' * 200_000}'", 1153, False),
        ("SELECT sum(a.n * b.n * c.n) FROM many a, many b, many c", 3024, True),
        (
            "SELECT levenshtein(repeat('a', 900000 + n), repeat('b', 900000)) FROM many WHERE n = 1",
            3024,
            False,
        ),
        ("SELECT length(GROUP_CONCAT(repeat('x', 99 + a.n % 2))) FROM many a, many b", 1041, True),
        ("SELECT len(range(200000000 + n)) FROM many WHERE n = 1", 1041, False),
    ],
    ids=["size", "time", "time in one value", "memory", "memory in one value"],
)
def test_the_limits_of_a_statement(bridge, alice, sql, code, survives):
    greedy = bridge.connect()
    assert refusal(greedy, sql)[0] == code
    if survives:
        assert rows(greedy, "SELECT 1") == [(1,)]
    greedy._force_close()
    eventually(lambda: len(rows(alice, "SHOW PROCESSLIST")) == 1)


def test_nothing_outlives_it(uri, guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with serving(uri) as bridge:
        client = bridge.connect(database=guarded.name)
        assert rows(client, "SELECT count(*) FROM many") == [(5000,)]
        assert ("admin",) not in rows(client, "SHOW DATABASES")
    assert refusal(client, "SELECT 1")[0] in (2006, 2013)
    assert not list(tmp_path.glob("mongosql-*"))
