"""Splits regular lines of CSV with Arrow's reader. Python's csv module defines the result."""

import functools

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


def split_block(
    lines: list[str], delimiter: str, width: int, first_line: int
) -> list[pa.Array] | None:
    """For the rows that are not blank: their lines, each column's texts, and which were quoted.

    None unless every row has `width` cells, and every quote belongs to a quoted cell.
    """
    text = "".join(lines)
    if width < 2 or text.startswith("\ufeff") or not delimiter.isascii():
        return None
    # Arrow does not tell which cells were quoted. In this outline, those have nothing but quotes.
    outline = '"'.join(text.split('"')[::2])
    try:
        texts = _columns(text, delimiter, width, '"')
        outlines = _columns(outline, delimiter, width, False) if '"' in outline else texts
    except ValueError:
        return None
    quoted = [pc.match_substring(cells, '"') for cells in outlines]
    for cells, is_quoted in zip(outlines, quoted, strict=True):
        if pc.any(pc.match_substring_regex(cells.filter(is_quoted), '[^"]')).as_py():
            return None
    heights = pa.repeat(1, len(texts[0]))
    if len(heights) < len(lines):
        breaks = (pc.count_substring_regex(cells, r"\r\n?|\n") for cells in texts)
        heights = functools.reduce(pc.add, breaks, heights)
    starts = pc.subtract(pc.cumulative_sum(heights, first_line), heights)
    is_filled = (pc.not_equal(pc.utf8_ltrim_whitespace(cells), "") for cells in texts)
    kept = functools.reduce(pc.or_, is_filled)
    return [column.filter(kept) for column in (starts, *texts, *quoted)]


def _columns(text: str, delimiter: str, width: int, quote: str | bool) -> list[pa.Array]:
    data = text.encode()
    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(data),
        read_options=csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=names
        ),
        parse_options=csv.ParseOptions(
            delimiter=delimiter, quote_char=quote, newlines_in_values=True, ignore_empty_lines=False
        ),
        convert_options=csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return [column.combine_chunks() for column in table.columns]
