"""The mappings, views and macros that a database keeps for all its users, one document each."""

import functools
from collections.abc import Callable
from collections.abc import Mapping as Document
from typing import Any

from bson import Int64
from pymongo import ReturnDocument
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError, InvalidName, OperationFailure

from mongosql.catalog.server import CATALOG, NOT_THERE, Server
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.declared import column_type, epoch_unit, with_epoch
from mongosql.inference.mapping import DeclaredColumn, TableMapping, parse_pipeline
from mongosql.scan.client.refusals import is_unauthorized
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.scan.cursors import wire
from mongosql.schema import Field
from mongosql.sql.definitions import Definition, ViewFound
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold
from mongosql.sql.tokens import Words, tokenize

VERSION = 1

# The range of `_id` is for a server that refuses a filter which no index serves.
_WITH_OWNERS = {"_id": {"$gte": ""}, "options.ownerColumn": {"$exists": True}}
_DEFINITIONS = {"_id": {"$gte": ""}, "definition": {"$exists": True}}

Entry = TableMapping | Definition


class StoredMappings:
    """Reads and writes the collection `_mongosql_catalog` of each database."""

    def __init__(
        self, server: Server, may_change: Callable[[str, str, Entry | None], bool] | None = None
    ) -> None:
        """`may_change` gets a database, a key and any new entry for it."""
        self._server = server
        self._may_change = may_change or (lambda *_: True)

    def collection(self, database: str) -> Collection[dict[str, Any]]:
        return self._server.client.get_database(database, wire.VALUES)[CATALOG]

    def _find(self, database: str, filter: dict[str, Any]) -> list[dict[str, Any]]:
        return self._find_if_allowed(database, filter) or []

    def _find_if_allowed(
        self, database: str, filter: dict[str, Any]
    ) -> list[dict[str, Any]] | None:
        try:
            catalog = self.collection(database)
            return retried(lambda: list(catalog.find(filter, {"counters": False})))
        except InvalidName:
            return []
        except OperationFailure as failure:
            if is_unauthorized(failure):
                return None
            if failure.code not in NOT_THERE:
                raise
            return []

    def entry(self, database: str, name: str) -> Entry | None:
        """The mapping or the view of that name."""
        find = functools.partial(self._find, database, {"_id": fold(name)})
        found = self._server.look_up_name(("mapping", database, fold(name)), find)
        if found and "definition" in found[0]:  # The cache must not keep a dropped view alive.
            found = find()
        if found and "definition" in found[0]:
            return view if (view := _definition(database, found[0])).kind == "view" else None
        return self._read(database, found[0]) if found else None

    def get(self, database: str, name: str) -> TableMapping | None:
        if isinstance(found := self.entry(database, name), Definition):
            raise ViewFound(found.name)
        return found

    def definitions(self, database: str) -> dict[str, Definition]:
        """The views and macros, by their keys. They are never cached, so a change shows at once."""
        found = self._find(database, _DEFINITIONS)
        return {document["_id"]: _definition(database, document) for document in found}

    def with_owners(self, database: str) -> list[TableMapping] | None:
        """None if the login may not read the catalog."""
        find = functools.partial(self._find_if_allowed, database, _WITH_OWNERS)
        found = self._server.look_up_name(("owners", database), find)
        return None if found is None else [self._read(database, document) for document in found]

    def may_affect(self, database: str, names: list[str]) -> bool:
        """Whether a mapping has one of the names, or gives any collection owners."""
        named = {"_id": {"$in": list(map(fold, names))}}
        return bool(self._find(database, {"$or": [named, _WITH_OWNERS]}))

    def all(self, database: str) -> list[TableMapping]:
        found = self._find(database, {})
        return [self._read(database, each) for each in found if "definition" not in each]

    def put(self, database: str, entry: Entry, replace: bool) -> bool:
        """Returns False if another entry has the name, and may not be replaced."""
        if not self._may_change(database, key_of(entry), entry):
            raise ProgrammingError(
                f'"{database}.{entry.name}" is outside the connection\'s namespaces.'
            )
        collection = self.collection(database)
        document = _document(entry)
        key = same = {"_id": key_of(entry)}
        if isinstance(entry, TableMapping):
            self.get(database, entry.name)  # It refuses a view, and a later version's mapping.
        else:
            same = key | {"definition.version": document["definition"]["version"]}
            if entry.kind == "view":  # CREATE TABLE's mapping may have outlasted its collection.
                self.drop(database, entry.name)
        if replace:
            return self._write(lambda: collection.update_one(same, {"$set": document}, upsert=True))
        return self._write(lambda: collection.insert_one(key | document))

    def drop(self, database: str, name: str, is_definition: bool = False) -> bool:
        """Deletes the mapping, or else the view or macro, and returns whether there was one."""
        collection = self.collection(database)
        wanted = {"_id": fold(name), "definition": {"$exists": is_definition}}
        is_allowed = self._may_change(database, fold(name), None)
        return is_allowed and self._write(lambda: collection.find_one_and_delete(wanted))

    def _write(self, write: Callable[[], object]) -> bool:
        """Returns False if the write has found no document, or has met a name that is taken."""
        try:
            return unthrottled(write) is not None
        except DuplicateKeyError:
            return False
        finally:
            self._server.metadata.invalidate()

    def advance(self, database: str, name: str, least: int, count: int) -> int:
        """Take `count` numbers above `least` from a table's counter, and give the last."""
        collection = self.collection(database)

        def change(operator: str, number: int) -> int:
            update = {operator: {"counters.identity": Int64(number)}}
            document = unthrottled(
                lambda: collection.find_one_and_update(
                    {"_id": fold(name)}, update, return_document=ReturnDocument.AFTER
                )
            )
            if document is None:
                raise ProgrammingError(f'The table "{name}" has been dropped.')
            return int(document["counters"]["identity"])

        if least > 0:
            change("$max", least)
        return change("$inc", count)

    def _read(self, database: str, document: Document[str, Any]) -> TableMapping:
        name = str(document["_id"])
        place = f"{database}.{CATALOG}"
        key = "parsed mapping", database, name
        known: tuple[object, TableMapping] | None = self._server.metadata.get(None, key)
        if known and known[0] == document:
            return known[1]
        if isinstance(document.get("version"), int) and document["version"] > VERSION:
            raise NotSupportedError(
                f'The mapping "{name}" in {place} has version {document["version"]}, and this'
                f" release reads up to {VERSION}; upgrade mongosql-dbapi."
            )
        try:
            mapping = _mapping(document)
        except (KeyError, TypeError, AttributeError) as error:
            raise ProgrammingError(
                f'The mapping "{name}" in {place} is damaged ({error!r}); drop it.'
            ) from error
        self._server.metadata.put(None, key, (document, mapping))
        return mapping


def key_of(entry: Entry) -> str:
    return entry.key if isinstance(entry, Definition) else fold(entry.name)


def _document(mapping: Entry) -> dict[str, Any]:
    if isinstance(mapping, Definition):
        definition = {"version": mapping.version, "kind": mapping.kind, "text": mapping.text}
        # Release 0.1 reads this as a table whose collection is gone, and so ignores it.
        ignored = TableMapping(mapping.name, None, "", is_table=True)
        return _document(ignored) | {"definition": definition}
    return {
        "version": VERSION,
        "name": mapping.name,
        "database": mapping.database,
        "collection": mapping.collection,
        "dataConnection": mapping.server,
        "infers": mapping.infers,
        "isTable": mapping.is_table,
        "isStream": mapping.is_stream,
        "options": mapping.options,
        "columns": [
            {
                "name": column.field.name,
                "path": list(column.field.path),
                "type": column.field.type.sql,
                "required": column.required,
                "default": column.default,
                "identity": column.identity,
                **({"inferred": True} if column.is_inferred else {}),
                **({"member": True} if column.is_member else {}),
                **({"epoch": unit} if (unit := epoch_unit(column.field.type)) else {}),
            }
            for column in mapping.columns
        ],
    }


def _definition(database: str, document: Document[str, Any]) -> Definition:
    """A damaged one has no text, so that only the statements which use it fail."""
    key, stored = str(document["_id"]), document["definition"]
    match document:
        case {"name": str(name), "definition": {"version": int(version), "text": str(text)}}:
            is_macro = stored.get("kind") == "macro"
            return Definition("macro" if is_macro else "view", name, text, database, False, version)
    is_macro = key.endswith("()")
    return Definition("macro" if is_macro else "view", key.removesuffix("()"), "", database)


def _mapping(document: Document[str, Any]) -> TableMapping:
    """Parses a stored mapping. Any writer may have edited it, so its SQL and stages are checked."""
    parse_pipeline(document["options"].get("pipeline", "[]"))
    return TableMapping(
        document["name"],
        document["database"],
        document["collection"],
        tuple(map(_column, document["columns"])),
        dict(document["options"]),
        document["dataConnection"],
        document["infers"],
        document["isTable"],
        document.get("isStream", False),
    )


def _column(stored: Document[str, Any]) -> DeclaredColumn:
    type = with_epoch(column_type(parse_type(stored["type"])), stored.get("epoch"))
    field = Field(stored["name"], tuple(stored["path"]), type)
    default = stored["default"] and checked_default(stored["default"])
    flags = stored["identity"], stored.get("inferred", False), stored.get("member", False)
    return DeclaredColumn(field, stored["required"], default, *flags)


def checked_default(sql: str) -> str:
    """Returns the SQL if it is one expression that reads no table, file or parameter."""
    tokens = tokenize(sql)
    forbidden = {token.text.upper() for token in tokens} & _NOT_IN_A_DEFAULT
    if forbidden or Words(sql, tokens).text_until("a default", ")", ",") != sql:
        raise ProgrammingError(
            f"A default must be one expression without a subquery, unlike {sql}."
        )
    return sql


_NOT_IN_A_DEFAULT = {
    "SELECT",
    "FROM",
    "TABLE",
    "PIVOT",
    "UNPIVOT",
    "DESCRIBE",
    "SUMMARIZE",
    "$",
    ";",
}
