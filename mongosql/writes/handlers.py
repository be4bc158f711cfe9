"""The statements that this package adds to a session, by their first words."""

from mongosql.engine.dispatch import Handler, create_openings
from mongosql.writes import (
    alter_table,
    copy_statement,
    indexes,
    insert,
    mappings,
    tables,
    update_delete,
)

CREATE_MAPPING = create_openings("MAPPING", "TEMPORARY MAPPING", "TEMP MAPPING")

HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["INSERT", "SINK"], insert.insert),
    **dict.fromkeys(["UPDATE", "DELETE", "TRUNCATE"], update_delete.change),
    **dict.fromkeys(CREATE_MAPPING, mappings.create),
    **dict.fromkeys(["DROP MAPPING", "DROP TEMPORARY MAPPING"], mappings.drop),
    **dict.fromkeys(create_openings("TABLE"), tables.create),
    "ALTER TABLE": alter_table.alter,
    "DROP TABLE": tables.drop,
    **dict.fromkeys(["CREATE INDEX", "CREATE UNIQUE INDEX"], indexes.create),
    "DROP INDEX": indexes.drop,
    "COPY": copy_statement.copy,
}
