"""CREATE INDEX and DROP INDEX, and the steps with which other statements change indexes."""

import functools
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from bson import json_util
from pymongo import IndexModel
from pymongo.collection import Collection

from mongosql.capabilities import PARTIAL_OR
from mongosql.catalog.keys import TableIndex
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, OperationalError, ProgrammingError, suggestion
from mongosql.inference.mapping import DeclaredColumn
from mongosql.pushdown.mql.brackets import not_null
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.mongo_client import tracker_of
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.retry import retried
from mongosql.schema import Field, Kind, Type, dotted
from mongosql.sql.text import fold
from mongosql.writes.ddl.field_rename import default_index_name
from mongosql.writes.ddl.index_options import read_options
from mongosql.writes.ddl.runner import Step, run
from mongosql.writes.send.target import WriteTarget

IndexPart = tuple[DeclaredColumn, int]  # A column and its direction.


def create(context: StatementContext) -> Result:
    words = context.words
    if_absent = words.take("IF NOT EXISTS")
    name = None if words.sees("ON") else words.dotted_name("the index's name")[-1]
    words.expect("ON")
    target = WriteTarget(context, tuple(words.dotted_name("a table")))

    def part() -> IndexPart:
        column = _indexed(target, words.dotted_name("a column"))
        return column, -1 if words.take("ASC", "DESC") == "DESC" else 1

    parts = words.bracketed(part)
    options = read_options(context, target, [column.field for column, _ in parts])
    words.end()
    existing = [index.name for index in indexes_of(target)]
    if name in existing:
        if if_absent:
            return Result()
        raise ProgrammingError(f'"{target.name}" has an index "{name}" already.')
    unique = "UNIQUE" in context.opening
    index = new_index(context, target.collection, name, parts, unique, existing, options)
    return run(context, [index])


def _indexed(target: WriteTarget, names: Sequence[str]) -> DeclaredColumn:
    """A column, a member of one, or a member of the elements of an array."""
    try:
        column = target.column(names)
    except ProgrammingError:
        path = tuple[str, ...]()
        type = target.table().row
        for name in names:
            if not (field := _member(type, name)):
                raise
            path = path + field.path
            type = field.type
        return DeclaredColumn(Field(".".join(names), path, type))
    return DeclaredColumn(Field(column.name, column.path, column.type), column.required)


def _member(type: Type, name: str) -> Field | None:
    """The member that MongoDB's dot notation reaches, also through an array or a mixed field."""
    kinds = [each.type for each in type.decoding.kinds] or [type]
    documents = (each.element if each.kind is Kind.LIST else each for each in kinds)
    members = (
        _member(each, name) if each.decoding.kinds else each.field(name)
        for each in documents
        if each
    )
    return next(filter(None, members), None)


def drop(context: StatementContext) -> Result:
    context.require_writing()
    words, names = context.words, context.catalog.names
    if_present = words.take("IF EXISTS")
    *qualifier, name = words.dotted_name("the index's name")
    if words.take("ON"):
        collections = [WriteTarget(context, tuple(words.dotted_name("a table"))).collection]
    else:
        server, database = names.servers[""], ".".join(qualifier) or names.require_database()
        listed = [d.name for d in names.collections(database) if d.kind != "view"]
        collections = [server.client[database][collection] for collection in listed]
    words.end()
    known = [(c, index) for c in collections for index in retried(c.index_information)]
    found = [(collection, index) for collection, index in known if fold(index) == fold(name)]
    if len(found) > 1:
        raise ProgrammingError(
            f'Several tables have an index "{name}"; write DROP INDEX ... ON table.'
        )
    if not (found or if_present):
        raise ProgrammingError(
            f'There is no index "{name}"{suggestion(name, (i for _, i in known))}'
        )
    return run(context, [_removal(collection, index) for collection, index in found])


def indexes_of(target: WriteTarget) -> list[TableIndex]:
    """A query can do without the list if the server refuses it, but DDL cannot."""
    if not target.indexes and retried(target.collection.index_information):
        raise OperationalError(f'The server did not list the indexes of "{target.name}".')
    return target.indexes


def new_index(
    context: StatementContext,
    collection: Collection[Any],
    name: str | None,
    parts: Sequence[IndexPart],
    unique: bool = True,
    existing: Container[str] = (),
    options: Document | None = None,
) -> Step:
    """An index on columns. If its name is among `existing`, the undo leaves that index alone."""
    index = _specification(name, parts, unique, options or {}, has_or=True)
    substitute = _specification(name, parts, unique, options or {}, has_or=False)
    tracker = tracker_of(collection.database.client)

    def apply() -> None:
        try:
            with tracker.using(lambda: {PARTIAL_OR} if index != substitute else set()):
                _build(collection, index, context.cancel_scope)
        except Refusal:
            _build(collection, substitute, context.cancel_scope)

    if index["name"] in existing:
        return Step(apply)
    return replace(create_index(context, collection, index), apply=apply)


def _specification(
    name: str | None, parts: Sequence[IndexPart], unique: bool, options: Document, has_or: bool
) -> Document:
    keys: Document = {}
    present = []
    for column, direction in parts:
        if not (key := dotted(column.field.path)):
            raise NotSupportedError(f'MongoDB cannot index the key of "{column.field.name}".')
        keys[key] = direction
        if unique and not column.required and key != "_id":
            present.append(not_null(key, column.field.type, has_or))
    index: Document = {"key": keys, "name": name or default_index_name(keys), **options}
    if unique:
        index["unique"] = True
    if present:
        if condition := options.get("partialFilterExpression"):
            present += condition.get("$and", [condition])
        index["partialFilterExpression"] = {"$and": present}
    return index


def create_index(context: StatementContext, collection: Collection[Any], index: Document) -> Step:
    """An index as listIndexes gives it."""
    removal = _removal(collection, index["name"])
    apply = functools.partial(_build, collection, index, context.cancel_scope)
    return Step(apply, removal.apply, lambda: not removal.has_effect(), removal.advice)


def specification_of(target: WriteTarget, index: TableIndex) -> Document:
    """listIndexes leaves out a simple collation, and a copy would get the collection's instead."""
    is_collated = "collation" in (target.resolved.description.options or {})
    return ({"collation": {"locale": "simple"}} if is_collated else {}) | dict(index.specification)


def drop_index(target: WriteTarget, index: TableIndex) -> Step:
    specification = specification_of(target, index)
    return replace(
        _removal(target.collection, index.name),
        undo=lambda: _build(target.collection, specification, CancelScope()),
        advice=f"create the index {json_util.dumps(specification)}",
    )


def _removal(collection: Collection[Any], name: str) -> Step:
    def is_gone() -> bool:
        return name not in collection.index_information()

    def apply() -> None:
        if not is_gone():
            collection.drop_index(name)

    return Step(apply, None, is_gone, f'drop the index "{name}"')


def _build(collection: Collection[Any], index: Document, scope: CancelScope) -> None:
    model = IndexModel(list(index["key"]))
    model.document.update(index)  # The constructor refuses some keys that the server lists.
    with scope.session(collection.database.client) as session:
        collection.create_indexes([model], session)
