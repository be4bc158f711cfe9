"""Syncs into a MongoDB collection."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteMany, InsertOne, ReplaceOne, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import ReadPreference

from mongosql import errors
from mongosql.catalog.server import Server
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.inference.shape import Shape
from mongosql.scan.bson import elements
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, dotted
from mongosql.sync.definition import BoundSyncQuery
from mongosql.sync.delta import LINKS, Delta
from mongosql.sync.target import ROWS_AT_ONCE, STATES, SyncState, SyncTarget
from mongosql.writes.encoding.documents import StoredValue, as_stored, comparable, sendable
from mongosql.writes.encoding.encoders import encoder, storable, transport

# The `part` of links that record a key whose BSON type cannot be guessed from its SQL value.
ODD_KEYS = -1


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
    """A MongoDB collection as a sync target.

    A load is too large for a transaction, so it fills a temporary collection and renames that.
    """

    most = 100_000  # A transaction has 60 seconds, and must fit in the server's cache.
    takes_documents = True

    def __init__(self, uri: str, database: str | None, table: str, duck: EmbeddedDuckDB) -> None:
        super().__init__(table, duck)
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
        self._ours = {"_id": table, "owner": self._session.session_id["id"]}

    def _identity(self, name: str) -> object:
        """The collection's UUID, which survives a rename, or None if it does not exist."""
        found = self._db.list_collections(filter={"name": name})
        return next((c.get("info", {}).get("uuid", "view") for c in found), None)

    def state(self) -> SyncState | None:
        identity = self._identity(self.table)
        found = self._states.find_one({"_id": self.table}) or {}
        if identity and identity not in found.get("made", ()):
            raise self.foreign()
        return SyncState(found["definition"], found["position"]) if found.get("position") else None

    def is_intact(self, columns: Sequence[str]) -> bool:
        return bool(self._identity(self.table) and self._identity(self.links))

    def claim(self) -> None:
        # The transaction of a killed process would otherwise hold its locks for a minute.
        if found := self._states.find_one({"_id": self.table}):
            with contextlib.suppress(OperationFailure):
                self._db.client.admin.command("killSessions", [{"id": found["owner"]}])
        self._states.update_one({"_id": self.table}, {"$set": {"owner": self._ours["owner"]}}, True)
        # Drop temporary collections, so that an earlier load has nothing left to rename.
        for name in self._db.list_collection_names(filter={"name": {"$regex": f"^{self.links}_"}}):
            self._db.drop_collection(name)

    def _save(self, session: ClientSession | None = None, **state: object) -> None:
        if not self._states.update_one(self._ours, {"$set": state}, session=session).matched_count:
            raise self.overtaken()

    def recall(self, part: int, ids: pa.Array) -> pa.Table:
        found: list[dict[str, Any]] = []
        for at in range(0, len(ids), ROWS_AT_ONCE):
            wanted = {"id": {"$in": ids[at : at + ROWS_AT_ONCE].to_pylist()}, "part": part}
            found += self._db[self.links].find(wanted, {"_id": False})
        return pa.Table.from_pylist(found, LINKS)

    def load(self, bound: BoundSyncQuery, delta: Delta, state: SyncState) -> None:
        key = _key_field(bound)
        rows, links = (self._db.create_collection(f"{self.links}_{self.owner}_{n}") for n in "rl")
        for chunk in self._rows(bound, delta):
            rows.insert_many(row.document for row in chunk)
            if odd := [row.key_link() for row in chunk if row.has_odd_key]:
                links.insert_many(odd)
        for batch in filter(len, delta.linked.to_batches(ROWS_AT_ONCE)):
            links.insert_many(batch.to_pylist())
        links.create_index("id")
        if key != "_id":
            rows.create_index(key, unique=True, name=STATES)
        self._copy_indexes(rows)
        self._save(position=None, made=[self._identity(self.table), self._identity(rows.name)])
        links.rename(self.links, dropTarget=True)
        rows.rename(self.table, dropTarget=True)
        self._save(None, **state._asdict())

    def _copy_indexes(self, rows: Collection[Any]) -> None:
        for index in self._db[self.table].list_indexes():
            if index["name"] not in ("_id_", STATES):
                self._db.command("createIndexes", rows.name, indexes=[index])

    def apply(self, bound: BoundSyncQuery, delta: Delta | None, position: str) -> None:
        writes = self._writes(bound, delta) if delta else {}

        def write(session: ClientSession) -> None:
            self._save(session, position=position)
            for name, requests in writes.items():
                if requests:
                    self._db[name].bulk_write(requests, session=session)

        try:
            self._session.with_transaction(
                write, None, self._db.write_concern, ReadPreference.PRIMARY
            )
        except OperationFailure:
            if not self._states.find_one(self._ours):
                raise self.overtaken() from None
            raise

    def _writes(self, bound: BoundSyncQuery, delta: Delta) -> dict[str, list[Any]]:
        """The write requests for each collection.

        A document that stays is replaced in place, so that no concurrent scan can miss it.
        """
        key, old, writes = _key_field(bound), dict[Hashable, StoredValue](), list[Any]()
        links: list[Any] = list(map(DeleteMany, delta.unlinked.to_pylist()))
        for chunk in self._guessed_keys(bound, delta.gone):
            wanted = {"id": {"$in": [guess.data.hex() for guess in chunk]}, "part": ODD_KEYS}
            odd = {link["id"]: link["key"] for link in self._db[self.links].find(wanted)}
            links += [DeleteMany(wanted)] if odd else []
            for guess in chunk:
                stored = as_stored(odd.get(guess.data.hex(), guess))
                old[comparable(stored)] = stored
        for row in itertools.chain.from_iterable(self._rows(bound, delta)):
            if key == "_id" and old.pop(comparable(row.key), None) is not None:
                writes.append(ReplaceOne({key: sendable({"$eq": row.key})}, row.document))
            else:
                writes.append(InsertOne(row.document))
            links += [InsertOne(row.key_link())] if row.has_odd_key else []
        gone = list(old.values())
        chunks = (gone[at : at + ROWS_AT_ONCE] for at in range(0, len(gone), ROWS_AT_ONCE))
        return {
            self.table: [*(DeleteMany({key: sendable({"$in": c})}) for c in chunks), *writes],
            self.links: [*links, *map(InsertOne, delta.linked.to_pylist())],
        }

    def _rows(self, bound: BoundSyncQuery, delta: Delta) -> Iterator[list[_TargetRow]]:
        assert delta.documents is not None
        name, done = bound.result_schema.names[bound.key].encode(), 0
        for guesses in self._guessed_keys(bound, delta.rows.select([bound.key])):
            documents, done = delta.documents.slice(done, len(guesses)), done + len(guesses)
            rows = []
            for guess, document in zip(guesses, documents.to_pylist(), strict=True):
                key = elements.find(document, name)
                assert key
                if "_id" not in bound.result_schema.names:
                    members = [key._replace(key=b"_id"), *elements.elements(document)]
                    document = elements.as_document(members)
                stored = StoredValue(key.tag, key.value)
                rows.append(_TargetRow(RawBSONDocument(document), stored, guess))
            yield rows

    def _guessed_keys(
        self, bound: BoundSyncQuery, keys: MaterializedResult
    ) -> Iterator[list[StoredValue]]:
        """The likely BSON value of each key, since only the SQL value of a deleted row is known."""
        type, known = storable(keys.result_schema.types[0]), bound.stored_types[bound.key]
        is_object_id = known and known.decoding.holds == {BsonType.OBJECT_ID}
        encode = encoder(type, Shape({BsonType.OBJECT_ID} if is_object_id else set()))
        for chunk in self.python_rows(keys, [f"c0::{transport(type)}"]):
            yield [as_stored(encode(value) if encode else value) for (value,) in chunk]

    def close(self) -> None:
        self._session.end_session()
        self._server.close()


def _key_field(bound: BoundSyncQuery) -> str:
    """The field that holds the key. If the query has no column `_id`, that field is `_id`."""
    key = bound.result_schema.names[bound.key] if "_id" in bound.result_schema.names else "_id"
    if not dotted((key,)):
        raise errors.NotSupportedError(f'MongoDB cannot index the key "{key}"; give it an alias.')
    return key
