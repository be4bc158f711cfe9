"""EXPLAIN's lines for a scan of MongoDB: its pipelines, and the server's own counts."""

from collections.abc import Iterator, Sequence
from typing import Any

from bson import json_util
from pymongo.errors import OperationFailure

from mongosql.engine.results.explain_formats import Line
from mongosql.scan.cursors import wire

SHOWN_ITEMS = 50  # of a list of keys that a scan was sent


def pipeline_line(stages: Sequence[wire.Stage], shorten: bool = False) -> str:
    shown = _shortened(list(stages)) if shorten else stages
    return f"pipeline: {json_util.dumps(shown, ensure_ascii=False)}"


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(inner) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    more = [f"... {len(value) - SHOWN_ITEMS:,} more"] if len(value) > SHOWN_ITEMS else []
    return [*map(_shortened, value[:SHOWN_ITEMS]), *more]


def examined_lines(
    reader: wire.CollectionReader, requests: Sequence[wire.AggregateRequest], limit: int | None
) -> Iterator[Line]:
    """The indexes used and the documents examined. `limit` is for a scan that ended early."""
    try:
        stats = [_server_stats(reader, request, limit) for request in requests]
    except OperationFailure:
        yield Line("index: unknown, since the server does not explain this to the user", {})
    else:
        indexes = dict.fromkeys(
            name for stat in stats for name in _under("indexName", stat, "winningPlan")
        )
        yield Line(f"index: {', '.join(indexes) or 'none'}", {"indexes": list(indexes)})
        examined = sum(sum(_under("totalDocsExamined", stat)) for stat in stats)
        yield Line(f"examined: {examined:,} documents", {"examined": examined})


def _server_stats(
    reader: wire.CollectionReader, sent: wire.AggregateRequest, limit: int | None
) -> dict[str, Any]:
    """The server gives its counts only by running the pipeline again."""
    collection = reader.collection
    pipeline = [*reader.prefix, *sent.pipeline, *([{"$limit": limit}] if limit else [])]
    command = {"aggregate": collection.name, "pipeline": pipeline, "cursor": {}, **sent.options}
    client = collection.database.client
    with reader.cancel_scope.session(client) as session:
        stats: dict[str, Any] = client[collection.database.name].command(
            {"explain": command, "verbosity": "executionStats"},
            read_preference=client.read_preference,
            codec_options=wire.VALUES,
            session=session,
        )
    return stats


def _under(key: str, value: Any, within: str | None = None) -> Iterator[Any]:
    """The outermost values of a key, wherever the server's version and topology put them."""
    if isinstance(value, list):
        for item in value:
            yield from _under(key, item, within)
    elif isinstance(value, dict):
        if key in value and not within:
            yield value[key]
            return
        for name, inner in value.items():
            if name not in ("command", "rejectedPlans", "parsedQuery"):
                yield from _under(key, inner, None if name == within else within)
