"""The columns of a CSV file as those of a table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from mongosql import schema
from mongosql.cli.csv_file import CsvColumn, CsvOptions, read_csv
from mongosql.cli.csv_types import ColumnCells, ColumnType, column_type
from mongosql.engine.interface import Frame, Result, StatementContext, materialize
from mongosql.errors import DataError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn
from mongosql.schema import Field, Kind, Type, is_position
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.encoding.documents import MemberKey
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget

_UNKNOWN = schema.VARCHAR.holding(())
_NESTED = (Kind.STRUCT, Kind.LIST, Kind.MAP)

Report = Callable[[str, ColumnType], object]  # It is told how each column is read.


def import_csv(
    context: StatementContext,
    target: WriteTarget,
    text: IO[str],
    options: CsvOptions,
    report: Report,
) -> Result:
    columns, delimiter = read_csv(text, options, context.session.duck)
    options = replace(options, delimiter=delimiter)
    columns = [_with_nulls(column, options.null) for column in columns]
    every = [ColumnCells(column, f"c{at}") for at, column in enumerate(columns)]
    frame = Frame(pa.table({f"c{at}": column.texts for at, column in enumerate(columns)}))
    headers, slots, texts = [column.name for column in columns], [], []
    for cells in every:
        slot = _new_slot(target, cells.name, headers, options.nest) if target.blank else None
        slot = slot or _existing_slot(target, cells.name)
        type = _read_as(context, frame, cells, slot.type, options)
        report(cells.name, type)
        slots.append(slot.taking_json() if type.name == "JSON" else slot)
        texts.append(type.sql)
    rows = materialize(context, f"SELECT {', '.join(texts)} FROM __file", {"__file": frame})
    return insert_from(
        context, WriteStatement("", (), ""), TracedResult(rows), target, target.distinct(slots)
    )


def _with_nulls(column: CsvColumn, marks: Sequence[str]) -> CsvColumn:
    """An empty cell is NULL, unless it is in quotes where the column's other cells are not."""
    is_empty = pc.equal(column.texts, "")
    if not pc.all(pc.or_(column.quoted, is_empty)).as_py():
        is_empty = pc.and_not(is_empty, column.quoted)
    marked = pc.is_in(pc.utf8_trim_whitespace(column.texts), pa.array(marks, pa.string()))
    return replace(column, texts=pc.if_else(pc.or_(is_empty, marked), None, column.texts))


def _new_slot(target: WriteTarget, header: str, headers: list[str], nest: bool) -> TargetColumn:
    keys = header.split(".")
    if not (nest and all(keys)):
        return target.column([header])
    # A number is a position in an array only beside a 0, so that sales.2024 stays a member.
    firsts = [".".join([*keys[:end], "0."]) for end in range(len(keys))]
    path = [
        key if any(f"{other}.".startswith(first) for other in headers) else MemberKey(key)
        for key, first in zip(keys, firsts, strict=True)
    ]
    return replace(target.column([header]), path=tuple(path))


def _existing_slot(target: WriteTarget, header: str) -> TargetColumn:
    """A header such as address.city or tags.0 leads into a column, if none has that name."""
    first, *rest = header.split(".")
    if not rest or target.table().row.field(header):
        return target.column([header])
    return functools.reduce(_inner_slot, rest, target.column([first]))


def _inner_slot(outer: TargetColumn, key: str) -> TargetColumn:
    type, name = outer.type, f"{outer.name}.{key}"
    if field := type.field(key):
        keys, inner = field.path, field.type
    elif type.element and (type.kind is Kind.MAP or is_position(key)):
        keys, inner = (MemberKey(key) if type.kind is Kind.MAP else key,), type.element
    elif type.kind is Kind.JSON or not type.decoding.holds or type.decoding.open:
        keys, inner = (MemberKey(key),), _UNKNOWN
    else:
        raise ProgrammingError(f'The header "{name}" leads nowhere in {type.sql}.')
    path = outer.path + keys
    declared = (
        DeclaredColumn(Field(name, path, inner))
        if outer.declared and inner.decoding.holds
        else None
    )
    shape = outer.shape.at(keys)
    return replace(outer, name=name, path=path, type=inner, shape=shape, declared=declared)


def _read_as(
    context: StatementContext, frame: Frame, cells: ColumnCells, known: Type, options: CsvOptions
) -> ColumnType:
    """`known` is the type of the table's column, which a cell must then fit."""
    reason = f"the table has {known.name if known.kind in _NESTED else known.sql}"
    if not known.decoding.holds:
        return column_type(cells, options)
    if known.kind is Kind.TEXT:
        sql = rf"regexp_replace({cells.as_written}, '^ObjectId\(([0-9a-f]{{24}})\)$', '\1')"
        is_id = schema.BsonType.OBJECT_ID in known.decoding.holds
        type = ColumnType(known.name, sql if is_id else cells.as_written, reason)
    elif known.kind is Kind.BLOB:
        type = ColumnType(
            "BLOB", f"from_base64({cells.as_written})", f"{reason}, so this is base64"
        )
    elif known.kind is Kind.JSON:
        sql = f"if(json_valid({cells.sql}), {cells.sql}, to_json({cells.sql})::TEXT)"
        return ColumnType("JSON", sql, reason)
    elif known.kind in _NESTED:
        type = ColumnType("JSON", f"{cells.sql}::JSON::VARCHAR", reason)
    else:
        type = column_type(cells, options)
        if known.kind is Kind.DOUBLE and type.name.startswith("DECIMAL"):
            raise DataError(
                f'In the DOUBLE column "{cells.name}", {type.reason}; nothing was rounded.'
            )
        if type.name != "VARCHAR":
            return type
        type = ColumnType(known.name, cells.sql, reason)
    checked = f"CAST({type.sql} AS {known.sql})" if known.is_castable else type.sql
    if known.name != "VARCHAR":
        sql = f"SELECT try({checked}) IS NULL FROM __file WHERE {cells.sql} IS NOT NULL"
        if cell := cells.first(materialize(context, sql, {"__file": frame}).table.column(0)):
            raise DataError(
                f'In the column "{cells.name}", {cell} does not fit the table\'s type {known.name};'
                " if it stands for no value, name it with --null."
            )
    return type
