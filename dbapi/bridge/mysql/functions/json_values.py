"""MySQL's functions that read and build JSON."""

from mongosql.dbapi.bridge.mysql.conversions import shown, to_int, to_text, unquoted
from mongosql.dbapi.bridge.mysql.functions.table import function, templates
from mongosql.dbapi.bridge.mysql.values import (
    TEMPORAL,
    Kind,
    Value,
    build,
    constant,
    required,
    unsupported,
)

_HOLDER = r"json_extract(@0, regexp_replace(@1, '\[0\]$', ''))"  # Any value is its own element 0.
_TEMPLATES = {
    "JSON_EXTRACT(any, text) -> json": (
        f"coalesce(json_extract(@0, @1), if(json_type({_HOLDER}) = 'ARRAY', NULL, {_HOLDER}))"
    ),
    "JSON_LENGTH(any) -> int": (
        "CASE json_type(@0) WHEN 'ARRAY' THEN json_array_length(@0) WHEN 'OBJECT'"
        " THEN len(json_keys(@0)) ELSE len(json_type(@0)[1]) END::BIGINT"
    ),
}
templates(_TEMPLATES)


@function("JSON_UNQUOTE")
def json_unquote(value: Value) -> Value:
    if value.kind in (Kind.JSON, Kind.OTHER):
        return unquoted(build(Kind.JSON, "@0::JSON", value))
    is_quoted = """regexp_full_match(@0, '(?s)".*"')"""
    return build(
        Kind.TEXT,
        f"CASE WHEN {is_quoted} THEN json_extract_string(@0, '$') ELSE @0 END",
        to_text(value),
    )


def _element(value: Value) -> Value:
    """A boolean column is a number in MySQL, but a condition is true or false."""
    if value.kind is Kind.BOOL and value.is_column:
        return to_int(value)
    return to_text(value) if value.kind in TEMPORAL else shown(value)


@function("JSON_ARRAY")
def json_array(*values: Value) -> Value:
    return build(Kind.JSON, "json_array(@*)", *map(_element, values))


@function("JSON_OBJECT")
def json_object(*pairs: Value) -> Value:
    """MySQL orders the keys by their length, and then by their bytes."""
    keys = [str(required(to_text(key), "a key of JSON_OBJECT")) for key in pairs[::2]]
    if len(pairs) % 2:
        unsupported("JSON_OBJECT with a key that has no value")
    members = dict(zip(keys, pairs[1::2], strict=True))
    ordered = sorted(members, key=lambda key: (len(key.encode()), key))
    listed = [each for key in ordered for each in (constant(key), _element(members[key]))]
    return build(Kind.JSON, "json_object(@*)", *listed)
