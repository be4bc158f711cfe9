"""Whole columns of a result as text, made by Arrow's kernels.

`json_text.as_json` defines the JSON. It also writes the values for which Arrow has no such form.
"""

import base64
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from mongosql.dbapi.json_text import as_json, json_encoder
from mongosql.engine.interface import parts_of
from mongosql.scan.bson.layout import list_items

Text = list[str | pa.Array]  # The text of each row is that of these pieces, put together.
PythonValues = Callable[[pa.Array, DuckDBPyType], list[Any]]

TEXT = pa.large_string()
_STRINGS = ("varchar", "uuid", "enum")
TIMES = ("timestamp", "date")
FLOATS = ("float", "double")
EXACT = {"boolean", "tinyint", "smallint", "integer", "bigint", "hugeint", "decimal"}
EXACT |= {"utinyint", "usmallint", "uinteger", "ubigint"}
_NEED_NO_ESCAPE = bytes(set(range(32, 256)) - set(b'"\\'))
_MAY_NOT_BE_ONE_LINE_OF_JSON = r"[\r\n]|(?i:(^|[:,\[])\s*-?(nan|inf))|,\s*[\]}]"


class ColumnWriter:
    """Turns columns into text. `values` gives a column's values as Python has them."""

    def __init__(self, values: PythonValues) -> None:
        self._values = values

    def json(self, array: pa.Array, type: DuckDBPyType) -> Text:
        text = self._json(array, type)
        if not array.null_count:
            return text
        return [pc.if_else(array.is_valid(), joined(text), constant("null"))]

    def json_object(self, names: Sequence[str], members: Iterable[Text]) -> Text:
        text: Text = []
        for name, member in zip(names, members, strict=True):
            text += ["," if text else "{", as_json(name), ":", *member]
        return [*text, "}"]

    def cell(self, array: pa.Array, type: DuckDBPyType) -> pa.Array:
        """The values as `cell_encoder` writes them, or NULL."""
        if type.id in _STRINGS:
            return array.cast(TEXT)
        if type.id in ("list", "struct", "map"):
            return pc.if_else(array.is_valid(), joined(self._json(array, type)), constant(None))
        return self._scalars(array, type, cell_encoder(type))

    def _json(self, array: pa.Array, type: DuckDBPyType) -> Text:
        """What it gives for a NULL has no meaning."""
        if type.id == "struct":
            parts = parts_of(type)
            members = map(self.json, array.flatten(), [inner for _, inner in parts])
            return self.json_object([name for name, _ in parts], members)
        if type.id == "list":
            return ["[", _listed(array, self.json(list_items(array), parts_of(type)[0][1])), "]"]
        if type.id == "map" and parts_of(type)[0][1].id == "varchar":
            keys, values = list_items(array).flatten()
            entries = [*_quoted(keys), ":", *self.json(values, parts_of(type)[1][1])]
            return ["{", _listed(array, entries), "}"]
        if str(type) == "JSON":
            texts = array.cast(TEXT)
            doubtful = pc.match_substring_regex(texts, _MAY_NOT_BE_ONE_LINE_OF_JSON)
            return [self._rewritten(texts, doubtful, array, type, json_encoder(type))]
        if type.id in _STRINGS:
            return _quoted(array)
        if type.id in TIMES and (texts := times(array)) is not None:
            return ['"', pc.replace_substring(texts, " ", "T"), '"']
        return [self._scalars(array, type, json_encoder(type))]

    def _scalars(
        self, array: pa.Array, type: DuckDBPyType, encode: Callable[[Any], str]
    ) -> pa.Array:
        if type.id in EXACT:
            texts = array.cast(TEXT)
            if type.id != "decimal":
                return texts
            return self._rewritten(texts, pc.match_substring(texts, "E"), array, type, encode)
        if type.id in FLOATS:
            texts = array.cast(pa.float64()).cast(TEXT)
            # Python writes an exponent below 0.0001 and from 1e16, and Arrow at other bounds.
            unlike = pc.match_substring_regex(texts, r"[a-z]|^-?0\.0000")
            texts = pc.if_else(pc.match_substring(texts, "."), texts, joined([texts, ".0"]))
            return self._rewritten(texts, unlike, array, type, encode)
        if type.id in TIMES and (texts := times(array)) is not None:
            return texts
        return self._by_python(array, type, encode)

    def _rewritten(
        self,
        texts: pa.Array,
        chosen: pa.Array,
        array: pa.Array,
        type: DuckDBPyType,
        encode: Callable[[Any], str],
    ) -> pa.Array:
        if not pc.any(chosen).as_py():
            return texts
        return pc.replace_with_mask(
            texts, chosen, self._by_python(array.filter(chosen), type, encode)
        )

    def _by_python(
        self, array: pa.Array, type: DuckDBPyType, encode: Callable[[Any], str]
    ) -> pa.Array:
        values = self._values(array, type)
        return pa.array([None if value is None else encode(value) for value in values], TEXT)


def cell_encoder(type: DuckDBPyType) -> Callable[[Any], str]:
    """The function that gives the text of a value in a cell of a file."""
    as_nested = json_encoder(type)

    def encode(value: Any) -> str:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        return as_nested(value) if isinstance(value, list | tuple | dict | bool) else str(value)

    return encode


def constant(text: str | None) -> pa.Scalar:
    return pa.scalar(text, TEXT)


def joined(text: Text) -> pa.Array:
    """NULL where a piece is NULL."""
    pieces: list[pa.Scalar | pa.Array] = []
    for is_constant, run in itertools.groupby(text, lambda piece: isinstance(piece, str)):
        alike = list(run)
        pieces += [constant("".join(alike))] if is_constant else alike
    return pc.binary_join_element_wise(*pieces, constant("")) if pieces[1:] else pieces[0]


def text_bytes(texts: pa.Array) -> memoryview:
    """All values of an array of text, one after the other."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return memoryview(b"")
    bounds = memoryview(offsets)[texts.offset * 8 : (texts.offset + len(texts) + 1) * 8].cast("q")
    return memoryview(data or b"")[bounds[0] : bounds[-1]]


def _listed(lists: pa.Array, items: Text) -> pa.Array:
    """The items of each list, with commas between them."""
    if not len(lists):
        return pa.nulls(0, TEXT)
    offsets = pc.subtract(lists.offsets, lists.offsets[0]).cast(pa.int64())
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, joined(items)), constant(","))


def _quoted(array: pa.Array) -> Text:
    texts = array.cast(TEXT)
    found = set(bytes(text_bytes(texts)).translate(None, _NEED_NO_ESCAPE).decode())
    for character in sorted(found, key="\\".__ne__):  # The backslash comes first.
        texts = pc.replace_substring(texts, character, as_json(character)[1:-1])
    return ['"', texts, '"']


def times(array: pa.Array) -> pa.Array | None:
    """As Python prints them. None if one is outside Python's calendar."""
    is_date = pa.types.is_date32(array.type)
    bounds = pc.min_max(array.view(pa.int32() if is_date else pa.int64())).as_py().values()
    days = [bound if is_date else bound // 86_400_000_000 for bound in bounds if bound]
    if not all(-719_162 <= day <= 2_932_896 for day in days):
        return None
    return pc.replace_substring(array.cast(TEXT), ".000000", "")
