"""CREATE INDEX and DROP INDEX."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import bson
from bson import Binary, DatetimeMS, ObjectId
from pymongo.collection import Collection

from mongosql.capabilities import PARTIAL_OR
from mongosql.catalog.keys import TableIndex
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.inference.mapping import DeclaredColumn
from mongosql.scan.client.mongo_client import tracker_of
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.retry import unthrottled
from mongosql.schema import INT64, BsonType, Field, Kind, Type, dotted
from mongosql.sql.text import fold
from mongosql.writes.send.target import WriteTarget

# The least value of each kind, for partial filters. MongoDB can tell that an equality implies such
# a filter, and so uses the index.
_LEAST: dict[Kind, Any] = {
    **dict.fromkeys([Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL], -math.inf),
    Kind.BOOLEAN: False,
    Kind.TIMESTAMP: DatetimeMS(INT64[0]),
    Kind.BLOB: Binary(b""),
}


def create(context: StatementContext) -> Result:
    words = context.words
    if_absent = words.take("IF NOT EXISTS")
    name = None if words.sees("ON") else words.dotted_name("the index's name")[-1]
    words.expect("ON")
    target = WriteTarget(context, tuple(words.dotted_name("a table")))

    def part() -> tuple[DeclaredColumn, int]:
        column = target.slot(words.dotted_name("a column"))
        declared = DeclaredColumn(Field(column.name, column.path, column.type), column.required)
        return declared, -1 if words.take("ASC", "DESC") == "DESC" else 1

    parts = words.bracketed(part)
    words.end()
    if any(index.name == name for index in target.indexes):
        if if_absent:
            return Result()
        raise ProgrammingError(f'"{target.name}" has an index "{name}" already.')
    context.catalog.transaction.end_before("CREATE INDEX")
    build_index(context, target.collection, name, parts, "UNIQUE" in context.opening)
    return Result()


def build_index(
    context: StatementContext,
    collection: Collection[Any],
    name: str | None,
    parts: Sequence[tuple[DeclaredColumn, int]],
    unique: bool,
) -> None:
    tracker = tracker_of(collection.database.client)

    def create() -> None:
        keys, options = _specification(parts, unique, tracker.current.has(PARTIAL_OR))
        tests = options.get("partialFilterExpression", {}).get("$and", ())
        with (
            context.cancel_scope.session(collection.database.client) as session,
            tracker.using(lambda: {PARTIAL_OR for test in tests if "$or" in test}),
        ):
            collection.create_index(keys, session, **options, **({"name": name} if name else {}))

    try:
        unthrottled(create)
    except Refusal:  # The second attempt does without `$or`.
        unthrottled(create)
    context.catalog.invalidate()


def _specification(
    parts: Sequence[tuple[DeclaredColumn, int]], unique: bool, has_or: bool
) -> tuple[list[tuple[str, int]], dict[str, Any]]:
    """An index's keys and options."""
    keys, present = [], []
    for column, direction in parts:
        if not (key := dotted(column.field.path)):
            raise NotSupportedError(f'MongoDB cannot index the key of "{column.field.name}".')
        keys.append((key, direction))
        if unique and not column.required and key != "_id":
            present.append(_not_null(key, column.field.type, has_or))
    # SQL allows any number of NULL keys and MongoDB only one, so leave them out of the index.
    partial = {"partialFilterExpression": {"$and": present}} if present else {}
    return keys, {"unique": True, **partial} if unique else {}


def leaves_out_only_nulls(index: TableIndex) -> bool:
    """Whether the index has the partial filter with which `build_index` leaves out NULL keys."""
    ours = []
    for key, part in zip(index.specification["key"], index.keys, strict=True):
        with contextlib.suppress(NotSupportedError):
            for has_or in (True, False):
                ours += (
                    [bson.encode(_not_null(key, part.column.type, has_or))] if part.column else []
                )
    filter = index.specification.get("partialFilterExpression", {})
    return list(filter) == ["$and"] and all(bson.encode(test) in ours for test in filter["$and"])


def _not_null(key: str, type: Type, has_or: bool) -> dict[str, Any]:
    if type.kind is Kind.TEXT and type.name != "UUID":
        if not has_or:  # The index is as unique, but MongoDB does not use it for an equality.
            return {key: {"$type": ["string", "objectId"]}}
        return {"$or": [{key: {"$gte": ""}}, {key: {"$gte": ObjectId(bytes(12))}}]}
    least = (
        Binary(b"")
        if BsonType.UUID in type.decoding.holds and type.kind is not Kind.JSON
        else _LEAST.get(type.kind)
    )
    if least is None:
        raise NotSupportedError(f"A unique index cannot be on a column of type {type.name}.")
    return {key: {"$gte": least}}


def drop(context: StatementContext) -> Result:
    context.require_writing()
    words, names = context.words, context.catalog.names
    if_present = words.take("IF EXISTS")
    *qualifier, name = words.dotted_name("the index's name")
    if words.take("ON"):
        collections = [WriteTarget(context, tuple(words.dotted_name("a table"))).collection]
    else:
        server, database = names.servers[""], ".".join(qualifier) or names.require_database()
        listed = [d.name for d in server.collections(database) if d.kind != "view"]
        collections = [server.client[database][collection] for collection in listed]
    words.end()
    known = [(c, index) for c in collections for index in unthrottled(c.index_information)]
    found = [(collection, index) for collection, index in known if fold(index) == fold(name)]
    if len(found) > 1:
        raise ProgrammingError(
            f'Several tables have an index "{name}"; write DROP INDEX ... ON table.'
        )
    if not (found or if_present):
        raise ProgrammingError(
            f'There is no index "{name}"{suggestion(name, (i for _, i in known))}'
        )
    for collection, index in found:
        context.catalog.transaction.end_before("DROP INDEX")
        unthrottled(functools.partial(collection.drop_index, index))
    context.catalog.invalidate()
    return Result()
