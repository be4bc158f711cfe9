"""The column types of a SQL database for DuckDB's, and the casts that produce their values."""

from typing import Any, NamedTuple

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

_MYSQL_KEY = sa.String(512, collation="utf8mb4_bin")
INDEXED_TEXT = sa.Text().with_variant(_MYSQL_KEY, "mysql")

# DuckDB writes NaN and Infinity bare, which JSON does not allow, so they become strings. The NaN
# that is appended and cut off again keeps a last match from starting inside a string.
_UP_TO_NAN = r"""((?:"(?:[^"\\]|\\.)*"|[^"])*?)(NaN|-?Infinity)"""
_VALID_JSON = (
    "if(NOT regexp_matches(to_json({}), 'NaN|Infinity'), to_json({})::TEXT,"
    rf""" left(regexp_replace(to_json({{}}) || 'NaN', '{_UP_TO_NAN}', '\1"\2"', 'g'), -5))"""
)


class _RawJSONB(sa.types.UserDefinedType):  # type: ignore[type-arg]
    """A jsonb column that takes text unparsed, so that decimals keep their digits."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSONB"


class ColumnType(NamedTuple):
    """A SQLAlchemy type, and the SQL around `{}` with which DuckDB makes a value for it."""

    type: Any
    template: str = "{}"

    def cast(self, sql: str) -> str:
        return self.template.replace("{}", sql)

    @property
    def is_json(self) -> bool:
        return self.template == _VALID_JSON


_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
_TIMES = ("timestamp", "timestamp_s", "timestamp_ms", "timestamp with time zone")
_HUGE = ColumnType(sa.Numeric(38, 0).with_variant(sa.BigInteger(), "sqlite"))
_TYPES = {
    **dict.fromkeys(_INTEGERS, ColumnType(sa.BigInteger())),
    **dict.fromkeys(["hugeint", "ubigint"], _HUGE),
    **dict.fromkeys(["float", "double"], ColumnType(sa.Float(53))),
    **dict.fromkeys(_TIMES, ColumnType(sa.DateTime(), "{}::TIMESTAMP")),
    "boolean": ColumnType(sa.Boolean()),
    "date": ColumnType(sa.Date()),
    "blob": ColumnType(sa.LargeBinary()),
}


def column_type(type: DuckDBPyType, is_key: bool = False) -> ColumnType:
    if type.id == "decimal":
        precision, scale = (int(str(number)) for _, number in type.children)
        return ColumnType(sa.Numeric(precision, scale))
    if type.id in ("list", "array", "struct", "map") or str(type) == "JSON":
        text = sa.Text().with_variant(_RawJSONB(), "postgresql")
        return ColumnType(text.with_variant(_MYSQL_KEY, "mysql") if is_key else text, _VALID_JSON)
    return _TYPES.get(type.id) or ColumnType(INDEXED_TEXT if is_key else sa.Text(), "{}::VARCHAR")
