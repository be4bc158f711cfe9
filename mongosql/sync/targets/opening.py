"""Turns what the user has named as the target into a store, or says why it is none."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.extras import require
from mongosql.sync.targets.duckdb_file import DuckDBTarget
from mongosql.sync.targets.mongodb import MongoTarget
from mongosql.sync.targets.target import SyncTarget

_TARGETS = "a DuckDB file such as shop.duckdb, a SQLAlchemy URL or a MongoDB URI"
_OTHER_FORMATS = {
    *(".parquet", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".ejson", ".bson", ".sql"),
    *(".xlsx", ".xls", ".arrow", ".feather", ".avro", ".orc", ".gz", ".zip", ".zst"),
    *(".sqlite", ".sqlite3"),
}


@contextlib.contextmanager
def open_target(
    context: StatementContext,
    into: str | os.PathLike[str],
    schema: str | None,
    table: str,
    replace_nul: str | None,
) -> Iterator[tuple[SyncTarget, str]]:
    """Yields the target, and the table's name in it. The name may start with that of a schema."""
    with contextlib.closing(_open(context, os.fspath(into), schema, replace_nul)) as target:
        if schema and not target.has_schemas:
            raise errors.NotSupportedError("This kind of target has no schemas.")
        # A copy that already has a name with a dot keeps it.
        if schema or "." not in table or not target.has_schemas or table in target.states():
            yield target, table
            return
    schema, _, name = table.partition(".")
    with open_target(context, into, schema, name, replace_nul) as opened:
        yield opened


def _open(
    context: StatementContext, into: str, schema: str | None, replace_nul: str | None
) -> SyncTarget:
    duck = context.session.duck
    if replace_nul and "\0" in replace_nul:
        raise errors.ProgrammingError("The replacement for NUL cannot have a NUL itself.")
    if into.startswith(("mongodb://", "mongodb+srv://")):
        return MongoTarget(into, context.catalog.names.database, duck)
    if "://" not in into or into.startswith("duckdb:///"):
        return DuckDBTarget(_duckdb_path(into.removeprefix("duckdb:///")), schema, duck)
    require("sqlalchemy", "sqlalchemy")
    from mongosql.sync.targets.postgresql import PostgreSQLTarget
    from mongosql.sync.targets.sql_database import SQLTarget, parse_url
    from mongosql.sync.targets.sqlite import SQLiteTarget

    url = parse_url(into)
    if url.get_backend_name() == "postgresql":
        return PostgreSQLTarget(url, schema, duck, replace_nul)
    if url.get_backend_name() == "sqlite":
        if "uri" not in url.query:
            _file(url.database or "")
        return SQLiteTarget(url, duck)
    return SQLTarget(url, schema, duck)


def _file(name: str) -> Path:
    if name in ("", ":memory:") or "@" in name.partition(":")[2]:
        raise errors.ProgrammingError(f"The target must be {_TARGETS}.")
    path = Path(name).expanduser().absolute()
    if path.is_dir() or name.endswith(("/", os.sep)):
        raise errors.ProgrammingError(f"{name} is a folder; the target must be {_TARGETS}.")
    if not path.parent.is_dir():
        raise errors.ProgrammingError(f"The target's folder {path.parent} does not exist.")
    return path


def _duckdb_path(name: str) -> str:
    path = _file(name)
    if path.suffix.lower() in _OTHER_FORMATS and not _is_duckdb_file(path):
        raise errors.ProgrammingError(
            f"A sync cannot keep a {path.suffix} file current; the target must be {_TARGETS}."
        )
    return str(path)


def _is_duckdb_file(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(12).endswith(b"DUCK")
    return False
