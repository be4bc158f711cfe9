"""What one attempt at a query has to know of columns whose values are of several kinds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from sqlglot import exp

from mongosql.catalog.catalog import Catalog
from mongosql.engine.duck import can_cast
from mongosql.engine.misfit_reports import DocumentSource, MisfitReport, declaration
from mongosql.engine.misfits import reports_of
from mongosql.inference import search
from mongosql.pushdown.query import Query
from mongosql.pushdown.scopes import Name
from mongosql.pushdown.text import Node
from mongosql.pushdown.uses import Use, uses
from mongosql.scan import wire
from mongosql.scan.control import Control
from mongosql.scan.layout import Layout
from mongosql.schema import INTEGERS, NUMBERS, Steps, Table, Tag, Type, aliases, dotted

# The type to suggest for text that is mixed with each of these.
_INTENDED = {**dict.fromkeys(NUMBERS, "DOUBLE"), Tag.DATE: "TIMESTAMP", Tag.BOOL: "BOOLEAN"}


class MixedColumns:
    def __init__(
        self,
        catalog: Catalog,
        control: Control,
        tables: Mapping[Name, Table],
        parameters: Mapping[str, Any],
    ) -> None:
        self._catalog = catalog
        self._control = control
        self._tables = tables
        self._parameters = parameters
        self.query: Query | None = None
        self.result_names: Sequence[str] = ()

    def uses(self, table: Table, steps: Steps, type: Type) -> set[Use]:
        if (query := self.query) is None:
            return {Use.COMPUTED}

        def is_only_text(node: Node) -> bool:
            name = query.text.parameter(node)
            value = self._parameters[name] if name else node.is_string and node.name
            return isinstance(value, str) and type.is_castable and not can_cast(value, type.sql)

        names = [name for name, other in self._tables.items() if other.place == table.place]
        return uses(query, names, steps, self.result_names, is_only_text)

    def known_strays(self) -> Iterator[MisfitReport]:
        """The values of another kind that earlier reads of these tables have met."""
        for table in self._tables.values():
            learned = self._catalog.learned(table)
            documents = learned.strays if learned else []
            if table.place.start:
                events = ({"fullDocument": RawBSONDocument(document)} for document in documents)
                documents = list(map(bson.encode, events))
            yield from self._reports(table, documents)

    def sought_strays(self) -> Iterator[MisfitReport]:
        """Strings, found on the server, in the columns that the query treats as text."""
        query = self.query
        mentioned = {n.name.lower() for n in query.root.find_all(exp.Identifier)} if query else ()
        for table in self._tables.values():
            for steps, type in (
                table.row.paths() if table.inferred and not table.place.start else ()
            ):
                key = dotted(tuple(filter(None, table.row.keys_of(steps))))
                named = next(filter(None, reversed(steps)), "").lower() in mentioned
                guessed = type.is_castable and Tag.STRING in type.unseen
                if key and named and guessed and Use.TEXT in self.uses(table, steps, type):
                    found = search.with_type(self._aside(table), key, Tag.STRING)
                    yield from self._reports(table, found)

    def _aside(self, table: Table) -> wire.Channel:
        return self._catalog.channel(table.place, self._control, aside=True)

    def _reports(self, table: Table, documents: list[bytes]) -> Iterator[MisfitReport]:
        if documents:
            channel = self._aside(table)
            source = DocumentSource(
                channel, [wire.Request([], {"maxTimeMS": search.SEARCH_MILLIS})]
            )
            yield from reports_of(table, Layout(table.row, table.text_errors), documents, source)

    def ordering_notices(self) -> Iterator[str]:
        return self._mixed({Use.ORDERED}, "is ordered as text")

    def hint(self) -> str:
        """For an error that may come of a column which is text because it is mixed."""
        return next(self._mixed(set(Use) - {Use.RETURNED, Use.TEXT}, "is text"), "")

    def _mixed(self, wanted: set[Use], effect: str) -> Iterator[str]:
        """A sentence for each column of several kinds that the query uses in such a way."""
        for table in self._tables.values():
            learned = self._catalog.learned(table)
            for steps, type in table.row.mixed if learned and self.query else ():
                if learned and wanted & self.uses(table, steps, type):
                    keys = table.row.keys_of(steps)
                    intended = next(name for tag, name in _INTENDED.items() if tag in type.holds)
                    cure = declaration(table, steps, "cast", intended if len(steps) == 1 else "...")
                    kinds = _described(type, learned.example(keys, self._aside(table)))
                    yield (
                        f'In {table.place}, the field "{".".join(filter(None, keys))}" holds'
                        f" {kinds}, so it {effect}; cast it, or {cure}."
                    )


def _described(type: Type, rarest: tuple[str, str] | None) -> str:
    names = aliases(type.holds - {Tag.LONG} if type.holds >= INTEGERS else type.holds)
    example = " (such as the {} in the document with _id {})".format(*rarest) if rarest else ""
    return f"values of the types {', '.join(names)}{example}"
