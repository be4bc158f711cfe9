"""A write to a temporary table, as a query whose rows DuckDB then writes.

The query is like any other: it can use collections, views and macros, and it keeps stored values.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, Frame, StoredColumn, StoredTable
from mongosql.engine.execute.query import bind
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.schema import Field
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.literals import literal_value
from mongosql.sql.merge_syntax import MergeStatement, with_source_row
from mongosql.sql.names import ROW_ID, STORED, TARGET, Name
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import ConflictClause, WriteStatement, path_sql, subscripts
from mongosql.writes.dml.merge_source import MergeSource, raise_if_any
from mongosql.writes.dml.returning import returned_rows
from mongosql.writes.dml.stored_columns import (
    StoredArray,
    decoding_type,
    excluded_frame,
    stored_values,
    with_arrays,
)
from mongosql.writes.lineage.traced_query import TracedResult, run_traced, trace
from mongosql.writes.temporary.parts import Part, type_of_part, with_parts

ROWS = "__rows"
_serial = itertools.count()


class Step(NamedTuple):
    """A statement that DuckDB runs on some rows, which it knows as ROWS."""

    sql: str
    rows: Frame
    merge_action: str = ""


def kept_values(
    context: StatementContext, traced: TracedResult, positions: Sequence[int]
) -> dict[int, StoredArray]:
    """The stored values that a temporary table keeps for those of the columns that have any."""
    context.session.temporary_tables.decrypted_fields |= traced.decrypted_fields
    return stored_values(context, traced, positions)


def hidden_name() -> str:
    return f"{STORED}_value_{next(_serial)}"


class TableChange:
    """One write to a temporary table, for one set of parameters."""

    def __init__(
        self, context: StatementContext, table: StoredTable, write: WriteStatement
    ) -> None:
        self._context = context
        self._tables = context.session.temporary_tables
        self._table = table
        self._write = write
        described = self._tables.columns(table)
        self._names = {fold(str(name)): str(name) for name, *_ in described}
        self._types = {str(name): str(type) for name, type, *_ in described}
        self._defaults = {str(row[0]): row[4] or "NULL" for row in described}
        self._changed_ids: set[int] = set()

    def run(self) -> Result:
        write = self._write
        if self._context.opening == "INSERT":
            return self._apply(self._insertions(write, {}))
        return self._apply([self._change(write, {})])

    def merge(self, statement: MergeStatement) -> Result:
        statement, frames = MergeSource(self._context, statement).read(self._context)
        steps: list[Step] = []
        # A row that several clauses select is deleted, if one of them deletes it.
        for clause, write in sorted(statement.acting(), key=lambda each: each[0].action):
            if clause.takes_source_row:
                names: list[Name] = [(name,) for name in self._tables.writable(self._table)]
                write = with_source_row(clause, write, clause.columns if clause.by_name else names)
            if clause.action == "ERROR":
                raise_if_any(self._context, clause, write, self._given(frames))
                continue
            is_new = clause.action == "INSERT"
            own = self._insertions(write, frames) if is_new else [self._change(write, frames)]
            steps += [step._replace(merge_action=clause.action) for step in own]
        return self._apply(sorted(steps, key=lambda step: step.merge_action == "INSERT"))

    def _apply(self, steps: Sequence[Step]) -> Result:
        """Runs the steps in one transaction."""
        write = self._write
        visible = self._tables.frame(self._table).columns
        total = Result(rowcount=0)
        with self._context.duckdb_scope() as scope:
            scope.cursor.execute("BEGIN")
            for sql, frame, action in steps:
                scope.define((ROWS,), frame)
                if write.returning:
                    written = as_materialized(scope, f"{sql} RETURNING {visible}", {})
                    result = returned_rows(
                        self._context, write, written.frame(list(self._types)), action
                    )
                else:
                    result = Result(rowcount=scope.execute(sql, {}).fetchall()[0][0])
                total = total.followed_by(result)
            self._context.session.check_rows(total.held_rows)
            scope.cursor.execute("COMMIT")
        return total

    def _change(self, write: WriteStatement, frames: dict[str, Frame]) -> Step:
        if write.assignments:
            return self._update(write, write.after_target(), frames)
        rows = self._selected(write.select([], write.after_target()), frames).rows
        ids = Frame(pa.table({"id": rows.table[ROW_ID]}))
        return Step(f"DELETE FROM {self._table.sql} WHERE rowid IN (FROM {ROWS})", ids)

    def _given(self, frames: dict[str, Frame]) -> dict[str, Frame]:
        return {TARGET: self._tables.frame(self._table), **frames}

    def _column(self, name: Sequence[str]) -> str:
        text = ".".join(name)
        if fold(text) not in self._names:
            raise ProgrammingError(f'"{self._table.name}" has no column "{text}".')
        return self._names[fold(text)]

    def _value(self, column: str, sql: str) -> str:
        if sql.upper() == "DEFAULT":
            sql = self._defaults[column]
        elif literal_value(sql) is None and not sql.removeprefix("$").isdigit():
            return f"({sql})"  # A cast would make it a new value.
        return f"CAST({sql} AS {self._types[column]})"

    def _selected(self, query: str, frames: dict[str, Frame]) -> TracedResult:
        """The query's rows, each followed by the id of its row in the table."""
        if "rowid" in self._names:
            raise NotSupportedError(
                'The column "rowid" hides the id by which this statement finds rows; rename it.'
            )
        given = self._given(frames)
        bound = bind(self._context, query, given)
        traced = run_traced(self._context, bound, given, [Field(ROW_ID, (), schema.STORED)])
        ids = traced.rows.table[ROW_ID].to_pylist()
        if self._changed_ids:  # An earlier clause of a MERGE has taken those rows.
            is_free = pa.array([id not in self._changed_ids for id in ids], pa.bool_())
            traced.rows = traced.rows._replace(table=traced.rows.table.filter(is_free))
        self._changed_ids.update(ids)
        return traced

    def _split(self, name: Name) -> Name:
        """The name with its first parts as one column, which may have dots in its own name."""
        for end in range(len(name), 0, -1):
            if not subscripts(name[:end]) and fold(".".join(name[:end])) in self._names:
                return (self._column(name[:end]), *name[end:])
        if len(name) > 1 and fold(name[0]) == fold(self._write.alias) and not subscripts(name[:2]):
            return self._split(name[1:])
        return (self._column(name[:1]),)

    def _update(self, write: WriteStatement, rest: str, frames: dict[str, Frame]) -> Step:
        assignments = [(self._split(name), sql) for name, sql in write.assignments]
        whole = [(name[0], sql) for name, sql in assignments if len(name) == 1]
        in_parts = list(dict.fromkeys(name[0] for name, _ in assignments if len(name) > 1))
        columns = [*(column for column, _ in whole), *in_parts]
        values = [self._value(column, sql) for column, sql in whole]
        values += [path_sql((write.alias, column)) for column in in_parts]
        parts = []
        for name, sql in assignments:
            if len(name) > 1:
                type = type_of_part(parse_type(self._types[name[0]]), name)
                parts.append(Part(name, type, len(values)))
                value = "NULL" if sql.upper() == "DEFAULT" else f"({sql})"
                values += [value, *parts[-1].lookups(write.alias)]
        for column, count in Counter(columns).items():
            if count > 1:
                raise ProgrammingError(f'The column "{column}" is given twice.')
        traced = self._selected(write.select(values, rest), frames)
        arrays = self._stored(columns, traced)
        types = traced.result_schema.types
        uncast = [part.at for part in parts if types[part.at] == part.type]
        stored = kept_values(self._context, traced, uncast)
        for at, column in enumerate(in_parts, len(whole)):
            own = [part for part in parts if part.name[0] == column]
            old = {at: arrays[column]} if column in arrays else {}
            new, array = with_parts(self._context, traced.rows, at, own, stored | old)
            table = traced.rows.table.set_column(at, column, new.table[0])
            traced.rows = traced.rows._replace(table=table)
            if array:
                arrays[column] = array
        sources, frame = self._sources(columns, traced, arrays)
        listed = ", ".join(f"{name} = {ROWS}.{source}" for name, source in sources.items())
        same_row = f"{TARGET}.rowid = {ROWS}.{STORED}_{len(values)}"
        sql = f"UPDATE {self._table.sql} AS {TARGET} SET {listed} FROM {ROWS} WHERE {same_row}"
        return Step(sql, frame)

    def _stored(self, columns: Sequence[str], traced: TracedResult) -> dict[str, StoredArray]:
        """A value that is cast to its column's type is a new value."""
        types = traced.result_schema.types
        alike = [at for at, name in enumerate(columns) if str(types[at]) == self._types[name]]
        return {columns[at]: a for at, a in kept_values(self._context, traced, alike).items()}

    def _sources(
        self, columns: Sequence[str], traced: TracedResult, arrays: dict[str, StoredArray]
    ) -> tuple[dict[str, str], Frame]:
        """The rows to write, and which of their columns each column of the table gets."""
        self._make_room(arrays)
        names = [f"{STORED}_{at}" for at in range(len(traced.result_schema.names))]
        rows = traced.rows.select(range(len(names)))
        sources = dict(zip(map(quote, columns), names, strict=False))
        hidden = {}
        for (column,), stored in self._tables.frame(self._table).stored.items():
            if column in columns:
                nulls = pa.nulls(len(rows.table), pa.binary())
                hidden[stored.name] = arrays[column].values if column in arrays else nulls
                sources[stored.name] = stored.name
        return sources, with_arrays(rows.frame(names), hidden)

    def _make_room(self, arrays: dict[str, StoredArray]) -> None:
        """Gives each of these columns a hidden one for its stored values."""
        stored = dict(self._tables.frame(self._table).stored)
        for column, (_, type) in arrays.items():
            if known := stored.get((column,)):
                stored[column,] = known._replace(type=decoding_type(type, [type, known.type]))
                continue
            stored[column,] = StoredColumn(hidden_name(), type)
            with self._context.session.duck.cursor() as cursor:
                cursor.execute(f"ALTER TABLE {self._table.sql} ADD {stored[column,].name} BLOB")
        self._tables.register(self._table, stored)

    def _insertions(self, write: WriteStatement, frames: dict[str, Frame]) -> list[Step]:
        columns, traced = self._new_rows(write, frames)
        arrays = self._stored(columns, traced)
        conflict = self._write.conflict
        updates = []
        clause = ""
        if conflict:
            key = f"({', '.join(map(quote, conflict.columns))})" if conflict.columns else ""
            clause = "" if conflict.replaces else f"ON CONFLICT {key} DO NOTHING"
            if conflict.assignments:
                updates.append(self._on_conflict(conflict, columns, traced, arrays))
        sources, frame = self._sources(columns, traced, arrays)
        verb = "INSERT OR REPLACE" if conflict and conflict.replaces else "INSERT"
        if verb == "INSERT":  # A default that DuckDB fills in would read the clock anew.
            omitted = (name for name in self._tables.writable(self._table) if name not in columns)
            sources |= {quote(name): self._defaults[name] for name in omitted}
        query = f"SELECT {', '.join(sources.values())} FROM {ROWS} WHERE true"
        sql = f"{verb} INTO {self._table.sql} ({', '.join(sources)}) {query} {clause}"
        return [Step(sql, frame), *updates]

    def _new_rows(
        self, write: WriteStatement, frames: dict[str, Frame]
    ) -> tuple[list[str], TracedResult]:
        named = list(map(self._column, write.columns or ()))
        columns = named or self._tables.writable(self._table)
        rows = write.rows if write.columns != [] else [["DEFAULT"] * len(columns)]
        query = write.source
        if rows:
            _check_count(columns, *map(len, rows))
            listed = [", ".join(map(self._value, columns, row)) for row in rows]
            values = f"VALUES ({'), ('.join(listed)})" if rows[1:] else f"SELECT {listed[0]}"
            query = f"{write.ctes}{values} {write.rows_from}"
        traced = trace(self._context, query, self._given(frames))
        if write.by_name and not rows:
            columns = [self._column([name]) for name in traced.result_schema.names]
        _check_count(columns, len(traced.result_schema.names))
        return columns, traced

    def _on_conflict(
        self,
        conflict: ConflictClause,
        columns: list[str],
        traced: TracedResult,
        arrays: dict[str, StoredArray],
    ) -> Step:
        """DO UPDATE, as an update of the rows that have the key of a new row."""
        keys = [conflict.columns] if conflict.columns else self._tables.keys(self._table)
        if len(keys) != 1:
            raise ProgrammingError("DO UPDATE needs one key of the table, as in ON CONFLICT (id).")
        types = traced.result_schema.types
        values = self._defaults | {name: f"c{at}::{types[at]}" for at, name in enumerate(columns)}
        members = {name: f"CAST({sql} AS {self._types[name]})" for name, sql in values.items()}
        frame = excluded_frame(traced.rows.table.columns[: len(columns)], members, arrays)
        names = [quote(name) for name in keys[0]]
        alias = quote(self._write.alias)
        on = " AND ".join(f"{alias}.{name} = excluded.{name}" for name in names)
        first = f"PARTITION BY {', '.join(f'excluded.{name}' for name in names)} ORDER BY __row"
        rest = f"JOIN __new ON {on} WHERE {conflict.where or 'TRUE'}"
        rest += f" QUALIFY row_number() OVER ({first}) = 1"
        update = replace(self._write, assignments=conflict.assignments)
        return self._update(update, rest, {"__new": frame})


def _check_count(columns: Sequence[str], *counts: int) -> None:
    for count in set(counts) - {len(columns)}:
        raise ProgrammingError(f"There are {count} values for {len(columns)} columns.")


def as_materialized(
    scope: DuckDBScope, sql: str, parameters: Mapping[str, Any]
) -> MaterializedResult:
    rows = scope.relation(sql, parameters)
    return MaterializedResult(ResultSchema(rows.columns, rows.types), rows.to_arrow_table())
