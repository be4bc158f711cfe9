"""The two decoders agree with each other, with the BSON specification and with PyMongo."""

import itertools
import json
import math
import random
import re
import struct
import uuid
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import bson
import duckdb
import pyarrow as pa
import pytest
import random_bson
from bson import Binary, Code, DatetimeMS, Decimal128, Int64, ObjectId, json_util
from hypothesis import example, given, reject
from hypothesis import strategies as st

from mongosql import schema
from mongosql.errors import DataError
from mongosql.inference.declared import EPOCH_UNITS, reading_timestamps, with_epoch
from mongosql.scan.bson import decoder, elements, reference
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import BsonType, Casts, Field

DUCK = duckdb.connect(config={"threads": 1}).execute("SET TimeZone = 'UTC'")
KEYS = st.sampled_from(["a", "b", "A", "", "a.b", "$x", "0", "1", "é"])
NUMBERS = st.one_of(
    st.integers(-(2**31), 2**31 - 1),
    st.integers(-(2**63), 2**63 - 1).map(Int64),
    st.floats(),
    st.decimals(-(10**20), 10**20, places=3).map(Decimal128),
    st.binary(min_size=16, max_size=16).map(Decimal128.from_bid),
)
SCALARS = st.one_of(
    NUMBERS,
    st.text(),
    st.booleans(),
    st.none(),
    st.binary(min_size=12, max_size=12).map(ObjectId),
    st.integers(-(2**63), 2**63 - 1).map(DatetimeMS),
    st.datetimes(),
    st.builds(Binary, st.binary(), st.sampled_from([0, 2, 3, 128])),
    st.uuids().map(Binary.from_uuid),
    st.builds(bson.Timestamp, st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1)),
    st.sampled_from(
        [bson.MinKey(), bson.MaxKey(), bson.Regex('a"\\d', "im"), Code("f()"), Code("g", {"x": 1})]
    ),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)
DOCUMENTS = st.lists(st.dictionaries(KEYS, VALUES, max_size=6), min_size=1, max_size=5)
SAMPLES = [
    *(1, Int64(2**62), 0.1, 1e300, Decimal128("-1.5E+33"), Decimal128("0.001"), True, None),
    *("é\n", ObjectId(bytes(12)), datetime(2024, 2, 29), DatetimeMS(2**62), bson.Timestamp(1, 2)),
    *(b"x", Binary(b"old", 2), Binary(bytes(16), 4), bson.Regex("a", "i"), Code("f", {"x": [1]})),
]
LEAVES = [
    schema.BOOLEAN,
    schema.BIGINT,
    schema.BIGINT.holding(schema.NUMBERS),
    schema.Type(
        schema.Kind.INTEGER, "TINYINT", schema.Decoding(schema.NUMBERS), bounds=(-128, 127)
    ),
    schema.DOUBLE.holding(schema.NUMBERS),
    schema.decimal(38, 3),
    schema.decimal(5, 0),
    schema.TIMESTAMP,
    schema.VARCHAR,
    schema.VARCHAR.holding(schema.SCALARS),
    schema.UUID,
    schema.BLOB,
    schema.JSON,
]
CASTABLE = [type for type in (*LEAVES[:2], schema.DOUBLE, *LEAVES[5:]) if type.is_castable]
LEAVES += [
    type.with_decoding(casts=casts) for type in CASTABLE for casts in (Casts.SPELLINGS, Casts.ALL)
]
LEAVES += [reading_timestamps(schema.TIMESTAMP), schema.TIMESTAMPTZ]
LEAVES += [with_epoch(schema.TIMESTAMP, unit) for unit in EPOCH_UNITS]
LEAVES += [LEAVES[-2].casting()]
LEAVES += [
    replace(schema.DOUBLE, bounds=(-(2**53), 2**53)).with_decoding(
        nulls=frozenset({BsonType.STRING})
    )
]
SPELLINGS = st.one_of(
    st.from_regex(r" ?[-+]?[0159]{0,19}\.?[0159]{0,21}([eE][-+]?[0-3]{1,5})? ?", fullmatch=True),
    st.from_regex(
        r"(0000|0001|1900|2024|9999)-[01][0-3]-[0-3][0189]([T ][02][034]:[056]9(:[056]0(\.[05]{0,7})?)?)?(Z|[-+][02][34](:?[56]0)?)?",
        fullmatch=True,
    ),
    st.sampled_from(["true", "False", " TRUE", "0", "1", "-0", "", "tru"]),
    st.uuids().map(str).flatmap(lambda text: st.sampled_from([text, text.upper(), text[1:]])),
)


def structs(inner):
    members = st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=2), inner), min_size=1)
    rows = members.map(
        lambda pairs: schema.struct(Field(f"c{i}", tuple(p), t) for i, (p, t) in enumerate(pairs))
    )
    return st.builds(
        schema.Type.with_decoding, rows, open=st.frozensets(st.lists(KEYS, max_size=1).map(tuple))
    )


ROWS = structs(
    st.recursive(
        st.sampled_from(LEAVES),
        lambda inner: inner.map(schema.list_of) | inner.map(schema.map_of) | structs(inner),
        max_leaves=4,
    )
)
EVERY_WAY = schema.struct(
    Field(f"c{i}", ("a",), type)
    for i, type in enumerate([*LEAVES, schema.list_of(schema.JSON), schema.map_of(schema.JSON)])
)


def as_array(documents):
    return bson.encode({str(i): document for i, document in enumerate(documents)})


def outcome(decoded):
    """Comparable even where it holds NaN, or dates beyond Python's."""
    try:
        batches = list(decoded)
    except DataError:
        return "corrupt"
    for batch, *_ in batches:
        batch.validate(full=True)
    return [([cells(c) for c in batch.columns], *rest) for batch, *rest in batches]


def cells(array):
    valid = array.is_valid().to_pylist()
    if pa.types.is_map(array.type):
        return valid, array.offsets.to_pylist(), cells(array.keys), cells(array.items)
    if pa.types.is_list(array.type):
        return valid, array.offsets.to_pylist(), cells(array.values)
    if pa.types.is_struct(array.type):
        return valid, [cells(child) for child in array.flatten()]
    return repr((array.cast("int64") if pa.types.is_timestamp(array.type) else array).to_pylist())


def both(row, array, errors="strict"):
    layout = RowLayout(row, errors)
    compiled = outcome(decoder.decoder(layout, lists_irregular=True)(array))
    assert compiled == outcome(reference.decode(layout, array, lists_irregular=True))
    return compiled


def read(type, value):
    row = schema.struct([Field("a", ("a",), type)])
    array = as_array([{"a": value}])
    both(row, array)
    [decoded] = decoder.decoder(RowLayout(row))(array)
    return "mismatch" if decoded.mismatches else decoded.batch.column(0)[0].as_py()


def test_the_compiled_decoder_was_built():
    assert decoder.COMPILED


@given(ROWS, DOCUMENTS)
def test_decoders_agree(row, documents):
    assert both(row, as_array(documents)) != "corrupt"


@given(st.lists(VALUES, min_size=1, max_size=20))
@example(SAMPLES)
def test_decoders_agree_on_every_value_in_every_type(values):
    assert both(EVERY_WAY, as_array({"a": value} for value in values)) != "corrupt"


@given(VALUES, st.lists(st.tuples(st.integers(0), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_give_both_decoders_the_same_outcome(value, damage):
    array = bytearray(as_array([{"a": value}]))
    for position, byte in damage:
        array[position % len(array)] = byte
    both(EVERY_WAY, bytes(array))
    both(EVERY_WAY, bytes(array), "replace")


@given(st.lists(SPELLINGS, min_size=10, max_size=20))
def test_decoders_cast_the_same_text(texts):
    assert both(EVERY_WAY, as_array({"a": text} for text in texts)) != "corrupt"


@given(SPELLINGS)
def test_text_is_cast_as_duckdb_casts_it(text):
    for type in CASTABLE:
        value = read(type.with_decoding(casts=Casts.ALL), text)
        if value != "mismatch" and not (
            type is schema.TIMESTAMP and re.search(r"\.\d{4}|T..:..[-+Z]| ..:..[-+Z]", text)
        ):
            cast = (
                "::TIMESTAMPTZ AT TIME ZONE 'UTC'" if type is schema.TIMESTAMP else f"::{type.sql}"
            )
            assert DUCK.execute(f"SELECT trim(?){cast} = ?", [text, value]).fetchone() == (True,)


def test_every_truncation_is_an_error():
    document = bson.encode({"a": {"s": "text", "l": [1, 2.5, Code("f", {"x": b"y"})]}})
    for size in range(len(document)):
        cut = b"\x030\0" + document[:size] + b"\0"
        array = struct.pack("<i", len(cut) + 4) + cut
        assert both(EVERY_WAY, array) == "corrupt"
        assert both(EVERY_WAY, array[:size]) == "corrupt"


@pytest.mark.parametrize("text", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_invalid_utf8_is_a_mismatch_unless_a_handler_mends_it(text):
    stand_in = "?" * len(text)
    types = {"s": schema.VARCHAR, "j": schema.JSON, "m": schema.map_of(schema.BIGINT)}
    row = schema.struct(Field(key, (key,), type) for key, type in types.items())
    documents = [{"s": stand_in, "j": [stand_in], "m": {"k": 1, stand_in: 1}}, {"s": "a", "j": 1}]
    array = as_array(documents).replace(stand_in.encode(), text)
    for errors in ("strict", "replace", "ignore"):
        both(row, array, errors)
        [decoded] = decoder.decoder(RowLayout(row, errors))(array)
        first, second = decoded.batch.to_pylist()
        assert second == {"s": "a", "j": "1", "m": None}
        if errors == "strict":
            assert (first, decoded.mismatches) == (dict.fromkeys(types), 3)
        else:
            mended = text.decode(errors=errors)
            assert first == {"s": mended, "j": f'["{mended}"]', "m": [("k", 1), (mended, 1)]}


def test_nesting_beyond_any_server_is_an_error_not_a_stack_overflow():
    value = bson.encode({})
    for _ in range(20_000):
        value = struct.pack("<i", len(value) + 8) + b"\x03a\0" + value + b"\0"
    assert both(EVERY_WAY, value) == "corrupt"


def test_doubles_print_as_python_prints_them():
    powers = [math.ldexp(1, exponent) for exponent in range(-1074, 1024)]
    values = [*powers, 0.1, 0.1 + 0.2, 1e15, 1e16, 1e-4, 1e-5, -0.0, 123456.789, 1e23]
    row = schema.struct([Field("a", ("a",), schema.VARCHAR.holding(schema.SCALARS))])
    [decoded] = decoder.decoder(RowLayout(row))(as_array({"a": value} for value in values))
    assert decoded.batch.column(0).to_pylist() == list(map(repr, values))


@given(VALUES)
def test_json_is_what_pymongo_writes_as_relaxed(value):
    options = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO)
    try:
        expected = json_util.dumps(bson.decode(bson.encode({"v": value}), options))
    except ArithmeticError:  # PyMongo cannot print a non-canonical decimal.
        reject()
    # The specification has one NaN; PyMongo keeps a decimal's sign and signal.
    expected = re.sub(r'(?<="\$numberDecimal": ")-?s?NaN', "NaN", expected)
    assert json.loads(read(schema.JSON, {"v": value})) == json.loads(expected)


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        (schema.BIGINT, 2.0, "mismatch"),
        (LEAVES[2], 2.0, 2),
        (LEAVES[2], 2.5, "mismatch"),
        (LEAVES[2], 2.0**63, "mismatch"),
        (LEAVES[2], Decimal128("-9223372036854775808.00"), -(2**63)),
        (LEAVES[2], Decimal128("9223372036854775808"), "mismatch"),
        (LEAVES[3], 128, "mismatch"),
        (schema.decimal(38, 3), Decimal128("-0.00"), Decimal(0)),
        (schema.decimal(38, 3), Decimal128("-1.5E+33"), Decimal("-1.5E+33")),
        (schema.decimal(38, 3), Decimal128("1E+35"), "mismatch"),
        (schema.decimal(38, 3), Decimal128("0.0001"), "mismatch"),
        (schema.decimal(38, 3), Decimal128("NaN"), "mismatch"),
        (schema.decimal(38, 3), 0.1, Decimal("0.1")),
        (schema.decimal(38, 3), 2.0**60, Decimal(2**60)),
        (schema.DOUBLE, 2**60, 2.0**60),
        (schema.DOUBLE, 2**60 + 1, "mismatch"),
        (schema.DOUBLE, 2**63 - 1, "mismatch"),
        (schema.DOUBLE.with_decoding(casts=Casts.ALL), " 12.50", 12.5),
        (schema.DOUBLE.with_decoding(casts=Casts.ALL), str(2**60 + 1), "mismatch"),
        (schema.DOUBLE.with_decoding(casts=Casts.SPELLINGS), "12.50", "mismatch"),
        (schema.BIGINT.with_decoding(casts=Casts.ALL), "12.5", "mismatch"),
        (schema.TIMESTAMP.with_decoding(casts=Casts.ALL), "2023-02-29", "mismatch"),
        (schema.TIMESTAMP, DatetimeMS(2**62), "mismatch"),
        (schema.UUID, Binary.from_uuid(uuid.UUID(int=255)), str(uuid.UUID(int=255))),
        (schema.UUID, Binary(bytes(16), 3), "mismatch"),
        (schema.BLOB, Binary(b"old", 2), b"old"),
        (LEAVES[9], datetime(2024, 2, 29, 1, 2, 3, 4000), "2024-02-29 01:02:03.004000"),
        (LEAVES[9], ObjectId("0123456789ABCDEF01234567"), "0123456789abcdef01234567"),
        (schema.list_of(schema.BIGINT), [1, None], [1, None]),
        (schema.list_of(schema.BIGINT), [1, "x"], "mismatch"),
    ],
)
def test_values_fit_exactly_or_are_mismatches(type, value, expected):
    assert read(type, value) == expected


def test_a_wide_schema_is_decoded_in_bounded_batches():
    row = schema.struct(Field(f"c{i}", (f"c{i}",), schema.BIGINT) for i in range(4000))
    batches = [d.batch for d in decoder.decoder(RowLayout(row))(as_array([{"c7": 1}] * 3000))]
    assert sum(batch.num_rows for batch in batches) == 3000
    assert max(batch.nbytes for batch in batches) < 40 * 2**20


@pytest.mark.parametrize("seed", range(20))
def test_both_splitters_group_the_same_values_and_find_the_same_damage(seed):
    chance = random.Random(seed)
    make = random_bson.maker(chance)
    rows = [[random_bson.oddly(chance, make(chance)) for _ in range(6)] for _ in range(10)]
    documents = [random_bson.array(row)[1] for row in rows]
    damaged = bytearray(documents[0])
    damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)

    def outcome(by_key, *arguments):
        try:
            return list(by_key(*arguments).items())
        except DataError as error:
            return str(error)

    for inputs in (documents, [bytes(damaged)]):
        for arguments in itertools.product([inputs], [False, True], [0, 2]):
            assert outcome(decoder.by_key, *arguments) == outcome(elements.by_key, *arguments)
