"""Reads cells as numbers, in a type that keeps all their digits."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cli.csv_cells import ColumnCells, ColumnType
from mongosql.cli.csv_file import CsvOptions
from mongosql.schema import INT64, Kind, Type
from mongosql.sql.text import literal

_SEPARATORS = ".,'’ \u00a0\u202f"
_CODE = r"\d+[eE]\d+"
_NOT_FINITE = "(?i:nan|[-+]?inf(inity)?)"
_DOUBLE_DIGITS = 15  # A double keeps every number of so many digits.
_DECIMAL_DIGITS = 34


def _ungrouped(mark: str, is_wanted: bool) -> str:
    """A leading zero or plus sign marks a code or a telephone number, unless a number is wanted."""
    point = re.escape(mark)
    exponent = r"([eE][-+]?\d{1,3})?"
    if is_wanted:
        return rf"[-+]?(\d+({point}\d*)?|{point}\d+){exponent}|{_NOT_FINITE}"
    return rf"-?((0|[1-9]\d*)({point}\d+)?|{point}\d+){exponent}"


def _grouped(mark: str, separators: str) -> str:
    return rf"-?[1-9]\d{{0,2}}([{separators}]\d{{3}})+({re.escape(mark)}\d+)?"


def _grouping(mark: str) -> str:
    return _SEPARATORS.replace(mark, "")


def pattern(is_wanted: bool) -> str:
    """It matches a number with either decimal mark."""
    return "|".join(f"{_ungrouped(m, is_wanted)}|{_grouped(m, _grouping(m))}" for m in ".,")


def as_numbers(cells: ColumnCells, options: CsvOptions, wanted: Type | None) -> ColumnType | None:
    """None if they are not all numbers that are written in one way."""
    if not (mark := _decimal_mark(cells, options, wanted is not None)):
        return None
    code = cells.first(cells.quoted) and cells.first(pc.and_(cells.quoted, cells.matching(_CODE)))
    if code and not wanted and cells.are(rf"{_CODE}|-?\d+"):
        return cells.as_text(f"{code} is in quotes")
    separators = f"[{_grouping(mark)}]"
    sql = cells.sql
    plain = cells.texts
    if mark != "." or not cells.are(_ungrouped(".", wanted is not None)):
        sql = f"replace(regexp_replace({sql}, {literal(separators)}, '', 'g'), ',', '.')"
        plain = pc.replace_substring(pc.replace_substring_regex(plain, separators, ""), ",", ".")
    fraction = cells.first(pc.invert(pc.match_substring_regex(plain, r"^[-+]?\d+$")))
    needs_double = wanted is not None and wanted.kind is Kind.DOUBLE
    if not (fraction or needs_double):
        if not (large := _first_beyond_bigint(cells, plain)):
            return ColumnType("BIGINT", f"{sql}::BIGINT", "all are whole numbers")
        return _decimals(cells, plain, sql, f"{large} is too large for BIGINT")
    if long := _first_beyond_double(cells, plain):
        if needs_double:
            raise cells.refusal(f"{long} has more digits than a double, which is the column's type")
        return _decimals(cells, plain, sql, f"{long} has more digits than a double")
    reason = f"{fraction or cells.cell(0)} is {'not a whole' if fraction else 'a'} number"
    if wanted and wanted.kind is Kind.DECIMAL:
        return _decimals(cells, plain, sql, reason)
    return ColumnType("DOUBLE", f"{sql}::DOUBLE", reason)


def _decimal_mark(cells: ColumnCells, options: CsvOptions, is_wanted: bool) -> str | None:
    given = options.decimal_mark

    def is_written_with(mark: str) -> bool:
        # Without a fraction in the column, 555 123 456 is more likely a telephone number.
        is_sure = given or is_wanted or cells.example(mark)
        separators = _grouping(mark) if is_sure else ".,".replace(mark, "")
        return cells.are(f"{_ungrouped(mark, is_wanted)}|{_grouped(mark, separators)}")

    marks = list(filter(is_written_with, given or ".,"))
    if not marks:
        return None
    example = cells.example(".") or cells.example(",")
    is_usual = options.delimiter != ";" and cells.are(_ungrouped(".", is_wanted))
    if len(marks) == 2 and example and not is_usual:
        raise cells.refusal(
            f"{example} may have a decimal mark or a thousands separator; give --decimal-mark"
        )
    if marks == [","] and not (given or is_wanted or cells.example(",")):
        return None  # 192.168.100.200
    return marks[0]


def _long_numbers(plain: pa.ChunkedArray, digits: int) -> list[tuple[int, str]]:
    """The numbers that have an exponent or are long, with their positions."""
    chosen = pc.match_substring_regex(plain, f"[eE]|.{{{digits + 1}}}")
    positions = pc.indices_nonzero(chosen).to_pylist()
    return list(zip(positions, plain.filter(chosen).to_pylist(), strict=True))


def _first_beyond_bigint(cells: ColumnCells, plain: pa.ChunkedArray) -> str | None:
    low, high = INT64
    beyond = (at for at, text in _long_numbers(plain, 18) if not low <= Decimal(text) <= high)
    return next(map(cells.cell, beyond), None)


def _first_beyond_double(cells: ColumnCells, plain: pa.ChunkedArray) -> str | None:
    beyond = (at for at, text in _long_numbers(plain, _DOUBLE_DIGITS) if not _is_double(text))
    return next(map(cells.cell, beyond), None)


def _is_double(text: str) -> bool:
    """Whether a program could have printed the text for a double, with that many digits."""
    number = Decimal(text)
    double = float(text)
    digits = len(number.as_tuple().digits)
    is_padded = digits >= 17 and "." in text and Decimal(f"{double:.{digits - 1}e}") == number
    return is_padded or Decimal(repr(double)) == number


def _decimals(cells: ColumnCells, plain: pa.ChunkedArray, sql: str, reason: str) -> ColumnType:
    numbers = [number for text in plain.to_pylist() if (number := Decimal(text)).is_finite()]
    scale = max([0, *(-int(number.as_tuple().exponent) for number in numbers)])
    if max([0, *(number.adjusted() + 1 for number in numbers)]) + scale > _DECIMAL_DIGITS:
        return cells.as_text(f"{reason}, and no type of number has room for all")
    name = f"DECIMAL(38,{scale})"
    return ColumnType(name, f"{sql}::{name}", reason)
