"""What the engine may do about a schema that was inferred from a sample."""

from collections.abc import Iterable, Set

from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.bson import reference
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import Table


class SchemaInference:
    """The inferred schema of one table. This base class has no way to search the table."""

    def __init__(self, context: StatementContext, table: Table, schema: InferredSchema) -> None:
        self._context = context
        self._table = table
        self.schema = schema

    @property
    def has_grown(self) -> bool:
        """Whether the schema is now wider than the one that the attempt was bound with."""
        return self.schema.row != self._table.inferred

    def widen(self, documents: Iterable[bytes]) -> None:
        """Take in rows that a scan has found not to fit."""
        self.schema.widen(documents)

    def fits(self, document: bytes) -> bool:
        """Whether a row fits the schema as that is now."""
        layout = RowLayout(self.schema.row, self._table.text_errors)
        return not reference.read(layout, document)[1].mismatches

    def analyze(self) -> None:
        """Widen the schema until every row of the table fits, if the table can be read through."""

    def look_for(self, field: str | None, is_member: bool, mentioned: Set[str]) -> None:
        """Widen the schema by a field that a query names, or by other types of mentioned ones."""
