import collections
import contextlib
import functools
import gc
import itertools
import logging
import os
import signal

import aws
import odd_documents
import pymongo
import pytest
from click.testing import CliRunner
from hypothesis import settings
from servers import has_snapshots

import mongosql
from mongosql import localserver
from mongosql.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Before any test, so that no boto3 client here or in a child process can reach AWS.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(aws.environment("http://127.0.0.1:9"))

collect_ignore = ["tools"]
_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects tests.
def pytest_collection_modifyitems(items):
    """Marks four of every five cases of a `mostly_slow` test as slow.

    A step of two, three or four would often pick the same value of a parameter each time.
    """
    cases = collections.defaultdict(itertools.count)
    for item in items:
        is_divided = item.get_closest_marker("mostly_slow") and not item.get_closest_marker("slow")
        if is_divided and next(cases[item.function]) % 5:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection visits all modules and tests.


def pytest_runtest_setup(item):
    if item.get_closest_marker("snapshots") and not has_snapshots():
        pytest.skip("Snapshot reads need MongoDB 5.0.")


@pytest.fixture(scope="session")
def uri():
    with localserver.replica_set("--setParameter=enableTestCommands=1") as uri:
        yield uri


@pytest.fixture(scope="session")
def client(uri):
    with pymongo.MongoClient(uri) as client:
        yield client


@pytest.fixture
def db(client):
    database = client[f"test_{next(_numbers)}"]
    yield database
    client.drop_database(database)


@pytest.fixture
def connect(uri, db):
    """Opens connections to the test's database, and closes them."""
    opened = []

    def connect(**options):
        opened.append(mongosql.connect(options.pop("uri", uri), **{"database": db.name, **options}))
        return opened[-1]

    yield connect
    for connection in opened:
        if not connection.closed:
            connection.close()


@pytest.fixture
def con(connect):
    return connect()


@pytest.fixture
def behind(client, connect):
    """Starts a proxy of `services`, and gives it with a connection through it."""
    with contextlib.ExitStack() as stack:

        def behind(service, **options):
            proxy = stack.enter_context(service(client.address))
            return proxy, stack.enter_context(contextlib.closing(connect(uri=proxy.uri, **options)))

        yield behind


@pytest.fixture(params=["off", "auto", "max"])
def mode(request):
    return request.param


@pytest.fixture(autouse=True, scope="session")
def nearby():
    """A busy machine must not make the server seem distant."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mongosql.scan.client.distance.TUNNEL_SECONDS", 10)
        yield


@pytest.fixture(autouse=True)
def no_plan_fails(caplog):
    """A plan that fails still gives the right rows, so only the log shows it."""
    yield
    records = caplog.get_records("call")
    assert not [r.message for r in records if r.name == "mongosql" and r.levelno >= logging.WARNING]


@pytest.fixture(scope="session")
def standalone(tmp_path_factory):
    """The URI of a second server, which is not in a replica set."""
    with localserver.Process(localserver.find_mongod(), tmp_path_factory.mktemp("alone")) as server:
        yield server.uri


@pytest.fixture(scope="session")
def dynalite():
    with aws.dynalite() as endpoint:
        yield endpoint


@pytest.fixture
def lease_table(dynalite, monkeypatch):
    """The name of a table that does not exist yet."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", dynalite)
    return f"leases-{next(_numbers)}"


@pytest.fixture
def moto(monkeypatch):
    """For S3 and a table's settings. Its conditional writes are not atomic."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    yield
    server.stop()


@pytest.fixture(scope="session")
def postgresql():
    import stores

    with stores.postgresql() as url:
        yield url


@pytest.fixture
def sampling(connect):
    """Opens connections whose sample misses the odd documents of `odd_documents.fill`."""
    return functools.partial(connect, sample_size=odd_documents.SAMPLE, autocommit=True)


@pytest.fixture
def address(uri, db):
    return uri.replace("/?", f"/{db.name}?")


@pytest.fixture
def run(address):
    """Runs the command line on the test's database."""

    def run(*arguments, input=None, code=0):
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input, {"MONGOSQL_URI": address}, False
        )
        assert result.exit_code == code, result.output
        return result

    return run
