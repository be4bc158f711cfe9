"""SQLAlchemy compilers for DuckDB's SQL and the driver's DDL."""

# mypy: disable-error-code="no-untyped-call"

import functools
from typing import Any

import duckdb
from sqlalchemy import types
from sqlalchemy.dialects import postgresql
from sqlalchemy.sql import compiler, elements

from mongosql.dbapi.sqlalchemy.column_types import STRUCT
from mongosql.errors import warn

_POSTGRESQL: Any = postgresql.dialect.statement_compiler
# Words that start a clause of the driver's own statements.
_DRIVER_KEYWORDS = {
    "external",
    "generated",
    "key",
    "set",
    "values",
    "default",
    "returning",
    "update",
    "delete",
}


@functools.cache
def _keywords() -> set[str]:
    with duckdb.connect() as duck:
        sql = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        return {word for (word,) in duck.execute(sql).fetchall()} | _DRIVER_KEYWORDS


class Preparer(compiler.IdentifierPreparer):
    """Quotes identifiers that are keywords of DuckDB or of the driver."""

    def __init__(self, dialect: Any, **options: Any) -> None:
        super().__init__(dialect, **options)
        self.reserved_words = _keywords()


class StatementCompiler(compiler.SQLCompiler):
    """Renders queries and writes where DuckDB's syntax differs from SQLAlchemy's default."""

    # DuckDB has these from PostgreSQL.
    update_from_clause = _POSTGRESQL.update_from_clause
    delete_extra_from_clause = _POSTGRESQL.delete_extra_from_clause
    returning_clause = _POSTGRESQL.returning_clause
    get_select_precolumns = _POSTGRESQL.get_select_precolumns
    visit_ilike_op_binary = _POSTGRESQL.visit_ilike_op_binary
    visit_slice = _POSTGRESQL.visit_slice
    _on_conflict_target = _POSTGRESQL._on_conflict_target
    visit_on_conflict_do_nothing = _POSTGRESQL.visit_on_conflict_do_nothing
    visit_on_conflict_do_update = _POSTGRESQL.visit_on_conflict_do_update

    def limit_clause(self, select: Any, **kw: Any) -> str:
        parts = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(f" {k} {self.process(v, **kw)}" for k, v in parts.items() if v is not None)

    def visit_empty_set_expr(self, element_types: Any, **kw: Any) -> str:
        return f"SELECT {', '.join('NULL' for _ in element_types or [None])} WHERE FALSE"

    def _call(self, function: str, binary: Any, **kw: Any) -> str:
        return f"{function}({self.process(binary.left, **kw)}, {self.process(binary.right, **kw)})"

    def visit_floordiv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        if all(side.type._type_affinity is types.Integer for side in (binary.left, binary.right)):
            return self._call("divide", binary, **kw)
        return f"floor({self._generate_generic_binary(binary, ' / ', **kw)})"

    def visit_bitwise_xor_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._call("xor", binary, **kw)

    def visit_getitem_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        """A column's parts have no brackets, so that UPDATE can assign to them."""
        container = binary.left
        key = self.process(binary.right, **kw)
        while isinstance(container, elements.Grouping):
            container = container.element
        is_part = getattr(container, "operator", None) is operator
        sql = self.process(container, **kw)
        sql = sql if is_part or isinstance(container, elements.ColumnClause) else f"({sql})"
        return f"{sql}.{key}" if isinstance(binary.left.type, STRUCT) else f"{sql}[{key}]"

    def visit_json_getitem_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        if binary.type._type_affinity is types.JSON:
            return self._call("json_extract", binary, **kw)
        type = self.dialect.type_compiler.process(binary.type)
        return f"CAST({self._call('json_extract_string', binary, **kw)} AS {type})"

    visit_json_path_getitem_op_binary = visit_json_getitem_op_binary

    def _regexp(self, function: str, binary: Any, **kw: Any) -> str:
        # Before 1.4.49 and 2.0.18, the replacement is a modifier and the flags are an expression.
        more = (binary.modifiers.get(name) for name in ("replacement", "flags"))
        operands = (
            self.render_literal_value(operand, types.String())
            if isinstance(operand, str)
            else self.process(operand, **kw)
            for operand in (binary.left, binary.right, *more)
            if operand is not None
        )
        return f"{function}({', '.join(operands)})"

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._regexp("regexp_matches", binary, **kw)

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"NOT {self.visit_regexp_match_op_binary(binary, operator, **kw)}"

    def visit_regexp_replace_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._regexp("regexp_replace", binary, **kw)


class DDLCompiler(compiler.DDLCompiler):
    """Renders DDL for the driver, leaving out the constraints that MongoDB cannot enforce."""

    def get_column_specification(self, column: Any, **kw: Any) -> str:
        text: str = super().get_column_specification(column, **kw)
        is_autoincrement = (
            column is column.table._autoincrement_column and column.server_default is None
        )
        plain = column.default is None or column.default.is_sequence
        return f"{text} GENERATED BY DEFAULT AS IDENTITY" if is_autoincrement and plain else text

    def visit_foreign_key_constraint(self, constraint: Any, **kw: Any) -> Any:
        return None  # The ORM joins by its own metadata.

    def visit_check_constraint(self, constraint: Any, **kw: Any) -> Any:
        warn("MongoDB cannot evaluate SQL, so a CHECK constraint is left out.")

    def visit_column_check_constraint(self, constraint: Any, **kw: Any) -> str:
        self.visit_check_constraint(constraint)
        return ""

    def visit_drop_index(self, drop: Any, **kw: Any) -> str:
        table, name = drop.element.table, self.preparer.format_index(drop.element)
        if table.name != "no_table":  # Alembic's stand-in, if a migration names no table.
            name = f"{name} ON {self.preparer.format_table(table)}"
        elif table.schema:
            name = f"{self.preparer.quote_schema(table.schema)}.{name}"
        return f"DROP INDEX {'IF EXISTS ' if drop.if_exists else ''}{name}"
