"""Creates a table's collection, indexes, rows and mapping, and removes them all on failure."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import CollectionInvalid, PyMongoError

from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import CATALOG
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.error_translation import translated
from mongosql.errors import Error, ProgrammingError
from mongosql.inference.mapping import TableMapping
from mongosql.scan.client.mongo_client import tracker_of
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.schema import TableSource
from mongosql.sql.text import fold
from mongosql.writes.ddl.definitions import TableDefinition, extended
from mongosql.writes.ddl.indexes import build_index
from mongosql.writes.send.target import WriteTarget

PRIMARY = "primary_key"  # The name of the primary key's index.

Fill = Callable[[WriteTarget], Result]


def check_unreserved(collection: str) -> None:
    if collection == CATALOG or collection.startswith("system."):
        raise ProgrammingError(f'The name "{collection}" is reserved.')


def create_table(
    context: StatementContext,
    source: TableSource,
    definition: TableDefinition,
    fill: Fill | None,
    old: ResolvedName | None,
) -> Result:
    """Create a table. A replacement for `old` is built under a temporary name, then renamed."""
    catalog = context.catalog
    options = {"idColumn": ",".join(definition.primary)} if definition.primary else {}
    columns = tuple(definition.columns)
    mapping = TableMapping(
        source.collection, None, source.collection, columns, options, is_table=True
    )
    name = f"_mongosql_new_{secrets.token_hex(8)}" if old else source.collection
    try:
        with _new_collection(context, replace(source, collection=name), definition) as collection:
            result = Result()
            if fill:
                resolved = catalog.names.mapped(replace(mapping, collection=name), source.database)
                with catalog.transaction.suspended(), translated():
                    result = fill(WriteTarget(context, (source.collection,), resolved))
            context.cancel_scope.check()
            with catalog.names.stored.replacing(source.database, mapping):
                if old:
                    _rename(collection, old)
    except BaseException as error:
        context.execution.written = None
        if old:  # The temporary collection may exist even if creating it seemed to fail.
            with contextlib.suppress(PyMongoError):
                unthrottled(catalog.server(source).client[source.database][name].drop)
        if isinstance(error, Error):
            error.args = (str(error).replace(name, source.collection),)
        raise
    finally:
        catalog.invalidate(replace(source, collection=name))
        catalog.invalidate(source)
    if old and old.mapping and not old.home:
        del catalog.names.temporary[fold(old.mapping.name)]
    return result


@contextlib.contextmanager
def _new_collection(
    context: StatementContext, source: TableSource, definition: TableDefinition
) -> Iterator[Collection[Any]]:
    """Create a collection with its validator and indexes, and drop it if the block fails."""
    rule = dict[str, Any](bsonType="object")
    if definition.title:
        rule["title"] = definition.title
    for column in definition.columns:
        rule = extended(rule, column, definition.copied.get(column.field.name, ()))
    collection = context.catalog.server(source).client[source.database][source.collection]
    try:
        _create(collection, {"$jsonSchema": rule})
    except CollectionInvalid:
        raise ProgrammingError(f'The table "{source}" exists already.') from None
    try:
        primary = [(PRIMARY, definition.primary)] if definition.primary else []
        for index, columns in [*primary, *definition.unique]:
            parts = [(definition.column(column), 1) for column in columns]
            if columns != ["_id"]:
                build_index(context, collection, index, parts, unique=True)
        yield collection
    except BaseException:
        retried(collection.drop)
        raise


def _create(collection: Collection[Any], validator: dict[str, Any]) -> None:
    """Without `$jsonSchema`, the table's mapping alone has its types and constraints."""
    create = functools.partial(collection.database.create_collection, collection.name)
    try:
        with tracker_of(collection.database.client).using(lambda: {"$jsonSchema", "validator"}):
            unthrottled(lambda: create(validator=validator))
    except Refusal:
        unthrottled(create)


def _rename(new: Collection[Any], old: ResolvedName) -> None:
    database = new.database
    # MongoDB cannot rename a collection onto a view or a time series.
    if old.description.kind != "collection":
        database.drop_collection(old.source.collection)
    try:
        with tracker_of(database.client).using("renameCollection"):
            unthrottled(lambda: new.rename(old.source.collection, dropTarget=True))
    except Refusal as refusal:
        hint = ", with which a table is replaced safely; drop the table and then create it"
        raise Refusal.of("renameCollection", hint) from refusal
    except PyMongoError:
        # The rename may have succeeded, with only its reply lost.
        if retried(lambda: database.list_collection_names(filter={"name": new.name})):
            raise
