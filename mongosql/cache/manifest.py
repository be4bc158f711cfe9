"""The manifest, which says what a cached copy holds. Replacing it commits a change to the copy."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from mongosql.cache.files import Checksum, Damaged, private
from mongosql.schema import Field, struct
from mongosql.schema_format import decode_type, encode_type

MANIFEST = "manifest"


class Segment(NamedTuple):
    """Consecutive rows of a copy. Each of its files has some columns of all those rows."""

    rows: int
    files: tuple[str, ...]
    id_index: str | None = None  # Its ids in order. Only a large segment gets one.


class Sample(NamedTuple):
    """The documents that the collection's schema was inferred from."""

    file: str
    size: int  # The `sample_size` that gave them.
    moment: int  # A cluster time at which a new sample would have been the same.


@dataclass(frozen=True)
class Manifest:
    """One version of a copy. Its rows are the collection's at all times from `since` to `moment`.

    It refers to its data files by their names.
    """

    database: str
    collection: str
    principal: str | None  # Set if the copy has only the documents that this owner may see.
    identity: str  # The collection's UUID, if the login may know it.
    process: str  # The id of the server process that was the primary at `moment`, on each shard.
    since: int
    moment: int
    load_seconds: float = 0
    columns: tuple[Field, ...] = ()
    segments: tuple[Segment, ...] = ()
    dead: str | None = None  # A bit for each row, set if the row was replaced or deleted.
    sample: Sample | None = None

    @property
    def files(self) -> list[str]:
        of_segments = (file for each in self.segments for file in (*each.files, each.id_index))
        return list(filter(None, [*of_segments, self.dead, self.sample and self.sample.file]))


def encode_manifest(manifest: Manifest, checksums: Mapping[str, Checksum | None]) -> bytes:
    """A line with the checksum, then a line of JSON."""
    columns = encode_type(struct(manifest.columns))
    body = json.dumps(vars(manifest) | {"columns": columns, "checksums": checksums}).encode()
    return b"%b\n%b" % (xxhash.xxh3_64_hexdigest(body).encode(), body)


def write_manifest(folder: str, encoded: bytes) -> None:
    path = os.path.join(folder, MANIFEST)
    with open(f"{path}.new", "wb", opener=private) as file:
        file.write(encoded)
    os.replace(f"{path}.new", path)


def read_manifest(folder: str) -> bytes:
    try:
        with open(os.path.join(folder, MANIFEST), "rb") as file:
            return file.read()
    except OSError as error:
        raise Damaged(str(error)) from error


def decode_manifest(encoded: bytes) -> tuple[Manifest, dict[str, Checksum]]:
    checksum, _, body = encoded.partition(b"\n")
    if checksum != xxhash.xxh3_64_hexdigest(body).encode():
        raise Damaged("A manifest does not have its checksum.")
    stored: dict[str, Any] = json.loads(body)
    checksums = {name: Checksum(*each) for name, each in stored.pop("checksums").items()}
    stored["columns"] = decode_type(stored["columns"]).fields
    stored["segments"] = tuple(
        Segment(rows, tuple(files), id_index) for rows, files, id_index in stored["segments"]
    )
    stored["sample"] = stored["sample"] and Sample(*stored["sample"])
    return Manifest(**stored), checksums
