"""The names that an expression can see: the columns of its query's tables, and select aliases."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mongosql.dbapi.bridge.columns import ColumnOrigin
from mongosql.dbapi.bridge.mysql.values import Value
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.sql.text import fold, quote


class NamedValue(NamedTuple):
    """A column of a table or of a query's result."""

    name: str
    value: Value
    origin: ColumnOrigin | None = None


@dataclass
class Source:
    """One table in FROM."""

    alias: str
    columns: list[NamedValue] | None  # None if only DuckDB knows them.
    key: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.by_name = {column.name.lower(): column for column in self.columns or ()}

    @classmethod
    def of_query(cls, alias: str, columns: list[NamedValue] | None) -> "Source":
        """A derived table. It passes on the types of the query's columns, and nothing else."""

        def referring(column: NamedValue) -> NamedValue:
            kind, scale = column.value.kind, column.value.scale
            value = Value(f"{quote(alias)}.{quote(column.name)}", kind, scale, scale)
            value = replace(value, is_column=True, is_coercible=column.value.is_coercible)
            return NamedValue(
                column.name, value, column.origin and column.origin._replace(alias=alias)
            )

        return cls(alias, columns and list(map(referring, columns)))


@dataclass
class Scope:
    """One SELECT, UPDATE or DELETE, as far as it has been translated."""

    outer: "Scope | None" = None
    ctes: dict[str, list[NamedValue] | None] = field(default_factory=dict)  # By folded name.
    sources: list[Source] = field(default_factory=list)
    # The columns of `*`. Each pair that USING has joined is one of them.
    star: list[NamedValue] = field(default_factory=list)
    aliases: dict[str, Value] = field(default_factory=dict)  # Set after the select list.
    prefers_aliases: bool = False  # As in HAVING, outside an aggregate.
    grouped: set[str] = field(default_factory=set)  # The SQL of the keys of GROUP BY.
    has_group_by: bool = False
    has_aggregates: bool = False
    aggregate_depth: int = 0
    outside_aggregates: list[Value] = field(default_factory=list)  # The columns used there.
    variables: dict[str, Value] = field(default_factory=dict)  # Those that it has assigned.

    def outwards(self) -> Iterator["Scope"]:
        yield self
        yield from self.outer.outwards() if self.outer else ()

    def source(self, alias: str) -> Source | None:
        return next((each for each in self.sources if fold(each.alias) == fold(alias)), None)

    def find(self, table: str, name: str) -> NamedValue | None:
        """None leaves the name to the driver, which finds a rare field or says what is wrong."""
        for scope in self.outwards():
            if table and (source := scope.source(table)):
                found = source.by_name.get(name.lower())
            elif table or not (found := scope._unqualified(name)):  # noqa: SLF001
                continue
            if found and found.value.is_column and not scope.aggregate_depth:
                scope.outside_aggregates.append(found.value)
            return found
        return None

    def _unqualified(self, name: str) -> NamedValue | None:
        columns = [column for column in self.star if column.name.lower() == name.lower()]
        aliased = self.aliases.get(name.lower())
        if aliased is not None:
            is_key = any(column.value.sql in self.grouped for column in columns)
            if len(columns) != 1 or (self.prefers_aliases and not (self.aggregate_depth or is_key)):
                # The select item must stay whole, since GROUP BY may have it as a key.
                return NamedValue(
                    name, aliased if aliased.is_column else replace(aliased, origin=None)
                )
        if len(columns) > 1:
            raise MysqlError(ErrorCode.AMBIGUOUS, f"Column '{name}' is ambiguous.")
        return columns[0] if columns else None
