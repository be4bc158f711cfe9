"""A table or a query as a Polars LazyFrame. Each scan of the frame runs one SELECT."""

import contextlib
import functools
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from mongosql.dbapi import frames
from mongosql.dbapi.polars_predicates import PredicateTranslator, without_hints
from mongosql.engine.interface import ResultSchema, RowReader, Session, result_schema_of, translated
from mongosql.errors import DataError, InterfaceError, NotSupportedError, ProgrammingError
from mongosql.sql.duckdb_parser import check_syntax
from mongosql.sql.statements import (
    Parameters,
    Statement,
    add_parameter,
    bind_values,
    split,
    write_after_with,
)
from mongosql.sql.text import quote

# Earlier releases may lose a filter on a source like this one, or fail on DuckDB's filters.
OLDEST_POLARS = (1, 28)

_QUERIES = (
    *("SELECT", "FROM", "WITH", "VALUES", "TABLE", "("),
    *("PIVOT", "UNPIVOT", "SUMMARIZE", "DESCRIBE", "SHOW"),
)
_NOT_A_QUERY = "lazy_frame takes the name of a table or one query, and this text is neither."


def lazy_frame(
    session: Session, lock: threading.Lock, text: str, given: Parameters | None
) -> pl.LazyFrame:
    """`lock` is shared by the frames of one connection, whose scans may start at the same time."""
    if tuple(map(int, pl.__version__.split(".")[:2])) < OLDEST_POLARS:
        raise InterfaceError(f"lazy_frame needs Polars 1.28 or later, not {pl.__version__}.")
    from polars.io.plugins import register_io_source

    with translated():
        statements = split(text, tuple(given) if isinstance(given, Mapping) else ())
        table = _table_name(text, statements)
        if table:
            statements = split(f"FROM {table}")
        elif len(statements) != 1 or not _is_query(statements[0]):
            raise ProgrammingError(_NOT_A_QUERY)
        else:
            check_syntax(statements[0].sql)  # Its errors must quote the user's text alone.
        parameters = bind_values(statements, given)
    try:
        source = FrameSource(session, lock, statements[0], table, parameters)
    except ProgrammingError as error:
        if table and " " in text and str(error).startswith("There is no table"):
            raise ProgrammingError(_NOT_A_QUERY) from None  # Such as DELETE FROM orders.
        raise
    return register_io_source(source.scan, schema=source.empty.schema)


def _is_query(statement: Statement) -> bool:
    return bool(statement.words().sees(*_QUERIES)) and not write_after_with(statement.words())


def _table_name(text: str, statements: Sequence[Statement]) -> str | None:
    """The text as a quoted name, unless it is SQL. A name such as `my-logs` needs no quotes."""
    if len(statements) != 1:
        return None
    words = statements[0].words()
    if words.sees(*_QUERIES) and re.search(r"[\s(]", text.strip()):
        return None
    if not re.search("['\"]", text):
        parts = text.strip().split(".")
        return ".".join(map(quote, parts)) if all(parts) else None
    try:
        parts = words.dotted_name()
    except ProgrammingError:
        return None
    return ".".join(map(quote, parts)) if words.done else None


class FrameSource:
    """The rows behind a lazy frame. Its columns are fixed when it is made."""

    def __init__(
        self,
        session: Session,
        lock: threading.Lock,
        query: Statement,
        table: str | None,
        parameters: Mapping[str, Any],
    ) -> None:
        self._session = session
        self._lock = lock
        self._from = table or f"({query.sql}\n)"
        self._parameters = parameters
        self._database = session.database
        rows = self._describe()
        self._schema: pa.Schema = rows.schema
        self._types = dict(zip(rows.result_schema.names, rows.result_schema.types, strict=True))
        try:
            self.empty = frames.to_polars(rows.table(), rows.result_schema)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise NotSupportedError(
                f"Polars has no type for one of the columns; cast it in the query: {error}"
            ) from error

    def scan(
        self,
        columns: list[str] | None,
        predicate: pl.Expr | None,
        limit: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        """Polars calls this for each scan. The limit counts rows before the predicate."""
        self._session.check_open()
        if self._session.database != self._database:
            raise ProgrammingError(
                f'The lazy frame was made in the database "{self._database}"; USE that one again.'
            )
        names = columns or list(self._types)
        empty = pl.DataFrame([self.empty.get_column(name) for name in names])
        if limit == 0:
            yield empty
            return
        predicate = None if predicate is None else without_hints(predicate)
        with contextlib.closing(self._start(columns, predicate, limit)) as rows:
            if rows.endless:
                raise NotSupportedError("A change stream has no end to collect; add head or LIMIT.")
            self._check_columns(names, rows.result_schema)
            schema = pa.schema(map(self._schema.field, names))
            expected = ResultSchema(names, [self._types[name] for name in names])
            yield empty  # So that a scan without rows has its columns.
            for batch in rows.batches():
                with translated():
                    table = pa.Table.from_batches([batch]).select(names)
                    table = table if table.schema == schema else table.cast(schema)
                frame = frames.to_polars(table, expected)
                _check_sums(frame, empty)
                yield frame if predicate is None else frame.filter(predicate)

    def _start(
        self, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None
    ) -> RowReader:
        parameters = dict(self._parameters)
        sql = f"SELECT {', '.join(map(quote, columns or ())) or '*'} FROM {self._from} AS __frame"
        if limit is not None:
            sql += f" LIMIT {min(limit, 2**62 - 1)}"
        elif predicate is not None and not self._session.duck.has_semantic_settings:
            translator = PredicateTranslator(
                self._types,
                self.empty.schema,
                functools.partial(add_parameter, parameters),
                functools.cache(self._compares_bytes),
            )
            if condition := translator.condition(predicate):
                sql += f" WHERE {condition}"
        try:
            return self._execute(sql, parameters)
        except ProgrammingError:  # The SQL was written for columns that may have changed.
            self._check_columns(columns or list(self._types), self._describe().result_schema)
            raise

    def _compares_bytes(self, text: str) -> bool:
        """Whether SQL compares a text expression as Polars does, wherever its column comes from.

        No type shows a collation, but DuckDB refuses to compare texts that have different ones.
        """
        sql = f"SELECT {text} = '' COLLATE \"binary\" FROM {self._from} AS __frame"
        try:
            with self._lock:
                self._session.inspect(lambda c: result_schema_of(c.using(self._parameters), sql))
        except ProgrammingError:
            return False
        return True

    def _describe(self) -> RowReader:
        return self._execute(f"SELECT * FROM {self._from} AS __frame LIMIT 0", self._parameters)

    def _execute(self, sql: str, parameters: Mapping[str, Any]) -> RowReader:
        with self._lock:
            rows = self._session.rows(self._session.execute(sql, parameters))
        assert rows
        return rows

    def _check_columns(self, names: list[str], found: ResultSchema) -> None:
        """Raises if a column has gone or changed its type, and warns of new fields."""
        types = dict(zip(found.names, found.types, strict=True))
        new = [quote(name) for name in types if name not in self._types]
        for name in names:
            before, now = self._types[name], types.get(name)
            if str(now) == str(before):
                continue
            if now is None or not _has_only_grown(before, now):
                change = "is gone" if now is None else f"now reads as {now}"
                raise DataError(
                    f'The column "{name}" was {before} when the lazy frame was made, and {change}.'
                    " Run ANALYZE on its table, or declare the column in a mapping, and then call"
                    " lazy_frame again."
                )
            new.append(f"members of {quote(name)}")
        if new:
            self._session.warn(
                "The lazy frame leaves out fields that were found after it was made:"
                f" {', '.join(new)}. Call lazy_frame again to get them."
            )


def _has_only_grown(before: Any, now: Any) -> bool:
    """Whether two SQL types differ at most by new members of STRUCTs."""
    if before.id != now.id or before.id not in ("struct", "list", "map"):
        return str(before) == str(now)
    members = dict(now.children)
    return all(
        name in members and _has_only_grown(inner, members[name]) for name, inner in before.children
    )


def _check_sums(frame: pl.DataFrame, empty: pl.DataFrame) -> None:
    """A HUGEINT, such as a sum of integers, is an Int64 in the frame's schema."""
    for name, dtype in empty.schema.items():
        if dtype == pl.Int64 and frame.schema[name] != dtype:
            raise DataError(
                f'A value of "{name}" does not fit 64 bits; cast it to DECIMAL(38, 0) in the query.'
            )


def reads_python_source(frame: object) -> bool:
    """Whether it is a LazyFrame that may be built on one from `lazy_frame`."""
    return isinstance(frame, pl.LazyFrame) and "PYTHON" in frame.explain(optimized=False)
