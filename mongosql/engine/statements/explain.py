"""EXPLAIN: what each table is asked for, what stays in DuckDB, and why.

It prints the plan that `run_query` would execute, and with ANALYZE the one that it has executed.
"""

import re
import time
from collections.abc import Iterator

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import run_query
from mongosql.engine.results.result import Result, text_result
from mongosql.engine.scans.direct_results import direct_schema
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Plan, Scan, whole_scan
from mongosql.pushdown.statistics import Verdict
from mongosql.schema import Table
from mongosql.sql.statements import Statement


def explain(context: StatementContext) -> Result:
    statement = Statement.of(context.words.rest or context.words.fail("a query"))

    def execute(executor: Executor) -> Result:
        plan = executor.plan
        is_direct = not (plan.joins or plan.order) and direct_schema(
            plan, executor.bound.result_schema
        )
        in_duckdb = ["nothing: the scan's rows are the result" if is_direct else plan.sql]
        if context.opening != "EXPLAIN":
            started = time.perf_counter()
            rows = sum(batch.num_rows for batch in executor.open()[1])
            in_duckdb.append(f"result: {rows:,} rows in {time.perf_counter() - started:.3f} s")
        unplanned = dict.fromkeys(executor.unplanned_tables().values())
        parts = [
            *((f"scan {scan.table.source}", _planned_lines(executor, scan)) for scan in plan.scans),
            *((f"scan {table.source}", _unplanned_lines(executor, table)) for table in unplanned),
            ("duckdb", in_duckdb),
        ]
        explained = [(key, "\n".join(lines)) for key, lines in parts]
        return text_result(["explain_key", "explain_value"], explained)

    return run_query(context, statement, execute)


def _planned_lines(executor: Executor, scan: Scan) -> Iterator[str]:
    scans = executor.attempt.scans
    ran = next((s for s in scans.created if s.scan is scan and s.access), None)
    shown = ran or scans.create(scan)
    access = shown.access or scans.access(scan, {})
    yield f"view: {scan.view}, with a schema from the {scan.table.origin.value}"
    yield from _cache_lines(executor, scan.table)
    yield from shown.explain(executor.plan, access)
    yield from _filter_lines(executor.plan, scan, shown.reader)
    if access.readers > 1:
        yield f"readers: {access.readers}, each with a range of the collection"
    if scan.reduction:
        yield f"workers: {scan.reduction}"
    yield from (f"note: {note}" for note in (*scan.notes, *access.notes))
    yield from ran.explain_analyze() if ran else ()


def _cache_lines(executor: Executor, table: Table) -> Iterator[str]:
    context = executor.attempt.context
    if note := executor.attempt.cache_notes.get(table.source):
        yield f"cache: {note}"
    elif context.session.cache and table.traits.runs_pipelines:
        where = "a transaction" if context.catalog.transaction.shared else "this statement"
        yield f"cache: not used in {where}"


def _filter_lines(plan: Plan, scan: Scan, reader: str) -> Iterator[str]:
    testers = {
        Verdict.EXACT: reader,
        Verdict.SUPERSET: f"{reader} and DuckDB",
        Verdict.NO: "DuckDB",
    }
    aliases = {
        reference.number: reference.alias for other in plan.scans for reference in other.references
    }
    for reference in scan.references:
        for filter in reference.filters:
            sql, verdict = re.sub(r"\s*\n\s*", " ", filter.sql), filter.verdict
            why = f" ({filter.why})" if filter.why else ""
            yield f"filter: {sql} -> {verdict.value}, tested by {testers[verdict]}{why}"
        for sent in reference.runtime_filters:
            source = ".".join((aliases[sent.source.ref], *sent.source.names))
            yield f"keys: {'.'.join(sent.target.names)} from {source}, if sending them pays"


def _unplanned_lines(executor: Executor, table: Table) -> Iterator[str]:
    scans = executor.attempt.scans
    yield from scans.create(whole_scan(table, "*")).explain(executor.plan, AccessPath(({},)))
    yield from _cache_lines(executor, table)
    yield "note: it is read whole, since the planner cannot see its use"
    for ran in scans.created:
        if ran.access and ran.scan.table == table and not ran.scan.references[0].alias:
            yield from ran.explain_analyze()
