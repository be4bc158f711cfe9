"""SQL types, and how the columns of a table lie in BSON documents."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Any

from mongosql.lazy import cached_property
from mongosql.process_cache import bounded_cache
from mongosql.sql.text import fold, quote

MAX_PRECISION = 38
INT64 = (-(2**63), 2**63 - 1)
EXACT_IN_DOUBLE = 2**53  # Up to this size, every integer has a double of its own.
MAX_CACHED_CHARACTERS = 2**18  # of the SQL of the types for which one function keeps its results
MAX_CACHED_PIPELINE = 10_000  # characters

# The way to a type inside another: the names of STRUCT members, and None for a container's element.
Steps = tuple[str | None, ...]


class BsonType(IntEnum):
    """BSON types by their type byte. The last four are ours, and keep the set within 32 bits."""

    DOUBLE = 1
    STRING = 2
    OBJECT = 3
    ARRAY = 4
    BINARY = 5
    UNDEFINED = 6
    OBJECT_ID = 7
    BOOL = 8
    DATE = 9
    NULL = 10
    REGEX = 11
    DB_POINTER = 12
    CODE = 13
    SYMBOL = 14
    CODE_WITH_SCOPE = 15
    INT = 16
    TIMESTAMP = 17
    LONG = 18
    DECIMAL = 19
    UUID = 20  # binary of subtype 4 and 16 bytes
    FAR_DATE = 21  # a date that no TIMESTAMP can hold
    MIN_KEY = 22
    MAX_KEY = 23

    @property
    def alias(self) -> str:
        """The name that `$type` and `$jsonSchema` use."""
        return _ALIASES.get(self) or self.name.lower()


_ALIASES = {
    BsonType.BINARY: "binData",
    BsonType.UUID: "binData",
    BsonType.FAR_DATE: "date",
    BsonType.OBJECT_ID: "objectId",
    BsonType.DB_POINTER: "dbPointer",
    BsonType.CODE: "javascript",
    BsonType.CODE_WITH_SCOPE: "javascriptWithScope",
    BsonType.MIN_KEY: "minKey",
    BsonType.MAX_KEY: "maxKey",
}

INTEGERS = frozenset({BsonType.INT, BsonType.LONG})
NUMBERS = INTEGERS | {BsonType.DOUBLE, BsonType.DECIMAL}
BINARIES = frozenset({BsonType.BINARY, BsonType.UUID})
SCALARS = NUMBERS | {
    BsonType.STRING,
    BsonType.SYMBOL,
    BsonType.OBJECT_ID,
    BsonType.BOOL,
    BsonType.DATE,
    BsonType.UUID,
}
ANYTHING = frozenset(BsonType) - {BsonType.NULL}


def aliases(tags: Iterable[BsonType]) -> list[str]:
    return sorted({tag.alias for tag in tags})


class Kind(IntEnum):
    """How values are decoded. The compiled decoder has the same numbers."""

    BOOLEAN = 0
    INTEGER = 1
    DOUBLE = 2
    DECIMAL = 3
    TIMESTAMP = 4
    TEXT = 5
    BLOB = 6
    JSON = 7
    STRUCT = 8
    LIST = 9
    MAP = 10
    STORED = 11  # The value's tag and its bytes, for the driver's own use.


class Casts(IntEnum):
    """Which strings a column of numbers, times, booleans or UUIDs reads as values of its type."""

    NONE = 0
    SPELLINGS = 1  # Only those that a pushed equality asks for, such as "5" for 5.
    ALL = 2


ZONED = "TIMESTAMP WITH TIME ZONE"
_ARROWS_OWN = {"BOOLEAN", "BIGINT", "DOUBLE", "DECIMAL", "TIMESTAMP", "VARCHAR", "BLOB"}
_ARROWS_OWN |= {"STRUCT", "LIST", "MAP"}


@dataclass(frozen=True)
class Decoding:
    """Which BSON values a column or a member reads, and what it does with the others."""

    holds: frozenset[BsonType]  # The BSON types whose values may fit.
    # Types that are NULL here and no mismatch, such as containers that flattening has spread over
    # other columns. So is an array on the way to the field, if ARRAY is among them.
    skips: frozenset[BsonType] = frozenset()
    # Of an inferred type: the BSON types that the sample did not show, and nothing rules out.
    unseen: frozenset[BsonType] = frozenset()
    # Of an inferred STRUCT: the paths of the documents that may have keys which the sample missed.
    open: frozenset[tuple[str, ...]] = frozenset()
    casts: Casts = Casts.NONE
    nulls: frozenset[BsonType] = frozenset()  # Mismatches of these types are only counted.
    # Of an inferred field with values of several kinds: each kind's type, the commonest first.
    kinds: tuple[Field, ...] = ()
    legacy_uuids: int = 0  # If set, binary of subtype 3 is a UUID in this representation.
    epoch: int = 0  # If set, a time is stored as a number of units of so many milliseconds.
    # Mismatches of these types are errors, even in a table whose other mismatches are NULL.
    refuses: frozenset[BsonType] = frozenset()
    whole_digits: int = 0  # Of an inferred DECIMAL with unusually many digits before the point.
    is_partial: bool = False  # Of the type of a kind: some values that were seen do not fit it.


@dataclass(frozen=True)
class Type:
    """A SQL type. `decoding` says how its values are read from BSON."""

    kind: Kind
    name: str
    decoding: Decoding
    fields: tuple[Field, ...] = ()
    element: Type | None = None
    precision: int = 0
    scale: int = 0
    bounds: tuple[int, int] = INT64
    zone: str = ""  # Of a time: the zone in which its connection shows instants.

    @cached_property
    def sql(self) -> str:
        if self.kind is Kind.STRUCT:
            return f"STRUCT({', '.join(f'{quote(f.name)} {f.type.sql}' for f in self.fields)})"
        if self.element:
            inner = self.element.sql
            return f"{inner}[]" if self.kind is Kind.LIST else f"MAP(VARCHAR, {inner})"
        return f"DECIMAL({self.precision},{self.scale})" if self.precision else self.name

    @cached_property
    def as_decoded(self) -> bool:
        """Whether DuckDB gives the decoder's Arrow values this type without a cast."""
        return all(type.name in _ARROWS_OWN or type.is_instant for type in self.walk())

    @property
    def is_instant(self) -> bool:
        return self.name == ZONED and bool(self.zone)

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {fold(field.name): field for field in self.fields}

    def field(self, name: str) -> Field | None:
        return self._by_name.get(fold(name))

    def holding(self, tags: Iterable[BsonType]) -> Type:
        return self.with_decoding(holds=frozenset(tags))

    def with_decoding(self, **changes: Any) -> Type:
        return replace(self, decoding=replace(self.decoding, **changes))

    def walk(self) -> Iterator[Type]:
        yield self
        for inner in [self.element] if self.element else [f.type for f in self.fields]:
            yield from inner.walk()

    def paths(self, steps: Steps = ()) -> Iterator[tuple[Steps, Type]]:
        """Like `walk`, with the way to each type."""
        yield steps, self
        if self.element:
            yield from self.element.paths((*steps, None))
        for field in self.fields:
            yield from field.type.paths((*steps, field.name))

    def changed(self, change: Callable[[Steps, Type], Type], steps: Steps = ()) -> Type:
        """With `change` applied to every type in it, from the inside out."""
        fields = tuple(
            replace(field, type=field.type.changed(change, (*steps, field.name)))
            for field in self.fields
        )
        element = self.element and self.element.changed(change, (*steps, None))
        type = replace(self, fields=fields, element=element)
        if kinds := self.decoding.kinds:
            changed = (replace(each, type=each.type.changed(change, steps)) for each in kinds)
            type = type.with_decoding(kinds=tuple(changed))
        return change(steps, type)

    def casting(self) -> Type:
        """With every type in it casting all the text that it can."""
        return self.changed(lambda _, t: t.with_decoding(casts=Casts.ALL) if t.is_castable else t)

    def in_zone(self, zone: str, as_instants: bool = True) -> Type:
        """As a connection with a time zone has it. Declared types keep their names."""

        return _in_zone(self, zone, as_instants) if zone else self

    def with_legacy_uuids(self, representation: int) -> Type:
        def reading(steps: Steps, type: Type) -> Type:
            return (
                type.with_decoding(legacy_uuids=representation) if type.kind is Kind.TEXT else type
            )

        return self.changed(reading) if representation else self

    @property
    def is_castable(self) -> bool:
        """Whether its values have a form as text that the decoder can read back."""
        return self.kind <= Kind.TIMESTAMP or self.name == "UUID"

    def __repr__(self) -> str:
        return self.sql

    def __hash__(self) -> int:
        return hash(self.sql)


@dataclass(frozen=True)
class Field:
    """A column or a member of a STRUCT. `path` is the keys that lead to it from its parent.

    A STORED column without keys is the document, with the fields that its scan reads.
    """

    name: str
    path: tuple[str, ...]
    type: Type


# Caches a function whose first argument is a Type.
cached_by_type = bounded_cache(MAX_CACHED_CHARACTERS, lambda type, *_: len(type.sql) + 200)


@cached_by_type
def _in_zone(whole: Type, zone: str, as_instants: bool) -> Type:
    def zoned(steps: Steps, type: Type) -> Type:
        if type.kind is not Kind.TIMESTAMP:
            return type
        return replace(type, name=ZONED if as_instants else type.name, zone=zone)

    return whole.changed(zoned)


BOOLEAN = Type(Kind.BOOLEAN, "BOOLEAN", Decoding(frozenset({BsonType.BOOL})))
BIGINT = Type(Kind.INTEGER, "BIGINT", Decoding(INTEGERS))
DOUBLE = Type(Kind.DOUBLE, "DOUBLE", Decoding(INTEGERS | {BsonType.DOUBLE}))
TIMESTAMP = Type(Kind.TIMESTAMP, "TIMESTAMP", Decoding(frozenset({BsonType.DATE})))
TIMESTAMPTZ = replace(TIMESTAMP, name=ZONED, zone="UTC")
VARCHAR = Type(Kind.TEXT, "VARCHAR", Decoding(frozenset({BsonType.STRING})))
UUID = Type(Kind.TEXT, "UUID", Decoding(frozenset({BsonType.UUID})))
BLOB = Type(Kind.BLOB, "BLOB", Decoding(BINARIES))
JSON = Type(Kind.JSON, "JSON", Decoding(ANYTHING))
STORED = Type(Kind.STORED, "BLOB", Decoding(frozenset(BsonType)))
DOCUMENT = STORED.holding({BsonType.OBJECT})  # A row's document with all of its fields.


def decimal(precision: int, scale: int, holds: Iterable[BsonType] = NUMBERS) -> Type:
    return Type(
        Kind.DECIMAL, "DECIMAL", Decoding(frozenset(holds)), precision=precision, scale=scale
    )


def struct(fields: Iterable[Field]) -> Type:
    return Type(Kind.STRUCT, "STRUCT", Decoding(frozenset({BsonType.OBJECT})), fields=tuple(fields))


def list_of(element: Type) -> Type:
    return Type(Kind.LIST, "LIST", Decoding(frozenset({BsonType.ARRAY})), element=element)


def map_of(element: Type) -> Type:
    return Type(Kind.MAP, "MAP", Decoding(frozenset({BsonType.OBJECT})), element=element)


def is_position(key: str) -> bool:
    """Whether a key of a path can also select an element of an array."""
    return key.isascii() and key.isdigit()


def dotted(path: tuple[str, ...]) -> str | None:
    """The path in MongoDB's dot notation, or None if one of its keys cannot be written in it."""
    if all(key and "." not in key and not key.startswith("$") and is_utf8(key) for key in path):
        return ".".join(path)
    return None


def is_utf8(key: str) -> bool:
    """A key that is not keeps its bytes as surrogates."""
    return key.isascii() or not any("\udc80" <= character <= "\udcff" for character in key)


def column_path(row: Type, names: Iterable[str]) -> tuple[tuple[str, ...], Type] | None:
    """The keys that lead to a column or to a member inside one, and its type."""
    path: tuple[str, ...] = ()
    for name in names:
        if (field := row.field(name)) is None:
            return None
        path, row = path + field.path, field.type
    return path, row


class Origin(Enum):
    """Where a table's schema came from. The member names are stored in jobs and sync state."""

    MAPPING = "mapping"
    VALIDATOR = "$jsonSchema"
    SAMPLE = "sample"
    TABLE = "table"  # It is no collection, and has SQL types of its own.


@dataclass(frozen=True)
class Ownership:
    """The field that names each document's owner, and whether others may not read the document."""

    field: str  # At the top of each document. It names the owner.
    hidden: bool  # Only the owner and the readers see a document.


@dataclass(frozen=True)
class TableSource:
    """Where a table's documents come from."""

    database: str
    collection: str
    server: str = ""  # The name of a data connection, unless it is the connection's own.
    pipeline: str = ""  # Stages that come before any other, in Extended JSON.
    flatten: frozenset[BsonType] = frozenset()  # The containers that are spread into columns.
    ownership: Ownership | None = None
    start: str = ""  # If set, they are the events of a change stream, from this startAt on.
    members: tuple[str, ...] = ()  # The collections that the pipeline joins into one table,
    member_column: str = ""  # and the column that names each document's collection.
    stop: str = ""  # The stopAt of a change stream that ends.

    @property
    def hidden(self) -> bool:
        return bool(self.ownership and self.ownership.hidden)

    def __str__(self) -> str:
        return ".".join(filter(None, [self.server, self.database, self.collection]))


@dataclass(frozen=True)
class Range:
    """The documents from one `_id` up to another. A bound is the BSON of {"at": value}."""

    low: bytes | None
    high: bytes | None
    share: float  # of the collection, roughly


@dataclass(frozen=True)
class Among:
    """The documents with certain values of `_id`."""

    test: bytes  # The BSON of {"$in": values}.
    share: float


@dataclass(frozen=True)
class TableTraits:
    """What the planner and the engine may rely on, whatever kind of table it is."""

    runs_pipelines: bool = False  # MongoDB applies aggregation stages to it.
    has_documents: bool = False  # Its rows are decoded from BSON.
    is_stream: bool = False  # Its rows are change events, which take few kinds of stage.
    is_endless: bool = False  # Its rows keep coming.
    is_native: bool = False  # DuckDB can read it without a scan of ours.
    is_cached: bool = False  # It is a collection that this statement reads from a local copy.


COLLECTION_TRAITS = TableTraits(runs_pipelines=True, has_documents=True)
CACHED_TRAITS = TableTraits(has_documents=True, is_cached=True)


@dataclass(frozen=True)
class Table:
    """A table as SQL sees it. `row` is a STRUCT whose fields are the columns."""

    source: TableSource
    row: Type
    origin: Origin
    # False for a view, a pipeline or a time series, which have no _id index, and where documents
    # are hidden, since counts and samples of the whole collection would tell of them.
    stored: bool = True
    collated: bool = False
    mismatches_are_null: bool = False
    inferred: Type | None = None  # What was known of the documents when `row` was made from it.
    within: Range | Among | None = None  # Set if only a part of the collection is read.
    casts: bool = False  # Text in a column of another type is cast to that type where it can be.
    text_errors: str = "strict"  # What becomes of invalid UTF-8, as in bytes.decode.
    identity: str = ""  # Of its collection, if known. One that takes its name has another.
    traits: TableTraits = COLLECTION_TRAITS
    zone: str = ""  # The connection's time zone, if it has one.
    optional: tuple[Field, ...] = ()  # Columns that it has only in a query that names them.

    def as_named_in(self, sql: str) -> Table:
        """With those of its optional columns that a query's text names."""
        if not self.optional:
            return self
        named = (field for field in self.optional if fold(field.name) in fold(sql))
        return replace(self, row=replace(self.row, fields=(*self.row.fields, *named)), optional=())

    @property
    def has_local_times(self) -> bool:
        """Whether a wall-clock time may differ from the time in UTC."""
        return self.zone not in ("", "UTC")

    @property
    def is_small(self) -> bool:
        """Whether a cache that counts only its entries, such as plans, may hold the table."""
        return len(self.source.pipeline) <= MAX_CACHED_PIPELINE

    @property
    def keeps_collation(self) -> bool:
        """A view's cannot be overridden, and the bounds of a range are in its collection's."""
        return not self.stored or self.within is not None
