"""Syncs into a MongoDB database."""

import contextlib
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteMany, InsertOne, ReplaceOne, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import ReadPreference

from mongosql import errors
from mongosql.catalog.server import Server
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.inference.shape import Shape
from mongosql.scan.bson import elements
from mongosql.scan.changes.cluster_times import as_text
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, dotted
from mongosql.sync.binding import BoundSyncQuery
from mongosql.sync.delta import BSON, LINKS
from mongosql.sync.maintenance_plan import MaintenancePlan
from mongosql.sync.rows import Rows
from mongosql.sync.targets.target import (
    ROWS_AT_ONCE,
    STATES,
    SyncState,
    SyncTarget,
    TableChange,
    links_of,
)
from mongosql.writes.encoding.documents import NULL, StoredValue, as_stored, comparable, sendable
from mongosql.writes.encoding.encoders import encoder, storable, transport

# The `part` of links that record a key whose BSON type cannot be guessed from its SQL value.
ODD_KEYS = -1
# PyMongo decodes the top level of a replacement, where a date may lie beyond the year 9999.
_RAW: Any = wire.VALUES.with_options(document_class=RawBSONDocument)


class _TargetRow(NamedTuple):
    """A row to write: its document, and its key both as stored and as guessed."""

    document: RawBSONDocument
    key: StoredValue
    guess: StoredValue  # The BSON value that the key's SQL value suggests.

    @property
    def has_odd_key(self) -> bool:
        return self.key != self.guess and comparable(self.key) != comparable(self.guess)

    def key_link(self) -> Any:
        return sendable({"part": ODD_KEYS, "id": self.guess.data.hex(), "key": self.key})


class MongoTarget(SyncTarget):
    """A MongoDB database as a sync target.

    A load is too large for a transaction, so it fills a temporary collection and renames that.
    """

    most = 100_000  # A transaction has 60 seconds, and must fit in the server's cache.
    takes_documents = True
    has_schemas = False

    def __init__(self, uri: str, database: str | None, duck: EmbeddedDuckDB) -> None:
        super().__init__(duck)
        self._server = Server(uri, {})
        self._session = self._server.client.start_session()
        name = self._server.database or database
        if self._server.is_standalone or not name:
            self.close()
            raise errors.NotSupportedError(
                "A MongoDB target needs a replica set, for transactions, and a database in its URI."
            )
        self._db = self._server.client.get_database(
            name,
            wire.VALUES,
            ReadPreference.PRIMARY,
            WriteConcern("majority"),
            ReadConcern("local"),
        )
        self._states = self._db[STATES]
        self._ours = {"owner": self._session.session_id["id"]}

    def _identity(self, name: str) -> object:
        """The collection's UUID, which survives a rename, or None if it does not exist."""
        found = self._db.list_collections(filter={"name": name})
        return next((c.get("info", {}).get("uuid", "view") for c in found), None)

    def _columns(self, table: str) -> list[str] | None:
        return [] if self._identity(table) else None

    def _state_rows(self) -> Iterable[tuple[str, str | None, str | None]]:
        return [(s["_id"], s.get("definition"), s.get("position")) for s in self._states.find()]

    def is_foreign(self, table: str, states: Mapping[str, SyncState]) -> bool:
        identity = self._identity(table)
        found = self._states.find_one({"_id": table}) or {}
        return bool(identity) and identity not in found.get("made", ())

    def is_intact(self, table: str, columns: Sequence[str], plan: MaintenancePlan) -> bool:
        if self.is_foreign(table, {}):
            raise errors.ProgrammingError(f"{self.foreign(table)}.")
        return self.exists(table) and self.exists(links_of(table))

    def count(self, table: str) -> int:
        return self._db[table].count_documents({})

    def claim(self, tables: Sequence[str]) -> None:
        # The transaction of a killed process would otherwise hold its locks for a minute.
        for owner in self._states.distinct("owner", {"_id": {"$in": list(tables)}}):
            with contextlib.suppress(OperationFailure):
                self._db.client.admin.command("killSessions", [{"id": owner}])
        for table in tables:
            self._states.update_one({"_id": table}, {"$set": self._ours}, True)
            # Drop temporary collections, so that an earlier load has nothing left to rename.
            temporary = {"name": {"$regex": f"^{links_of(table)}_"}}
            for name in self._db.list_collection_names(filter=temporary):
                self._db.drop_collection(name)

    def _save(self, tables: Sequence[str], session: ClientSession | None, **state: object) -> None:
        own = {"_id": {"$in": list(tables)}, **self._ours}
        saved = self._states.update_many(own, {"$set": state}, session=session)
        if saved.matched_count != len(tables):
            raise self.overtaken(tables)

    def recall(self, table: str, part: int, column: str, values: pa.Array) -> pa.Table:
        links = self._db[links_of(table)]
        found = list[dict[str, Any]]()
        if column == "value":
            links.create_index("value")
        for at in range(0, len(values), ROWS_AT_ONCE):
            wanted = {column: {"$in": values[at : at + ROWS_AT_ONCE].to_pylist()}, "part": part}
            found += links.find(wanted, {"_id": False})
        return pa.Table.from_pylist(found, LINKS)

    def commit(self, changes: Sequence[TableChange], tables: Sequence[str], position: int) -> None:
        writes: dict[str, list[Any]] = {}
        for change in changes:
            writes |= {} if change.is_load else self._writes(change)
        loaded = {change.name: self._load(change) for change in changes if change.is_load}
        for table, (rows, links) in loaded.items():
            self._save([table], None, position=None, made=list(map(self._identity, [table, rows])))
            self._db[links].rename(links_of(table), dropTarget=True)
            self._db[rows].rename(table, dropTarget=True)

        def write(session: ClientSession) -> None:
            self._save(tables, session, position=as_text(position))
            for change in changes:
                if change.is_redefined:
                    self._save([change.name], session, definition=change.definition.encode())
            for name, requests in writes.items():
                if requests:
                    self._db[name].bulk_write(requests, session=session)

        try:
            self._session.with_transaction(
                write, None, self._db.write_concern, ReadPreference.PRIMARY
            )
        except OperationFailure:
            if self._states.count_documents(self._ours) < len(tables):
                raise self.overtaken(tables) from None
            raise

    def _load(self, change: TableChange) -> tuple[str, str]:
        """Fills two temporary collections, and returns their names: the rows', and the links'."""
        key = _key_field(change.bound)
        prefix = f"{links_of(change.name)}_{self.owner}"
        rows, links = (self._db.create_collection(f"{prefix}_{suffix}") for suffix in "rl")
        for chunk in self._rows(change.bound, change.delta.rows):
            rows.insert_many(row.document for row in chunk)
            if odd := [row.key_link() for row in chunk if row.has_odd_key]:
                links.insert_many(odd)
        for documents in self._documents(change.delta.linked):
            links.insert_many(documents)
        links.create_index("id")
        if key != "_id":
            rows.create_index(key, unique=True, name=STATES)
        for index in self._db[change.name].list_indexes():
            if index["name"] not in ("_id_", STATES):
                self._db.command("createIndexes", rows.name, indexes=[index])
        return rows.name, links.name

    def _documents(self, parts: Iterable[Rows | None]) -> Iterator[list[dict[str, Any]]]:
        for rows in filter(None, parts):
            yield from (batch.to_pylist() for batch in rows.batches(self._duck, ROWS_AT_ONCE))

    def _writes(self, change: TableChange) -> dict[str, list[Any]]:
        """The write requests for each collection.

        A document that stays is replaced in place, so that no concurrent scan can miss it.
        """
        bound = change.bound
        delta = change.delta
        links_name = links_of(change.name)
        assert delta.gone
        key, old, writes = _key_field(bound), dict[Hashable, StoredValue](), list[Any]()
        links: list[Any] = [
            DeleteMany(d) for each in self._documents([delta.unlinked]) for d in each
        ]
        for guesses, _ in self._guessed_keys(bound, delta.gone):
            wanted = {"id": {"$in": [guess.data.hex() for guess in guesses]}, "part": ODD_KEYS}
            odd = {link["id"]: link["key"] for link in self._db[links_name].find(wanted)}
            links += [DeleteMany(wanted)] if odd else []
            for guess in guesses:
                stored = as_stored(odd.get(guess.data.hex(), guess))
                old[comparable(stored)] = stored
        for row in itertools.chain.from_iterable(self._rows(bound, delta.rows)):
            if key == "_id" and old.pop(comparable(row.key), None) is not None:
                writes.append(ReplaceOne({key: sendable({"$eq": row.key})}, row.document, True))
            else:
                writes.append(InsertOne(row.document))
            links += [InsertOne(row.key_link())] if row.has_odd_key else []
        links += [InsertOne(d) for each in self._documents(delta.linked) for d in each]
        gone = list(old.values())
        chunks = (gone[at : at + ROWS_AT_ONCE] for at in range(0, len(gone), ROWS_AT_ONCE))
        deletes = [DeleteMany({key: sendable({"$in": chunk})}) for chunk in chunks]
        return {change.name: [*deletes, *writes], links_name: links}

    def _rows(self, bound: BoundSyncQuery, rows: Rows) -> Iterator[list[_TargetRow]]:
        for guesses, documents in self._guessed_keys(bound, rows.select([*bound.key, BSON])):
            chunk = []
            for guess, document in zip(guesses, documents, strict=True):
                members = StoredValue(BsonType.OBJECT, document).members
                key = _as_key({name: members.get(name, NULL) for name in bound.key})
                if _key_field(bound) == "_id" and (bound.key != ("_id",) or "_id" not in members):
                    others = (each for each in elements.elements(document) if each.key != b"_id")
                    first = elements.Element(b"_id", key.tag, key.data)
                    document = elements.as_document([first, *others])
                chunk.append(_TargetRow(RawBSONDocument(document, _RAW), key, guess))
            yield chunk

    def _guessed_keys(
        self, bound: BoundSyncQuery, rows: Rows
    ) -> Iterator[tuple[list[StoredValue], list[bytes]]]:
        """The likely BSON value of each key, since only the SQL value of a deleted row is known.

        Each chunk of keys comes with its rows' last column.
        """
        columns = dict(rows.columns)
        encoders = {}
        for name in bound.key:
            type = storable(bound.types[name])
            known = bound.stored_types[name]
            is_object_id = known and known.decoding.holds == {BsonType.OBJECT_ID}
            encoders[name] = encoder(type, Shape({BsonType.OBJECT_ID} if is_object_id else set()))
            columns[name] = f"{columns[name]}::{transport(type)}"

        def guess(row: Sequence[Any]) -> StoredValue:
            values = zip(encoders.items(), row, strict=False)
            return _as_key(
                {
                    n: as_stored(encode(v) if encode and v is not None else v)
                    for (n, encode), v in values
                }
            )

        with self._duck.cursor() as cursor:
            cursor.execute(replace(rows, columns=columns).query(cursor))
            while chunk := cursor.fetchmany(ROWS_AT_ONCE):
                yield list(map(guess, chunk)), [row[-1] for row in chunk]

    def close(self) -> None:
        self._session.end_session()
        self._server.close()


def _as_key(values: Mapping[str, StoredValue]) -> StoredValue:
    """A key of several columns is a document."""
    return next(iter(values.values())) if len(values) == 1 else as_stored(dict(values))


def _key_field(bound: BoundSyncQuery) -> str:
    """The field that holds the key. It is `_id`, unless that is a column outside the key."""
    if "_id" in bound.key or "_id" not in bound.types:
        return "_id"
    if len(bound.key) > 1:
        raise errors.NotSupportedError(
            "MongoDB stores a key of several columns as _id; give the column _id an alias."
        )
    if not dotted(bound.key):
        raise errors.NotSupportedError(
            f'MongoDB cannot index the key "{bound.key[0]}"; give it an alias.'
        )
    return bound.key[0]
