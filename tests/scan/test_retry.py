"""The one loop that tries again."""

import threading

import pytest
from pymongo.errors import AutoReconnect
from servers import eventually
from services import Service, failure

import mongosql
from mongosql.scan.client import retry


def test_attempts_end_and_progress_renews_them(monkeypatch):
    monkeypatch.setattr(retry, "sleep", lambda seconds: None)
    attempts = []

    def attempt():
        attempts.append(len(attempts))
        if len(attempts) <= 25:
            yield attempts[-1]
        raise AutoReconnect("lost")

    received = []
    with pytest.raises(AutoReconnect):
        received.extend(retry.resumed(attempt))
    assert received == list(range(25))
    assert len(attempts) == 24 + retry.MAX_ATTEMPTS


def test_cancelling_a_statement_ends_the_retries_of_its_lookups(behind, db, monkeypatch):
    class Throttling(Service):
        def refusal(self, name, command):
            return failure(16500, "RetryAfterMs=3600000") if name == "listCollections" else None

    monkeypatch.setattr(retry, "LONGEST_THROTTLED_PAUSE", 3600)
    db.t.insert_one({"_id": 1})
    proxy, con = behind(Throttling)
    before = set(threading.enumerate())
    cursor = con.cursor()
    canceller = threading.Thread(
        target=lambda: eventually(lambda: proxy.refused) and cursor.cancel()
    )
    canceller.start()
    with pytest.raises(mongosql.OperationalError, match="cancelled"):
        cursor.execute("FROM t")
    canceller.join()
    eventually(lambda: not [t for t in set(threading.enumerate()) - before if t.name == "mongosql"])
    assert len(proxy.refused) == 1
