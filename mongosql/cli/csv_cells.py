"""The cells of one column of a file, and the ways to test them and to name one."""

import json
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cli.csv_file import CsvColumn
from mongosql.errors import DataError

_SHOWN = 40  # characters of a cell in a message
_FEW = 100  # cells that are tried first, which is enough to rule out most patterns


class ColumnType(NamedTuple):
    """How a column is read."""

    name: str
    sql: str  # An expression of the column.
    reason: str


def with_nulls(texts: pa.ChunkedArray, chosen: pa.ChunkedArray) -> pa.ChunkedArray:
    """NULL in place of the chosen texts. Unlike `if_else`, it copies none of the others."""
    batches = pa.table({"text": texts, "mask": chosen.fill_null(True)}).to_batches()
    masked = (pa.StructArray.from_arrays([b["text"]], ["text"], mask=b["mask"]) for b in batches)
    return pa.chunked_array([each.flatten()[0] for each in masked], texts.type)


class ColumnCells:
    """The cells of a column that have a value, trimmed. `sql` is the column's name in a query.

    `evaluate` gives the values of an expression of `columns` for all rows of the file.
    """

    def __init__(
        self, column: CsvColumn, sql: str, evaluate: Callable[[str], pa.ChunkedArray]
    ) -> None:
        trimmed = pc.utf8_trim_whitespace(column.texts)
        # A large file's cells are mapped from disk, and a copy of them would be held in memory.
        if trimmed.equals(column.texts):
            trimmed = column.texts
        trimmed = with_nulls(trimmed, pc.equal(trimmed, ""))
        self._filled = trimmed.is_valid()
        self._lines = column.lines
        self._evaluate = evaluate
        self._matches: dict[str, pa.ChunkedArray] = {}
        self._examples: dict[str, str | None] = {}
        self.name = column.name
        self.as_written = sql
        self.sql = f"{sql}_trimmed"
        self.columns = {sql: column.texts, self.sql: trimmed}
        self.texts = trimmed.drop_null()
        self.quoted = column.quoted.filter(self._filled)

    def matching(self, pattern: str) -> pa.ChunkedArray:
        if pattern not in self._matches:
            self._matches[pattern] = pc.match_substring_regex(self.texts, f"^({pattern})$")
        return self._matches[pattern]

    def are(self, pattern: str) -> bool:
        may_be = pc.all(pc.match_substring_regex(self.texts[:_FEW], f"^({pattern})$")).as_py()
        return bool(may_be and pc.all(self.matching(pattern)).as_py())

    def first(self, chosen: pa.ChunkedArray) -> str | None:
        """The first of the chosen cells and its line, as a message shows them."""
        at = pc.index(chosen, True).as_py()
        return self.cell(at) if at >= 0 else None

    def first_unlike(self, pattern: str) -> str | None:
        return self.first(pc.invert(self.matching(pattern)))

    def first_failing(self, test: str) -> str | None:
        """As `first`, for the cells for which the SQL is not true or raises an error."""
        return self.first(self._evaluate(f"try({test}) IS NOT TRUE").filter(self._filled))

    def cell(self, at: int) -> str:
        text = self.texts[at].as_py()
        shown = json.dumps(text[:_SHOWN], ensure_ascii=False) + ("..." if text[_SHOWN:] else "")
        return f"{shown} in line {self._lines.filter(self._filled)[at].as_py()}"

    def example(self, having: str) -> str | None:
        if having not in self._examples:
            self._examples[having] = self.first(pc.match_substring(self.texts, having))
        return self._examples[having]

    def as_text(self, reason: str) -> ColumnType:
        return ColumnType("VARCHAR", self.as_written, reason)

    def refusal(self, fault: str) -> DataError:
        return DataError(f'In the column "{self.name}", {fault}.')
