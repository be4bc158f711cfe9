"""What a target stores about each synced table: its query, its key, and the source's schemas."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mongosql import errors
from mongosql.schema import Table
from mongosql.schema_format import check_version, decode_table, encode_table
from mongosql.sharing import released_formats
from mongosql.sql.names import Name

FORMAT = 3
RESTART = "run the sync with --restart (restart=True) to load the table afresh"


class SourceVersion(NamedTuple):
    """What a table name stood for when its rows were loaded."""

    identity: str  # The collection's UUID, if the login may know it.
    mapping: str = ""  # The SQL of the mapping that shapes its rows. Earlier formats lack it.


@dataclass(frozen=True)
class SyncDefinition:
    """What a later run needs to know to tell whether anything has changed."""

    sql: str
    key: tuple[str, ...]
    tables: Mapping[Name, Table]  # A child table has none, since its parent has them.
    versions: Mapping[Name, SourceVersion]  # Of each of these tables.
    columns: Mapping[str, str]  # The SQL type of each.
    collection: str = ""  # Set if the table is kept for a collection, and not for a user's query.
    is_flat: bool = False
    array: Name = ()  # For a child table, the members that lead to its array.

    def encode(self) -> str:
        tables = [[name, encode_table(t), *self.versions[name]] for name, t in self.tables.items()]
        stored = {"sql": self.sql, "key": self.key, "tables": tables, "columns": self.columns}
        origin = {"collection": self.collection, "flat": self.is_flat, "array": self.array}
        return json.dumps({"format": FORMAT, **stored, **origin})

    @classmethod
    def decode(cls, text: str) -> "SyncDefinition":
        stored = json.loads(text)
        check_version("The sync's state", stored["format"], FORMAT)
        released = functools.partial(released_formats.decode_table, may_grow=True)
        as_table = released if stored["format"] == 1 else decode_table
        return cls(
            stored["sql"],
            tuple(stored["key"]) if stored["format"] >= 3 else (stored["key"],),
            {tuple(name): as_table(table) for name, table, *_ in stored["tables"]},
            {tuple(name): SourceVersion(*version) for name, _, *version in stored["tables"]},
            stored["columns"],
            stored.get("collection", ""),
            stored.get("flat", False),
            tuple(stored.get("array", ())),
        )


def changed(how: str) -> errors.DataError:
    return errors.DataError(f"The schema has changed: {how}; {RESTART}.")


def of_another_query(table: str) -> errors.ProgrammingError:
    return errors.ProgrammingError(
        f'The table "{table}" is the copy of another query or key; {RESTART}.'
    )
