"""The decoder in plain Python. It defines what the compiled one must return."""

import itertools
from collections.abc import Iterator
from decimal import Context, Decimal
from typing import NamedTuple

import pyarrow as pa

from mongosql.scan import elements as bson
from mongosql.scan.layout import Decoded, Layout, Node, Route
from mongosql.scan.text import as_json, as_text
from mongosql.schema import INTEGERS, MAX_PRECISION, Kind, Tag, Type

MAX_CULPRITS = 200
_EXACT = Context(prec=MAX_PRECISION)


class Misfit(NamedTuple):
    path: tuple[bytes, ...]
    tag: Tag
    expected: Type


def decode(layout: Layout, array: bytes | memoryview) -> Iterator[Decoded]:
    """Decode a BSON array of documents."""
    items = bson.elements(bytes(array))
    while chunk := list(itertools.islice(items, layout.max_rows)):
        rows, count, culprits = [], 0, []
        for _, tag, document in chunk:
            if tag is not Tag.OBJECT:
                raise bson.corrupt("a batch holds something other than documents")
            row, misfits = read(layout.root, document)
            rows.append(row)
            count += len(misfits)
            if misfits:
                culprits.append(document)
        columns = pa.array(rows, pa.struct(layout.schema))
        yield Decoded(pa.RecordBatch.from_struct_array(columns), count, culprits[:MAX_CULPRITS])


def read(root: Node, document: bytes) -> tuple[object, list[Misfit]]:
    """One document as a tuple, and its misfits."""
    misfits: list[Misfit] = []
    return _value(root, Tag.OBJECT, document, (), misfits), misfits


def _value(
    node: Node, tag: Tag, data: bytes, path: tuple[bytes, ...], misfits: list[Misfit]
) -> object:
    type = node.type
    if tag is Tag.NULL or tag in type.skips - type.holds:
        return None
    if tag not in type.holds:
        value: object = None
    elif type.kind is Kind.STRUCT:
        members: list[object] = [None] * len(node.children)
        _follow(node, node.route, data, members, path, misfits)
        value = tuple(members)
    elif type.element:
        entries = [
            (key, _value(node.children[0], inner, item, (*path, key), misfits))
            for key, inner, item in bson.elements(data)
        ]
        if type.kind is Kind.LIST:
            value = [item for _, item in entries]
        else:
            value = [(bson.utf8(key), item) for key, item in entries]
    else:
        value = _scalar(type, tag, data)
    if value is None:
        misfits.append(Misfit(path, tag, type))
    return value


def _follow(
    node: Node,
    route: Route,
    document: bytes,
    members: list[object],
    path: tuple[bytes, ...],
    misfits: list[Misfit],
) -> None:
    pending = dict(route.deeper)  # Of a repeated key the first counts, as in MongoDB's filters.
    for key, tag, data in bson.elements(document):
        step = pending.pop(key, None)
        if step is None:
            continue
        here = (*path, key)
        for index in step.fields:
            members[index] = _value(node.children[index], tag, data, here, misfits)
        if not step.deeper:
            continue
        if tag is Tag.ARRAY and step.refuses_arrays:
            misfits.append(Misfit(here, tag, node.type))
        elif tag in (Tag.OBJECT, Tag.ARRAY):
            _follow(node, step, data, members, here, misfits)


def _scalar(type: Type, tag: Tag, data: bytes) -> object:
    """The value, or None if it is a number that the type cannot hold exactly."""
    match type.kind:
        case Kind.TEXT:
            return as_text(tag, data)
        case Kind.JSON:
            return as_json(tag, data)
        case Kind.BOOLEAN:
            return bson.boolean(data)
        case Kind.TIMESTAMP:
            return bson.integer(data) * 1000
        case Kind.BLOB:
            return bson.binary(data)
        case Kind.DOUBLE:
            return bson.double(data) if tag is Tag.DOUBLE else float(bson.number(tag, data))
        case Kind.INTEGER:
            whole = _whole(tag, data)
            low, high = type.bounds
            return whole if whole is not None and low <= whole <= high else None
    return _scaled(bson.number(tag, data), type.precision, type.scale)


def _whole(tag: Tag, data: bytes) -> int | None:
    if tag in INTEGERS:
        return bson.integer(data)
    if tag is Tag.DOUBLE:
        return int(bson.double(data)) if bson.double(data).is_integer() else None
    exact = _scaled(bson.number(tag, data), MAX_PRECISION, 0)
    return None if exact is None else int(exact)


def _scaled(number: Decimal, precision: int, scale: int) -> Decimal | None:
    if not number.is_finite():
        return None
    before, after = bson.digits(number)
    if after > scale or before > precision - scale:
        return None
    return number.quantize(Decimal(1).scaleb(-scale), context=_EXACT)
