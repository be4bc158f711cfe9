"""The checks and fields that an owner column adds to a write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import bson

from mongosql import schema
from mongosql.catalog import owners
from mongosql.errors import IntegrityError, ProgrammingError
from mongosql.inference.mapping import READERS, TRANSACTION
from mongosql.pushdown.statistics import Document
from mongosql.scan.bson import elements
from mongosql.schema import BsonType, Field, Table, TableSource, Type
from mongosql.sql.names import STORED
from mongosql.sql.text import literal, quote
from mongosql.writes.encoding.documents import Path

_OWNER = f"{STORED}_owner"
_READERS = Field(READERS, (READERS,), schema.list_of(schema.VARCHAR))


@dataclass(frozen=True)
class OwnershipRule:
    """Limits a principal's writes to its own documents, and stamps the documents it inserts."""

    field: str
    principal: str

    def only_own(self, filter: Document) -> Document:
        return {"$and": [filter, owners.owned(self.field, self.principal)]}

    def with_columns(self, table: Table) -> Table:
        """Add the columns that `owns` needs, and the readers, which assignments may refer to."""
        readers = [] if table.row.field(READERS) else [_READERS]
        fields = [*table.row.fields, *readers, Field(_OWNER, (self.field,), schema.JSON)]
        return replace(table, row=schema.struct(fields))

    def owns(self, alias: str) -> str:
        """SQL that is true of the principal's rows."""
        value = f"{quote(alias)}.{_OWNER}"
        return f"(json_type({value}) = 'VARCHAR' AND ({value} ->> '$') = {literal(self.principal)})"

    def type_at(self, path: Path) -> Type | None:
        """The fixed type of an ownership field, whatever the schema says. None for other fields."""
        types = {self.field: schema.VARCHAR, TRANSACTION: schema.VARCHAR, READERS: _READERS.type}
        if path[0] in types and len(path) > 1:
            raise ProgrammingError(f'The field "{path[0]}" can only be written whole.')
        return types.get(path[0])

    def check_assignable(self, paths: Sequence[Path]) -> None:
        if (TRANSACTION,) in paths:
            raise ProgrammingError(f'The field "{TRANSACTION}" is set by an insert, and stays.')

    def check_new_owners(self, names: Sequence[str | None]) -> None:
        if not all(names):
            raise IntegrityError("A document must have an owner, so that cannot be NULL or empty.")

    def stamped(self, document: bytes, transaction: str) -> bytes:
        """The document with its owner and its transaction in place of any that it has."""
        encoded = bson.encode({self.field: self.principal, TRANSACTION: transaction})
        owner, stamp = elements.elements(encoded)
        kept = []
        for element in elements.elements(document):
            if element.key not in (owner.key, stamp.key):
                kept.append(element)
            elif element.key == owner.key and element.tag is not BsonType.NULL and element != owner:
                raise IntegrityError(
                    f'A new document belongs to "{self.principal}", who inserts it; leave its owner'
                    " out, and hand it on with UPDATE."
                )
        return elements.as_document([*kept, owner, stamp])


def refuse_owned(source: TableSource) -> None:
    if source.ownership:
        raise ProgrammingError(
            f"The documents of {source} have owners, so it cannot be dropped or altered; first drop"
            " the mapping that has ownerColumn."
        )
