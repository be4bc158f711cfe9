"""BSON values as the text of a VARCHAR column and as Extended JSON."""

import base64
import json
import math
import uuid
from datetime import datetime, timedelta

from mongosql.scan import elements as bson
from mongosql.schema import INTEGERS, Tag

MAX_DEPTH = 200
EPOCH = datetime(1970, 1, 1)
YEAR_1 = -62_135_596_800_000
YEAR_10000 = 253_402_300_800_000
_CONSTANTS = {
    Tag.NULL: "null",
    Tag.UNDEFINED: '{"$undefined":true}',
    Tag.MIN_KEY: '{"$minKey":1}',
    Tag.MAX_KEY: '{"$maxKey":1}',
}
_CANONICAL = {
    Tag.INT: '{"$numberInt":"%s"}',
    Tag.LONG: '{"$numberLong":"%s"}',
    Tag.DOUBLE: '{"$numberDouble":"%s"}',
    Tag.DATE: '{"$date":{"$numberLong":"%s"}}',
}


def as_text(tag: Tag, value: bytes, errors: str = "strict") -> str:
    match tag:
        case Tag.STRING | Tag.SYMBOL:
            return bson.string(value, errors)
        case Tag.OBJECT_ID:
            return value.hex()
        case Tag.UUID:
            return str(uuid.UUID(bytes=value[5:]))
        case Tag.DECIMAL:
            return str(bson.number(tag, value))
        case Tag.DOUBLE:
            return json.dumps(bson.double(value))
        case Tag.DATE if YEAR_1 <= bson.integer(value) < YEAR_10000:
            return str(EPOCH + timedelta(milliseconds=bson.integer(value)))
    return as_json(tag, value)


def as_json(
    tag: Tag, value: bytes, errors: str = "strict", depth: int = 0, canonical: bool = False
) -> str:
    """In the relaxed form, unless `canonical` asks for the one that keeps each number's type."""
    if canonical and tag in _CANONICAL:
        number = as_text(tag, value) if tag is Tag.DOUBLE else str(bson.integer(value))
        return _CANONICAL[tag] % number
    if depth > MAX_DEPTH:
        raise bson.corrupt("it is nested too deeply")
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    if tag in INTEGERS:
        return str(bson.integer(value))
    match tag:
        case Tag.OBJECT:
            members = [
                f"{_quoted(bson.utf8(key, errors))}:"
                + as_json(inner, data, errors, depth + 1, canonical)
                for key, inner, data in bson.elements(value)
            ]
            return "{" + ",".join(members) + "}"
        case Tag.ARRAY:
            items = [
                as_json(inner, data, errors, depth + 1, canonical)
                for _, inner, data in bson.elements(value)
            ]
            return "[" + ",".join(items) + "]"
        case Tag.STRING:
            return _quoted(bson.string(value, errors))
        case Tag.BOOL:
            return json.dumps(bson.boolean(value))
        case Tag.DOUBLE if math.isfinite(bson.double(value)):
            return as_text(tag, value)
        case Tag.CODE_WITH_SCOPE:
            middle = bson.value_end(value, Tag.STRING, 4, len(value))
            code = _quoted(bson.string(value[4:middle], errors))
            scope = as_json(Tag.OBJECT, value[middle:], errors, depth + 1, canonical)
            return f'{{"$code":{code},"$scope":{scope}}}'
    return json.dumps(_wrapped(tag, value, errors), ensure_ascii=False, separators=(",", ":"))


def _wrapped(tag: Tag, value: bytes, errors: str) -> dict[str, object]:
    match tag:
        case Tag.DOUBLE:
            return {"$numberDouble": as_text(tag, value)}
        case Tag.DECIMAL:
            return {"$numberDecimal": as_text(tag, value)}
        case Tag.OBJECT_ID:
            return {"$oid": value.hex()}
        case Tag.SYMBOL:
            return {"$symbol": bson.string(value, errors)}
        case Tag.CODE:
            return {"$code": bson.string(value, errors)}
        case Tag.BINARY | Tag.UUID:
            encoded = base64.b64encode(bson.binary(value)).decode()
            return {"$binary": {"base64": encoded, "subType": f"{value[4]:02x}"}}
        case Tag.REGEX:
            pattern, options, _ = bson.utf8(value, errors).split("\0")
            return {"$regularExpression": {"pattern": pattern, "options": options}}
        case Tag.DB_POINTER:
            target = {"$oid": value[-12:].hex()}
            return {"$dbPointer": {"$ref": bson.string(value[:-12], errors), "$id": target}}
        case Tag.TIMESTAMP:
            seconds, increment = divmod(int.from_bytes(value, "little"), 2**32)
            return {"$timestamp": {"t": seconds, "i": increment}}
    millis = bson.integer(value)
    if not 0 <= millis < YEAR_10000:
        return {"$date": {"$numberLong": str(millis)}}
    moment = EPOCH + timedelta(milliseconds=millis)
    return {"$date": moment.isoformat("T", "milliseconds" if millis % 1000 else "seconds") + "Z"}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
