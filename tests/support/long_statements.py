"""Statements that last until they are stopped, and what shows that they have ended."""

import threading

from pymongo.monitoring import CommandListener

ENDLESS = "SELECT count(*) FROM range(1000000000000) WHERE hash(range) = 1"


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "mongosql"]


def fill_for_many_batches(db, monkeypatch):
    monkeypatch.setattr("mongosql.scan.cursors.wire.LATER_BATCHES", 100)
    monkeypatch.setattr("mongosql.engine.execute.executor.BATCH_ROWS", 100)
    db.t.insert_many({"_id": n, "text": "x" * 2000} for n in range(20_000))


def slow_query(db):
    """A query on a view on which the server works for minutes."""
    db.t.insert_many({"_id": n} for n in range(1000))
    busy = {"$reduce": {"input": {"$range": ["$_id", 10**6]}, "initialValue": 0, "in": "$$this"}}
    db.create_collection("slow", viewOn="t", pipeline=[{"$set": {"n": busy}}])
    return "CREATE TEMPORARY MAPPING slow (n BIGINT); SELECT median(n) FROM slow"


class Commands(CommandListener):
    """Records each command, with what `note` returns on the thread that sends it."""

    def __init__(self, note=threading.current_thread):
        self.note = note
        self.sent = []

    def started(self, event):
        self.sent.append((event.command_name, event.command, self.note()))

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass

    def named(self, name):
        return [command for each, command, _ in self.sent if each == name]

    def notes(self):
        return {note for _, _, note in self.sent}
