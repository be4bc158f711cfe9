"""Rows as a table for the terminal."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mongosql.dbapi.types import NUMBER, ColumnDescription
from mongosql.engine.results.result import Row
from mongosql.engine.results.row_reader import RowReader
from mongosql.sqltext import counted

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
        while rows.endless:
            console.print(as_table(columns, rows.take(most or 1000)))
        shown = list(itertools.islice(_one_by_one(rows), most))
        if list(schema.names) == ["explain_key", "explain_value"]:
            for key, value in shown:
                console.print(Text(printable(key), "bold"), _cell(value), sep="\n", soft_wrap=True)
            return
        console.print(as_table(columns, shown))
        if most is not None and rows.take(1):
            console.print(f"Only the first {most:,} rows are shown.", style="dim")
    if count >= 0:
        console.print(counted(count, "row"), style="dim", highlight=False)


def _one_by_one(rows: RowReader) -> Iterator[Row]:
    return (row for [row] in iter(lambda: rows.take(1), []))


def printable(text: str) -> str:
    """Stored text is not a command to the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _cell(value: object) -> Text:
    return Text("NULL", "dim") if value is None else Text(printable(str(value)))
