"""The table that a statement writes to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bson import Binary
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from mongosql import schema
from mongosql.catalog.keys import TableIndex, primary_key, table_indexes
from mongosql.catalog.names import ResolvedName
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.inference import search
from mongosql.inference.mapping import READERS, DeclaredColumn
from mongosql.inference.shape import Shape
from mongosql.kinds import ValueKind, has_mixed, type_of_kind
from mongosql.lazy import cached_property
from mongosql.scan.client.refusals import is_unauthorized
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Field, Kind, Origin, Table, column_path, dotted
from mongosql.sql.names import Name
from mongosql.sql.text import fold, literal
from mongosql.sql.write_syntax import Subscript, path_sql, subscripts
from mongosql.writes.encoding.documents import Path
from mongosql.writes.encoding.element_paths import Step, Steps
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.ownership import OwnershipRule


class WriteTarget:
    """The table's collection, its current schema, and the columns to write."""

    def __init__(
        self,
        context: StatementContext,
        name: Name,
        resolved: ResolvedName | None = None,
        is_explained: bool = False,
    ) -> None:
        if not is_explained:
            context.require_writing()
        self.is_explained = is_explained  # The statement is only being explained.
        if not resolved and len(name) == 1 and fold(name[0]) in context.session.frames:
            if context.session.temporary_tables.get(name[0]):
                raise NotSupportedError(
                    f'"{name[0]}" is a temporary table, and this needs a collection.'
                )
            raise NotSupportedError(f'"{name[0]}" is a registered frame, which cannot be changed.')
        self._context = context
        self._is_copy = resolved is not None
        self.name = ".".join(name)
        self.resolved: ResolvedName = resolved or context.catalog.require(name)
        self.source = self.resolved.source
        self.server = context.catalog.server(self.source)
        if self.resolved.is_derived:
            raise NotSupportedError(
                f'"{self.name}" is a view, a pipeline or a change stream, which cannot be changed.'
            )
        self.collection = self.server.client[self.source.database][self.source.collection]
        self._table: Table | None = None
        self._version = 0
        self.races: Counter[str] = Counter()  # How often an upsert has lost each key to a writer.
        mapping = self.resolved.mapping
        columns = mapping.columns if mapping else ()
        self._declared = {fold(c.field.name): c for c in columns if not c.is_inferred}

    @cached_property
    def raw_collection(self) -> Collection[Any]:
        return self.collection.with_options(DEFAULT_RAW_BSON_OPTIONS)

    @cached_property
    def owner(self) -> OwnershipRule | None:
        rule = self.source.ownership
        return (
            OwnershipRule(rule.field, self._context.catalog.principal(self.source))
            if rule
            else None
        )

    def table(self) -> Table:
        """With its schema as it is now."""
        catalog = self._context.catalog
        if self._table is None or self._version != catalog.version:
            self._table = catalog.table_at(self.resolved, self._context.cancel_scope)
            self._version = catalog.version
            vars(self).pop("shape", None)
        return self._table

    def readable(self) -> Table:
        """As the statement's expressions see it."""
        return self.owner.with_columns(self.table()) if self.owner else self.table()

    def has_values(self, column: TargetColumn) -> bool:
        """Whether some document has a value other than null there."""
        key = dotted(column.path)
        request = wire.AggregateRequest(
            [{"$match": {key: {"$ne": None}} if key else {}}, {"$limit": 1}]
        )
        return bool(list(self.reader().documents(request)))

    def reader(self, aside: bool = True) -> wire.CollectionReader:
        """See `Catalog.open_reader`."""
        return self._context.catalog.open_reader(self.source, self._context.cancel_scope, aside)

    def notice_documents(self) -> None:
        """Drops the cached schema of a collection that was empty."""
        if self.blank:
            self._table = None

    @property
    def blank(self) -> bool:
        """Whether it has neither documents nor a schema, so that any column may be written."""
        inferred_schema = self._context.catalog.inferred_schema(self.table())
        return bool(inferred_schema and inferred_schema.blank)

    @cached_property
    def shape(self) -> Shape:
        """A mapping does not say which BSON types lie behind its columns."""
        plain = replace(self.resolved, source=replace(self.source, flatten=frozenset()))
        try:
            return self._context.catalog.learn(plain, self._context.cancel_scope).shape
        except OperationFailure as failure:
            if not is_unauthorized(failure):
                raise
            return Shape()

    @property
    def key(self) -> list[Field]:
        return primary_key(self.resolved, self.table().row)

    @cached_property
    def indexes(self) -> list[TableIndex]:
        return table_indexes(self.server, self.resolved, self.table().row)

    def columns(self) -> list[TargetColumn]:
        return [self.column((field.name,)) for field in self.table().row.fields]

    def column(self, names: Sequence[str]) -> TargetColumn:
        if subscripts(tuple(names)):
            return self._element(tuple(names))
        table, text = self.table(), ".".join(names)
        found = column_path(table.row, names) or column_path(table.row, [text])
        if self.source.ownership and (column := self._ownership_column(text, found and found[0])):
            return column
        if found is None and self.blank:
            found = (
                tuple(text.split(".") if self.source.flatten else names),
                schema.VARCHAR.holding(()),
            )
        if found is None and self._finds(names[-1], nested=len(names) > 1):
            return self.column(names)
        if found is None:
            ending = suggestion(text, (field.name for field in table.row.fields))
            ending = "; ALTER TABLE ADD COLUMN makes one." if ending == "." else ending
            raise ProgrammingError(f'"{self.name}" has no column "{text}"{ending}')
        path, type = found
        field = table.row.field(text)
        # What was declared of a column holds for its members too.
        declared = self._declared.get(fold(text)) or self._declared.get(fold(names[0]))
        declared = declared if field or not declared else DeclaredColumn(declared.field)
        shape = self.shape.at(path)
        if path == ("_id",) and self.blank:  # Such ids were most likely ObjectIds when exported.
            shape = Shape({BsonType.OBJECT_ID, BsonType.STRING})
        name, legacy = field.name if field else text, self.server.legacy_uuids
        binaries = self._binaries if type.kind is Kind.BLOB or not type.decoding.holds else None
        return TargetColumn(name, path, type, shape, declared, self._is_copy, legacy, binaries)

    def _element(self, name: Name) -> TargetColumn:
        """The target of an assignment with subscripts."""
        first = next(at for at, part in enumerate(name) if isinstance(part, Subscript))
        top = self.table().row.field(name[0])
        if top and has_mixed(top.type):  # `column` knows no members of a field of several kinds.
            first = 1
        column = self.column(name[:first])
        for at, part in enumerate(name[first:], first):
            if not (inner := _step_into(column, part)):
                if not (isinstance(part, Subscript) or column.declared) and self._finds(part):
                    return self._element(name)
                lacking = "elements" if isinstance(part, Subscript) else f'member "{part}"'
                raise ProgrammingError(f'"{path_sql(name[:at], str)}" has no {lacking}.')
            column = inner
        binaries = self._binaries if column.type.kind is Kind.BLOB else None
        declared = column.declared and DeclaredColumn(column.declared.field)
        return replace(column, name=path_sql(name, str), declared=declared, binaries=binaries)

    def _finds(self, key: str, nested: bool = True) -> bool:
        """Looks for a field that the sample has missed, and widens the schema with it."""
        table = self.table()
        if table.origin is not Origin.SAMPLE:
            return False
        documents = search.with_field(self.reader(), table.row, key, nested=nested)
        return bool(self._context.catalog.widen(table, documents))

    @cached_property
    def _binaries(self) -> dict[bytes, Binary]:
        values = (value for parameters in self._context.sets for value in parameters.values())
        return {bytes(value): value for value in values if isinstance(value, Binary)}

    def _ownership_column(self, name: str, path: Path | None) -> TargetColumn | None:
        """The owner and the readers can be written even if no document or column has them."""
        assert self.owner
        unmapped = {fold(key): (key,) for key in (self.owner.field, READERS)}
        path = path or unmapped.get(fold(name)) or tuple(name.split("."))
        if (type := self.owner.type_at(path)) is None:
            return None
        name = column.name if (column := self.table().row.field(name)) else name
        default = literal(self.owner.principal) if path == (self.owner.field,) else None
        return TargetColumn(
            name, path, type, Shape(), DeclaredColumn(Field(name, path, type), default=default)
        )

    def distinct(self, columns: list[TargetColumn]) -> list[TargetColumn]:
        counts = Counter(fold(column.name) for column in columns)
        if twice := [column.name for column in columns if counts[fold(column.name)] > 1]:
            raise ProgrammingError(f'The column "{twice[0]}" is given twice.')
        return columns


def _step_into(column: TargetColumn, part: str) -> TargetColumn | None:
    """An element or a member of the column, or None if its type has no such part."""
    type = column.type
    shape = column.shape
    document = type_of_kind(type, ValueKind.DOCUMENT) or type
    items = type_of_kind(type, ValueKind.ARRAY) or type
    steps: Steps
    if not isinstance(part, Subscript):
        if field := document.field(part):
            steps = field.path
            type = field.type
            shape = shape.at(field.path)
        elif document.kind is Kind.MAP and document.element:
            steps = (part,)
            type = document.element
            shape = shape.at([part])
        else:
            return None
    elif field := next((f for f in document.fields if list(map(literal, f.path)) == [part]), None):
        steps, type, shape = (Step.KEY,), field.type, shape.at(field.path)  # As in `a['b']`.
    elif items.kind is Kind.LIST and items.element:
        step = Step.POSITION if column.declared else Step.POSITION_OR_SELF
        steps = (step,)
        type = items.element
        shape = shape.items or Shape()
    elif document.kind is Kind.MAP and document.element:
        steps = (Step.KEY,)
        type = document.element
        shape = shape.values or shape.others or Shape()
    elif column.declared:
        return None
    else:  # The sample may have missed its arrays.
        steps = (Step.POSITION,)
        type = schema.VARCHAR.holding(())
        shape = Shape()
    return replace(column, type=type, shape=shape, steps=column.steps + steps)
