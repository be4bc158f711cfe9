"""EXPLAIN: what each table is asked for, what stays in DuckDB, and why.

It prints the plan that `run_query` would execute, and with ANALYZE the one that it has executed.

A write is explained by the handler whose opening is "EXPLAIN" and the write's verb, such as
"EXPLAIN UPDATE". That handler gets the context that the write's own handler would get, and returns
`explain_query` or `explain_write`.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import ExplainOptions, StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import run_query
from mongosql.engine.results.explain_formats import Line, Section, as_json, as_text
from mongosql.engine.results.result import Result
from mongosql.engine.scans.direct_results import direct_schema
from mongosql.errors import NotSupportedError
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.cost.index_advice import advise_indexes, index_column
from mongosql.pushdown.plan import Plan, Scan, whole_scan
from mongosql.pushdown.statistics import Verdict
from mongosql.schema import Table
from mongosql.sql.statements import Statement
from mongosql.sql.tokens import Words, identifier

_ANALYZE = ("ANALYZE", "ANALYSE")


def explain(context: StatementContext) -> Result:
    session = context.session
    words = context.words
    options = _options(words, analyze=context.opening != "EXPLAIN")
    statement = Statement.of(words.rest or words.fail("a query"))
    verb, rest = session.opening_of(statement)
    if not (handler := session.handlers.get(f"EXPLAIN {verb}")) or verb in _ANALYZE:
        return explain_query(replace(context, explain=options), statement.sql)
    session.policy.check_statement(verb)
    if options.analyze:
        raise NotSupportedError(f"EXPLAIN ANALYZE would run the {verb}; leave out ANALYZE.")
    return handler(replace(context, statement=statement, opening=verb, words=rest, explain=options))


def _options(words: Words, analyze: bool) -> ExplainOptions:
    """Parses a list such as `(ANALYZE, FORMAT JSON)`, if one comes next."""
    chosen = {"ANALYZE": analyze, "JSON": False}

    def option() -> None:
        if words.expect("FORMAT", *_ANALYZE) == "FORMAT":
            chosen["JSON"] = "JSON" in words.expect("TEXT", "JSON", "'TEXT'", "'JSON'")
        else:
            chosen["ANALYZE"] = words.take("TRUE", "ON", "FALSE", "OFF") not in ("FALSE", "OFF")

    if words.sees("( FORMAT", "( ANALYZE", "( ANALYSE"):
        words.bracketed(option)
    return ExplainOptions(chosen["ANALYZE"], chosen["JSON"])


def explain_query(
    context: StatementContext,
    sql: str,
    write: Section | None = None,
    given: GivenTables | None = None,
) -> Result:
    """Explains a query, with the indexes that it lacks, in the format that the user has asked for.

    `write` comes first, and describes the write that the query feeds. Its title is like
    "update shop.orders", and its lines have the form "label: value". In JSON each label is a key.
    """

    def execute(executor: Executor) -> Result:
        in_duckdb = Section("duckdb", list(_duckdb_lines(executor)))
        scans = [
            Section(f"scan {scan.table.source}", list(_planned_lines(executor, scan)))
            for scan in executor.plan.scans
        ]
        scans += [
            Section(f"scan {table.source}", list(_unplanned_lines(executor, table)))
            for table in dict.fromkeys(executor.unplanned_tables().values())
        ]
        return _formatted(context, write, scans, in_duckdb)

    return run_query(context, Statement.of(sql), execute, given)


def explain_write(context: StatementContext, write: Section) -> Result:
    """Explains a write that runs no query."""
    return _formatted(context, write, [], None)


def _formatted(
    context: StatementContext,
    write: Section | None,
    scans: Sequence[Section],
    in_duckdb: Section | None,
) -> Result:
    if context.explain.is_json:
        return as_json(write, scans, in_duckdb)
    return as_text([section for section in (write, *scans, in_duckdb) if section])


def _duckdb_lines(executor: Executor) -> Iterator[Line]:
    """With ANALYZE, this runs the query."""
    plan = executor.plan
    if not (plan.joins or plan.order) and direct_schema(plan, executor.bound.result_schema):
        yield Line("nothing: the scan's rows are the result", {"sql": None})
    else:
        yield Line(plan.sql, {"sql": plan.sql})
    if executor.attempt.context.explain.analyze:
        started = time.perf_counter()
        rows = sum(batch.num_rows for batch in executor.open()[1])
        seconds = time.perf_counter() - started
        yield Line(f"result: {rows:,} rows in {seconds:.3f} s", {"rows": rows, "seconds": seconds})


def _planned_lines(executor: Executor, scan: Scan) -> Iterator[Line | str]:
    scans = executor.attempt.scans
    ran = next((s for s in scans.created if s.scan is scan and s.access), None)
    shown = ran or scans.create(scan)
    access = shown.access or scans.access(scan, {})
    origin = scan.table.origin.value
    view = f"view: {scan.view}, with a schema from the {origin}"
    yield Line(view, {"view": scan.view, "schema": origin})
    yield from _cache_lines(executor, scan.table)
    yield from shown.explain(executor.plan, access)
    yield from _filter_lines(executor.plan, scan, shown.reader)
    if access.readers > 1:
        readers = f"readers: {access.readers}, each with a range of the collection"
        yield Line(readers, {"readers": access.readers})
    if scan.reduction:
        yield f"workers: {scan.reduction}"
    yield from (f"note: {note}" for note in (*scan.notes, *access.notes))
    yield from _advice_lines(executor, scan)
    yield from ran.explain_analyze() if ran else ()


def _advice_lines(executor: Executor, scan: Scan) -> Iterator[Line]:
    """Each index is written with the names that the query has for the table and its columns."""
    tables = executor.bound.as_written.tables.items()
    named = [(name, table) for name, table in tables if table.source == scan.table.source]
    for advice in advise_indexes(executor.plan, scan, executor.attempt.stats):
        for name, table in named:
            columns = [column for key in advice.keys if (column := index_column(table.row, key))]
            if len(columns) == len(advice.keys):
                keys = ", ".join(_dotted_name(column.names) for column in columns)
                sql = f"CREATE INDEX ON {_dotted_name(name)} ({keys})"
                data = {"advice": {"sql": sql, "serves": advice.serves}}
                yield Line(f"advice: an index would serve {advice.serves}: {sql}", data)
                break


def _dotted_name(names: Sequence[str]) -> str:
    return ".".join(map(identifier, names))


def _cache_lines(executor: Executor, table: Table) -> Iterator[str]:
    context = executor.attempt.context
    if note := executor.attempt.cache_notes.get(table.source):
        yield f"cache: {note}"
    elif context.session.cache and table.traits.runs_pipelines:
        where = "a transaction" if context.catalog.transaction.shared else "this statement"
        yield f"cache: not used in {where}"


def _filter_lines(plan: Plan, scan: Scan, reader: str) -> Iterator[Line | str]:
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
            text = f"filter: {sql} -> {verdict.value}, tested by {testers[verdict]}{why}"
            data = {"sql": sql, "verdict": verdict.value, "why": filter.why or None}
            yield Line(text, {"filter": data})
        for sent in reference.runtime_filters:
            source = ".".join((aliases[sent.source.ref], *sent.source.names))
            yield f"keys: {'.'.join(sent.target.names)} from {source}, if sending them pays"


def _unplanned_lines(executor: Executor, table: Table) -> Iterator[Line | str]:
    scans = executor.attempt.scans
    yield from scans.create(whole_scan(table, "*")).explain(executor.plan, AccessPath(({},)))
    yield from _cache_lines(executor, table)
    yield "note: it is read whole, since the planner cannot see its use"
    for ran in scans.created:
        if ran.access and ran.scan.table == table and not ran.scan.references[0].alias:
            yield from ran.explain_analyze()
