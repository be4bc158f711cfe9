"""Creates a table's collection, indexes, rows and mapping."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pymongo.collection import Collection

from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import is_internal
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.error_translation import translated
from mongosql.errors import Error, ProgrammingError
from mongosql.inference.mapping import TableMapping
from mongosql.pushdown.statistics import Document
from mongosql.schema import TableSource
from mongosql.writes.ddl import collection_steps as collections
from mongosql.writes.ddl.catalog_steps import drop_entry, save_entry
from mongosql.writes.ddl.definitions import TableDefinition
from mongosql.writes.ddl.indexes import create_index, new_index
from mongosql.writes.ddl.runner import Step, Unfinished, run
from mongosql.writes.send.target import WriteTarget

PRIMARY = "primary_key"  # The name of the primary key's index.

Fill = Callable[[WriteTarget], Result]


def check_unreserved(collection: str) -> None:
    if is_internal(collection):
        raise ProgrammingError(f'The name "{collection}" is reserved.')


def create_table(
    context: StatementContext,
    source: TableSource,
    definition: TableDefinition,
    fill: Fill | None,
    old: ResolvedName | None,
    indexes: Sequence[Document] = (),
) -> Result:
    """Create a table. A replacement for `old` is built under a temporary name, then renamed.

    `indexes` are further indexes, as listIndexes gives them.
    """
    names = context.catalog.names
    names.check_served(source)
    name = source.collection
    options = {"idColumn": ",".join(definition.primary)} if definition.primary else {}
    mapping = TableMapping(name, None, name, tuple(definition.columns), options, is_table=True)
    built = replace(source, collection=collections.temporary_name("new")) if old else source
    collection = context.catalog.server(source).client[source.database][built.collection]
    result = Result()

    def insert_rows() -> None:
        nonlocal result
        if fill:
            resolved = names.mapped(replace(mapping, collection=built.collection), source.database)
            with context.catalog.transaction.suspended(), translated():
                result = fill(WriteTarget(context, (name,), resolved))

    steps = [collections.create_collection(collection, definition.validator())]
    for index, columns in [(PRIMARY, definition.primary), *definition.unique]:
        if columns not in ([], ["_id"]):
            parts = [(definition.column(column), 1) for column in columns]
            steps.append(new_index(context, collection, index, parts))
    steps.append(Step(insert_rows))
    steps += [create_index(context, collection, index) for index in indexes]
    # An earlier table's mapping is dropped first, so that its identity counter goes with it.
    if earlier := names.stored.get(source.database, name):
        steps.append(drop_entry(names, earlier, source.database))
    steps.append(save_entry(names, mapping, source.database))
    if old:
        steps += _replace(context, old, collection)
    try:
        run(context, steps, source, built)
    except BaseException as error:
        context.execution.written = None
        if isinstance(error, Error) and not isinstance(error, Unfinished):
            error.args = (str(error).replace(built.collection, name),)
        raise
    return result


def _replace(context: StatementContext, old: ResolvedName, new: Collection[Any]) -> list[Step]:
    name = old.source.collection
    steps = []
    if old.mapping and not old.home:
        steps.append(drop_entry(context.catalog.names, old.mapping, None))
    # MongoDB cannot rename a collection over a view or a time series, so that is dropped first.
    # The rename before the drop shows that the server allows the one after it.
    if old.description.kind != "collection":
        ready = collections.temporary_name("new")
        steps.append(collections.rename_collection(new, ready))
        steps.append(collections.drop_collection(new.database[name], old.description))
        new = new.database[ready]
    return [*steps, collections.replace_collection(new, name)]
