"""The statements that this package adds to a session, by their first words."""

from mongosql.engine.statements.dispatch import Handler, create_openings
from mongosql.writes import untyped
from mongosql.writes.ddl import alter_table, indexes, mappings, show_create, tables, views
from mongosql.writes.dml import copy_statement, explain, merge, update_delete
from mongosql.writes.temporary import statements as temporary_tables
from mongosql.writes.temporary.statements import unless_temporary


def _creating(*kinds: str) -> list[str]:
    lives = ("", "TEMPORARY ", "TEMP ")
    return create_openings(*(f"{life}{kind}" for kind in kinds for life in lives))


CREATE_MAPPING = _creating("MAPPING")

HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["INSERT", "SINK"], unless_temporary(untyped.insert)),
    **dict.fromkeys(["UPDATE", "DELETE", "TRUNCATE"], unless_temporary(update_delete.change)),
    "MERGE": unless_temporary(merge.merge),
    **dict.fromkeys(["EXPLAIN INSERT", "EXPLAIN SINK"], explain.explain_insert),
    **dict.fromkeys(
        ["EXPLAIN UPDATE", "EXPLAIN DELETE", "EXPLAIN TRUNCATE"], explain.explain_change
    ),
    "EXPLAIN MERGE": explain.explain_merge,
    **dict.fromkeys(CREATE_MAPPING, mappings.create),
    **dict.fromkeys(["DROP MAPPING", "DROP TEMPORARY MAPPING"], mappings.drop),
    **dict.fromkeys(create_openings("TABLE"), tables.create),
    **dict.fromkeys(create_openings("TEMPORARY TABLE", "TEMP TABLE"), temporary_tables.create),
    "ALTER TABLE": unless_temporary(alter_table.alter),
    "DROP TABLE": unless_temporary(tables.drop),
    **dict.fromkeys(_creating("VIEW", "MACRO", "FUNCTION"), views.create),
    **dict.fromkeys(["DROP VIEW", "DROP MACRO", "DROP FUNCTION"], views.drop),
    **dict.fromkeys(["CREATE INDEX", "CREATE UNIQUE INDEX"], indexes.create),
    "DROP INDEX": indexes.drop,
    **dict.fromkeys(["SHOW CREATE TABLE", "SHOW CREATE VIEW"], show_create.show_create),
    "COPY": unless_temporary(copy_statement.copy),
}
