"""Builds the `$project` stage that makes MongoDB send only the fields of a row type."""

from typing import Any

from mongosql.pushdown.statistics import Document, Mode, StatisticsProvider
from mongosql.schema import DOCUMENT, Table, Type, dotted, is_position

WORTH_NARROWING = 100  # bytes; picking members out of a document costs the server about as much
Path = tuple[str, ...]


def projection(table: Table, row: Type, stats: StatisticsProvider, mode: Mode) -> list[Document]:
    """A plain inclusion is nearly free, so renaming and converting are left to the decoder."""
    paths = [path for path in _paths(row, table.row) if path]
    # Of a sampled schema, all columns are nearly all fields.
    whole = bool(table.row.decoding.open) and row.fields == table.row.fields
    whole |= any(field.type == DOCUMENT for field in row.fields)
    return [] if whole or row.decoding.open else path_projection(table, paths, stats, mode)


def path_projection(
    table: Table, paths: list[Path], stats: StatisticsProvider, mode: Mode
) -> list[Document]:
    """The stage that sends these paths, or none if whole documents must be sent."""
    if mode == "off" or not all(path and dotted(path[:1]) for path in paths):
        return []
    fields: Document = {"_id": 0}
    for key, deeper in _by_first_key(paths).items():
        fields[key] = 1
        if _is_divisible(deeper) and key != "_id":
            sample = stats.sample(table)
            saved = sample.bytes([(key,)]) - sample.bytes((key, *path) for path in deeper)
            if mode == "max" or saved > WORTH_NARROWING:
                fields[key] = _picked(f"${key}", deeper)
    return [{"$project": fields}]


def _paths(part: Type, whole: Type) -> list[Path]:
    paths = []
    for field in part.fields:
        full = whole.field(field.name) or field
        inner = [()] if field.type == full.type else _paths(field.type, full.type)
        paths += [field.path + path for path in inner]
    return paths


def _by_first_key(paths: list[Path]) -> dict[str, list[Path]]:
    grouped: dict[str, list[Path]] = {}
    for path in paths:
        grouped.setdefault(path[0], []).append(path[1:])
    return grouped


def _is_divisible(paths: list[Path]) -> bool:
    return all(path and dotted(path[:1]) and not is_position(path[0]) for path in paths)


def _picked(parent: str, paths: list[Path]) -> Any:
    """Including "a.b" would hide an `a` that is no document, which may be a mismatch."""
    if not _is_divisible(paths):
        return parent
    members = {key: _picked(f"{parent}.{key}", rest) for key, rest in _by_first_key(paths).items()}
    return {"$cond": [{"$eq": [{"$type": parent}, "object"]}, members, parent]}
