"""The one exception that makes a query start again, and the reasons for it."""

from enum import Enum, auto

from mongosql.schema import Table


class ReplanReason(Enum):
    """What went wrong in an attempt, and so what the next one changes."""

    DEFINITIONS_EXPANDED = auto()  # The query uses views or macros. Bind it with their text.
    PIVOT_UNLISTED = auto()  # A PIVOT reads fields of several kinds. Bind it with its values.
    SCHEMA_WIDENED = auto()  # A table's inferred schema has grown. Bind with the new one.
    FIELD_VANISHED = auto()  # No document has a field of the schema. Bind with a new sample.
    KIND_CHANGED = auto()  # A use takes another kind, or NULL for a mismatch. Bind with that.
    # A pushed expression, group or sort failed or met an unsafe value. Do that work in DuckDB.
    PUSHDOWN_FAILED = auto()
    PLAN_UNUSABLE = auto()  # The plan cannot be run. Run the user's own SQL over full scans.
    FEATURE_LACKING = auto()  # The server has refused something. Plan without it.
    BINDING_OUTDATED = auto()  # These parameters fail where earlier ones did not. Bind again.
    TOO_FEW_ROWS = auto()  # A limit below a join has left too few rows. Read more.
    SCAN_LOST = auto()  # A cursor could not be resumed. Read the tables again.
    # A cached copy's irregular row has caused an error, or another table cannot be read at the
    # copies' cluster time. Read all tables from MongoDB.
    CACHE_UNUSABLE = auto()


class Replan(Exception):
    """Raised only before the query has handed out a row. `run_query` catches it."""

    def __init__(self, reason: ReplanReason, table: Table | None = None) -> None:
        super().__init__(reason.name)
        self.reason = reason
        self.table = table  # The one whose schema has grown.
