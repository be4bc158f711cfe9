"""An on-disk record of the `_id` values that a scan has returned, for resuming the scan."""

import io
import pickle
import sqlite3
import tempfile
from collections.abc import Iterator

import pyarrow as pa

from mongosql import schema
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout

HELD_BYTES = 4 * 2**20

# JSON keeps values of different types distinct.
_ID = schema.struct([schema.Field("_id", ("_id",), schema.JSON)])


def _ids(array: memoryview) -> Iterator[pa.Array]:
    return (decoded.batch[0] for decoded in decoder(RowLayout(_ID))(array))


def _texts(ids: pa.Array) -> list[str]:
    return [text or "null" for text in ids.to_pylist()]


def id_texts(array: memoryview) -> list[str]:
    """For each document of a batch, a text that stands for its `_id`."""
    return [text for ids in _ids(array) for text in _texts(ids)]


class IdLedger:
    """An append-only log of `_id` values.

    Appending is cheap, and the log is indexed only after a cursor is lost.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115

    def __bool__(self) -> bool:
        return self._file.tell() > 0

    def add(self, array: memoryview) -> None:
        for ids in _ids(array):
            pickle.dump(ids, self._file, pickle.HIGHEST_PROTOCOL)

    def texts(self) -> Iterator[str]:
        end = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)
        while self._file.tell() < end:
            yield from _texts(pickle.load(self._file))

    def close(self) -> None:
        self._file.close()


class IdChecklist:
    """An index of the `_id` values in a ledger, with how often each occurred.

    The index is a temporary SQLite file, so that memory use does not grow with the scan.
    """

    def __init__(self, ids: Iterator[str]) -> None:
        self.ticked = 0
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE due (id TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        self._db.executemany(
            "INSERT INTO due VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET times = times + 1",
            zip(ids),
        )

    def tick_off(self, array: memoryview) -> list[bytes]:
        """Tick off the documents of a batch that are on the list, and return the others."""
        texts = id_texts(array)
        others = [
            document.value
            for document, text in zip(elements.elements(bytes(array)), texts, strict=True)
            if not self._db.execute(
                "UPDATE due SET times = times - 1 WHERE id = ?", [text]
            ).rowcount
        ]
        self.ticked += len(texts) - len(others)
        return others

    @property
    def has_excess_ids(self) -> bool:
        """Whether an `_id` came more often than it was listed, as when shards share it."""
        return bool(self._db.execute("SELECT 1 FROM due WHERE times < 0").fetchone())

    def close(self) -> None:
        self._db.close()
