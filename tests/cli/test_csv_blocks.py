"""Arrow splits a CSV file as Python's csv module does, whatever the size of the blocks."""

import io
from unittest import mock

from hypothesis import event, given
from hypothesis import strategies as st

from mongosql.cli import csv_file
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.errors import DataError
from mongosql.options import Options

DUCK = EmbeddedDuckDB(Options())
OPTIONS = csv_file.CsvOptions(",", None, None, (), 0, False, True, {}, None)

_plain = st.text("a1 é\t\0\ufeff", max_size=3)
_quoted = st.text('a ,"\r\n', max_size=4).map(lambda text: '"' + text.replace('"', '""') + '"')
_endings = st.sampled_from(["\n", "\r\n", "\r", "\n\n"])
_regular = st.builds("{},{}{}".format, _plain | _quoted, _plain | _quoted, _endings)
_files = st.lists(_regular, max_size=8) | st.lists(
    _regular | st.text('a,"\n', max_size=4), max_size=8
)


def outcome(text):
    records = csv_file.CsvRecords(io.StringIO(text, newline=""), ",", 0)
    try:
        columns = csv_file.read_columns(records, OPTIONS, DUCK)
    except DataError as error:
        return str(error)
    return [[part.to_pylist() for part in (c.texts, c.quoted, c.lines)] for c in columns]


@given(_files, st.sampled_from([1, 12, 1000]))
def test_any_file(lines, block):
    text = "x,y\n1,2\n" + "".join(lines)
    with mock.patch.object(csv_file, "BLOCK", block):
        found = outcome(text)
    with mock.patch.object(csv_file, "split_block", return_value=None):
        assert found == outcome(text)
    event("refused" if isinstance(found, str) else "read")


def test_quotes_and_line_breaks_need_no_python():
    columns = csv_file.split_block(['"a\n', 'b",""\n', "\n", '1,"x""y"'], ",", 2, 7)
    assert [column.to_pylist() for column in columns] == [
        [7, 10],
        ["a\nb", "1"],
        ["", 'x"y'],
        [True, False],
        [True, True],
    ]
