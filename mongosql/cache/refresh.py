"""Brings one copy to a statement's cluster time, with the columns that the statement needs."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa
from cachetools import TTLCache
from pymongo.errors import OperationFailure

from mongosql.cache.cached_copy import CachedCopy
from mongosql.cache.columns import columns_of, digest, includes
from mongosql.cache.copy_writer import CopyWriter, OpenCursor, Read, TooLarge
from mongosql.cache.folder import CopyFolder, NoRoom, Unavailable
from mongosql.cache.manifest import Manifest
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.process_cache import ProcessCache
from mongosql.scan.changes.cluster_times import as_number
from mongosql.scan.client.refusals import is_snapshot_gone
from mongosql.schema import Field, Table, Type

_failed_loads = ProcessCache[tuple[object, ...], str](TTLCache(1000, ttl=600))


@dataclass(frozen=True)
class Demand:
    """What a statement wants from one collection's copy."""

    table: Table
    rows: Sequence[Type]  # One for each mention of the collection.
    read_at: Callable[[int], Read]  # For a cluster time.
    inferred: InferredSchema | None
    documents: Callable[[], int]  # An estimate, or 0.
    has_unique_ids: bool  # Two shards may each have a document with the same `_id`.
    no_load: str = ""  # If set, why missing columns must not be read.
    insists: bool = False  # A load is tried although it is expected to fail.


class Refresh:
    """The work on one copy for one statement. The caller holds the folder's lock."""

    def __init__(
        self, folder: CopyFolder, demand: Demand, empty: Manifest, open_cursor: OpenCursor
    ) -> None:
        """`empty` is a manifest without data, of this collection at the statement's time."""
        self._folder = folder
        self._demand = demand
        self._empty = empty
        self._writer = CopyWriter(folder, demand.read_at(empty.moment), open_cursor)

    def run(self, old: CachedCopy | None, changed: pa.Array | None, sample_size: int) -> CachedCopy:
        """`changed` has the ids that have changed since `old`. If it is None, all is read again."""
        copy = None if old is None or changed is None else self._advanced(old, changed)
        if copy is None or copy.missing(self._demand.rows):
            copy = self._with_columns(copy, old.manifest.columns if old else ())
        with contextlib.suppress(NoRoom):
            return self._with_sample(copy, sample_size)
        return copy

    def _advanced(self, copy: CachedCopy, changed: pa.Array) -> CachedCopy | None:
        moment, process = self._empty.moment, self._empty.process
        if (copy.manifest.moment, copy.manifest.process) == (moment, process):
            return copy
        with contextlib.suppress(NoRoom):
            return self._writer.advance(copy, changed, moment, process)
        return None

    def _with_sample(self, copy: CachedCopy, size: int) -> CachedCopy:
        """Keeps the connection's sample, unless the one that the copy has is as good."""
        inferred, kept = self._demand.inferred, copy.manifest.sample
        if not (inferred and inferred.last_write and inferred.documents):
            return copy
        moment = as_number(inferred.last_write)
        if kept and kept.size == size and kept.moment >= min(moment, copy.manifest.since):
            return copy
        return self._writer.keep_sample(copy, inferred.documents, size, moment)

    def _with_columns(self, copy: CachedCopy | None, earlier: Sequence[Field]) -> CachedCopy:
        """A reload also brings back the `earlier` columns, if the schema still has them."""
        demand = self._demand
        needed = list({c.name: c for row in demand.rows for c in columns_of(row)}.values())
        names = digest([column.name for column in needed])
        key = self._folder.path, self._folder.cache.size, demand.table.identity, names
        if reason := (not demand.insists and _failed_loads.get(key)) or demand.no_load:
            raise Unavailable(reason)
        current = columns_of(demand.table.row)
        others = [c for c in earlier if c not in needed and any(includes(w, c) for w in current)]
        try:
            if copy and demand.has_unique_ids:  # New columns are matched to the rows by their ids.
                return self._add(copy) or self._load(needed)
            if others:
                with contextlib.suppress(NoRoom):
                    return self._load([*needed, *others])
            return self._load(needed)
        except TooLarge as error:
            raise Unavailable(_failed_loads.put(key, str(error))) from error
        except OperationFailure as failure:
            if not is_snapshot_gone(failure):
                raise
            reason = "loading it takes longer than MongoDB keeps a snapshot"
            raise Unavailable(_failed_loads.put(key, reason)) from failure

    def _add(self, copy: CachedCopy) -> CachedCopy | None:
        """None if the copy's other columns must make room."""
        try:
            return self._writer.add_columns(copy, copy.missing(self._demand.rows))
        except TooLarge:
            raise
        except (NoRoom, duckdb.Error):
            return None

    def _load(self, columns: Sequence[Field]) -> CachedCopy:
        expected = 0 if self._demand.insists else self._demand.documents()
        return self._writer.load(self._empty, columns, expected)
