"""The tables that a connection has just resolved, which it may use again without a round trip.

A command on such a table names the collection's UUID, so the server refuses it if the collection
has been dropped or replaced. Another process's change to a mapping or a validator shows once the
entry has expired.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.metadata import MetadataCache
from mongosql.catalog.names import ResolvedName
from mongosql.schema import Table
from mongosql.sql.names import Name

TRUSTED_SECONDS = 0.1


@dataclass
class RecentTable:
    """A name's table, with what it was made from."""

    resolved: ResolvedName
    table: Table
    schema: InferredSchema | None
    generation: object  # `MetadataCache.generation`, from before the name was resolved.
    until: float
    resolved_at: float = 0

    @property
    def is_unchanged(self) -> bool:
        """Whether nothing in this process has changed the table, and its schema has not expired."""
        schema = self.schema
        return self.generation is MetadataCache.generation and not (
            schema and (schema.row is not self.table.inferred or schema.expires < time.monotonic())
        )

    @property
    def is_trusted(self) -> bool:
        return time.monotonic() < self.until and self.is_unchanged


class Handover(NamedTuple):
    """What a closed connection had learned, none of it before the server's `last_write`."""

    key: object  # Its options, its policy and its database.
    last_write: object
    tables: dict[Name, RecentTable]
    plans: object
