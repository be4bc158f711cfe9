"""The table function `profile`: the BSON types at each path of a collection."""

import pyarrow as pa

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.names import Name
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.profile import TypeProfile
from mongosql.inference.shape import TooWide
from mongosql.scan import wire
from mongosql.scan.cancel_scope import CancelScope

_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        *((name, pa.int64()) for name in ("present", "missing", "nulls")),
        ("types", pa.map_(pa.string(), pa.int64())),
        ("examples", pa.map_(pa.string(), pa.string())),
    ]
)


def table(name: Name, catalog: Catalog, cancel_scope: CancelScope) -> pa.Table:
    """`name` is what the call was rewritten to: a prefix, the sample's size or "all", the table."""
    if catalog.names.served is not None:  # It would show the fields that a mapping leaves out.
        raise ProgrammingError("The function profile is not allowed through the bridge.")
    _, size, text = name
    source = catalog.require(tuple(text.split("."))).source
    if source.start:
        raise NotSupportedError(f'"{text}" is a change stream; profile its collection.')
    stages = [{"$sample": {"size": int(size)}}] if size.isdigit() else []
    try:
        profile = TypeProfile(
            catalog.channel(source, cancel_scope).documents(wire.AggregateRequest(stages))
        )
    except TooWide as what:
        raise NotSupportedError(f"The documents of {source} have {what}.") from None
    return pa.Table.from_pylist([row._asdict() for row in profile.rows()], _SCHEMA)
