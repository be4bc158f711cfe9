"""Each way into and out of the driver, as a multiple of the time of what people use instead."""

import contextlib
import functools
import importlib
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import nested_data
import pymongo

import mongosql
from mongosql.localserver import installed

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
serving = importlib.import_module("bridge").serving

SCRATCH = "bench_routes"
REPEATS = 50  # of a small statement in one turn
FLAT = ["serial", "opened", "priority", "cost", "subject"]
COMMAND = Path(sys.executable).with_name("mongosql")


def compare(name, ours, baseline, runs, warm_up=1):
    seconds = harness.race({"ours": ours, "baseline": baseline}, runs, warm_up)
    own, other = seconds.values()
    print(f"  {name:<52}{own:8.3f} s, baseline {other:7.3f} s{own / other:7.2f} x", flush=True)


def compare_small(name, ours, baseline, runs):
    """Both take a number, which is new in every call."""

    def repeated(work):
        numbers = itertools.count(1)
        return lambda: [work(number) for number in itertools.islice(numbers, REPEATS)]

    compare(name, repeated(ours), repeated(baseline), runs)


def at(uri, database):
    return uri.replace("/?", f"/{database}?")


def reads(uri, client, runs):
    tickets = client[nested_data.NAME].tickets
    accounts = [account["_id"] for account in tickets.database.accounts.find({}, [])]
    connection = mongosql.connect(uri, nested_data.NAME)
    connection.execute("CREATE TEMPORARY VIEW costs AS SELECT serial, cost FROM tickets")

    def asking(sql, value=int):
        return lambda n: connection.execute(sql, [value(n)]).fetchall()

    def find_one(n):
        return tickets.find_one({"serial": n})

    def reconnecting(n):
        with mongosql.connect(uri, nested_data.NAME) as fresh:
            return fresh.execute("SELECT cost FROM tickets WHERE serial = ?", [n]).fetchall()

    account, two = accounts.__getitem__, ["serial", "cost"]
    of_account = "FROM tickets WHERE account_id = ?"
    cases = {
        "A count by an index / count_documents": (
            asking(f"SELECT count(*) {of_account}", account),
            lambda n: tickets.count_documents({"account_id": account(n)}),
        ),
        "The latest five / find": (
            asking(f"SELECT serial, cost {of_account} ORDER BY opened DESC LIMIT 5", account),
            lambda n: list(tickets.find({"account_id": account(n)}, two).sort("opened", -1)[:5]),
        ),
        "A page of a range / find": (
            asking("SELECT serial, cost FROM tickets WHERE serial > ? ORDER BY serial LIMIT 20"),
            lambda n: list(tickets.find({"serial": {"$gt": n}}, two).sort("serial")[:20]),
        ),
        "A lookup through a view / find_one": (asking("FROM costs WHERE serial = ?"), find_one),
        "A lookup with expressions / find_one": (
            asking("SELECT lower(subject), cost / 2 FROM tickets WHERE serial = ?"),
            find_one,
        ),
        "One ticket's messages / find_one": (
            asking("SELECT m.agent, m.sent FROM tickets, unnest(messages) u(m) WHERE serial = ?"),
            find_one,
        ),
        "A lookup on a new connection / find_one": (reconnecting, find_one),
    }
    with contextlib.closing(connection):
        for name, (ours, baseline) in cases.items():
            compare_small(name, ours, baseline, runs * 3)


def writes(uri, client, runs):
    database = client[SCRATCH]
    for name in ("ours", "theirs"):
        database[name].insert_many(
            {"_id": n, "code": n, "hits": 0, "log": [0]} for n in range(10_000)
        )
        database[name].create_index("code")
    theirs = database.theirs

    def transaction(n):
        default.execute("INSERT INTO ours (_id, hits) VALUES (?, 1)", [-n])
        default.execute("UPDATE ours SET hits = ? WHERE _id = ?", [n, n])
        default.execute("SELECT hits FROM ours WHERE _id = ?", [n]).fetchall()
        default.commit()

    def by_hand(n):
        with client.start_session() as session, session.start_transaction():
            theirs.insert_one({"_id": -n, "hits": 1}, session=session)
            theirs.update_one({"_id": n}, {"$set": {"hits": n}}, session=session)
            theirs.find_one(n, session=session)

    upsert = (
        "INSERT INTO ours (_id, hits) VALUES ($1, 7) ON CONFLICT DO UPDATE SET hits = excluded.hits"
    )
    cases = {
        "An update by an indexed field / update_many": (
            "UPDATE ours SET hits = 5 WHERE code = ?",
            lambda n: theirs.update_many({"code": n}, {"$set": {"hits": 5}}),
        ),
        "An append to an array / $push": (
            "UPDATE ours SET log = list_append(log, $1) WHERE _id = $1",
            lambda n: theirs.update_one({"_id": n}, {"$push": {"log": n}}),
        ),
        "An upsert / update_one": (
            upsert,
            lambda n: theirs.update_one({"_id": n}, {"$set": {"hits": 7}}, upsert=True),
        ),
    }
    with mongosql.connect(uri, SCRATCH) as default:
        compare_small(
            "A transaction of three statements / PyMongo's", transaction, by_hand, runs * 3
        )
    with mongosql.connect(uri, SCRATCH, autocommit=True) as connection:
        for name, (sql, baseline) in cases.items():
            compare_small(name, lambda n, sql=sql: connection.execute(sql, [n]), baseline, runs * 3)


def program(*words, before=lambda: None):
    def run():
        before()
        subprocess.run(list(map(str, words)), check=True, capture_output=True)

    return run


def files(uri, client, runs):
    source, target, scratch = at(uri, nested_data.NAME), at(uri, SCRATCH), client[SCRATCH]
    mongoexport, mongoimport = (
        installed(name, "mongo-tools") for name in ("mongoexport", "mongoimport")
    )
    query = functools.partial(program, COMMAND, "query", source)
    export = functools.partial(program, mongoexport, source, "--collection=tickets")
    load = functools.partial(program, COMMAND, "import", target, "--table=a", before=scratch.a.drop)
    their_load = functools.partial(
        program, mongoimport, target, "--collection=b", before=scratch.b.drop
    )
    cases = {
        "Extended JSON out / mongoexport": (
            query("FROM tickets", "--output=ours.ejson"),
            export("--jsonFormat=canonical", "--out=theirs.ejson"),
        ),
        "JSON Lines out / mongoexport": (
            query("FROM tickets", "--output=ours.jsonl"),
            export("--out=theirs.json"),
        ),
        "CSV out / mongoexport": (
            query(f"SELECT {', '.join(FLAT)} FROM tickets", "--output=ours.csv"),
            export("--type=csv", f"--fields={','.join(FLAT)}", "--out=theirs.csv"),
        ),
        "JSON in / mongoimport": (load("theirs.json"), their_load("theirs.json")),
        "CSV in / mongoimport": (
            load("ours.csv"),
            their_load("--type=csv", "--headerline", "ours.csv"),
        ),
        "SELECT 1 / Python importing the four libraries": (
            query("SELECT 1"),
            program(sys.executable, "-c", "import duckdb, pyarrow, pymongo, sqlglot"),
        ),
    }
    for name, (ours, baseline) in cases.items():
        compare(name, ours, baseline, runs, warm_up=0)


def bulk(uri, client, runs):
    tickets, scratch = client[nested_data.NAME].tickets, client[SCRATCH]
    connection = mongosql.connect(uri, nested_data.NAME, autocommit=True)
    turns = [itertools.cycle([("the", "THE"), ("THE", "the")]) for _ in range(2)]

    def scan():
        return connection.execute("FROM tickets").fetch_arrow_table()

    def copy():
        connection.execute(f"DROP TABLE IF EXISTS {SCRATCH}.copy")
        connection.execute(f"CREATE TABLE {SCRATCH}.copy AS FROM tickets")

    def out():
        scratch.out.drop()
        tickets.aggregate([{"$out": {"db": SCRATCH, "coll": "out"}}])

    def update():
        sql = f"UPDATE {SCRATCH}.copy SET subject = replace(subject, ?, ?) WHERE priority = 'high'"
        connection.execute(sql, next(turns[0]))

    def update_by_hand():
        old, new = next(turns[1])
        replaced = {"$replaceAll": {"input": "$subject", "find": old, "replacement": new}}
        scratch.out.update_many({"priority": "high"}, [{"$set": {"subject": replaced}}])

    sync = ["sync", at(uri, nested_data.NAME), "FROM tickets", "--into=copy.duckdb", "--table=t"]
    remove = functools.partial(Path("copy.duckdb").unlink, missing_ok=True)
    cases = {
        "fetchall() of nested documents / list(find())": (
            lambda: connection.execute("FROM tickets").fetchall(),
            lambda: list(tickets.find()),
        ),
        "profile() / the Arrow scan": (
            lambda: connection.execute("FROM profile('tickets')").fetchall(),
            scan,
        ),
        "The first load of sync / the Arrow scan": (
            program(COMMAND, *sync, "--key=_id", "--once", before=remove),
            scan,
        ),
        "CREATE TABLE AS / $out": (copy, out),
        "A computed UPDATE / an update pipeline": (update, update_by_hand),
    }
    with contextlib.closing(connection):
        for name, (ours, baseline) in cases.items():
            compare(name, ours, baseline, runs)


def bridge(uri, client, runs):
    """The extract's client is connectorx, since PyMySQL takes longer than the bridge."""
    connectorx = importlib.import_module("connectorx")
    tickets, extract = client[nested_data.NAME].tickets, f"SELECT {', '.join(FLAT)} FROM tickets"
    with (
        serving(uri, "-d", nested_data.NAME) as served,
        served.connect(ssl_disabled=True) as mysql,
        mongosql.connect(uri, nested_data.NAME) as connection,
    ):
        cursor = mysql.cursor()
        url = f"mysql://alice:a%20pass%3Aword@127.0.0.1:{served.port}/{nested_data.NAME}"
        compare(
            "An extract through the bridge / the Arrow scan",
            lambda: connectorx.read_sql(url, extract, return_type="arrow"),
            lambda: connection.execute(extract).fetch_arrow_table(),
            runs,
        )
        compare_small(
            "A lookup through the bridge / find_one",
            lambda n: cursor.execute("SELECT cost FROM tickets WHERE serial = %s", [n]),
            lambda n: tickets.find_one({"serial": n}),
            runs * 3,
        )


def main():
    groups = {group.__name__: group for group in (reads, writes, files, bulk, bridge)}
    parser = harness.arguments(__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=list(groups))
    options = parser.parse_args()
    with (
        harness.server(options) as uri,
        pymongo.MongoClient(uri) as client,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        nested_data.load(uri)
        for name in options.groups:
            client.drop_database(SCRATCH)
            groups[name](uri, client, options.runs)
        client.drop_database(SCRATCH)


if __name__ == "__main__":
    main()
