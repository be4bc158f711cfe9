"""Builds the stages that make MongoDB send only the parts of a document that a row type has.

A first `$project` picks whole fields, which is nearly free. A second one removes unused members.
To pick the used ones instead would hide a value that is no document, which may be a mismatch.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mongosql.pushdown.cost import model
from mongosql.pushdown.statistics import Document, Mode, StatisticsProvider
from mongosql.schema import DOCUMENT, Kind, Table, Type, dotted, is_position

MAX_REMOVED = 50  # members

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
    unused = _worth_removing(table, list(unused_members(row, table.row)), stats, mode)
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


def unused_members(row: Type, whole: Type) -> Iterator[Path]:
    """The paths that the table has inside the fields which the row reads, and that it does not."""
    used = list(_leaves(row, ()))
    positional = {path[0] for path in used if any(map(is_position, path[1:]))}
    fields = {path[0] for path in used if path} - {"_id", *positional}
    for path in dict.fromkeys(_unused(whole, (), used)):
        if path[0] in fields and dotted(path) and not any(map(is_position, path)):
            yield path


def _leaves(type: Type, path: Path) -> Iterator[Path]:
    """The paths of the values that the type reads whole."""
    if type.kind is Kind.LIST and type.element:
        yield from _leaves(type.element, path)
    elif type.fields and not type.decoding.open:
        for field in type.fields:
            yield from _leaves(field.type, path + field.path)
    else:
        yield path


def _unused(type: Type, path: Path, used: list[Path]) -> Iterator[Path]:
    inside = [each for each in used if each[: len(path)] == path]
    if any(path[: len(each)] == each for each in used):
        return
    if not inside:
        yield path
    elif type.kind is Kind.LIST and type.element:
        yield from _unused(type.element, path, used)
    else:
        for field in type.fields:
            yield from _unused(field.type, path + field.path, used)


def _worth_removing(
    table: Table, paths: list[Path], stats: StatisticsProvider, mode: Mode
) -> list[str]:
    """The largest members, from each field in which they take longer to send than to remove."""
    sample = stats.sample(table) if paths else None
    chosen: list[Path] = []
    for key in dict.fromkeys(path[0] for path in paths):
        assert sample is not None
        own = sorted((p for p in paths if p[0] == key), key=lambda p: -sample.bytes([p]))
        saved = sum(sample.bytes([path]) for path in own[:MAX_REMOVED])
        seconds = saved * model.byte_seconds(stats.link(table, measures=False), sample)
        if mode == "max" or seconds > model.REWRITE * max(sample.elements_each(key), 1):
            chosen += own[:MAX_REMOVED]
    # MongoDB refuses a path beside its own prefix, as flattened columns may give them.
    return [".".join(p) for p in chosen if not any(p[:n] in chosen for n in range(len(p)))]
