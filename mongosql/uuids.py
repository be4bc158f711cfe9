"""UUIDs as older drivers stored them: binary of subtype 3, in the byte order of each driver.

A `representation` is a number of PyMongo's UuidRepresentation, or 0 where only subtype 4 is a UUID.
"""

import uuid

from bson import OLD_UUID_SUBTYPE, UUID_SUBTYPE, Binary

_LEGACY_START = b"\x10\0\0\0\x03"  # The length, and the subtype.


def is_legacy(binary: bytes) -> bool:
    """Whether a BSON binary value, with its length and subtype, is a legacy UUID."""
    return binary.startswith(_LEGACY_START)


def read_legacy(binary: bytes, representation: int) -> uuid.UUID:
    return Binary(binary[len(_LEGACY_START) :], OLD_UUID_SUBTYPE).as_uuid(representation)


def byte_order(representation: int) -> bytes:
    """For each byte of a UUID, its place in the stored value."""
    return Binary(bytes(range(16)), OLD_UUID_SUBTYPE).as_uuid(representation).bytes


def with_legacy_forms(values: list[object], representation: int) -> list[object]:
    """The values of a filter, and after them the legacy form of each UUID among them."""
    standard = (v for v in values if isinstance(v, Binary) and v.subtype == UUID_SUBTYPE)
    legacy = (Binary.from_uuid(value.as_uuid(), representation) for value in standard)
    return [*values, *legacy] if representation else values
