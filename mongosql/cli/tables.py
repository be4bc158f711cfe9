"""Rows as a table for the terminal."""

import itertools
import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mongosql.dbapi.cursor import Cursor
from mongosql.dbapi.types import NUMBER, ColumnDescription

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_table(columns: Sequence[ColumnDescription], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        number = column.type_code == NUMBER
        table.add_column(_cell(column.name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def show(console: Console, cursor: Cursor, most: int | None = None) -> None:
    count = cursor.rowcount
    if columns := cursor.description:
        while cursor._open_rows().endless:
            console.print(as_table(columns, cursor.fetchmany(most or 1000)))
        rows = list(itertools.islice(cursor, most))
        if [column.name for column in columns] == ["explain_key", "explain_value"]:
            for key, value in rows:
                console.print(Text(printable(key), "bold"), _cell(value), sep="\n", soft_wrap=True)
            return
        console.print(as_table(columns, rows))
        if most is not None and cursor.fetchone():
            console.print(f"Only the first {most:,} rows are shown.", style="dim")
    if count >= 0:
        console.print(f"{count:,} row{'s' * (count != 1)}", style="dim", highlight=False)


def printable(text: str) -> str:
    """Stored text is not a command to the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _cell(value: object) -> Text:
    return Text("NULL", "dim") if value is None else Text(printable(str(value)))
