"""What one attempt at a query has to know of columns whose values are of several kinds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from sqlglot import exp

from mongosql.catalog.catalog import Catalog
from mongosql.engine.duckdb.database import can_cast
from mongosql.engine.mismatches.handler import reports_of
from mongosql.engine.mismatches.reports import DocumentSource, MismatchReport, declaration
from mongosql.inference import search
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_uses import ColumnUse, uses
from mongosql.pushdown.analysis.parsed_sql import Node
from mongosql.pushdown.analysis.scopes import Name
from mongosql.scan import wire
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.layout import RowLayout
from mongosql.schema import INTEGERS, NUMBERS, BsonType, Steps, Table, Type, aliases, dotted

# The type to suggest for text that is mixed with each of these.
_INTENDED = {
    **dict.fromkeys(NUMBERS, "DOUBLE"),
    BsonType.DATE: "TIMESTAMP",
    BsonType.BOOL: "BOOLEAN",
}


class MixedColumns:
    def __init__(
        self,
        catalog: Catalog,
        cancel_scope: CancelScope,
        tables: Mapping[Name, Table],
        parameters: Mapping[str, Any],
    ) -> None:
        self._catalog = catalog
        self._cancel_scope = cancel_scope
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
            return isinstance(value, str) and type.is_castable and not can_cast(value, type.sql)

        names = [name for name, other in self._tables.items() if other.source == table.source]
        return uses(query, names, steps, self.result_names, is_only_text)

    def known_strays(self) -> Iterator[MismatchReport]:
        """The values of another kind that earlier reads of these tables have met."""
        for table in self._tables.values():
            inferred_schema = self._catalog.inferred_schema(table)
            documents = inferred_schema.strays if inferred_schema else []
            if table.source.start:
                events = ({"fullDocument": RawBSONDocument(document)} for document in documents)
                documents = list(map(bson.encode, events))
            yield from self._reports(table, documents)

    def sought_strays(self) -> Iterator[MismatchReport]:
        """Strings, found on the server, in the columns that the query treats as text."""
        query = self.query
        mentioned = {n.name.lower() for n in query.root.find_all(exp.Identifier)} if query else ()
        for table in self._tables.values():
            for steps, type in (
                table.row.paths() if table.inferred and not table.source.start else ()
            ):
                key = dotted(tuple(filter(None, table.row.keys_of(steps))))
                named = next(filter(None, reversed(steps)), "").lower() in mentioned
                guessed = type.is_castable and BsonType.STRING in type.unseen
                if key and named and guessed and ColumnUse.TEXT in self.uses(table, steps, type):
                    found = search.with_type(self._aside(table), key, BsonType.STRING)
                    yield from self._reports(table, found)

    def _aside(self, table: Table) -> wire.CollectionReader:
        return self._catalog.channel(table.source, self._cancel_scope, aside=True)

    def _reports(self, table: Table, documents: list[bytes]) -> Iterator[MismatchReport]:
        if documents:
            channel = self._aside(table)
            source = DocumentSource(
                channel, [wire.AggregateRequest([], {"maxTimeMS": search.SEARCH_MILLIS})]
            )
            yield from reports_of(table, RowLayout(table.row, table.text_errors), documents, source)

    def ordering_notices(self) -> Iterator[str]:
        return self._mixed({ColumnUse.ORDERED}, "is ordered as text")

    def hint(self) -> str:
        """For an error that may come of a column which is text because it is mixed."""
        return next(
            self._mixed(set(ColumnUse) - {ColumnUse.RETURNED, ColumnUse.TEXT}, "is text"), ""
        )

    def _mixed(self, wanted: set[ColumnUse], effect: str) -> Iterator[str]:
        """A sentence for each column of several kinds that the query uses in such a way."""
        for table in self._tables.values():
            inferred_schema = self._catalog.inferred_schema(table)
            for steps, type in table.row.mixed if inferred_schema and self.query else ():
                if inferred_schema and wanted & self.uses(table, steps, type):
                    keys = table.row.keys_of(steps)
                    intended = next(name for tag, name in _INTENDED.items() if tag in type.holds)
                    cure = declaration(table, steps, "cast", intended if len(steps) == 1 else "...")
                    kinds = _described(type, inferred_schema.example(keys, self._aside(table)))
                    yield (
                        f'In {table.source}, the field "{".".join(filter(None, keys))}" holds'
                        f" {kinds}, so it {effect}; cast it, or {cure}."
                    )


def _described(type: Type, rarest: tuple[str, str] | None) -> str:
    names = aliases(type.holds - {BsonType.LONG} if type.holds >= INTEGERS else type.holds)
    example = " (such as the {} in the document with _id {})".format(*rarest) if rarest else ""
    return f"values of the types {', '.join(names)}{example}"
