"""The caller's context variables reach each thread that sends a command for its statement."""

import asyncio
import contextvars
import subprocess
import sys
import time

import pymongo
import pytest
from long_statements import Commands, fill_for_many_batches

import mongosql

REQUEST = contextvars.ContextVar("request", default=None)
STATEMENTS = [
    "SELECT median(_id), max(hash(text)) FROM t",
    "SELECT max(hash(l.text, r.text)) FROM t l JOIN t r ON l._id = r._id + 1",
    "UPDATE t SET text = md5(text) WHERE _id < 5",
]


@pytest.mark.parametrize("is_awaited", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_command_has_the_context_of_its_statement(uri, db, monkeypatch, is_awaited):
    fill_for_many_batches(db, monkeypatch)
    commands = Commands(REQUEST.get)
    options = {"event_listeners": [commands], "readers": 2}

    async def run():
        con = await mongosql.AsyncConnection.connect(uri, db.name, **options)
        blocking = mongosql.connect(uri, db.name, **options)
        for sql in STATEMENTS:
            commands.sent.clear()
            REQUEST.set(sql)
            await con.execute(sql) if is_awaited else blocking.execute(sql)
            assert commands.named("getMore") or commands.named("update")
            assert commands.notes() == {sql}
        blocking.close()
        await con.close()

    asyncio.run(run())


@pytest.mark.slow
@pytest.mark.parametrize("sql", ["FROM t", "SELECT _id + 1, text FROM t"])
def test_a_result_outlasts_the_pymongo_timeout_around_its_start(connect, db, monkeypatch, sql):
    fill_for_many_batches(db, monkeypatch)
    con = connect(buffer_size=0)
    con.execute("ANALYZE t")
    with pymongo.timeout(2):
        cursor = con.execute(sql)
        assert cursor.fetchone()
    time.sleep(2)
    assert len(cursor.fetchall()) == 19_999


@pytest.mark.slow
def test_the_spans_of_opentelemetry_stay_in_their_trace(address, db):
    """It runs in a process of its own, since PyMongo cannot unregister a global listener."""
    db.t.insert_many({"_id": n, "text": "x" * 2000} for n in range(20_000))
    code = f"""
import sys, mongosql
from opentelemetry.instrumentation.pymongo import PymongoInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
PymongoInstrumentor().instrument(tracer_provider=provider)
with mongosql.connect(sys.argv[1], readers=2) as con:
    for sql in {STATEMENTS!r}:
        spans.clear()
        with provider.get_tracer("test").start_as_current_span("request") as request:
            con.execute(sql)
        *commands, _ = spans.get_finished_spans()
        parents = {{span.parent and span.parent.span_id for span in commands}}
        assert parents == {{request.get_span_context().span_id}}, parents
"""
    subprocess.run([sys.executable, "-c", code, address], check=True, timeout=60)
