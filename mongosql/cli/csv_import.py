"""The columns of a CSV file or a sheet as those of a table."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mongosql import schema
from mongosql.cli import csv_numbers, csv_times
from mongosql.cli.csv_cells import ColumnCells, ColumnType, with_nulls
from mongosql.cli.csv_file import CsvColumn, CsvOptions, Records, read_columns
from mongosql.cli.csv_types import column_type
from mongosql.engine.interface import (
    Frame,
    MaterializedResult,
    Result,
    StatementContext,
    materialize,
)
from mongosql.errors import DataError, ProgrammingError, suggestion
from mongosql.inference.mapping import DeclaredColumn
from mongosql.kinds import ValueKind
from mongosql.schema import Field, Kind, is_position
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.encoding.documents import MemberKey
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget

_UNKNOWN = schema.VARCHAR.holding(())
_YEAR = r"(19|20)\d\d"

Report = Callable[[str, ColumnType], object]  # It is told how each column is read.


def import_records(
    context: StatementContext,
    target: WriteTarget,
    records: Records,
    options: CsvOptions,
    report: Report,
) -> Result:
    columns = read_columns(records, options, context.session.duck)
    columns = [_with_marks_as_null(column, options.null) for column in columns]
    if options.header is False and not target.blank:
        names = _names_in(target, len(columns))
        columns = [replace(each, name=name) for each, name in zip(columns, names, strict=True)]
    headers = [column.name for column in columns]
    if unknown := options.types.keys() - set(map(fold, headers)):
        name = min(unknown)
        raise ProgrammingError(
            f'--type names "{name}", which is no column{suggestion(name, headers)}'
        )

    def select(items: str) -> MaterializedResult:
        return materialize(context, f"SELECT {items} FROM __file", {"__file": frame})

    def evaluate(sql: str) -> pa.ChunkedArray:
        return select(sql).table.column(0)

    every = [ColumnCells(column, f"c{at}", evaluate) for at, column in enumerate(columns)]
    frame = Frame(pa.table({name: texts for each in every for name, texts in each.columns.items()}))
    if options.header is None:
        _check_header(every)
    options = replace(options, delimiter=records.delimiter)
    paths = _paths(headers, options.nest)
    target_columns = []
    expressions = []
    for cells, path in zip(every, paths, strict=True):
        column = _target_column(target, cells.name, path)
        type = _read_as(cells, column, options)
        report(cells.name, type)
        target_columns.append(column.taking_json() if type.name == "JSON" else column)
        expressions.append(type.sql)
    rows = TracedResult(select(", ".join(expressions)))
    distinct = target.distinct(target_columns)
    return insert_from(context, WriteStatement("", (), ""), rows, target, distinct)


def _names_in(target: WriteTarget, count: int) -> list[str]:
    """The columns that a file without a header has: all of the table's, or all but `_id`."""
    every = [field.name for field in target.table().row.fields]
    for names in (every, [name for name in every if name != "_id"]):
        if len(names) == count:
            return names
    raise DataError(f'The file has {count} columns, and "{target.name}" has {len(every)}.')


def _check_header(columns: Sequence[ColumnCells]) -> None:
    """A first row of data has numbers or times above others. A header may have years there."""
    patterns = (csv_numbers.pattern(is_wanted=False), csv_times.PATTERN)
    typed = [(cells.name, p) for cells in columns for p in patterns if cells.are(p)]
    names = [name for name, pattern in typed if re.fullmatch(pattern, name)]
    if len(names) == len(typed) and not all(re.fullmatch(_YEAR, name) for name in names):
        raise DataError(
            f'The first row has "{names[0]}", which looks like data. Give --no-header if it is, and'
            " else --header."
        )


def _with_marks_as_null(column: CsvColumn, marks: Sequence[str]) -> CsvColumn:
    """An empty cell is NULL, unless it is in quotes where the column's other cells are not."""
    is_empty = pc.equal(column.texts, "")
    if not pc.all(pc.or_(column.quoted, is_empty)).as_py():
        is_empty = pc.and_not(is_empty, column.quoted)
    marked = pc.is_in(pc.utf8_trim_whitespace(column.texts), pa.array(marks, pa.string()))
    return replace(column, texts=with_nulls(column.texts, pc.or_(is_empty, marked)))


def _paths(headers: Sequence[str], nest: bool) -> list[list[str] | None]:
    """The keys that each header leads to in a new table, or None if it is a name as it stands.

    mongoexport writes tags.0, and Compass tags[0]. A number is a position in an array only beside
    a 0, so that sales.2024 stays a member.
    """
    is_compass = any("[0]" in header for header in headers)
    split = [_keys(header) if is_compass else header.split(".") for header in headers]
    starts = {tuple(keys[:at]) for keys in split for at, key in enumerate(keys) if key == "0"}

    def path(keys: list[str]) -> list[str]:
        return [k if tuple(keys[:at]) in starts else MemberKey(k) for at, k in enumerate(keys)]

    return [path(keys) if (nest or is_compass) and all(keys) else None for keys in split]


def _keys(header: str) -> list[str]:
    return re.sub(r"\[(\d+)]", r".\1", header).split(".")


def _target_column(target: WriteTarget, header: str, path: list[str] | None) -> TargetColumn:
    """A header such as address.city or tags.0 leads into a column, if none has that name."""
    if target.blank:
        column = target.column([header])
        return replace(column, path=tuple(path)) if path else column
    first, *rest = _keys(header)
    if not rest or target.table().row.field(header):
        return target.column([header])
    return functools.reduce(_inner_column, rest, target.column([first]))


def _inner_column(outer: TargetColumn, key: str) -> TargetColumn:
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


def _read_as(cells: ColumnCells, column: TargetColumn, options: CsvOptions) -> ColumnType:
    given = options.types.get(fold(cells.name))
    known = column.type if column.type.decoding.holds else None
    if given and known and ValueKind.of_type(given) is not ValueKind.of_type(known):
        raise ProgrammingError(
            f'--type cannot make "{cells.name}" {given.sql}, as it is {known.sql}.'
        )
    if not given:
        type = column_type(cells, options, known, is_fixed=column.declared is not None)
        if type.name == "TIMESTAMP":
            csv_times.require_milliseconds(cells, type, options.date_format)
        return type
    if known and column.declared:
        column_type(cells, options, known, is_fixed=True)
    type = column_type(cells, options, given, is_fixed=True)
    sql = f"CAST({type.sql} AS {given.sql})" if given.is_castable else type.sql
    return ColumnType("JSON" if type.name == "JSON" else given.sql, sql, "--type says so")
