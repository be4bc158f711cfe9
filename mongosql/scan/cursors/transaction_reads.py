"""Reads inside a transaction, on a cursor or, where the server allows none there, in pages."""

import contextlib
import itertools
from dataclasses import dataclass
from typing import Any

from pymongo.collection import Collection

from mongosql.capabilities import TRANSACTION_CURSORS
from mongosql.scan.bson import elements
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.transaction_session import TransactionSession
from mongosql.scan.cursors.resume import Batches, BatchSize, Fetch, Pipeline

PAGE = 65_536  # documents


@dataclass(frozen=True)
class TransactionReader:
    """Runs pipelines through `fetch`. A transaction does not survive the loss of a cursor."""

    shared: TransactionSession
    collection: Collection[Any]
    fetch: Fetch
    has_unique_ids: bool

    def batches(self, pipeline: Pipeline, size: BatchSize) -> Batches:
        if self.shared.client.tracker.current.has(TRANSACTION_CURSORS):
            ordered = _with_ordered_limit(pipeline) if self.shared.is_sharded else pipeline
            with contextlib.closing(self.fetch(ordered, size)) as batches:
                first = next(batches, None)
                if not (first and first[1]) or self._has_cursors():
                    yield from itertools.chain([first] if first else [], batches)
                    return
        yield from self._paged(pipeline)

    def _has_cursors(self) -> bool:
        """Whether the server allows getMore in a transaction. It is tried in a spare one."""
        client, nothing = self.shared.client, [{"$match": {"_id": {"$in": list[Any]()}}}]

        def get_more() -> None:
            with TransactionSession(client, self.shared.is_sharded).session as spare:
                list(self.collection.aggregate(nothing, spare, batchSize=0))

        client.tracker.confirm({TRANSACTION_CURSORS}, get_more)
        return client.tracker.current.has(TRANSACTION_CURSORS)

    def _paged(self, pipeline: Pipeline) -> Batches:
        """Each page is one command, and all of them see the transaction's snapshot."""
        ordered, done, more = _in_id_order(pipeline), 0, True
        while more:
            page = [*ordered, *([{"$skip": done}] if done else []), {"$limit": PAGE}]
            with contextlib.closing(self.fetch(page, lambda _: PAGE + 1)) as batches:
                array, more = next(batches, (None, False))
            if array is None:
                return
            count = sum(1 for _ in elements.elements(bytes(array)))
            done, more = done + count, more or count == PAGE
            if more and not self.has_unique_ids:
                raise Refusal.of(TRANSACTION_CURSORS, ", and a view this large needs one")
            yield array, more


def _with_ordered_limit(pipeline: Pipeline) -> Pipeline:
    """Sort by `_id` before the first `$skip` or `$limit`, if nothing else sorts.

    When a router reaches a limit, it kills the shards' cursors, and a kill that interrupts a shard
    aborts the transaction. To merge in order, the router must first wait for every shard.
    """
    for position, stage in enumerate(pipeline):
        if "$sort" in stage:
            break
        if stage.keys() & {"$skip", "$limit"}:
            return _sorted_at(pipeline, position)
    return pipeline


def _in_id_order(pipeline: Pipeline) -> Pipeline:
    """Sort the documents, or their groups, by `_id`, so that each run gives the same order."""
    if any("$sort" in stage for stage in pipeline):
        return pipeline
    filters = itertools.takewhile(lambda stage: stage.keys() & {"$match", "$group"}, pipeline)
    return _sorted_at(pipeline, len(list(filters)))


def _sorted_at(pipeline: Pipeline, position: int) -> Pipeline:
    return [*pipeline[:position], {"$sort": {"_id": 1}}, *pipeline[position:]]
