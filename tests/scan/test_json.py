"""The compiled JSON converters and the compiled tally give what the Python ones give."""

import io
import json
import random
from unittest import mock

import pytest
import random_bson
from hypothesis import given
from hypothesis import strategies as st

from mongosql.cli import json_file
from mongosql.errors import DataError
from mongosql.inference import profile
from mongosql.scan.bson import compiled, elements, tally, text
from mongosql.schema import BsonType
from mongosql.writes.encoding import extended_json


def check_json(written):
    """The parser may decline. What it reads is what Python reads."""
    if parsed := compiled.Parser(extended_json.as_element).parse(written, 0):
        document, end = parsed
        assert extended_json.as_element(written[:end]) == b"\x03" + document
    return parsed


def check_bson(document):
    def outcome(work):
        try:
            return work()
        except DataError:
            return None

    def profiled(kind):
        with mock.patch.object(profile, "Tally", kind):
            return outcome(lambda: repr(list(profile.TypeProfile([array]).rows())))

    array = elements.as_array([document, document])
    assert profiled(compiled.Tally) == profiled(tally.Tally)
    if line := compiled.as_canonical(document):
        assert line.decode() == text.as_json(BsonType.OBJECT, document, canonical=True) + "\n"
    return line


_times = st.from_regex(
    r"[0-2]\d{3}-[01]\d-[0-3]\dT[0-2]\d:[0-6]\d:[0-6]\d(\.\d{0,4})?(Z|\+01:00)", fullmatch=True
)
_digits = (
    st.integers(-(2**65), 2**65).map(str) | st.floats().map(repr) | st.text("0-1.eE+", max_size=4)
)
_wrappers = (
    st.fixed_dictionaries({"$date": _times | st.fixed_dictionaries({"$numberLong": _digits})})
    | st.fixed_dictionaries(
        {"$date": st.datetimes().map(lambda t: t.isoformat("T", "milliseconds") + "Z")}
    )
    | st.fixed_dictionaries({"$oid": st.text("09afAFg", min_size=23, max_size=24)})
    | st.dictionaries(
        st.sampled_from(
            ["$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$ref", "a"]
        ),
        _digits,
        max_size=2,
    )
)
_strings = st.text(st.characters(), max_size=4)
_scalars = st.none() | st.booleans() | st.integers(-(2**64), 2**64) | st.floats() | _strings
_values = st.recursive(
    _scalars | _wrappers,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_strings, inner, max_size=3),
    max_leaves=4,
)


@given(_values, st.booleans(), st.sampled_from([None, 1]), st.randoms())
def test_any_json(value, is_ascii, indent, chance):
    written = json.dumps({"v": value}, ensure_ascii=is_ascii, indent=indent)
    check_json(written)
    for _ in range(10):
        at = chance.randrange(len(written))
        check_json(
            written[:at]
            + chance.choice(['"', "\\", ",", "0", "-", "}", "]", ""])
            + written[at + 1 :]
        )
        check_json(written[:at])


@pytest.mark.parametrize("seed", range(5))
def test_every_type_there_and_back(seed):
    chance = random.Random(seed)
    for _ in range(100):
        members = {key: random_bson.maker(chance)(chance) for key in "abc"}
        document = random_bson.document(members)
        line = check_bson(document).decode()
        assert check_json(line) == (document, len(line) - 1)
        for _ in range(5):
            at = chance.randrange(len(document))
            check_bson(document[:at] + chance.randbytes(1) + document[at + 1 :])


def test_the_last_of_a_repeated_key_counts():
    assert check_json('{"s": {"a": 1, "b": 2, "a": 3}}')[0] == check_json('{"s":{"a":3,"b":2}}')[0]


def test_every_millisecond_of_a_date_is_kept():
    for millis in range(1000):
        for zone in ("Z", "+00:00"):
            written = f'{{"": {{"$date": "1970-01-01T00:00:00.{millis:03}{zone}"}}}}'
            assert elements.integer(check_json(written)[0][6:-1]) == millis


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_file_is_read_in_pieces(monkeypatch, size, is_compiled):
    monkeypatch.setattr(json_file, "READ_AT_ONCE", size)
    monkeypatch.setattr(compiled, "AVAILABLE", is_compiled)
    values = [{"n": n, "s": "é" * n * 9, "t": [True, -1.5e-9]} for n in range(5)]
    expected = [extended_json.as_element(json.dumps(value))[1:] for value in values]
    lines = "\n".join(map(json.dumps, values))
    for written in (lines, json.dumps(values), "[]" + json.dumps(values, indent=2)):
        assert list(json_file.JsonDocuments(io.StringIO(written), None, True)) == expected
    with pytest.raises(DataError, match="Line 6 "):
        list(json_file.JsonDocuments(io.StringIO(f'{lines}\n{{"a": {{}}\n{lines}'), None, True))
