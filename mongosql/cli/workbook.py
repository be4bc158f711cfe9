"""Excel workbooks: a sheet as rows of cells to import, and a result as a sheet."""

import contextlib
import itertools
import math
import zipfile
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import IO, Any

from mongosql.dbapi.column_text import cell_encoder
from mongosql.engine.interface import RowReader
from mongosql.errors import DataError, suggestion
from mongosql.extras import require

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
DIGITS = 15  # that Excel keeps of a number
FIRST_YEAR = 1901  # Excel has no earlier dates, and a 29 February 1900.


class SheetRecords:
    """The rows of a sheet that are not blank, as text. A cell that is text counts as quoted."""

    delimiter = ","
    lines_before = 0

    def __init__(self, file: IO[bytes], name: str | None, skip: int) -> None:
        self._values = _sheet(file, name, data_only=True)
        self._formulas = _sheet(file, name, data_only=False)
        self._skip = skip
        self._is_text: list[bool] = []
        self.line = 0

    def __iter__(self) -> Iterator[list[str]]:
        unescape = require("openpyxl.utils.escape", "excel").unescape
        width = 0
        for rows in zip(self._values, self._formulas, strict=True):
            self.line += 1
            for cell, formula in zip(*rows, strict=True):
                if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise DataError(
                        f"The formula in {formula.coordinate} has no stored value; open the"
                        " workbook in a spreadsheet and save it."
                    )
            values = [cell.value for cell in rows[0]]
            if self.line > self._skip and any(value is not None for value in values):
                width = width or len(values)
                values += [None] * (width - len(values))
                self._is_text = [isinstance(value, str) for value in values]
                yield ["" if value is None else unescape(str(value)) for value in values]

    def quoted(self, row: list[str]) -> list[bool]:
        return self._is_text

    def block(self, width: int) -> None:
        return None


def _sheet(file: IO[bytes], name: str | None, data_only: bool) -> Any:
    try:
        book = require("openpyxl", "excel").load_workbook(file, read_only=True, data_only=data_only)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"The file is not an Excel workbook: {error}.") from error
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # Some programs state a size that is too small.
    if name is None:
        filled = [title for title, sheet in sheets.items() if any(map(any, sheet.values))]
        if len(filled) > 1:
            raise DataError(f"The workbook has the sheets {', '.join(filled)}; give --sheet.")
        [name, *_] = filled or sheets
    if name not in sheets:
        raise DataError(f'The workbook has no sheet "{name}"{suggestion(name, sheets)}')
    return sheets[name].iter_rows()


def write_workbook(reader: RowReader, out: IO[bytes]) -> None:
    """A value that Excel would change, such as a long number, is written as text."""
    names = reader.result_schema.names
    if len(names) > MAX_COLUMNS:
        raise DataError(f"A sheet holds at most {MAX_COLUMNS:,} columns.")
    options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
    with contextlib.closing(require("xlsxwriter", "excel").Workbook(out, options)) as book:
        sheet = book.add_worksheet()
        encoders = list(map(cell_encoder, reader.result_schema.types))
        day = book.add_format({"num_format": "yyyy-mm-dd"})
        moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

        def write(row: int, column: int, value: Any) -> None:
            if isinstance(value, bool):
                sheet.write_boolean(row, column, value)
            elif isinstance(value, int | float | Decimal) and _is_exact_in_excel(value):
                sheet.write_number(row, column, float(value))
            elif isinstance(value, date) and value.year >= FIRST_YEAR:
                style = moment if isinstance(value, datetime) else day
                sheet.write_datetime(row, column, value, style)
            elif len(text := encoders[column](value) if row else value) > MAX_CHARACTERS:
                raise DataError(
                    f'"{names[column]}" has {len(text):,} characters in row {row:,}, and a cell of'
                    f" a sheet holds at most {MAX_CHARACTERS:,}."
                )
            elif text.startswith("<r>") and text.endswith("</r>"):  # It would be taken for markup.
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row, column, text)

        chunks = iter(lambda: reader.take(10_000), [])
        rows = itertools.chain([names], itertools.chain.from_iterable(chunks))
        for number, row in enumerate(rows):
            if number == MAX_ROWS:
                raise DataError(f"A sheet holds at most {MAX_ROWS:,} rows; add LIMIT, or use CSV.")
            for column, value in enumerate(row):
                if value is not None:
                    write(number, column, value)


def _is_exact_in_excel(number: float | Decimal) -> bool:
    if isinstance(number, float):
        return math.isfinite(number)  # A sum should stay a number, though it may lose a last digit.
    return Decimal(f"{float(number):.{DIGITS}g}") == number
