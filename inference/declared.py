"""Turns declared SQL types into schema types, and merges declared with inferred columns."""

from collections.abc import Iterable, Set
from dataclasses import replace

from duckdb.sqltypes import DuckDBPyType

from mongosql import schema
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.columns import with_distinct_names
from mongosql.inference.relational import leaves
from mongosql.inference.shape import MAX_DEPTH
from mongosql.kinds import ValueKind, type_of_kind
from mongosql.schema import BsonType, Field, Kind, Steps, Type
from mongosql.sql.text import fold


def _integer(name: str, low: int, high: int) -> Type:
    bounds = max(low, schema.INT64[0]), min(high, schema.INT64[1])
    return Type(Kind.INTEGER, name, schema.Decoding(schema.NUMBERS), bounds=bounds)


DOUBLE_SCALE = 20  # It holds all the digits of a double from 0.001 on.
EPOCH_UNITS = {"SECONDS": 1000, "MILLISECONDS": 1}  # in milliseconds
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_SCALARS = {
    "BOOLEAN": schema.BOOLEAN,
    "VARCHAR": schema.VARCHAR.holding(schema.SCALARS),
    "UUID": schema.UUID,
    "BLOB": schema.BLOB,
    "JSON": schema.JSON,
    schema.ZONED: schema.TIMESTAMPTZ,
    # BSON has no type for these, so they are stored as the text that DuckDB gives them.
    **{
        name: Type(Kind.TEXT, name, schema.VARCHAR.decoding)
        for name in ("TIME", "TIME WITH TIME ZONE", "INTERVAL")
    },
    **{
        name: Type(Kind.DOUBLE, name, schema.Decoding(schema.NUMBERS))
        for name in ("DOUBLE", "FLOAT")
    },
    **{
        name: replace(schema.TIMESTAMP, name=name)
        for name in ("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "DATE")
    },
}
for _name, _bits in _INTEGER_BITS.items():
    _SCALARS[_name] = _integer(_name, -(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)
    _SCALARS[f"U{_name}"] = _integer(f"U{_name}", 0, 2**_bits - 1)


def column_type(declared: DuckDBPyType, depth: int = 0) -> Type:
    if depth > MAX_DEPTH:
        raise NotSupportedError(
            f"A column's type is nested more than {MAX_DEPTH} deep; map what lies below as JSON."
        )
    if scalar := _SCALARS.get(str(declared)):
        return scalar
    if declared.id == "enum":
        return Type(Kind.TEXT, str(declared), schema.VARCHAR.decoding)
    if declared.id in ("decimal", "list", "array", "struct", "map"):
        parts: dict[str, DuckDBPyType] = dict(declared.children)  # type: ignore[arg-type]
        if declared.id == "decimal":
            return schema.decimal(int(str(parts["precision"])), int(str(parts["scale"])))
        if declared.id in ("list", "array"):  # A BSON array has no fixed size.
            return schema.list_of(column_type(parts["child"], depth + 1))
        if declared.id == "struct" and parts:
            return schema.struct(
                Field(key, (key,), column_type(t, depth + 1)) for key, t in parts.items()
            )
        if str(parts.get("key")) == "VARCHAR":
            return schema.map_of(column_type(parts["value"], depth + 1))
    raise NotSupportedError(
        f"No BSON type is read as {declared}; map the field as VARCHAR or JSON and cast it."
    )


def with_epoch(declared: Type, unit: str | None) -> Type:
    """The type, with its times stored as numbers of the unit since 1970."""
    if not unit:
        return declared
    if all(type.kind is not Kind.TIMESTAMP for type in declared.walk()):
        raise ProgrammingError(f"EPOCH is for a type such as TIMESTAMP, and not {declared.sql}.")

    def numeric(steps: Steps, type: Type) -> Type:
        epoch = type.with_decoding(holds=schema.NUMBERS, epoch=EPOCH_UNITS[unit])
        return epoch if type.kind is Kind.TIMESTAMP else type

    return declared.changed(numeric)


def epoch_unit(declared: Type) -> str | None:
    used = {type.decoding.epoch for type in declared.walk()}
    return next((unit for unit, size in EPOCH_UNITS.items() if size in used), None)


@schema.cached_by_type
def reading_timestamps(declared: Type) -> Type:
    """The type, in which a column of dates reads BSON's Timestamps too."""

    def reading(steps: Steps, type: Type) -> Type:
        is_date = type.decoding.holds == {BsonType.DATE}
        return type.holding(ValueKind.TIME.value) if is_date else type

    return declared.changed(reading)


def with_member(parent: Type, path: tuple[str, ...], declared: Type) -> Type:
    """The type with a declared one at a path, which also leads through arrays."""
    if not path:
        return declared
    if kinds := parent.decoding.kinds:
        changed = (replace(each, type=with_member(each.type, path, declared)) for each in kinds)
        return parent.with_decoding(kinds=tuple(changed))
    if parent.kind is Kind.MAP:
        raise ProgrammingError(
            f'"{path[0]}" is one key of a MAP, whose values have one type; declare the whole MAP.'
        )
    if parent.element:
        return replace(parent, element=with_member(parent.element, path, declared))
    if parent.decoding.holds and BsonType.OBJECT not in parent.decoding.holds:
        return parent  # The member appears once a document has been seen here.
    if parent.kind is not Kind.STRUCT:
        unseen = parent.decoding.unseen and schema.ANYTHING - {BsonType.OBJECT}
        parent = schema.struct(()).with_decoding(
            unseen=unseen, open=frozenset({()} if unseen else ())
        )
    key, *rest = path
    namesakes = (each for each in parent.fields if fold(each.path[0]) == fold(key))
    exact = (each for each in parent.fields if each.path == (key,))
    blank = schema.VARCHAR.with_decoding(holds=frozenset(), unseen=_unseen_in(parent))
    old = next(exact, None) or next(namesakes, None) or Field(key, (key,), blank)
    new = replace(old, type=with_member(old.type, tuple(rest), declared))
    fields = [new if each is old else each for each in parent.fields]
    return replace(parent, fields=with_distinct_names(fields if new in fields else [*fields, new]))


def _unseen_in(parent: Type) -> frozenset[BsonType]:
    return schema.ANYTHING if parent.decoding.open else frozenset()


def result_type(given: DuckDBPyType) -> Type:
    """The type of a computed column. One that no BSON is read as counts as opaque, like JSON."""
    try:
        return column_type(given)
    except NotSupportedError:
        return Type(Kind.JSON, str(given), schema.Decoding(frozenset()))


def result_row(names: Iterable[str], types: Iterable[DuckDBPyType]) -> Type:
    pairs = zip(names, types, strict=True)
    return schema.struct(Field(name, (name,), result_type(type)) for name, type in pairs)


def with_declared(inferred: Type, declared: Type) -> Type:
    """A row type with the inferred columns of all undeclared fields, then the declared columns."""
    if not declared.fields:
        return inferred
    paths = {field.path for field in inferred.fields}

    def with_stored_key(field: Field) -> Field:
        """Point a column at the inferred key whose name differs only in case, which SQL ignores."""
        namesake = inferred.field(field.name)
        by_name = field.path == (field.name,) and field.path not in paths
        return replace(field, path=namesake.path) if namesake and by_name else field

    own = list(map(with_stored_key, declared.fields))
    rest = [field for field in inferred.fields if field.path not in {other.path for other in own}]
    rest = list(with_distinct_names([*own, *rest])[len(own) :])
    return replace(inferred, fields=(*rest, *own))


def with_inferred_types(declared: Type, inferred: Type, paths: Set[tuple[str, ...]]) -> Type:
    """The declared row type, in which the columns at `paths` take their inferred types.

    A DECIMAL stays one, and takes another scale only if its values need that.
    """
    types = {f.path: f.type for f in (*inferred.fields, *(f for _, f in leaves(inferred)))}

    def chosen(field: Field) -> Type:
        own = field.type
        found = types.get(field.path) if field.path in paths else None
        if not found or own.kind is not Kind.DECIMAL:
            return found or own
        number = type_of_kind(found, ValueKind.NUMBER) or found
        scale = DOUBLE_SCALE if number.kind is Kind.DOUBLE else number.scale
        room = own.precision - number.decoding.whole_digits
        return replace(own, scale=min(max(own.scale, scale), room))

    return schema.struct(replace(field, type=chosen(field)) for field in declared.fields)
