"""Maps SQLAlchemy's types to the driver's SQL types, and back."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import sqlalchemy
from sqlalchemy import types
from sqlalchemy.sql import compiler, operators

from mongosql.schema import Kind, Type
from mongosql.sql.text import literal, quote

if TYPE_CHECKING:
    SQLType = types.TypeEngine[Any]
else:
    SQLType = types.TypeEngine  # It is not generic in SQLAlchemy 1.4.


class _Document(types.Indexable, SQLType):
    """A type whose values are dicts."""

    hashable = False
    python_type = dict
    if hasattr(types.JSON, "operator_classes"):  # From SQLAlchemy 2.1 on.
        operator_classes = types.JSON.operator_classes


class STRUCT(_Document):
    """A nested document. `column["name"]` is one of its members."""

    __visit_name__ = "STRUCT"

    def __init__(self, members: Mapping[str, SQLType] | Iterable[tuple[str, SQLType]]) -> None:
        self.members = tuple((k, types.to_instance(v)) for k, v in dict(members).items())

    class comparator_factory(types.Indexable.Comparator):  # type: ignore[type-arg]
        def _setup_getitem(self, index: Any) -> Any:
            # The name is part of the SQL. A member that the type lacks may still be in documents.
            type = dict(self.type.members).get(index, types.NullType())  # type: ignore[attr-defined]
            return (
                operators.getitem,
                sqlalchemy.column(sqlalchemy.sql.quoted_name(index, True)),
                type,
            )


class MAP(_Document):
    """A document whose keys are data. `column[key]` is one of its values."""

    __visit_name__ = "MAP"

    def __init__(self, value_type: SQLType) -> None:
        self.value_type = types.to_instance(value_type)

    class comparator_factory(types.Indexable.Comparator):  # type: ignore[type-arg]
        def _setup_getitem(self, index: Any) -> Any:
            key = sqlalchemy.literal(index) if isinstance(index, str) else index
            return operators.getitem, key, self.type.value_type  # type: ignore[attr-defined]


class ARRAY(types.ARRAY):  # type: ignore[type-arg]
    """An array, with the tests that PostgreSQL's dialect has for one."""

    class comparator_factory(types.ARRAY.Comparator):  # type: ignore[type-arg]
        def contains(self, other: Any, **kw: Any) -> Any:
            """Whether it has all items of `other`. MongoDB can look up each item of a list."""
            if isinstance(other, list | tuple) and other and all(i is not None for i in other):
                return sqlalchemy.and_(*(_test("list_contains", self.expr, item) for item in other))
            return _test("list_has_all", self.expr, other)

        def contained_by(self, other: Any) -> Any:
            return _test("list_has_all", other, self.expr)

        def overlap(self, other: Any) -> Any:
            return _test("list_has_any", self.expr, other)


def _test(function: str, *arguments: Any) -> Any:
    return getattr(sqlalchemy.func, function)(*arguments, type_=types.Boolean)


class Interval(types.Interval):
    """An interval that stays a timedelta, where SQLAlchemy's generic one converts to a date."""

    cache_ok = True

    def bind_processor(self, dialect: Any) -> Any:
        return None

    def result_processor(self, dialect: Any, coltype: Any) -> Any:
        return None

    def literal_processor(self, dialect: Any) -> Any:
        return lambda value: f"to_microseconds({value // timedelta(microseconds=1)})"


class _NumberResultMixin:
    """Converts results to float or Decimal, since DuckDB may return another numeric type."""

    asdecimal: Any
    _effective_decimal_return_scale: Any

    def result_processor(self, dialect: Any, coltype: Any) -> Callable[[Any], Any]:
        scale = self._effective_decimal_return_scale

        def convert(value: Any) -> Any:
            if isinstance(value, str | None) or (self.asdecimal and isinstance(value, Decimal)):
                return value
            if not self.asdecimal:
                return float(value)
            sure = Decimal(f"{value:.15g}") if isinstance(value, float) and scale > 15 else value
            return Decimal(f"{sure:.{scale}f}")

        return convert


class Numeric(_NumberResultMixin, types.Numeric):  # type: ignore[type-arg]
    """SQLAlchemy's Numeric, accepting any numeric result from DuckDB."""


class Float(_NumberResultMixin, types.Float):  # type: ignore[type-arg]
    """SQLAlchemy's Float, accepting any numeric result from DuckDB."""


class JSON(types.JSON):
    """SQLAlchemy's JSON, also over a field that is inferred as a STRUCT or a list."""

    def bind_expression(self, value: Any) -> Any:
        return sqlalchemy.cast(value, self)

    def result_processor(self, dialect: Any, coltype: Any) -> Any:
        parse: Any = super().result_processor(dialect, coltype)
        return lambda value: parse(value) if isinstance(value, str) else value


class _JSONPathMixin:
    """Renders a JSON key, index or path in DuckDB's JSONPath syntax."""

    def bind_processor(self, dialect: Any) -> Any:
        return _json_path

    def literal_processor(self, dialect: Any) -> Any:
        return lambda value: literal(_json_path(value))


class JSONPath(_JSONPathMixin, types.JSON.JSONPathType):
    """The type of a path into a JSON value, as in `column[("a", 0)]`."""


class JSONIndex(_JSONPathMixin, types.JSON.JSONIndexType):
    """The type of a single key or index into a JSON value, as in `column["a"]`."""


def _json_path(steps: Any) -> str:
    steps = [steps] if isinstance(steps, int | str) else steps
    return "$" + "".join(
        f"[{s}]" if isinstance(s, int) else f".{json.dumps(s, ensure_ascii=False)}" for s in steps
    )


def _named(name: str) -> Callable[..., str]:
    return lambda *_, **__: name


class TypeCompiler(compiler.GenericTypeCompiler):
    """Renders SQLAlchemy's types as DuckDB's type names."""

    # BSON has one size of floating-point number, and no limit on a string's length.
    visit_FLOAT = visit_REAL = visit_DOUBLE_PRECISION = _named("DOUBLE")
    visit_VARCHAR = visit_NVARCHAR = visit_CHAR = visit_NCHAR = _named("VARCHAR")
    visit_TEXT = visit_CLOB = visit_NCLOB = visit_null = _named("VARCHAR")
    visit_BINARY = visit_VARBINARY = _named("BLOB")
    visit_JSON = _named("JSON")
    visit_UUID = _named("UUID")

    def visit_NUMERIC(self, type_: Any, **kw: Any) -> str:
        if type_.precision is None:
            return "DECIMAL(38, 14)"
        return f"DECIMAL({min(type_.precision, 38)}, {type_.scale or 0})"

    visit_DECIMAL = visit_NUMERIC

    def visit_DATETIME(self, type_: Any, **kw: Any) -> str:
        return "TIMESTAMPTZ" if type_.timezone else "TIMESTAMP"

    visit_TIMESTAMP = visit_DATETIME

    def visit_TIME(self, type_: Any, **kw: Any) -> str:
        return "TIMETZ" if type_.timezone else "TIME"

    def visit_type_decorator(self, type_: Any, **kw: Any) -> str:
        interval = isinstance(type_, types.Interval)
        return "INTERVAL" if interval else super().visit_type_decorator(type_, **kw)

    def visit_ARRAY(self, type_: Any, **kw: Any) -> str:
        return self.process(type_.item_type, **kw) + "[]" * int(type_.dimensions or 1)

    def visit_STRUCT(self, type_: STRUCT, **kw: Any) -> str:
        return f"STRUCT({', '.join(f'{quote(k)} {self.process(v)}' for k, v in type_.members)})"

    def visit_MAP(self, type_: MAP, **kw: Any) -> str:
        return f"MAP(VARCHAR, {self.process(type_.value_type)})"


_BY_NAME: dict[str, Callable[[], SQLType]] = {
    **dict.fromkeys(["TINYINT", "UTINYINT", "SMALLINT"], types.SMALLINT),
    "INTEGER": types.INTEGER,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIME WITH TIME ZONE": lambda: types.TIME(timezone=True),
    "TIMESTAMP WITH TIME ZONE": lambda: types.TIMESTAMP(timezone=True),
    "INTERVAL": types.Interval,
    "UUID": getattr(types, "UUID", types.NullType),
}
_BY_KIND: dict[Kind, Callable[[], SQLType]] = {
    Kind.BOOLEAN: types.BOOLEAN,
    Kind.INTEGER: types.BIGINT,
    Kind.DOUBLE: types.FLOAT,
    Kind.TIMESTAMP: types.TIMESTAMP,
    Kind.TEXT: types.VARCHAR,
    Kind.BLOB: types.BLOB,
    Kind.JSON: types.JSON,
}


def reflected(type: Type) -> SQLType:
    if type.kind is Kind.STRUCT:
        return STRUCT((field.name, reflected(field.type)) for field in type.fields)
    if type.kind is Kind.DECIMAL:
        return types.DECIMAL(type.precision, type.scale)
    if type.element is None:
        return (_BY_NAME.get(type.name) or _BY_KIND[type.kind])()
    inner = reflected(type.element)
    if type.kind is Kind.MAP:
        return MAP(inner)
    if isinstance(inner, types.ARRAY):
        return ARRAY(inner.item_type, dimensions=(inner.dimensions or 1) + 1)
    return ARRAY(inner)


class InferredType(types.TypeDecorator):  # type: ignore[type-arg]
    """A column type inferred from a sample.

    Results are returned as read, never cast to the type.
    """

    impl = types.NullType
    cache_ok = True

    def __init__(self, guess: SQLType) -> None:
        self.impl = self.guess = guess  # type: ignore[assignment]

    def result_processor(self, dialect: Any, coltype: Any) -> Any:
        return None

    @property
    def python_type(self) -> type:
        return self.guess.python_type


def guessed(type: Type) -> SQLType:
    guess = reflected(type)
    return InferredType(guess) if type.decoding.unseen and type.is_castable else guess
