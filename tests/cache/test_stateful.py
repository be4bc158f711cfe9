"""Random writes, drops, kills and elections, between queries that must not notice the cache."""

import contextlib
import random
import subprocess
import sys
import time
import warnings
from collections import Counter

import deployments
import pymongo
import pytest
from answers import heading, same_rows
from cached import is_cached
from servers import eventually

import mongosql
from mongosql.cache import cached_copy, changed_ids, copy_writer, id_index

QUERIES = [
    "SELECT count(*), sum(n), max(s) FROM a",
    "SELECT * FROM a",
    "SELECT * FROM b WHERE k % 3 = 0",
    "SELECT k, count(*), min(d.x) FROM b GROUP BY k",
    "SELECT n FROM b",
    "SELECT count(*) FROM a WHERE n = 5",
    "SELECT a.k, max(b.s), count(*) FROM a JOIN b ON a.k = b._id GROUP BY ALL",
    "SELECT d, tags FROM a WHERE k < 4",
]
# It refills and updates the same folder without a pause, so that a kill meets it at work.
BUSY = """
import sys, warnings, mongosql
from mongosql.cache import copy_writer
copy_writer.HELD_SECONDS = copy_writer.HELD_BYTES = 0
warnings.simplefilter("ignore")
con = mongosql.connect(sys.argv[1], sys.argv[2], cache=sys.argv[3], sample_size=20)
while True:
    for sql in sys.argv[4:]:
        try:
            con.execute(sql)
        except mongosql.Error:
            pass
    print(flush=True)
"""


class Run:
    def __init__(self, stack, uri, database, folder, seed):
        self.chance, self.stack, self.place = (
            random.Random(seed),
            stack,
            (uri, database, str(folder)),
        )
        self.client = stack.enter_context(pymongo.MongoClient(uri))
        self.db, self.tally, self.busy = self.client[database], Counter(), None
        for name in "ab":
            self.db[name].insert_many(self.document(n) for n in range(300))
        self.reconnect()

    def reconnect(self):
        uri, database, folder = self.place
        self.cached, self.plain = (
            self.stack.enter_context(mongosql.connect(uri, database, sample_size=20, cache=cache))
            for cache in (folder, False)
        )

    def document(self, id):
        number = self.chance.randrange
        return {
            "_id": id,
            "n": number(10),
            "k": number(20),
            "s": f"s{number(99)}",
            "d": {"x": number(9)},
            "tags": ["t"] * number(3),
        }

    def collection(self):
        concern = pymongo.WriteConcern(w=self.chance.choice([1, "majority", "majority"]))
        return self.db.get_collection(self.chance.choice("ab"), write_concern=concern)

    def write(self, session=None):
        chance, collection = self.chance, self.collection()
        id = chance.randrange(330)
        some = {"_id": {"$gte": id, "$lt": id + chance.choice([1, 5, 40])}}
        match chance.randrange(4):
            case 0:
                collection.replace_one({"_id": id}, self.document(id), upsert=True, session=session)
            case 1:
                collection.delete_many({**some, "k": {"$lt": 8}}, session=session)
            case _:
                collection.update_many(some, {"$set": {"n": id % 10, "d.x": id}}, session=session)

    def transaction(self):
        with self.client.start_session() as session:
            session.with_transaction(lambda own: [self.write(own) for _ in range(3)])

    def odd_value(self):
        change = self.chance.choice(
            [{"n": "n/a"}, {"n": 2.5}, {"n": "5"}, {"new": 1}, {"d.y": True}, {"tags": [1]}]
        )
        self.collection().update_one({"_id": self.chance.randrange(300)}, {"$set": change})

    def drop(self):
        collection = self.db[self.chance.choice("ab")]
        self.db.new.insert_many(self.document(n) for n in range(self.chance.choice([30, 300])))
        if self.chance.random() < 0.5:
            collection.drop()
        self.db.new.rename(collection.name, dropTarget=True)
        self.reconnect() if self.chance.random() < 0.5 else None

    def kill(self):
        """Kills the other process, wherever it is in its work, and starts another."""
        if self.busy:
            self.busy.stdout.readline()
            time.sleep(self.chance.random() / 5)
            self.busy.kill()
        command = [sys.executable, "-c", BUSY, *self.place, "UNCACHE a", *QUERIES]
        self.busy = self.stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.stack.callback(self.busy.kill)

    def query(self):
        sql = self.chance.choice(QUERIES)
        with warnings.catch_warnings(action="ignore"):
            ours, right = (self.answer(connection, sql) for connection in (self.cached, self.plain))
            if ours[0] != right[0]:
                # Either connection may have learned a field or a type that the other has not.
                self.tally["asked again"] += 1
                for connection in (self.cached, self.plain):
                    connection.execute("ANALYZE")
                ours, right = (
                    self.answer(connection, sql) for connection in (self.cached, self.plain)
                )
            assert ours[0] == right[0], sql
            assert same_rows(ours[1], right[1]), sql
            self.tally["from the cache"] += bool(ours[1]) and is_cached(self.cached, sql)

    @staticmethod
    def answer(connection, sql):
        try:
            cursor = connection.execute(sql)
            return heading(cursor), cursor.fetchall()
        except (mongosql.DataError, mongosql.ProgrammingError) as error:
            return type(error), []

    def steps(self, count, *more):
        weights = {
            self.write: 10,
            self.transaction: 3,
            self.odd_value: 1,
            self.drop: 0.5,
            self.reconnect: 0.5,
        }
        weights |= dict(more)
        for step in self.chance.choices(list(weights), list(weights.values()), k=count):
            step()
            self.tally[step.__name__] += 1
            self.query()
        assert self.tally["from the cache"] > count / 2, self.tally


def vary_the_limits(monkeypatch, seed):
    """So that a few hundred documents take the ways of a large collection."""
    if seed % 2:
        monkeypatch.setattr(copy_writer, "HELD_BYTES", 0)
        monkeypatch.setattr(cached_copy, "FILTERED_BYTES", 0)
        monkeypatch.setattr(id_index, "index_pays", lambda rows, sought: rows > 100)
        monkeypatch.setattr(changed_ids, "FEWEST_CHANGES", 100)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
def test_every_answer_equals_an_uncached_one(uri, db, folder, monkeypatch, seed):
    vary_the_limits(monkeypatch, seed)
    with contextlib.ExitStack() as stack:
        Run(stack, uri, db.name, folder, seed).steps(50 if seed < 2 else 150)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_the_same_among_kills_and_elections(folder, monkeypatch, seed):
    vary_the_limits(monkeypatch, seed)
    with deployments.three_members() as members, contextlib.ExitStack() as stack:
        run = Run(stack, members.uri, "shop", folder, seed)

        def election():
            for member in members.members:  # A former primary may stand again at once.
                with (
                    pymongo.MongoClient(member.uri) as own,
                    contextlib.suppress(pymongo.errors.OperationFailure),
                ):
                    own.admin.command("replSetFreeze", 0)
            members.step_down()

        def server_kill():
            # A write that only the primary has may be rolled back, which both connections must show.
            run.db.get_collection("a", write_concern=pymongo.WriteConcern(w=1)).delete_one({})
            old = members.primary()
            old.stop()
            old.start()
            members.settle()
            eventually(lambda: run.client.primary, 60)

        run.kill()
        run.steps(120, (run.kill, 1.5), (election, 0.6), (server_kill, 0.4))
        assert all(run.tally[name] for name in ("kill", "election", "server_kill", "drop")), (
            run.tally
        )
