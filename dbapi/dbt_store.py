"""Writes a dbt model to a collection, without harm to collections that dbt has not made."""

from dataclasses import dataclass, replace

from mongosql.catalog.names import ResolvedName
from mongosql.dbapi.connection import Connection, session_of
from mongosql.engine.interface import Result, StatementContext, translated
from mongosql.errors import DataError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn, check_names
from mongosql.schema import VARCHAR, BsonType, Field, TableSource
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.ddl.definitions import TableDefinition
from mongosql.writes.ddl.new_table import check_unreserved, create_table
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.lineage.traced_query import trace
from mongosql.writes.send.ownership import refuse_owned
from mongosql.writes.send.target import WriteTarget

# The title of the `$jsonSchema` of a collection that may be replaced. It is a stored format.
MARK = "A dbt model, written by mongosql (version 1)"


@dataclass(frozen=True)
class ModelOutput:
    """The query for a model's rows, and the settings that say how to store them."""

    collection: str
    query: str
    key: list[str]
    object_ids: list[str]  # The columns whose hex text a new collection stores as ObjectIds.


def store(con: Connection, output: ModelOutput) -> None:
    """With a key, upsert into the collection if it exists. Otherwise create or replace it."""
    session = session_of(con)
    columns = [each.name for each in con.execute(f"{output.query} LIMIT 0").description or ()]
    for name in [*output.key, *output.object_ids]:
        if fold(name) not in map(fold, columns):
            raise ProgrammingError(f'The model for "{output.collection}" has no column "{name}".')
    with translated():
        place = TableSource(session.catalog.names.require_database(), output.collection)
        old = session.catalog.names.locate((place.database, place.collection))
    if output.key:
        _check_key(con, output)
    if old and output.key:
        _upsert(con, f"{quote(place.database)}.{quote(place.collection)}", output, columns)
        return
    if old and old.description.validator.get("$jsonSchema", {}).get("title") != MARK:
        raise ProgrammingError(
            f'The table "{place}" was not created by dbt, so it is not replaced. Name another'
            " collection, give the model a unique_key to upsert its rows, or drop the table."
        )
    session.with_query(output.query, (), lambda context: _replace(context, place, output, old))


def _check_key(con: Connection, output: ModelOutput) -> None:
    """An upsert would drop a row with a repeated key, and add one with a NULL on every run."""
    key = list(map(quote, output.key))
    nulls = " OR ".join(f"{name} IS NULL" for name in key)
    groups = f"SELECT {', '.join(key)} FROM ({output.query}) GROUP BY ALL"
    sql = f"{groups} HAVING count(*) > 1 OR {nulls} LIMIT 1"
    if found := con.cursor(dict).execute(sql).fetchone():
        raise DataError(f'The unique_key for "{output.collection}" is repeated or NULL: {found}.')


def _upsert(con: Connection, table: str, output: ModelOutput, columns: list[str]) -> None:
    kept = {"_id", *map(fold, output.key)}
    changes = [f"{quote(c)} = excluded.{quote(c)}" for c in columns if fold(c) not in kept]
    action = f"UPDATE SET {', '.join(changes)}" if changes else "NOTHING"
    key = ", ".join(map(quote, output.key))
    con.execute(f"INSERT INTO {table} BY NAME ({output.query}) ON CONFLICT ({key}) DO {action}")


def _replace(
    context: StatementContext, place: TableSource, output: ModelOutput, old: ResolvedName | None
) -> Result:
    """As CREATE OR REPLACE TABLE AS, but with ObjectIds, the mark and the old table's indexes."""
    context.require_writing()
    check_unreserved(place.collection)
    indexes = []
    if old:
        refuse_owned(old.source)
        if old.is_derived or fold(old.source.collection) != fold(place.collection):
            raise ProgrammingError(f'"{place}" is a mapping of {old.source}.')
        place = TableSource(old.source.database, old.source.collection)
        indexes = context.catalog.server(place).indexes(place.database, place.collection) or []
    rows, definition = trace(context, output.query), TableDefinition(primary=output.key, title=MARK)
    for name, type in zip(rows.result_schema.names, rows.result_schema.types, strict=True):
        definition.columns.append(DeclaredColumn(Field(name, (name,), storable(type))))
        if fold(name) in map(fold, output.object_ids):
            definition.copied[name] = [VARCHAR.holding({BsonType.OBJECT_ID})]
    check_names(place.collection, (column.field for column in definition.columns))
    definition.finish()

    def fill(target: WriteTarget) -> Result:
        name = (place.collection,)
        return insert_from(context, WriteStatement("", name, name[0]), rows, target)

    indexes = [index for index in indexes if index["name"] != "_id_"]
    creating = replace(context, opening="CREATE TABLE")
    return create_table(creating, place, definition, fill, old, indexes)
