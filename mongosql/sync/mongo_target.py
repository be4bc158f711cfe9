"""A collection. A load is too large for a transaction, so it is made aside and renamed."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pymongo import DeleteMany, InsertOne, ReplaceOne, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import ReadPreference

from mongosql import errors
from mongosql.catalog.server import Server
from mongosql.engine.duck import Duck
from mongosql.engine.select import Gathered
from mongosql.inference.shape import Shape
from mongosql.scan import wire
from mongosql.schema import Kind, Tag, Type, dotted
from mongosql.sync.definition import Bound
from mongosql.sync.delta import LINKS, Delta
from mongosql.sync.target import ROWS_AT_ONCE, STATES, State, Target
from mongosql.writes.encoding import encoder, storable, transport


class MongoTarget(Target):
    most = 100_000  # A transaction has 60 seconds, and must fit in the server's cache.

    def __init__(self, uri: str, database: str | None, table: str, duck: Duck) -> None:
        super().__init__(table, duck)
        self._server = Server(uri, {})
        self._session = self._server.client.start_session()
        name = self._server.database or database
        if self._server.standalone or not name:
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
        """Renaming a collection keeps it."""
        found = self._db.list_collections(filter={"name": name})
        return next((c.get("info", {}).get("uuid", "view") for c in found), None)

    def state(self) -> State | None:
        identity = self._identity(self.table)
        found = self._states.find_one({"_id": self.table}) or {}
        if identity and identity not in found.get("made", ()):
            raise self.foreign()
        return State(found["definition"], found["position"]) if found.get("position") else None

    def is_intact(self, columns: Sequence[str]) -> bool:
        return bool(self._identity(self.table) and self._identity(self.links))

    def claim(self) -> None:
        # The transaction of a killed process would otherwise hold its locks for a minute.
        if found := self._states.find_one({"_id": self.table}):
            with contextlib.suppress(OperationFailure):
                self._db.client.admin.command("killSessions", [{"id": found["owner"]}])
        self._states.update_one({"_id": self.table}, {"$set": {"owner": self._ours["owner"]}}, True)
        # So that an earlier load has nothing left to rename.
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

    def load(self, bound: Bound, delta: Delta, state: State) -> None:
        key = _key_field(bound)
        rows, links = (self._db.create_collection(f"{self.links}_{self.owner}_{n}") for n in "rl")
        for chunk in self._documents(bound, delta.rows):
            rows.insert_many(chunk)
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

    def apply(self, bound: Bound, delta: Delta | None, position: str) -> None:
        writes = (
            {self.table: self._row_writes(bound, delta), self.links: _link_writes(delta)}
            if delta
            else {}
        )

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

    def _row_writes(self, bound: Bound, delta: Delta) -> list[Any]:
        """A document that stays is replaced in place, so that no scan can miss it."""
        key, stored = _key_field(bound), [bound.stored_types[bound.key]]
        old = {
            repr(value): value for chunk in self._values(delta.gone, stored) for (value,) in chunk
        }
        writes: list[Any] = []
        for chunk in self._documents(bound, delta.rows):
            for document in chunk:
                stays = key == "_id" and old.pop(repr(document[key]), None) is not None
                writes.append(
                    ReplaceOne({key: document[key]}, document) if stays else InsertOne(document)
                )
        gone = list(old.values())
        starts = range(0, len(gone), ROWS_AT_ONCE)
        return [
            *(DeleteMany({key: {"$in": gone[at : at + ROWS_AT_ONCE]}}) for at in starts),
            *writes,
        ]

    def _documents(self, bound: Bound, rows: Gathered) -> Iterator[list[dict[str, Any]]]:
        for chunk in self._values(rows, bound.stored_types):
            names = bound.heading.names
            yield [{"_id": row[bound.key], **dict(zip(names, row, strict=True))} for row in chunk]

    def _values(self, rows: Gathered, stored: Sequence[Type | None]) -> Iterator[list[list[Any]]]:
        types = list(map(storable, rows.heading.types))
        encoders = [encoder(type, _shape(known)) for type, known in zip(types, stored, strict=True)]
        for chunk in self.python_rows(rows, [f"{{}}::{transport(type)}" for type in types]):
            yield [
                [
                    v if v is None or not encode else encode(v)
                    for v, encode in zip(row, encoders, strict=True)
                ]
                for row in chunk
            ]

    def close(self) -> None:
        self._session.end_session()
        self._server.close()


def _key_field(bound: Bound) -> str:
    """Without a column `_id`, the key is stored there too."""
    key = bound.heading.names[bound.key] if "_id" in bound.heading.names else "_id"
    if not dotted((key,)):
        raise errors.NotSupportedError(f'MongoDB cannot index the key "{key}"; give it an alias.')
    return key


def _link_writes(delta: Delta) -> list[Any]:
    return [*map(DeleteMany, delta.unlinked.to_pylist()), *map(InsertOne, delta.linked.to_pylist())]


def _shape(type: Type | None) -> Shape:
    """It has ObjectIds stay what they were."""
    if type is None:
        return Shape()
    inner = _shape(type.element) if type.element else None
    return Shape(
        {Tag.OBJECT_ID} if type.holds == {Tag.OBJECT_ID} else set(),
        {field.name: _shape(field.type) for field in type.fields},
        *((inner, None) if type.kind is Kind.LIST else (None, inner)),
    )
