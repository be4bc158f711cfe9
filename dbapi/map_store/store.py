"""A collection as a mutable mapping."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any, Self

from pymongo import ReadPreference
from pymongo.collection import Collection

from mongosql import errors
from mongosql.dbapi.connection import Connection, session_of
from mongosql.dbapi.map_store.entries import CODEC, KEY_TYPES, EntryCodec
from mongosql.dbapi.map_store.write_behind import BATCH, PendingWrite, WriteBehind
from mongosql.engine.interface import translated
from mongosql.scan.client.retry import unthrottled


class MapStore(MutableMapping[Any, Any]):
    """Each document is the value of its `id_column`. Writes are outside any transaction.

    With `write_behind`, writes wait up to so many seconds, and at most `max_pending` of them do.
    """

    def __init__(
        self,
        connection: Connection,
        table: str,
        id_column: str | None = None,
        *,
        columns: Sequence[str] | None = None,
        value_type: type = dict,
        write_behind: float | None = None,
        max_pending: int = 10_000,
        retry_seconds: float = 30,
    ) -> None:
        self._session = session_of(connection)
        self._session.check_open()
        if max_pending < 1 or retry_seconds < 0 or not 0 <= (write_behind or 0) <= 86_400:
            raise errors.ProgrammingError(
                "max_pending must be at least 1, retry_seconds not negative, and write_behind from"
                " 0 to 86,400 seconds."
            )
        catalog = self._session.catalog
        with translated():
            self._entries = EntryCodec(catalog, table, id_column, columns, value_type)
        self._server = catalog.server(self._entries.source)
        self._closed = False
        self._behind: WriteBehind | None = None
        if write_behind is not None:
            self._behind = WriteBehind(
                self._send, self._entries.read, write_behind, max_pending, retry_seconds
            )
            self._session.dependants.add(self._behind.close)

    @property
    def _collection(self) -> Collection[Any]:
        """Not kept, since a forked child has another client."""
        source = self._entries.source
        database = self._server.client[source.database]
        return database.get_collection(source.collection, CODEC, ReadPreference.PRIMARY)

    def __getitem__(self, key: Any) -> Any:
        for value in self.load_many([key] if isinstance(key, KEY_TYPES) else []).values():
            return value
        raise KeyError(key)

    def load_many(self, keys: Iterable[Any]) -> dict[Any, Any]:
        """Those that are there."""
        self._check_open()
        entries, found = self._entries, dict[Any, Any]()
        for chunk in _chunks(keys):
            asked = {entries.stored_key(key): key for key in chunk}
            if self._behind:
                for stored in list(asked):
                    if write := self._behind.get(stored):
                        key = asked.pop(stored)
                        if write.document:
                            found[key] = entries.read(write.document)
            with translated():
                filter = entries.filter({"$in": list(asked)})
                documents = self._find(filter, entries.projection) if asked else []
            seen = set()
            for document in documents:
                if (stored := entries.key_of(document)) in seen:
                    raise errors.DataError(
                        f"Several documents of {entries.source} have the key {stored!r}."
                    )
                seen.add(stored)
                # Under a collation, the stored key may be spelt otherwise.
                found[asked.get(stored, entries.shown_key(document))] = entries.value(document)
        return found

    def _find(self, filter: dict[str, Any], projection: Any) -> list[dict[str, Any]]:
        return unthrottled(lambda: list(self._collection.find(filter, projection)))

    def __iter__(self) -> Iterator[Any]:
        self.flush()
        field = self._entries.field
        with translated():
            keys = self._find(self._entries.filter(), {"_id": False, field: True})
            return iter(list(map(self._entries.shown_key, keys)))

    def __len__(self) -> int:
        self.flush()
        with translated():
            return unthrottled(lambda: self._collection.count_documents(self._entries.filter()))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.update([(key, value)])

    def update(self, other: Any = (), /, **more: Any) -> None:
        """In bulk."""
        pairs = other.items() if hasattr(other, "keys") else other
        for chunk in _chunks(itertools.chain(pairs, more.items())):
            values = {self._entries.stored_key(key): value for key, value in chunk}
            with translated():
                self._write({key: self._entries.storing(key, v) for key, v in values.items()})

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.delete_many([key])

    def delete_many(self, keys: Iterable[Any]) -> None:
        """Those that are there."""
        for chunk in _chunks(map(self._entries.stored_key, keys)):
            with translated():
                self._write({key: self._entries.deleting(key) for key in chunk})

    def clear(self) -> None:
        self.delete_many(self)

    def _write(self, writes: dict[Hashable, PendingWrite]) -> None:
        self._check_open()
        if self._session.options.read_only:
            raise errors.ProgrammingError("The connection is read-only, so the write was refused.")
        if not self._behind:
            self._send(list(writes.values()))
            return
        for key, write in writes.items():
            self._behind.put(key, write)

    def _send(self, writes: list[PendingWrite]) -> None:
        requests = [write.request for write in writes]  # Each may be repeated without harm.
        unthrottled(lambda: self._collection.bulk_write(requests, ordered=False))

    def flush(self) -> None:
        """Wait until every write is stored, and raise if one could not be."""
        self._check_open()
        if self._behind:
            self._behind.flush()

    def close(self) -> None:
        self._closed = True
        if self._behind:
            self._session.dependants.discard(self._behind.close)
            self._behind.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mongosql.MapStore of {self._entries.source} by {self._entries.field!r}>"

    def _check_open(self) -> None:
        self._session.check_open()
        if self._closed:
            raise errors.InterfaceError("The store is closed.")


def _chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, BATCH)), [])
