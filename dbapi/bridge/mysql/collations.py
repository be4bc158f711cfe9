"""Collations that ignore case. Every column of a collection compares by bytes."""

from contextvars import ContextVar
from dataclasses import replace

from mongosql.dbapi.bridge.mysql.conversions import to_text
from mongosql.dbapi.bridge.mysql.values import STRINGS, Kind, Value, like

IGNORES_CASE = "COLLATE NOCASE"

connection_collation: ContextVar[str] = ContextVar("mongosql_collation")


def collate(value: Value, collation: str) -> Value:
    text = to_text(value)
    name = collation.lower()
    if name.endswith("_ci"):
        text = like(text, f"@0 {IGNORES_CASE}{'' if '_as_' in name else '.NOACCENT'}", text)
        text = replace(text, is_constant=False)  # As a literal it would lose the collation.
    return replace(text, is_coercible=False)


def collated(*values: Value) -> list[Value]:
    """Texts that are compared with each other have the connection's collation, unless one of them
    has its own."""
    collation = connection_collation.get()
    if collation.endswith("_ci") and all(v.is_coercible for v in values if v.kind in STRINGS):
        return [collate(v, collation) if v.kind is Kind.TEXT else v for v in values]
    return list(values)
