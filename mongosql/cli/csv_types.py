"""How a column of a file is read, for a new table and an existing one alike.

Each cell is read exactly, or else the import is refused with the cell's line and column.
"""

import json

import pyarrow.compute as pc

from mongosql import schema
from mongosql.cli import csv_numbers, csv_times
from mongosql.cli.csv_cells import ColumnCells, ColumnType
from mongosql.cli.csv_file import CsvOptions
from mongosql.schema import BsonType, Kind, Type

_NESTED = (Kind.STRUCT, Kind.LIST, Kind.MAP)
_NUMBERS = (Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL)
_BOOLEAN = "(?i)true|false"
_ANY_BOOLEAN = "(?i)true|false|t|f|yes|no|y|n|1|0"
_CONTAINER = r"(?s)\{.*\}|\[.*\]"
_OBJECT_ID = r"ObjectId\([0-9a-f]{24}\)"  # As mongoexport writes it.
_HEX = "([0-9A-F]{2})*"  # So it writes bytes.
_BASE64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"


def column_type(
    cells: ColumnCells, options: CsvOptions, wanted: Type | None, is_fixed: bool
) -> ColumnType:
    """`wanted` is the column's type, if it has one. Unless `is_fixed`, numbers may widen it."""
    type = _as_wanted(cells, options, wanted) if wanted else _inferred(cells, options)
    test = f"{type.sql} IS NOT NULL"
    if wanted and wanted.is_castable and is_fixed:
        cast = f"CAST({type.sql} AS {wanted.sql})"
        back = f"cast_to_type({cast}::VARCHAR, {type.sql})"
        test = f"{cast} = {type.sql}" if wanted.kind is Kind.TIMESTAMP else f"{back} = {type.sql}"
    if type.name != "VARCHAR" and (cell := cells.first_failing(test)):
        raise _unfit(cells, cell, wanted.sql if wanted else type.name)
    return type


def _unfit(cells: ColumnCells, cell: str, type: str) -> Exception:
    return cells.refusal(
        f"{cell} does not fit the type {type[:100]}; if it stands for no value, name it with --null"
    )


def _inferred(cells: ColumnCells, options: CsvOptions) -> ColumnType:
    """The type that every one of the cells has, or else text."""
    if not len(cells.texts):
        return cells.as_text("it has no values")
    format = options.date_format
    if format and (formatted := csv_times.as_formatted(cells, format, is_wanted=False)):
        return formatted
    if cells.are(_OBJECT_ID):
        sql = f"""'{{"$oid":"' || {cells.sql}[10:33] || '"}}'"""
        return ColumnType("JSON", sql, "all are ObjectIds")
    if cells.are(_CONTAINER) and all(map(_is_json, cells.texts.to_pylist())):
        return ColumnType("JSON", cells.sql, "all are JSON objects or arrays")
    if options.has_typed_cells and (text := cells.first(cells.quoted)):
        return cells.as_text(f"{text} is stored as text")
    if cells.are(_BOOLEAN):
        return ColumnType("BOOLEAN", f"{cells.sql}::BOOLEAN", "all are true or false")
    found = csv_numbers.as_numbers(cells, options, None) or csv_times.as_times(cells)
    return found or cells.as_text(_why_text(cells))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _why_text(cells: ColumnCells) -> str:
    kinds = {
        "a number": csv_numbers.pattern(is_wanted=False),
        "a time": csv_times.PATTERN,
        "true or false": _BOOLEAN,
    }
    matches = {kind: cells.matching(pattern) for kind, pattern in kinds.items()}
    kind = max(matches, key=lambda kind: pc.sum(matches[kind]).as_py())
    count, total = pc.sum(matches[kind]).as_py(), len(cells.texts)
    if count in (0, total):
        return f"{cells.cell(0)} is text" if not count else "they are not written in one way"
    odd = cells.first(pc.invert(matches[kind]))
    return f"{odd} is not {kind}, unlike {count:,} of the {total:,} values; see --null"


def _as_wanted(cells: ColumnCells, options: CsvOptions, wanted: Type) -> ColumnType:
    reason = f"the column has the type {wanted.name if wanted.kind in _NESTED else wanted.sql}"
    if wanted.name == "VARCHAR":
        sql = rf"regexp_replace({cells.as_written}, '^ObjectId\(([0-9a-f]{{24}})\)$', '\1')"
        is_id = BsonType.OBJECT_ID in wanted.decoding.holds
        return ColumnType("VARCHAR", sql if is_id else cells.as_written, reason)
    if wanted.kind is Kind.BLOB:
        return _as_bytes(cells, options.binary)
    if wanted.kind is Kind.JSON:
        sql = f"if(json_valid({cells.sql}), {cells.sql}, to_json({cells.sql})::TEXT)"
        return ColumnType("JSON", sql, reason)
    if wanted.kind in _NESTED:
        return ColumnType("JSON", f"{cells.sql}::JSON::VARCHAR", reason)
    if not len(cells.texts) or wanted.kind not in (*_NUMBERS, Kind.TIMESTAMP):
        if wanted.kind is Kind.BOOLEAN:
            _require(cells, _ANY_BOOLEAN, wanted)
        return ColumnType(wanted.name, f"CAST({cells.sql} AS {wanted.sql})", reason)
    if wanted.kind is Kind.TIMESTAMP:
        format = options.date_format
        found = csv_times.as_formatted(cells, format, is_wanted=True) if format else None
        if not found:
            _require(cells, csv_times.PATTERN, wanted)
        found = found or csv_times.as_times(cells)
    else:
        _require(cells, csv_numbers.pattern(is_wanted=True), wanted)
        found = csv_numbers.as_numbers(cells, options, wanted)
    if found is None:
        raise cells.refusal(f"not all values are written in the way of {cells.cell(0)}")
    if found.name == "VARCHAR":
        raise cells.refusal(found.reason)
    return found


def _require(cells: ColumnCells, pattern: str, wanted: Type) -> None:
    if cell := cells.first_unlike(pattern):
        raise _unfit(cells, cell, wanted.sql)


def _as_bytes(cells: ColumnCells, given: str | None) -> ColumnType:
    if not given and cells.are(_HEX) and cells.are(_BASE64):
        raise cells.refusal(f"{cells.cell(0)} may be hex or base64; give --binary")
    if given == "hex" or (not given and cells.are(_HEX)):
        _require(cells, f"(?i){_HEX}", schema.BLOB)
        return ColumnType("BLOB", f"unhex(trim({cells.as_written}))", "all are bytes in hex")
    return ColumnType("BLOB", f"from_base64({cells.as_written})", "all are bytes in base64")
