"""Finds the encrypted fields that a query's values may come from."""

from mongosql.engine.bind.binder import BoundQuery, GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import StoredTable
from mongosql.engine.execute.query import bind
from mongosql.errors import NotSupportedError
from mongosql.sql import query_tree


def decrypted_fields(
    context: StatementContext, bound: BoundQuery, given: GivenTables | None
) -> frozenset[str]:
    """The query must have run. A field that only its outermost WHERE tests does not count."""
    if not _read_by(context, bound):
        return frozenset()
    unfiltered = {
        key: part for key, part in query_tree.read(bound.sql).items() if key != "where_clause"
    }
    return _read_by(context, bind(context, query_tree.write(unfiltered).sql, given))


def refuse_to_store(fields: frozenset[str]) -> None:
    if fields:
        raise NotSupportedError(
            f'The statement reads the encrypted field "{min(fields)}", and might store it in clear.'
            " Leave the field out, or copy its ciphertext on a connection without"
            " auto_encryption_opts."
        )


def _read_by(context: StatementContext, bound: BoundQuery) -> frozenset[str]:
    found: set[str] = set()
    if any(
        each.frame and isinstance(each.frame.data, StoredTable) for each in bound.native.values()
    ):
        found |= context.session.temporary_tables.decrypted_fields
    for table, row in bound.used_rows():
        source = table.source
        if table.traits.runs_pipelines:
            decrypted = context.catalog.server(source).client.decrypted_fields
            keys = decrypted.of(source.database, source.collection if table.stored else None)
            used = {field.path[0] for field in row.fields if field.path}
            found |= keys if row.decoding.open == {()} else used & keys
    return frozenset(found)
