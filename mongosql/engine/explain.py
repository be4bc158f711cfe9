"""EXPLAIN: what MongoDB is asked, what stays in DuckDB, and why."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from bson import json_util
from pymongo.errors import OperationFailure

from mongosql.engine.context import StatementContext
from mongosql.engine.lookup import direct_schema
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.query import parse_query, run_query
from mongosql.engine.results.result import Result, ResultSchema, text_result
from mongosql.engine.run import Run
from mongosql.engine.sources.mongo_scan import MongoScan, request, top_n_requests
from mongosql.inference.events import stream_options
from mongosql.pushdown.analysis.endless_queries import event_stages
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Plan, Scan
from mongosql.scan import wire

SHOWN_ITEMS = 50  # of a list of keys that a scan was sent
_WHO = {"exact": "MongoDB", "superset": "MongoDB and DuckDB", "no": "DuckDB"}


def explain(context: StatementContext) -> Result:
    statement = Statement.of(context.words.rest or context.words.fail("a query"))
    analyze = context.opening != "EXPLAIN"

    def finish(run: Run, plan: Plan, result_schema: ResultSchema) -> Result:
        last = [
            "nothing: the scan's rows are the result"
            if direct_schema(plan, result_schema)
            else plan.sql
        ]
        if analyze:
            started = time.perf_counter()
            rows = sum(batch.num_rows for batch in run.open(plan, result_schema)[1])
            last.append(f"result: {rows:,} rows in {time.perf_counter() - started:.3f} s")
        readings = [r for r in run.scans.readings if r.report.access]
        parts = []
        for scan in plan.scans:
            reading = next((r for r in readings if r.scan is scan), None)
            access = (reading and reading.report.access) or run.scans.access(scan, {})
            lines = [*_described(context, scan, plan, access, reading), *_measured(reading)]
            parts.append((f"scan {scan.table.source}", "\n".join(lines)))
        for table in dict.fromkeys(run.tables[name] for name in run.unplanned(plan)):
            lines = [
                f"pipeline: {json_util.dumps(context.catalog.prefix(table.source))}",
                "note: it is read whole, since the planner cannot see its use",
            ]
            whole = [
                r for r in readings if r.scan.table == table and not r.scan.references[0].alias
            ]
            lines += [line for reading in whole for line in _measured(reading)]
            parts.append((f"scan {table.source}", "\n".join(lines)))
        return text_result(["explain_key", "explain_value"], [*parts, ("duckdb", "\n".join(last))])

    return run_query(context, parse_query(context.session, statement), finish)


def _described(
    context: StatementContext, scan: Scan, plan: Plan, access: AccessPath, reading: MongoScan | None
) -> Iterator[str]:
    if reading and reading.report.requests:
        requests = reading.report.requests
    elif scan.top_n:
        requests = top_n_requests(scan, scan.top_n)
    else:
        requests = [request(scan, access.filters[0], access.options)]
    yield f"view: {scan.view}, with a schema from the {scan.table.origin.value}"
    for shown in requests if scan.top_n else requests[:1]:
        pipeline = [*context.catalog.prefix(scan.table.source), *shown.pipeline]
        if start := scan.table.source.start:
            pipeline = [{"$changeStream": stream_options(start)}, *event_stages(plan)]
        pipeline = _shortened(pipeline) if reading else pipeline
        yield f"pipeline: {json_util.dumps(pipeline, ensure_ascii=False)}"
    if requests[0].options:
        yield f"options: {json.dumps(requests[0].options)}"
    aliases = {r.number: r.alias for other in plan.scans for r in other.references}
    for reference in scan.references:
        for filter in reference.filters:
            sql, verdict = re.sub(r"\s*\n\s*", " ", filter.sql), filter.verdict.value
            why = f" ({filter.why})" if filter.why else ""
            yield f"filter: {sql} -> {verdict}, tested by {_WHO[verdict]}{why}"
        for runtime_filter in reference.runtime_filters:
            source = ".".join((aliases[runtime_filter.source.ref], *runtime_filter.source.names))
            yield f"keys: {'.'.join(runtime_filter.target.names)} from {source}, if sending them pays"
    if access.readers > 1:
        yield f"readers: {access.readers}, each with a range of the collection"
    if scan.reduction:
        yield f"workers: {scan.reduction}"
    yield from (f"note: {note}" for note in (*scan.notes, *access.notes))


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    more = [f"... {len(value) - SHOWN_ITEMS:,} more"] * (len(value) > SHOWN_ITEMS)
    return [*map(_shortened, value[:SHOWN_ITEMS]), *more]


def _measured(reading: MongoScan | None) -> Iterator[str]:
    if reading is None:
        return
    report = reading.report
    if not reading.scan.table.source.hidden:  # The server's counts would include hidden documents.
        yield from _examined(reading)
    amount = f"{report.documents:,} documents, {report.bytes:,} bytes"
    yield f"returned: {amount}, in {report.seconds:.3f} s"


def _examined(reading: MongoScan) -> Iterator[str]:
    try:
        stats = [_server_stats(reading, sent) for sent in reading.report.requests]
    except OperationFailure:
        yield "index: unknown, since the server does not explain this to the user"
    else:
        indexes = dict.fromkeys(
            name for stat in stats for name in _under("indexName", stat, "winningPlan")
        )
        yield f"index: {', '.join(indexes) or 'none'}"
        examined = sum(sum(_under("totalDocsExamined", stat)) for stat in stats)
        yield f"examined: {examined:,} documents"


def _server_stats(reading: MongoScan, sent: wire.AggregateRequest) -> dict[str, Any]:
    """The server gives its counts only by running the pipeline again."""
    collection, pipeline = reading.channel.collection, [*reading.channel.prefix, *sent.pipeline]
    if reading.scan.top_n:  # It was left before its end.
        pipeline.append({"$limit": max(reading.report.documents, 1)})
    command = {"aggregate": collection.name, "pipeline": pipeline, "cursor": {}, **sent.options}
    client = collection.database.client
    with reading.channel.cancel_scope.session(client) as session:
        stats: dict[str, Any] = client[collection.database.name].command(
            {"explain": command, "verbosity": "executionStats"},
            read_preference=client.read_preference,
            codec_options=wire.VALUES,
            session=session,
        )
    return stats


def _under(key: str, value: Any, within: str | None = None) -> Iterator[Any]:
    """The outermost values of a key, wherever the server's version and topology put them."""
    if isinstance(value, list):
        for item in value:
            yield from _under(key, item, within)
    elif isinstance(value, dict):
        if key in value and not within:
            yield value[key]
            return
        for name, inner in value.items():
            if name not in ("command", "rejectedPlans", "parsedQuery"):
                yield from _under(key, inner, None if name == within else within)
