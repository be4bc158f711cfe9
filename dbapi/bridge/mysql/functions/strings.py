"""MySQL's string functions. Text is compared by code point, as under utf8mb4_0900_bin."""

import zlib
from collections.abc import Sequence

from mongosql.dbapi.bridge.mysql.conversions import to_binary, to_double, to_int, to_text
from mongosql.dbapi.bridge.mysql.functions.numbers import in_base
from mongosql.dbapi.bridge.mysql.functions.table import function, templates
from mongosql.dbapi.bridge.mysql.operators import unsigned
from mongosql.dbapi.bridge.mysql.values import (
    NUMBERS,
    Kind,
    Value,
    build,
    constant,
    null,
    required,
    unsupported,
)

_BYTE = "('0x' || left(hex(@0) || '00', 2))::BIGINT"
_FROM = "substr(@0, @1)"
_IS_INSIDE = "@1 <> 0 AND abs(@1) <= length(@0)"
# The length of the first few pieces of a text, with the separators between them.
_SPAN = (
    "(list_sum(list_transform(string_split({0}, {1})[1:abs(@2)], lambda __p: length(__p)"
    " + length(@1))) - length(@1))::BIGINT"
)
_COMMA, _ALL_BITS = constant(","), constant(64)
_OCTET = "@0 // {} % 256"
_PAD = (
    "!CASE WHEN @1 < 0 THEN NULL WHEN @1 <= length(@0) THEN left(@0, @1)"
    " WHEN @2 = '' THEN @0 ELSE {}(@0, @1::INT, @2) END"
)
# What each byte does to a checksum that is 0.
_CRC_TABLE = [zlib.crc32(bytes([byte]), 2**32 - 1) ^ (2**32 - 1) for byte in range(256)]

_TEMPLATES = {
    "REVERSE(text) -> text": "array_to_string(list_reverse(string_split(@0, '')), '')",
    "LTRIM(text) -> text": "ltrim(@0, ' ')",
    "RTRIM(text) -> text": "rtrim(@0, ' ')",
    "TRIM(text) -> text": "trim(@0, ' ')",
    "LEFT(text, int) -> text": "!left(@0, greatest(@1, 0))",
    "RIGHT(text, int) -> text": "!right(@0, greatest(@1, 0))",
    "SUBSTRING SUBSTR MID(text, int) -> text": f"!if({_IS_INSIDE}, {_FROM}, '')",
    "SUBSTRING SUBSTR MID(text, int, int) -> text": (
        f"!if({_IS_INSIDE} AND @2 > 0, left({_FROM}, @2), '')"
    ),
    "SUBSTRING_INDEX(text, text, int) -> text": (
        "!CASE WHEN @1 = '' OR @2 = 0 THEN ''"
        f" WHEN @2 > 0 THEN left(@0, {_SPAN.format('@0', '@1')})"
        f" ELSE right(@0, {_SPAN.format('reverse(@0)', 'reverse(@1)')}) END"
    ),
    "REPLACE(text, text, text) -> text": "replace(@0, @1, @2)",
    "REPEAT(text, int) -> text": "repeat(@0, @1)",
    "SPACE(int) -> text": "repeat(' ', @0)",
    "LPAD(text, int, text) -> text": _PAD.format("lpad"),
    "RPAD(text, int, text) -> text": _PAD.format("rpad"),
    "INSERT(text, int, int, text) -> text": (
        "!CASE WHEN @1 < 1 OR @1 > length(@0) THEN @0 ELSE left(@0, @1 - 1) || @3"
        " || if(@2 < 0 OR @2 > length(@0), '', substr(@0, @1 + @2)) END"
    ),
    "INSTR(text, text) -> int": "strpos(@0, @1)",
    "LOCATE POSITION(text, text) -> int": "strpos(@1, @0)",
    "LOCATE(text, text, int) -> int": (
        "!CASE WHEN @2 < 1 OR @2 > length(@1) + 1 THEN 0"
        " ELSE coalesce(nullif(strpos(substr(@1, @2), @0), 0) + @2 - 1, 0) END"
    ),
    "FIND_IN_SET(text, text) -> int": (
        "!if(@1 = '', 0, coalesce(list_position(string_split(@1, ','), @0), 0))::BIGINT"
    ),
    "STRCMP(text, text) -> int": "(@0 > @1)::BIGINT - (@0 < @1)::BIGINT",
    "LENGTH OCTET_LENGTH(bytes) -> int": "octet_length(@0)",
    "BIT_LENGTH(bytes) -> int": "octet_length(@0) * 8",
    "ASCII(bytes) -> int": _BYTE,
    "ORD(text) -> int": "('0x0' || hex(left(@0, 1)))::BIGINT",
    "QUOTE(text) -> text": (
        r"coalesce(chr(39) || replace(replace(regexp_replace(@0, '([\\\x27])', '\\\1', 'g'),"
        r" chr(0), '\0'), chr(26), '\Z') || chr(39), 'NULL')"
    ),
    "MD5(bytes) -> text": "md5(@0)",
    "SHA SHA1(bytes) -> text": "sha1(@0)",
    "TO_BASE64(bytes) -> text": (
        r"rtrim(regexp_replace(to_base64(@0), '(.{76})', '\1' || chr(10), 'g'), chr(10))"
    ),
    "FROM_BASE64(text) -> binary": (
        r"from_base64(CASE WHEN regexp_full_match(regexp_replace(@0, '\s', '', 'g'),"
        r" '([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}(==|[A-Za-z0-9+/]=))?')"
        r" THEN regexp_replace(@0, '\s', '', 'g') END)"
    ),
    "UNHEX(text) -> binary": (
        "from_hex(CASE WHEN regexp_full_match(@0, '[[:xdigit:]]*') THEN @0 END)"
    ),
    "INET_NTOA(int) -> text": (
        f"CASE WHEN @0 BETWEEN 0 AND {2**32 - 1} THEN"
        f" concat_ws('.', {', '.join(_OCTET.format(256**n) for n in (3, 2, 1, 0))}) END"
    ),
    "INET_ATON(text) -> int": (
        r"CASE WHEN regexp_full_match(@0 || '.', '((25[0-5]|2[0-4]\d|1?\d?\d)\.){4}')"
        " THEN list_reduce(string_split(@0, '.')::BIGINT[], lambda __n, __b: __n * 256 + __b)"
        r" WHEN regexp_full_match(@0, '[\d.]*\d') AND NOT regexp_matches(@0, '[1-9]\d{3}')"
        " THEN error('The bridge takes an address only as four numbers up to 255') END"
    ),
    "CRC32(bytes) -> int": (
        f"!xor({2**32 - 1}, list_reduce(list_prepend({2**32 - 1}, list_transform("
        "regexp_extract_all(hex(@0), '..'), lambda __h: ('0x' || __h)::BIGINT)), lambda __c, __b:"
        f" xor({_CRC_TABLE}[(xor(__c, __b) & 255) + 1], __c >> 8)))"
    ),
}
templates(_TEMPLATES)


@function("LOWER LCASE", "lower(@0)")
@function("UPPER UCASE", "replace(upper(@0), 'ẞ', 'ß')")
def in_case(template: str, value: Value) -> Value:
    return value if value.kind is Kind.BINARY else build(Kind.TEXT, template, to_text(value))


@function("UUID")
def uuid() -> Value:
    return Value("(uuid()::VARCHAR)", Kind.TEXT, is_volatile=True)


@function("CHAR_LENGTH CHARACTER_LENGTH")
def char_length(value: Value) -> Value:
    if value.kind is Kind.BINARY:
        return build(Kind.INT, "octet_length(@0)", value)
    return build(Kind.INT, "length(@0)", to_text(value))


def _as_strings(values: Sequence[Value]) -> list[Value]:
    """One binary string makes all of them binary."""
    is_binary = any(value.kind is Kind.BINARY for value in values)
    return list(map(to_binary if is_binary else to_text, values))


@function("CONCAT")
def concat(first: Value, *others: Value) -> Value:
    strings = _as_strings([first, *others])
    return build(strings[0].kind, " || ".join(f"@{at}" for at in range(len(strings))), *strings)


@function("CONCAT_WS")
def concat_with(separator: Value, first: Value, *others: Value) -> Value:
    return build(Kind.TEXT, "concat_ws(@*)", *map(to_text, (separator, first, *others)))


@function("ELT")
def element(number: Value, first: Value, *others: Value) -> Value:
    strings = _as_strings([first, *others])
    cases = " ".join(f"WHEN {at} THEN @{at}" for at in range(1, len(strings) + 1))
    return build(strings[0].kind, f"CASE @0 {cases} END", to_int(number), *strings)


@function("FIELD")
def field(subject: Value, first: Value, *others: Value) -> Value:
    values = [subject, first, *others]
    is_text = all(value.kind not in NUMBERS for value in values)
    cases = " ".join(f"WHEN @{at} THEN {at}" for at in range(1, len(values)))
    return build(
        Kind.INT,
        f"(CASE @0 {cases} ELSE 0 END)::BIGINT",
        *map(to_text if is_text else to_double, values),
    )


@function("MAKE_SET")
def make_set(bits: Value, first: Value, *others: Value) -> Value:
    texts = list(map(to_text, (first, *others)))[:64]
    chosen = ", ".join(
        f"CASE WHEN @0 & {1 << at} <> 0 THEN @{at + 1} END" for at in range(len(texts))
    )
    return build(
        Kind.TEXT,
        f"CASE WHEN @0 IS NOT NULL THEN concat_ws(',', {chosen}) END",
        unsigned(bits),
        *texts,
    )


@function("EXPORT_SET")
def export_set(
    bits: Value, on: Value, off: Value, separator: Value = _COMMA, count: Value = _ALL_BITS
) -> Value:
    places = "range(if(@4 BETWEEN 0 AND 64, @4, 64))"
    pieces = f"list_transform({places}, lambda __i: @3 || if(@0 >> __i & 1 = 1, @1, @2))"
    template = f"!substr(array_to_string({pieces}, ''), length(@3) + 1)"
    texts = map(to_text, (on, off, separator))
    return build(Kind.TEXT, template, unsigned(bits), *texts, to_int(count))


@function("TRIM")
def trim(side: Value, removed: Value, value: Value) -> Value:
    """The parser turns TRIM(LEADING x FROM y) into a call with three arguments."""
    patterns = {"LEADING": ["'^(' || @1 || ')+'"], "TRAILING": ["'(' || @1 || ')+$'"]}
    sql = "@0"
    for pattern in patterns.get(side.literal) or [*patterns["LEADING"], *patterns["TRAILING"]]:
        sql = f"regexp_replace({sql}, {pattern}, '')"
    return build(
        Kind.TEXT, sql, to_text(value), build(Kind.TEXT, "regexp_escape(@0)", to_text(removed))
    )


@function("HEX")
def hexadecimal(value: Value) -> Value:
    if value.kind in NUMBERS:
        return in_base(unsigned(value), 16)
    return build(Kind.TEXT, "hex(@0)", to_binary(value))


@function("CHAR")
def char(first: Value, *others: Value) -> Value:
    piece = "coalesce(from_hex(printf('%x', @{} & 4294967295)), ''::BLOB)"
    numbers = list(map(to_int, (first, *others)))
    return build(Kind.BINARY, " || ".join(map(piece.format, range(len(numbers)))), *numbers)


@function("SHA2")
def sha2(value: Value, bits: Value) -> Value:
    size = required(to_int(bits), "a length of SHA2")
    if size in (224, 384, 512):
        unsupported(f"SHA2 with {size} bits")
    return build(Kind.TEXT, "sha256(@0)", to_binary(value)) if size in (0, 256) else null(Kind.TEXT)
