"""CREATE MAPPING: a table described by hand."""

from collections.abc import Callable
from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from mongosql import schema
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.schema import Field, Kind, Type
from mongosql.sqltext import fold
from mongosql.tokens import Words

ParseType = Callable[[str], DuckDBPyType]

_OPTIONS = {"onMismatch": ("error", "null")}
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_SCALARS = {
    "BOOLEAN": schema.BOOLEAN,
    "VARCHAR": schema.VARCHAR.holding(schema.SCALARS),
    "UUID": schema.UUID,
    "BLOB": schema.BLOB,
    "JSON": schema.JSON,
    **{name: Type(Kind.DOUBLE, name, schema.NUMBERS) for name in ("DOUBLE", "FLOAT")},
    **{
        name: Type(Kind.TIMESTAMP, name, schema.TIMESTAMP.holds)
        for name in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_MS", "DATE")
    },
    **{
        name: Type(Kind.INTEGER, name, schema.NUMBERS, bounds=(max(low, least), min(high, most)))
        for least, most in [schema.INT64]
        for signed, bits in _INTEGER_BITS.items()
        for name, low, high in [
            (signed, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
            (f"U{signed}", 0, 2**bits - 1),
        ]
    },
}


@dataclass(frozen=True)
class Mapping:
    name: str
    database: str | None
    collection: str
    row: Type | None  # None where the columns are left to the validator or a sample
    options: dict[str, str]


def parse_mapping(words: Words, parse_type: ParseType) -> Mapping:
    """Everything from the mapping's name on."""
    name = words.name("the mapping's name")
    external = words.dotted_name("a collection") if words.take("EXTERNAL NAME") else [name]
    database = external.pop(0) if len(external) > 1 else None
    row = None
    if words.sees("("):
        row = schema.struct(words.bracketed(lambda: _column(words, parse_type)))
        for field in row.fields:
            if row.field(field.name) is not field:
                raise ProgrammingError(f'The mapping "{name}" has two columns "{field.name}".')
    if words.take("TYPE"):
        words.expect("MONGO")
    if words.take("OBJECT TYPE"):
        words.expect("COLLECTION")
    options = dict(words.bracketed(lambda: _option(words))) if words.take("OPTIONS") else {}
    words.end()
    return Mapping(name, database, ".".join(external), row, options)


def _column(words: Words, parse_type: ParseType) -> Field:
    name = words.name("a column's name")
    if not name:
        raise ProgrammingError("A column's name cannot be empty.")
    declared = parse_type(words.text_until(f'a type for "{name}"', ",", ")", "EXTERNAL NAME"))
    path = ".".join(words.dotted_name()).split(".") if words.take("EXTERNAL NAME") else [name]
    return Field(name, tuple(path), column_type(declared))


def column_type(declared: DuckDBPyType) -> Type:
    if scalar := _SCALARS.get(str(declared)):
        return scalar
    if declared.id in ("decimal", "list", "struct", "map"):
        parts: dict[str, DuckDBPyType] = dict(declared.children)  # type: ignore[arg-type]
        if declared.id == "decimal":
            return schema.decimal(int(str(parts["precision"])), int(str(parts["scale"])))
        if declared.id == "list":
            return schema.list_of(column_type(parts["child"]))
        if declared.id == "struct" and parts:
            return schema.struct(Field(key, (key,), column_type(t)) for key, t in parts.items())
        if str(parts.get("key")) == "VARCHAR":
            return schema.map_of(column_type(parts["value"]))
    raise NotSupportedError(
        f"No BSON type is read as {declared}; map the field as VARCHAR or JSON and cast it."
    )


def _option(words: Words) -> tuple[str, str]:
    given = words.name("an option's name")
    words.expect("=")
    value = words.name("the option's value")
    key = next((known for known in _OPTIONS if fold(known) == fold(given)), None)
    if key is None:
        raise ProgrammingError(f'There is no mapping option "{given}"{suggestion(given, _OPTIONS)}')
    if fold(value) not in _OPTIONS[key]:
        raise ProgrammingError(f"The option {key} takes one of {', '.join(_OPTIONS[key])}.")
    return key, fold(value)
