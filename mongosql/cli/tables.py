"""Rows as a table for the terminal."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from mongosql.dbapi.types import NUMBER, Column

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_table(columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        number = column.type_code == NUMBER
        table.add_column(_cell(column.name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def _cell(value: object) -> Text:
    """Stored text is neither markup nor a command to the terminal."""
    if value is None:
        return Text("NULL", "dim")
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value)))
