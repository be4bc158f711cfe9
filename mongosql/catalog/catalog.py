"""The tables of one connection, and the channels to their documents."""

from collections.abc import Iterable
from dataclasses import replace

from mongosql import schema
from mongosql.catalog import owners, unions
from mongosql.catalog.names import NESTED, Located, Name, Names
from mongosql.catalog.schemas import Learned
from mongosql.catalog.server import Server
from mongosql.catalog.transaction import Transaction
from mongosql.errors import ProgrammingError
from mongosql.inference import events
from mongosql.inference.declared import with_declared, with_inferred_types
from mongosql.inference.mapping import ParseType, parse_pipeline
from mongosql.inference.relational import flat_row
from mongosql.inference.sample import sample
from mongosql.inference.shape import Learning
from mongosql.options import Options
from mongosql.scan import reference, wire
from mongosql.scan.control import Control
from mongosql.scan.layout import Layout
from mongosql.schema import Origin, Place, Table

LEAST_SAMPLE = 20  # from each collection that a pattern matches


class Catalog:
    def __init__(self, server: Server, options: Options, parse_type: ParseType) -> None:
        self.names = Names(server, parse_type, options._served)
        self.transaction = Transaction(server, options.autocommit)
        self._options = options
        self._learned: dict[Place, Learned] = {}
        self.version = 0  # Counts the widenings of this connection's schemas.

    def server(self, place: Place) -> Server:
        return self.names.server(place.server)

    def channel(self, place: Place, control: Control, aside: bool = False) -> wire.Channel:
        """A read `aside` from the query, such as a sample, enters a transaction only if it must."""
        collection = wire.raw_collection(
            self.server(place).client, place.database, place.collection
        )
        outside = place.server or (aside and not self.transaction.has_written(place))
        return wire.Channel(
            collection,
            control,
            {},
            self.prefix(place),
            None if outside else self.transaction.shared,
        )

    def prefix(self, place: Place) -> list[wire.Stage]:
        """The stages that every read of it starts with."""
        stages: list[wire.Stage] = [*parse_pipeline(place.pipeline)] if place.pipeline else []
        if place.ownership and place.hidden:
            stages.insert(
                0, {"$match": owners.visible(place.ownership.field, self.principal(place))}
            )
        return stages

    def principal(self, place: Place) -> str:
        if name := self._options.principal or self.names.servers[""].user:
            return name
        raise ProgrammingError(
            f"The documents of {place} have owners; connect with principal=, or as a MongoDB user."
        )

    def require(self, name: Name) -> Located:
        return self.names.locate(name) or self.names.missing(name)

    def table(self, name: Name, control: Control) -> Table | None:
        nested = self.names.served is not None and name[0] == NESTED and len(name) > 1
        located = self.names.locate(name[nested:])
        return self.table_at(located, control, nested) if located else None

    def table_at(self, located: Located, control: Control, nested: bool = False) -> Table:
        infers = located.mapping is None or located.mapping.needs_sample
        return self._table(located, self.learn(located, control) if infers else None, nested)

    def exact_table(self, located: Located, control: Control) -> Table:
        """As ANALYZE would leave it. The connection's own schema stays as it is."""
        if located.mapping and not located.mapping.needs_sample:
            return self._table(located, None)
        learned = self._infer(located, control, 0)
        learned.analyze(self.channel(located.place, control, aside=True), Learning.EXACT)
        return self._table(located, learned)

    def _table(self, located: Located, learned: Learned | None, nested: bool = False) -> Table:
        mapping, description, place = located.mapping, located.description, located.place
        on_mismatch = (mapping.options if mapping else {}).get("onMismatch")
        casts = on_mismatch == "cast"
        if casts or on_mismatch is None:  # What cannot be cast is left to the connection's option.
            on_mismatch = self._options.on_mismatch
        declared = schema.struct(column.field for column in (mapping.columns if mapping else ()))
        declared = declared.with_legacy_uuids(self.server(place).legacy_uuids)
        row = declared.casting() if casts else declared
        if learned and place.start:
            whole = place.collection == events.WHOLE_DATABASE
            row = with_declared(
                events.event_row(None if learned.blank else learned.row, whole), row
            )
        elif learned and mapping and not mapping.infers:
            paths = {column.field.path for column in mapping.columns if column.is_inferred}
            row = with_inferred_types(row, learned.row, paths)
        elif learned:
            row = with_declared(learned.row, row)
        if self.names.served is not None and not nested:
            row = flat_row(row)
        return Table(
            place,
            row,
            learned.origin if learned else Origin.MAPPING,
            located.stored,
            description.collated and not place.start,
            on_mismatch == "null",
            learned.row if learned else None,
            casts=casts,
            text_errors=self.server(place).text_errors,
            identity=str(description.identity or ""),
        )

    def learn(self, located: Located, control: Control) -> Learned:
        place, description = located.place, located.description
        learned = self._learned.get(place)
        # It does not expire during a statement, which would lose what that has added to it.
        if not learned or learned.expires < control.started or learned.description != description:
            learned = self._learned[place] = self._infer(located, control, self._options.schema_ttl)
        return learned

    def _infer(self, located: Located, control: Control, lifetime: float) -> Learned:
        place, documents = located.place, self._sample(located, control)
        legacy = self.server(place).legacy_uuids
        return Learned(place, located.description, documents, lifetime, legacy)

    def _sample(self, located: Located, control: Control) -> list[bytes]:
        size, place = self._options.sample_size, located.place
        if place.start:
            whole = place.collection == events.WHOLE_DATABASE
            return [] if whole else sample(self.channel(place, control, aside=True), size, True)
        if not located.members:
            channel = self.channel(located.place, control, aside=True)
            return sample(channel, size, located.stored)
        documents, size = [], max(size // len(located.members), LEAST_SAMPLE)
        for member in located.members:
            place = replace(located.place, collection=member.name, pipeline="")
            found = sample(self.channel(place, control, True), size, member.kind == "collection")
            documents += [unions.labelled(document, place, located.source) for document in found]
        return documents

    def learned(self, table: Table) -> Learned | None:
        """None if the columns were mapped by hand."""
        return self._learned.get(table.place) if table.inferred else None

    def widen(self, table: Table, documents: Iterable[bytes]) -> bool:
        """Whether the table's schema is now another."""
        learned = self.learned(table)
        if learned:
            before = learned.row
            learned.widen(events.documents_in(documents) if table.place.start else documents)
            self.version += learned.row != before
        return learned is not None and learned.row != table.inferred

    def fits(self, table: Table, document: bytes) -> bool:
        """Whether the document fits the table's schema as that is now."""
        learned = self.learned(table)
        documents = events.documents_in([document]) if table.place.start else [document]
        layout = Layout(learned.row, table.text_errors) if learned else None
        return bool(layout and not any(reference.read(layout, d)[1].misfits for d in documents))

    def forget(self, place: Place) -> None:
        """After a change to the collection, or to what names mean."""
        plain = Place(place.database, place.collection, place.server)
        for known in list(self._learned):
            if Place(known.database, known.collection, known.server) == plain:
                del self._learned[known]
        Server.forget()

    def disconnect(self, name: str) -> None:
        """Close a data connection, if there is one of that name."""
        if server := self.names.servers.pop(name, None):
            server.close()
        for place in [place for place in self._learned if place.server == name]:
            self.forget(place)
        Server.forget()
