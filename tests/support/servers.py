import contextlib
import functools
import re
import subprocess
import time

from mongosql import localserver


@functools.cache
def major_version():
    """Of the MongoDB that the tests run on."""
    printed = subprocess.check_output([localserver.find_mongod(), "--version"], text=True)
    return int(re.search(r"v(\d+)\.", printed)[1])


def has_snapshots():
    return major_version() >= 5


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome


@contextlib.contextmanager
def failing(client, commands, times=1, skip=None, **how):
    """The real server fails these commands, as its test switch failCommand makes it."""
    mode = {"times": times} if skip is None else {"skip": skip}
    data = {"failCommands": commands, **how}
    client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield
    finally:
        client.admin.command("configureFailPoint", "failCommand", mode="off")


def operations(db, idle=False):
    """What the server is doing in the database, or with `idle` the cursors that wait there."""
    stages = [
        {"$currentOp": {"idleCursors": True}},
        {"$match": {"ns": {"$regex": rf"^{db.name}\."}}},
    ]
    return [op for op in db.client.admin.aggregate(stages) if (op["type"] == "idleCursor") == idle]


def idle_cursors(db):
    return operations(db, idle=True)


def examined(database, work):
    """How many documents of the collection `t` the server reads while the work is done."""
    database.command("profile", 2)
    work()
    database.command("profile", 0)
    reads = list(database.system.profile.find({"ns": database.t.full_name}))
    database.system.profile.drop()
    return sum(read.get("docsExamined", 0) for read in reads)
