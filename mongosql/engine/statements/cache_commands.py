"""The statements CACHE, UNCACHE and SHOW CACHE."""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from mongosql.cache.table_cache import TableCache
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.cache_router import demand_for
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import materialize, run_query
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.scan.changes.cluster_times import as_timestamp
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, quote

_LISTING = pa.schema(
    {
        "database_name": pa.string(),
        "collection": pa.string(),
        "fields": pa.list_(pa.string()),
        "rows": pa.int64(),
        "bytes": pa.int64(),
        "as_of": pa.timestamp("us"),
        "last_used": pa.timestamp("us"),
    }
)


def _cache(context: StatementContext) -> TableCache:
    if context.session.cache is None:
        raise ProgrammingError(f"{context.opening} needs a connection with cache=True or a folder.")
    return context.session.cache


def _table_name(context: StatementContext) -> Name:
    context.words.take("TABLE")
    name = tuple(context.words.dotted_name("a table"))
    context.words.end()
    return name


def cache_table(context: StatementContext) -> Result:
    """Loads all columns of a table. The row count is the copy's."""
    cache, name = _cache(context), _table_name(context)
    resolved = context.catalog.require(name)
    if context.catalog.transaction.shared:
        raise ProgrammingError("CACHE cannot run in a transaction; commit or roll back first.")

    def refuse_for(reason: str | None) -> None:
        if reason:
            raise NotSupportedError(f"{resolved.source} cannot be cached, since {reason}.")

    def load(executor: Executor) -> Result:
        attempt, table = executor.attempt, executor.bound.tables[name]
        demand = demand_for(attempt, table, context.catalog.require(name), [table.row])
        demands = {table.source: replace(demand, insists=True)}
        answer = cache.copies(demands, None, True, attempt.cancel_scope)
        refuse_for(answer.refusals.get(table.source))
        return Result(rowcount=answer.copies[table.source].live_rows)

    is_frame = len(name) == 1 and fold(name[0]) in context.session.frames
    refuse_for("a registered frame has its name" if is_frame else cache.refusal(resolved))
    query = Statement.of(f"FROM {'.'.join(map(quote, name))}")
    return run_query(context, query, load, planned=False)


def uncache_table(context: StatementContext) -> Result:
    cache, name, names = _cache(context), _table_name(context), context.catalog.names
    if resolved := names.locate(name):
        cache.remove(resolved.source, context.cancel_scope)
        return Result()
    served = (s for s in names.candidates(name) if names.is_served(s.database, s.collection))
    if not sum(cache.remove(source, context.cancel_scope) for source in served):
        names.missing(name)  # A collection that has been dropped may still have a copy.
    return Result()


def show_cache(context: StatementContext) -> Result:
    context.words.end()
    rows = [
        (
            manifest.database,
            manifest.collection,
            list(dict.fromkeys(_path_text(c.path) for c in manifest.columns if c.path)),
            count,
            usage.size,
            as_timestamp(manifest.moment).as_datetime(),
            datetime.fromtimestamp(usage.used, UTC),
        )
        for manifest, count, usage in _cache(context).listing()
        if context.catalog.names.is_served(manifest.database, manifest.collection)
    ]
    table = pa.Table.from_struct_array(pa.array(rows, pa.struct(_LISTING)))
    given = {"listing": Frame(table)}
    return materialize(context.internal(), "FROM listing ORDER BY 1, 2", given).result()


def _path_text(path: tuple[str, ...]) -> str:
    return ".".join(path).encode(errors="surrogateescape").decode(errors="replace")
