"""What one deployment can do. The planner and the writer send it nothing that it lacks.

A feature is an operator, a command or a command's option, under its MongoDB name, or one of the
phrases below. Error messages quote these names.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

MAX_SHORT_PIPELINE = 50  # stages; the limit of Atlas's shared tiers

LONG_PIPELINES = f"pipelines of more than {MAX_SHORT_PIPELINE} stages"
UPDATE_PIPELINES = "updates with a pipeline"
SNAPSHOTS = "snapshot reads"
TABLE_SCANS = "filters that no index serves"
TRANSACTION_CURSORS = "cursors in a transaction"
INDEXED_EXPR = "ranges of an index in $expr"
PARTIAL_OR = "$or in a partial index"
WHOLE_PIPELINES = "one pipeline over all of the table"
PRE_IMAGES = "fullDocumentBeforeChange"

# Every deployment has these, so no refusal is blamed on them.
_BASIC = frozenset(
    {
        *("$match", "$project", "$sort", "$skip", "$limit", "$set", "$unset", "$inc", "$literal"),
        *("$eq", "$ne", "$lt", "$lte", "$gt", "$gte", "$in", "$nin", "$exists", "$type"),
        *("$and", "$or", "$not"),
    }
)
_OPTIONS = ("collation", "hint", "let", "maxTimeMS")
_VARIABLES = ("$$ROOT", "$$REMOVE")

# What each release of MongoDB added, by its wire version.
_SINCE = {
    9: {"$unionWith", "$sampleRate", "$replaceAll"},  # 4.4
    13: {"$dateTrunc", "$dateDiff", "let", SNAPSHOTS, INDEXED_EXPR},  # 5.0
    17: {"$topN", PARTIAL_OR, PRE_IMAGES},  # 6.0
}
_DOCUMENTDB = frozenset(
    {"$sampleRate", "$unionWith", "startAfter", SNAPSHOTS, TRANSACTION_CURSORS, INDEXED_EXPR}
)
_COSMOS_DB = frozenset(
    {"$jsonSchema", "connectionStatus", "killOp", SNAPSHOTS, TRANSACTION_CURSORS, INDEXED_EXPR}
)


@dataclass(frozen=True)
class Capabilities:
    """A deployment is taken to have every feature that it is not known to lack."""

    lacks: frozenset[str] = frozenset()
    throttles: bool = False  # It refuses requests beyond a certain rate.
    is_encrypted: bool = False  # The client decrypts values that the server sees as ciphertext.

    @classmethod
    def of(cls, wire_version: int, hosts: Iterable[str]) -> "Capabilities":
        """What a server's version and its host names tell, before it has refused anything."""
        newer = (added for version, added in _SINCE.items() if wire_version < version)
        lacks, hosts = frozenset[str]().union(*newer), list(hosts)
        if any(map(_is_documentdb, hosts)):
            return cls(lacks | _DOCUMENTDB | {PRE_IMAGES})
        if any(map(_is_cosmos_db, hosts)):
            return cls(lacks | _COSMOS_DB | {PRE_IMAGES}, throttles=True)
        return cls(lacks)

    def has(self, feature: str) -> bool:
        return feature not in self.lacks

    def without(self, *features: str) -> "Capabilities":
        return replace(self, lacks=self.lacks.union(features))

    def can_unite(self, collections: int) -> bool:
        """Whether one pipeline can read so many collections, with room for a query's stages."""
        is_short = collections + 10 <= MAX_SHORT_PIPELINE
        return collections < 2 or (
            self.has("$unionWith") and (is_short or self.has(LONG_PIPELINES))
        )

    def lacking(self, mql: object, options: Mapping[str, Any] | None = None) -> str:
        """A feature that the filter, stages or options need and the server lacks, or else ""."""
        return min(self.lacks & features_of(mql, options), default="") if self.lacks else ""


def is_mongodb(host: str) -> bool:
    """False if the name is that of a service which only has MongoDB's protocol."""
    return not (_is_documentdb(host) or _is_cosmos_db(host))


def _is_documentdb(host: str) -> bool:
    return ".docdb." in host or ".docdb-elastic." in host


def _is_cosmos_db(host: str) -> bool:
    return ".mongo.cosmos." in host


def features_of(mql: object, options: Mapping[str, Any] | None = None) -> set[str]:
    """The features that a filter or some stages need, with the options of their command."""
    options = options or {}
    found = {*_operators([mql, options.get("hint")]), *(options.keys() & _OPTIONS)} - _BASIC
    if "atClusterTime" in options.get("readConcern", ()):
        found.add(SNAPSHOTS)
    return found


def _operators(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key.startswith("$"):
                yield key
            if key != "$literal":
                yield from _operators(inner)
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, dict | list | tuple) or item in _VARIABLES:
                yield from _operators(item)
    elif value in _VARIABLES:
        yield str(value)
