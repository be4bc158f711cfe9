"""What one attempt at a query has to know of columns whose values are of several kinds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlglot import exp

from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.mismatches.handler import InferenceOf, reports_of
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.mismatches.reports import MismatchReport, declaration
from mongosql.errors import DataError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_uses import ColumnUse, uses
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import (
    INTEGERS,
    NUMBERS,
    SCALARS,
    BsonType,
    Steps,
    Table,
    Type,
    aliases,
    dotted,
)
from mongosql.sql.duckdb_parser import can_cast
from mongosql.sql.lifted_literals import is_lifted
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node

# The type to suggest for text that is mixed with each of these.
_INTENDED = {
    **dict.fromkeys(NUMBERS, "DOUBLE"),
    BsonType.DATE: "TIMESTAMP",
    BsonType.BOOL: "BOOLEAN",
}


class MixedColumns:
    """How the query uses such columns, and the warnings and hints that follow from that."""

    def __init__(
        self, inference_of: InferenceOf, tables: Mapping[Name, Table], parameters: Mapping[str, Any]
    ) -> None:
        self._inference_of = inference_of
        self._tables = tables
        self._parameters = parameters
        self.query: AnalyzedQuery | None = None
        self.result_names: Sequence[str] = ()

    def uses(self, table: Table, steps: Steps, type: Type) -> set[ColumnUse]:
        if (query := self.query) is None:
            return {ColumnUse.COMPUTED}

        def is_only_text(node: Node) -> bool:
            name = query.text.parameter(node)
            value = self._parameters[name] if name else node.is_string and node.name
            values = value if is_lifted(name) and isinstance(value, list) else [value]
            return type.is_castable and any(
                isinstance(item, str) and not can_cast(item, type.sql) for item in values
            )

        names = [name for name, other in self._tables.items() if other.source == table.source]
        return uses(query, names, steps, self.result_names, is_only_text)

    def _inferred(self) -> Iterator[tuple[Table, SchemaInference]]:
        found = ((table, self._inference_of(table)) for table in self._tables.values())
        return ((table, inference) for table, inference in found if inference)

    def known_strays(self) -> Iterator[MismatchReport]:
        """The values of another kind that earlier reads of these tables have met."""
        for table, inference in self._inferred():
            yield from _reports(table, inference, inference.known_strays())

    def sought_strays(self) -> Iterator[MismatchReport]:
        """Strings that a search finds in the columns which the query treats as text."""
        query = self.query
        mentioned = {n.name.lower() for n in query.root.find_all(exp.Identifier)} if query else ()
        for table, inference in self._inferred():
            for steps, type in table.row.paths():
                key = dotted(tuple(filter(None, table.row.keys_of(steps))))
                named = next(filter(None, reversed(steps)), "").lower() in mentioned
                guessed = type.is_castable and BsonType.STRING in type.decoding.unseen
                if key and named and guessed and ColumnUse.TEXT in self.uses(table, steps, type):
                    yield from _reports(table, inference, inference.find_strings(key))

    def ordering_notices(self) -> Iterator[str]:
        return self._mixed({ColumnUse.ORDERED}, "is ordered as text")

    def hint(self) -> str:
        """For an error that may come of a column which is text because it is mixed."""
        return next(
            self._mixed(set(ColumnUse) - {ColumnUse.RETURNED, ColumnUse.TEXT}, "is text"), ""
        )

    def _mixed(self, wanted: set[ColumnUse], effect: str) -> Iterator[str]:
        """A sentence for each column of several kinds that the query uses in such a way."""
        for table, inference in self._inferred() if self.query else ():
            for steps, type in table.row.mixed:
                if wanted & self.uses(table, steps, type):
                    keys = table.row.keys_of(steps)
                    intended = next(
                        name for tag, name in _INTENDED.items() if tag in type.decoding.holds
                    )
                    cure = declaration(table, steps, "cast", intended if len(steps) == 1 else "...")
                    kinds = _described(type, inference.example(keys))
                    cure = cure if cure.startswith("cast") else f"cast it, or {cure}"
                    yield (
                        f'In {table.source}, the field "{".".join(filter(None, keys))}" holds'
                        f" {kinds}, so it {effect}; {cure}."
                    )


def _reports(
    table: Table, inference: SchemaInference, documents: list[bytes]
) -> Iterator[MismatchReport]:
    if documents:
        layout = RowLayout(table.row, table.text_errors)
        yield from reports_of(table, layout, documents, inference.document_source())


def _described(type: Type, rarest: tuple[str, str] | None) -> str:
    holds = type.decoding.holds
    names = aliases(holds - {BsonType.LONG} if holds >= INTEGERS else holds)
    example = " (such as the {} in the document with _id {})".format(*rarest) if rarest else ""
    return f"values of the types {', '.join(names)}{example}"


def retyped_paths(frame: Frame | None) -> list[Steps]:
    """The columns and members that are text only because some value was of another kind."""
    return [
        (*name, *steps)
        for name, stored in (frame.stored if frame else {}).items()
        for steps, type in stored.type.paths()
        if type.name == "VARCHAR" and type.decoding.holds == SCALARS and type.decoding.unseen
    ]


def refuse_ordering(query: AnalyzedQuery, paths: Mapping[Name, list[Steps]]) -> None:
    """Applies the rule for ordering a stray value to a temporary table that holds it as text."""
    for name, found in paths.items():
        for steps in found:
            if ColumnUse.ORDERED in uses(query, [name], steps):
                raise DataError(
                    f'The temporary table holds "{".".join(filter(None, steps))}" as text, since'
                    " it has values of other kinds, and the statement orders the column; cast it."
                )
