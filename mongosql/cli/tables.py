"""Rows for the terminal: a table, or a field to a line if a table would be too wide."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mongosql.cli.printable import printable
from mongosql.dbapi.types import NUMBER, ColumnDescription
from mongosql.engine.interface import Row, RowReader
from mongosql.sql.text import counted
from mongosql.sql.tokens import identifier

_DESCRIBED = ["column_name", "column_type"]


def as_table(columns: Sequence[ColumnDescription], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        number = column.type_code == NUMBER
        table.add_column(_cell(column.name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def show(console: Console, rows: RowReader | None, count: int, most: int | None = None) -> None:
    """Print a statement's rows, if it has any, and its row count unless that is -1."""
    if rows:
        schema = rows.result_schema
        columns = list(map(ColumnDescription.of, schema.names, schema.types))
        number = 1
        while rows.endless:
            taken = rows.take(most or 1000)
            _print_rows(console, columns, taken, number)
            number += len(taken)
        shown = [row for [row] in itertools.islice(iter(lambda: rows.take(1), []), most)]
        if list(schema.names) == ["explain_key", "explain_value"]:
            for key, value in shown:
                console.print(Text(printable(key), "bold"), _cell(value), sep="\n", soft_wrap=True)
            return
        _print_rows(console, columns, shown)
        if most is not None and rows.take(1):
            console.print(f"Only the first {most:,} rows are shown.", style="dim")
    if count >= 0:
        console.print(counted(count, "row"), style="dim", highlight=False)


def _print_rows(
    console: Console, columns: Sequence[ColumnDescription], rows: Sequence[Row], first: int = 1
) -> None:
    names = [column.name for column in columns]
    if names[:2] == _DESCRIBED:  # Only the types can be long, and they read best as a column.
        console.print(as_table(columns, rows))
        if console.is_terminal and any("STRUCT(" in str(row[1]) for row in rows):
            console.print("DESCRIBE NESTED shows each nested field on a row.", style="dim")
    elif console.is_terminal and _width(names, rows) > console.width:
        if not rows:
            console.print(Text(printable(", ".join(names)), "bold"))
        for number, row in enumerate(rows, first):
            console.print(_as_record(number, names, row, console.width), soft_wrap=True)
    else:
        console.print(as_table(columns, rows))


def _width(names: Sequence[str], rows: Sequence[Row]) -> int:
    """The width of the table if no cell is wrapped. Three characters stand between columns."""
    columns = zip(names, *rows, strict=True)
    lines = ("\n".join(map(_text, column)).split("\n") for column in columns)
    return sum(max(map(cell_len, column)) + 3 for column in lines) - 1


def _as_record(number: int, names: Sequence[str], row: Row, width: int) -> Text:
    """Long values are left for the terminal to wrap, so that they can be copied whole."""
    pairs = zip(names, row, strict=True)
    fields = [field for name, value in pairs for field in _fields(name, value, width // 2)]
    paths = [printable(path).replace("\n", "\\n") for path, _ in fields]
    indent = max((size for size in map(cell_len, paths) if size <= width // 2), default=0)
    record = Text()
    record.append(f"Row {number:,} ".ljust(width - 1, "─"), "dim")
    for path, (_, value) in zip(paths, fields, strict=True):
        record.append(f"\n{path}", "bold").append(" " * max(indent - cell_len(path), 0) + "  ")
        text = _text(value).replace("\n", "\n" + " " * (indent + 2))
        record.append(text, "dim" if value is None else None)
    return record


def _fields(path: str, value: object, room: int) -> Iterator[tuple[str, object]]:
    """A document, or a list of documents, is taken apart unless it fits in the room."""
    if isinstance(value, dict) and len(str(value)) > room:
        for key, member in value.items():
            yield from _fields(f"{path}.{identifier(str(key))}", member, room)
    elif isinstance(value, list) and dict in map(type, value) and len(str(value)) > room:
        for position, item in enumerate(value, 1):
            yield from _fields(f"{path}[{position}]", item, room)
    else:
        yield path, value


def _text(value: object) -> str:
    return "NULL" if value is None else printable(str(value))


def _cell(value: object) -> Text:
    return Text(_text(value), "dim" if value is None else "")
