"""The table that a statement writes to."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace

from bson import Binary
from pymongo.errors import OperationFailure

from mongosql import schema
from mongosql.catalog.keys import TableIndex, primary_key, table_indexes
from mongosql.catalog.names import Located, Name
from mongosql.catalog.server import UNAUTHORIZED
from mongosql.engine.call import Call
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.inference import search
from mongosql.inference.mapping import READERS, Declared
from mongosql.inference.shape import Shape
from mongosql.lazy import cached_property
from mongosql.scan import wire
from mongosql.schema import Field, Kind, Origin, Table, Tag, column_path, dotted
from mongosql.sqltext import fold, literal
from mongosql.writes.documents import Path
from mongosql.writes.owning import Owner
from mongosql.writes.slot import Slot


class Target:
    """The table's collection, its current schema, and a slot for each of its columns."""

    def __init__(self, call: Call, name: Name, located: Located | None = None) -> None:
        call.require_writing()
        if not located and len(name) == 1 and fold(name[0]) in call.context.frames:
            raise NotSupportedError(f'"{name[0]}" is a registered frame, which cannot be changed.')
        self._call = call
        self._is_copy = located is not None
        self.name = ".".join(name)
        self.located: Located = located or call.catalog.require(name)
        self.place = self.located.place
        self.server = call.catalog.server(self.place)
        if self.located.description.kind == "view" or self.place.start:
            raise NotSupportedError(
                f'"{self.name}" is a view, a pipeline or a change stream, which cannot be changed.'
            )
        self.collection = self.server.client[self.place.database][self.place.collection]
        self._table: Table | None = None
        self._version = 0
        self.races: Counter[str] = Counter()  # How often an upsert has lost each key to a writer.
        mapping = self.located.mapping
        columns = mapping.columns if mapping else ()
        self._declared = {fold(c.field.name): c for c in columns if not c.is_inferred}

    @cached_property
    def owner(self) -> Owner | None:
        rule = self.place.ownership
        return Owner(rule.field, self._call.catalog.principal(self.place)) if rule else None

    def table(self) -> Table:
        """With its schema as it is now."""
        catalog = self._call.catalog
        if self._table is None or self._version != catalog.version:
            self._table = catalog.table_at(self.located, self._call.control)
            self._version = catalog.version
        return self._table

    def readable(self) -> Table:
        """As the statement's expressions see it."""
        return self.owner.with_columns(self.table()) if self.owner else self.table()

    def confirm_fields(self, names: Set[str]) -> None:
        """Sample again if no document has one of these columns any more, as after a $rename."""
        catalog, table = self._call.catalog, self.table()
        learned = catalog.learned(table)
        if (
            not learned
            or table.origin is not Origin.SAMPLE
            or learned.made > self._call.control.started
        ):
            return
        keys = [
            key
            for steps, _ in learned.row.paths()
            if steps and None not in steps and fold(steps[-1] or "") in names
            if (key := dotted(tuple(filter(None, learned.row.keys_of(steps))))) and key != "_id"
        ]
        channel = catalog.channel(self.place, self._call.control, aside=True)
        if any(search.is_absent(channel, key) for key in keys):
            catalog.forget(self.place)
            self._table = None

    def has_values(self, slot: Slot) -> bool:
        """Whether some document has a value other than null there."""
        channel = self._call.catalog.channel(self.place, self._call.control, aside=True)
        key = dotted(slot.path)
        test = {key: {"$ne": None}} if key else {}
        return bool(list(channel.documents(wire.Request([{"$match": test}, {"$limit": 1}]))))

    def notice_documents(self) -> None:
        """After an insert, which may be the first."""
        if self.blank:
            self._table = None

    @property
    def blank(self) -> bool:
        """Whether it has neither documents nor a schema, so that any column may be written."""
        learned = self._call.catalog.learned(self.table())
        return bool(learned and learned.blank)

    @cached_property
    def shape(self) -> Shape:
        """A mapping does not say which BSON types lie behind its columns."""
        plain = replace(self.located, place=replace(self.place, flatten=frozenset()))
        try:
            return self._call.catalog.learn(plain, self._call.control).shape
        except OperationFailure as failure:
            if failure.code != UNAUTHORIZED:
                raise
            return Shape()

    @property
    def key(self) -> list[Field]:
        return primary_key(self.located, self.table().row)

    @cached_property
    def indexes(self) -> list[TableIndex]:
        return table_indexes(self.server, self.located, self.table().row)

    def slots(self) -> list[Slot]:
        return [self.slot((field.name,)) for field in self.table().row.fields]

    def slot(self, names: Sequence[str]) -> Slot:
        table, text = self.table(), ".".join(names)
        found = column_path(table.row, names) or column_path(table.row, [text])
        if self.place.ownership and (slot := self._ownership_slot(text, found and found[0])):
            return slot
        if found is None and self.blank:
            found = (
                tuple(text.split(".") if self.place.flatten else names),
                schema.VARCHAR.holding(()),
            )
        if found is None and table.origin is Origin.SAMPLE:
            channel = self._call.catalog.channel(self.place, self._call.control, aside=True)
            documents = search.with_field(channel, table.row, names[-1], nested=len(names) > 1)
            if self._call.catalog.widen(table, documents):
                return self.slot(names)
        if found is None:
            ending = suggestion(text, (field.name for field in table.row.fields))
            ending = "; ALTER TABLE ADD COLUMN makes one." if ending == "." else ending
            raise ProgrammingError(f'"{self.name}" has no column "{text}"{ending}')
        path, type = found
        field = table.row.field(text)
        # What was declared of a column holds for its members too.
        declared = self._declared.get(fold(text if field else names[0]))
        declared = declared if field or not declared else Declared(declared.field)
        shape = self.shape.at(path)
        if path == ("_id",) and self.blank:  # Such ids were most likely ObjectIds when exported.
            shape = Shape({Tag.OBJECT_ID, Tag.STRING})
        name, legacy = field.name if field else text, self.server.legacy_uuids
        binaries = self._binaries if type.kind is Kind.BLOB or not type.holds else None
        return Slot(name, path, type, shape, declared, self._is_copy, legacy, binaries)

    @cached_property
    def _binaries(self) -> dict[bytes, Binary]:
        values = (value for parameters in self._call.sets for value in parameters.values())
        return {bytes(value): value for value in values if isinstance(value, Binary)}

    def _ownership_slot(self, name: str, path: Path | None) -> Slot | None:
        """The owner and the readers can be written even if no document or column has them."""
        assert self.owner
        unmapped = {fold(key): (key,) for key in (self.owner.field, READERS)}
        path = path or unmapped.get(fold(name)) or tuple(name.split("."))
        if (type := self.owner.type_at(path)) is None:
            return None
        name = column.name if (column := self.table().row.field(name)) else name
        default = literal(self.owner.principal) if path == (self.owner.field,) else None
        return Slot(name, path, type, Shape(), Declared(Field(name, path, type), default=default))

    def distinct(self, slots: list[Slot]) -> list[Slot]:
        counts = Counter(fold(slot.name) for slot in slots)
        if twice := [slot.name for slot in slots if counts[fold(slot.name)] > 1]:
            raise ProgrammingError(f'The column "{twice[0]}" is given twice.')
        return slots
