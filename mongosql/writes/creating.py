"""A new table's collection, indexes, rows and mapping. If a step fails, none of them remains."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import CollectionInvalid, PyMongoError

from mongosql.catalog.names import Located
from mongosql.engine.call import Call
from mongosql.engine.result import Result
from mongosql.engine.translate import translated
from mongosql.errors import Error, ProgrammingError
from mongosql.inference.mapping import Mapping
from mongosql.scan.retry import retried
from mongosql.schema import Place
from mongosql.sqltext import fold
from mongosql.writes.definitions import Definition, extended
from mongosql.writes.indexes import build_index
from mongosql.writes.target import Target

PRIMARY = "primary_key"  # The name of its index.

Fill = Callable[[Target], Result]


def create_table(
    call: Call, place: Place, definition: Definition, fill: Fill | None, old: Located | None
) -> Result:
    """A table that replaces an `old` one is built beside it, and takes its name when whole."""
    catalog = call.catalog
    options = {"idColumn": ",".join(definition.primary)} if definition.primary else {}
    columns = tuple(definition.columns)
    mapping = Mapping(place.collection, None, place.collection, columns, options, is_table=True)
    name = f"_mongosql_new_{secrets.token_hex(8)}" if old else place.collection
    try:
        with _new_collection(call, replace(place, collection=name), definition) as collection:
            result = Result()
            if fill:
                located = catalog.names.mapped(replace(mapping, collection=name), place.database)
                with catalog.transaction.suspended(), translated():
                    result = fill(Target(call, (place.collection,), located))
            call.control.check()
            with catalog.names.stored.replacing(place.database, mapping):
                if old:
                    _rename(collection, old)
    except BaseException as error:
        call.execution.written = None
        if old:  # It may exist even if the command that made it seemed to fail.
            with contextlib.suppress(PyMongoError):
                catalog.server(place).client[place.database].drop_collection(name)
        if isinstance(error, Error):
            error.args = (str(error).replace(name, place.collection),)
        raise
    finally:
        catalog.forget(replace(place, collection=name))
        catalog.forget(place)
    if old and old.mapping and not old.home:
        del catalog.names.temporary[fold(old.mapping.name)]
    return result


@contextlib.contextmanager
def _new_collection(call: Call, place: Place, definition: Definition) -> Iterator[Collection[Any]]:
    """With its validator and its indexes. It is dropped if the block fails."""
    rule = dict[str, Any](bsonType="object")
    for column in definition.columns:
        rule = extended(rule, column, definition.copied.get(column.field.name, ()))
    collection = call.catalog.server(place).client[place.database][place.collection]
    try:
        collection.database.create_collection(collection.name, validator={"$jsonSchema": rule})
    except CollectionInvalid:
        raise ProgrammingError(f'The table "{place}" exists already.') from None
    try:
        keys = [(PRIMARY, definition.primary)] * bool(definition.primary) + definition.unique
        for index, columns in keys:
            parts = [(definition.column(column), 1) for column in columns]
            if columns != ["_id"]:
                build_index(call, collection, index, parts, unique=True)
        yield collection
    except BaseException:
        retried(collection.drop)
        raise


def _rename(new: Collection[Any], old: Located) -> None:
    database = new.database
    if (
        old.description.kind != "collection"
    ):  # MongoDB renames nothing onto a view or a time series.
        database.drop_collection(old.place.collection)
    try:
        new.rename(old.place.collection, dropTarget=True)
    except PyMongoError:
        # Only the reply may have been lost.
        if retried(lambda: database.list_collection_names(filter={"name": new.name})):
            raise
