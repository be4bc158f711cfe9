"""The tables that a client sees: collections with dotted columns, and child tables for arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mongosql.catalog.keys import primary_key, table_indexes
from mongosql.catalog.names import ResolvedName
from mongosql.dbapi.bridge.columns import STORED_TEXT, ColumnOrigin, MysqlType, mysql_type, varchar
from mongosql.engine.interface import StatementContext, translated
from mongosql.errors import DatabaseError, OperationalError
from mongosql.inference import relational
from mongosql.inference.declared import result_row
from mongosql.scan.client.refusals import is_failed_pipeline
from mongosql.schema import Kind, Type
from mongosql.sql.definitions import ViewFound
from mongosql.sql.names import NESTED
from mongosql.sql.text import fold, quote

PRIMARY = "PRIMARY"
MAX_KEY = 750  # characters of all the texts in a key, so that MySQL could index it


@dataclass(frozen=True)
class RelationIndex:
    """An index as a client sees it."""

    name: str
    columns: tuple[str, ...]
    unique: bool


@dataclass(frozen=True)
class Relation:
    """A table as a client sees it: a flattened collection, or the child table of an array."""

    database: str
    name: str
    row: Type
    key: tuple[str, ...]
    parent: "Relation | None" = None  # `parent` and `child` are set for an array's table.
    child: relational.ChildTable | None = None
    is_view: bool = False
    indexes: tuple[RelationIndex, ...] = ()  # Includes the primary key.
    query: str = ""  # For a view made by CREATE VIEW: the subquery that flattens its rows.

    @property
    def parent_key(self) -> tuple[str, ...]:
        """The columns by which a child table is joined, under the same names in both."""
        fields = self.row.fields if self.child else ()
        return tuple(f.name for f in fields[: len(self.key)] if f.path)

    @property
    def types(self) -> dict[str, MysqlType]:
        """Any text may be as long as a document, and some clients lose rows if it is declared
        shorter."""
        fields = self.row.fields
        texts = sum(field.name in self.key and field.type.kind is Kind.TEXT for field in fields)
        short = varchar(MAX_KEY // max(texts, 1))
        return {
            field.name: mysql_type(field.type.sql, short if field.name in self.key else STORED_TEXT)
            for field in fields
        }

    @property
    def primary_key(self) -> tuple[str, ...]:
        """The key, unless a part of it can be NULL."""
        return () if self.child and self.child.may_lack_position else self.key

    def origin(self, column: str, alias: str) -> ColumnOrigin:
        return ColumnOrigin(self.database, alias, self.name, column, column in self.key)


class Relations:
    """Lists and finds the relations of one database."""

    def __init__(self, context: StatementContext, database: str) -> None:
        self._context = context
        self._catalog = context.catalog
        self._cancel_scope = context.cancel_scope
        self._database = database

    def __iter__(self) -> Iterator[Relation]:
        """Yield every relation.

        An unreadable table is left out, so a tool can still list the rest.
        """
        names = list(self._catalog.names.table_kinds(self._database))
        taken = set(map(fold, names))
        for name in names:
            try:
                with translated():
                    yield from self._with_children(name, taken)
            except DatabaseError as error:
                if isinstance(error, OperationalError) and not is_failed_pipeline(error.__cause__):
                    raise

    def find(self, name: str, with_indexes: bool = False) -> Relation | None:
        nested = NESTED, self._database, name
        recent = self._catalog.recent(nested)
        try:
            table = recent.table if recent else self._catalog.table(nested, self._cancel_scope)
        except ViewFound:
            return self._view(name)[0]
        if table:
            if with_indexes:
                return self._with_children(name, set())[0]
            resolved = self._catalog.last_resolved(nested)
            assert resolved
            return self._parent(name, resolved, table.row)
        names = list(self._catalog.names.table_kinds(self._database))
        taken = set(map(fold, names))
        parents = [parent for parent in names if fold(name).startswith(f"{fold(parent)}_")]
        relations = (
            relation for parent in parents for relation in self._with_children(parent, taken)
        )
        return next((r for r in relations if fold(r.name) == fold(name)), None)

    def _parent(self, name: str, resolved: ResolvedName, nested: Type) -> Relation:
        row = self._catalog.flat_row(resolved, nested)
        paths = [field.path for field in primary_key(resolved, nested)]
        key = tuple(f.name for path in paths for f in row.fields if f.path[: len(path)] == path)
        is_view = (
            resolved.description.kind == "view" and self._context.session.policy.declared is None
        )
        return Relation(self._database, name, row, key, is_view=is_view)

    def _view(self, name: str) -> tuple[Relation, Type]:
        """The relation of a view that CREATE VIEW has made, and its nested row."""
        parts = self._database, name
        columns = self._context.view_columns(parts)
        nested = result_row(columns.names, columns.types)
        query = relational.flat_query(nested, ".".join(map(quote, parts)))
        return Relation(*parts, relational.flat_row(nested), (), is_view=True, query=query), nested

    def _table(self, name: str) -> tuple[Relation, Type]:
        """The relation of a table, with its indexes, and its nested row."""
        catalog = self._catalog
        resolved = catalog.require((self._database, name))
        nested = catalog.table_at(resolved, self._cancel_scope, nested=True).row
        parent = self._parent(name, resolved, nested)
        indexes = [
            RelationIndex(index.name, tuple(part.name for part in index.keys), index.unique)
            for index in table_indexes(catalog.server(resolved.source), resolved, parent.row)
            if all(part.column for part in index.keys)
        ]
        others = [index for index in indexes if index.columns != parent.key]
        return replace(parent, indexes=(*_primary(parent.key), *others)), nested

    def _with_children(self, name: str, taken: set[str]) -> list[Relation]:
        """A table and its child tables. The children's names are added to `taken`."""
        try:
            parent, nested = self._table(name)
        except ViewFound:
            parent, nested = self._view(name)
        relations = [parent]
        for child in relational.children(nested):
            free = relational.table_name(name, child.names, taken)
            taken.add(fold(free))
            key = tuple(field.name for field in child.row.fields[: child.keys])
            indexes = (
                (RelationIndex("position", key, True),)
                if child.may_lack_position
                else _primary(key)
            )
            table = replace(parent, name=free, row=child.row, key=key, indexes=indexes)
            relations.append(replace(table, parent=parent, child=child))
        return relations


def _primary(key: tuple[str, ...]) -> tuple[RelationIndex, ...]:
    return (RelationIndex(PRIMARY, key, True),) if key else ()
