"""BSON values as the text of a VARCHAR column and as Extended JSON."""

import base64
import json
import math
import uuid
from datetime import datetime, timedelta

from mongosql.scan.bson import elements as bson
from mongosql.schema import INTEGERS, BsonType

MAX_DEPTH = 200
EPOCH = datetime(1970, 1, 1)
YEAR_1 = -62_135_596_800_000
YEAR_10000 = 253_402_300_800_000
_CONSTANTS = {
    BsonType.NULL: "null",
    BsonType.UNDEFINED: '{"$undefined":true}',
    BsonType.MIN_KEY: '{"$minKey":1}',
    BsonType.MAX_KEY: '{"$maxKey":1}',
}
_CANONICAL = {
    BsonType.INT: '{"$numberInt":"%s"}',
    BsonType.LONG: '{"$numberLong":"%s"}',
    BsonType.DOUBLE: '{"$numberDouble":"%s"}',
    BsonType.DATE: '{"$date":{"$numberLong":"%s"}}',
}


def as_text(tag: BsonType, value: bytes, errors: str = "strict") -> str:
    match tag:
        case BsonType.STRING | BsonType.SYMBOL:
            return bson.string(value, errors)
        case BsonType.OBJECT_ID:
            return value.hex()
        case BsonType.UUID:
            return str(uuid.UUID(bytes=value[5:]))
        case BsonType.DECIMAL:
            return str(bson.number(tag, value))
        case BsonType.DOUBLE:
            return json.dumps(bson.double(value))
        case BsonType.DATE if YEAR_1 <= bson.integer(value) < YEAR_10000:
            return str(EPOCH + timedelta(milliseconds=bson.integer(value)))
    return as_json(tag, value)


def as_json(
    tag: BsonType, value: bytes, errors: str = "strict", depth: int = 0, canonical: bool = False
) -> str:
    """A value as relaxed Extended JSON, or with `canonical` in the form that keeps number types."""
    if canonical and tag in _CANONICAL:
        number = as_text(tag, value) if tag is BsonType.DOUBLE else str(bson.integer(value))
        return _CANONICAL[tag] % number
    if depth > MAX_DEPTH:
        raise bson.corrupt("it is nested too deeply")
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    if tag in INTEGERS:
        return str(bson.integer(value))
    match tag:
        case BsonType.OBJECT:
            members = [
                f"{_quoted(bson.utf8(key, errors))}:"
                + as_json(inner, data, errors, depth + 1, canonical)
                for key, inner, data in bson.elements(value)
            ]
            return "{" + ",".join(members) + "}"
        case BsonType.ARRAY:
            items = [
                as_json(inner, data, errors, depth + 1, canonical)
                for _, inner, data in bson.elements(value)
            ]
            return "[" + ",".join(items) + "]"
        case BsonType.STRING:
            return _quoted(bson.string(value, errors))
        case BsonType.BOOL:
            return json.dumps(bson.boolean(value))
        case BsonType.DOUBLE if math.isfinite(bson.double(value)):
            return as_text(tag, value)
        case BsonType.CODE_WITH_SCOPE:
            middle = bson.value_end(value, BsonType.STRING, 4, len(value))
            code = _quoted(bson.string(value[4:middle], errors))
            scope = as_json(BsonType.OBJECT, value[middle:], errors, depth + 1, canonical)
            return f'{{"$code":{code},"$scope":{scope}}}'
    return json.dumps(_wrapped(tag, value, errors), ensure_ascii=False, separators=(",", ":"))


def _wrapped(tag: BsonType, value: bytes, errors: str) -> dict[str, object]:
    match tag:
        case BsonType.DOUBLE:
            return {"$numberDouble": as_text(tag, value)}
        case BsonType.DECIMAL:
            return {"$numberDecimal": as_text(tag, value)}
        case BsonType.OBJECT_ID:
            return {"$oid": value.hex()}
        case BsonType.SYMBOL:
            return {"$symbol": bson.string(value, errors)}
        case BsonType.CODE:
            return {"$code": bson.string(value, errors)}
        case BsonType.BINARY | BsonType.UUID:
            encoded = base64.b64encode(bson.binary(value)).decode()
            return {"$binary": {"base64": encoded, "subType": f"{value[4]:02x}"}}
        case BsonType.REGEX:
            pattern, options, _ = bson.utf8(value, errors).split("\0")
            return {"$regularExpression": {"pattern": pattern, "options": options}}
        case BsonType.DB_POINTER:
            target = {"$oid": value[-12:].hex()}
            return {"$dbPointer": {"$ref": bson.string(value[:-12], errors), "$id": target}}
        case BsonType.TIMESTAMP:
            seconds, increment = divmod(int.from_bytes(value, "little"), 2**32)
            return {"$timestamp": {"t": seconds, "i": increment}}
    millis = bson.integer(value)
    if not 0 <= millis < YEAR_10000:
        return {"$date": {"$numberLong": str(millis)}}
    moment = EPOCH + timedelta(milliseconds=millis)
    return {"$date": moment.isoformat("T", "milliseconds" if millis % 1000 else "seconds") + "Z"}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
