"""Builds the stages that make MongoDB send only the parts of a document that a row type has.

A first `$project` picks whole fields, which is nearly free. A second one removes unused members.
To pick the used ones instead would hide a value that is no document, which may be a mismatch.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.statistics import Document, Mode, StatisticsProvider
from mongosql.schema import DOCUMENT, Table, Type, dotted

Path = tuple[str, ...]


def projection(
    table: Table,
    row: Type,
    stats: StatisticsProvider,
    mode: Mode,
    computed: Mapping[str, Any] | None = None,
) -> list[Document]:
    """`computed` has expressions for smaller values of some fields, by their keys."""
    paths = [field.path for field in row.fields if field.path]
    # Of a sampled schema, all columns are nearly all fields.
    whole = bool(table.row.decoding.open) and row.fields == table.row.fields
    whole |= any(field.type == DOCUMENT for field in row.fields)
    if whole or row.decoding.open or not (picking := path_projection(paths, mode)):
        return []
    picking[0]["$project"].update(computed or {})
    unused, _ = CostModel(stats, table).removal(row, at_any_cost=mode == "max")
    return [*picking, {"$project": dict.fromkeys(unused, 0)}] if unused else picking


def path_projection(paths: Sequence[Path], mode: Mode) -> list[Document]:
    """The stage that sends the fields with these paths, or none if whole documents must be sent."""
    if mode == "off" or not all(path and dotted(path[:1]) for path in paths):
        return []
    return [{"$project": {"_id": 0} | {path[0]: 1 for path in paths}}]


def with_ids(stages: Sequence[Document]) -> list[Document]:
    """The same stages, except that they do not leave out `_id`."""
    return [
        {"$project": stage["$project"] | {"_id": 1}}
        if "_id" in stage.get("$project", ())
        else stage
        for stage in stages
    ]
