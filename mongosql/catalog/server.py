"""A MongoDB deployment: its client, and its metadata about collections."""

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import unquote_plus, urlsplit

import pymongo
from bson import Timestamp
from bson.codec_options import CodecOptions
from pymongo import common
from pymongo.errors import ConfigurationError, InvalidName, OperationFailure

from mongosql import forks
from mongosql.capabilities import SNAPSHOTS, Capabilities
from mongosql.catalog.client import open_client
from mongosql.errors import NotSupportedError
from mongosql.lazy import cached_property
from mongosql.pushdown.statistics import IndexInfo, Statistics
from mongosql.scan import wire
from mongosql.scan.client import Client
from mongosql.scan.refusals import CapabilityTracker, Refusal, is_unauthorized
from mongosql.scan.retry import retried, unthrottled
from mongosql.uuids import legacy_representation

T = TypeVar("T")

CATALOG = "_mongosql_catalog"  # The collection of a database's stored mappings.
NOT_THERE = (26, 73)  # NamespaceNotFound and InvalidNamespace
CONNECT_TIMEOUT = 10  # seconds, unless serverSelectionTimeoutMS is given
# Metadata is cached for this many times as long as it took to fetch.
KEEP_FACTOR = 1000
LONGEST_KEEP = 60
QUICK = 0.01  # seconds
ASSUMED_DOCUMENTS = 10**5  # in a table that cannot be counted


@dataclass(frozen=True)
class CollectionInfo:
    """What listCollections reports about one collection or view."""

    name: str
    kind: str = "collection"  # or view, or timeseries
    options: Mapping[str, Any] | None = None  # None if the user may not see them.
    identity: object = field(default=None, repr=False)  # The UUID. A drop and create changes it.

    @property
    def validator(self) -> dict[str, Any]:
        return dict((self.options or {}).get("validator", {}))

    @property
    def collated(self) -> bool:
        return self.options is None or "collation" in self.options


@dataclass(frozen=True, repr=False)
class ServerAddress:
    """How another process reaches the deployment. It may hold a password."""

    uri: str
    options: tuple[tuple[str, Any], ...]


class Server:
    """The client for one deployment, with a short-lived cache of its metadata."""

    generation = object()

    def __init__(self, uri: str, options: Mapping[str, Any], database: str | None = None) -> None:
        self._address = ServerAddress(uri, tuple(options.items()))
        self._tracker = CapabilityTracker()
        forks.renew(self)
        self._cache: dict[Hashable, tuple[float, object, Any]] = {}
        self.database = database or self._default_database()
        unset = self.client.options.server_selection_timeout == common.SERVER_SELECTION_TIMEOUT
        try:
            with pymongo.timeout(CONNECT_TIMEOUT if unset else None):
                self.hello = unthrottled(lambda: self._command("hello"))
        except BaseException:
            self.close()
            raise
        hosts = [host for host, _ in self.client.nodes]
        self._tracker.current = replace(
            Capabilities.of(self.hello["maxWireVersion"], hosts),
            is_encrypted=self.client.options.auto_encryption_opts is not None,
        )

    @cached_property
    def client(self) -> Client:
        client = open_client(self._address.uri, dict(self._address.options))
        client.tracker = self._tracker  # The new client of a forked process knows as much.
        return client

    @property
    def capabilities(self) -> Capabilities:
        return self._tracker.current

    def after_fork(self) -> None:
        vars(self).pop("client", None)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()

    def _command(self, name: str) -> dict[str, Any]:
        return self.client.admin.command(name, read_preference=self.client.read_preference)

    def _default_database(self) -> str | None:
        try:
            return self.client.get_default_database().name
        except ConfigurationError:
            return None

    @property
    def is_sharded(self) -> bool:
        return self.hello.get("msg") == "isdbgrid"

    @property
    def is_standalone(self) -> bool:
        return not (self.is_sharded or "setName" in self.hello)

    def require(self) -> None:
        """Raise if the connection has no server."""

    @property
    def codec_options(self) -> CodecOptions[Any]:
        return self.client.codec_options

    @property
    def text_errors(self) -> str:
        return self.codec_options.unicode_decode_error_handler or "strict"

    @property
    def legacy_uuids(self) -> int:
        return legacy_representation(self.codec_options.uuid_representation)

    def ping(self) -> None:
        self._command("ping")

    @cached_property
    def user(self) -> str | None:
        with contextlib.suppress(Refusal), self._tracker.using("connectionStatus"):
            status = retried(lambda: self._command("connectionStatus"))
            return next((str(u["user"]) for u in status["authInfo"]["authenticatedUsers"]), None)
        given = {name.lower(): value for name, value in self._address.options}.get("username")
        return given or unquote_plus(urlsplit(self._address.uri).username or "") or None

    def cluster_time(self) -> Timestamp:
        if self.is_standalone:
            raise NotSupportedError(
                "A snapshot needs a replica set, and this server is standalone."
            )
        moment = retried(lambda: self._command("hello")).get("operationTime")
        if not (isinstance(moment, Timestamp) and self.capabilities.has(SNAPSHOTS)):
            raise NotSupportedError(
                f"This server does not support {SNAPSHOTS}, which need MongoDB 5.0 or later."
            )
        return moment

    def database_names(self) -> list[str]:
        listed = retried(
            lambda: self.client.admin.command(
                "listDatabases",
                nameOnly=True,
                authorizedDatabases=True,
                read_preference=self.client.read_preference,
            )
        )
        return sorted(database["name"] for database in listed["databases"])

    def collections(self, database: str, name: str | None = None) -> list[CollectionInfo]:
        """Lists the collection of the given name, or else all except the internal ones."""
        filter = {"name": name} if name else {}
        try:
            try:
                listed = self._list(database, "listCollections", filter=filter)
            except OperationFailure as failure:
                if not is_unauthorized(failure):
                    raise
                listed = self._list(
                    database,
                    "listCollections",
                    filter=filter,
                    nameOnly=True,
                    authorizedCollections=True,
                )
        except InvalidName:
            return []
        except OperationFailure as failure:
            if failure.code not in NOT_THERE:
                raise
            return []
        return [
            CollectionInfo(
                c["name"],
                c.get("type", "collection"),
                c.get("options"),
                c.get("info", {}).get("uuid"),
            )
            for c in sorted(listed, key=lambda c: c["name"])
            if name or not (c["name"].startswith("system.") or c["name"] == CATALOG)
        ]

    def _list(
        self, database: str, command: str, value: object = 1, **arguments: Any
    ) -> list[dict[str, Any]]:
        """Runs a listing command by the read preference. PyMongo's methods need the primary."""

        def ask() -> list[dict[str, Any]]:
            with self.client.get_database(database, wire.VALUES).cursor_command(
                command, value, read_preference=self.client.read_preference, **arguments
            ) as cursor:
                return list(cursor)

        return retried(ask)

    def indexes(self, database: str, name: str) -> list[dict[str, Any]] | None:
        """Lists a collection's indexes, or returns None if the server refuses."""
        try:
            return self._list(database, "listIndexes", name)
        except OperationFailure:
            return None

    def statistics(self, database: str, name: str, stored: bool) -> Statistics:
        def ask() -> Statistics:
            listed = self.indexes(database, name)
            indexes = [as_index(index) for index in listed or () if not index.get("hidden")]
            count = wire.estimated_count(self.client[database][name])
            documents = ASSUMED_DOCUMENTS if count is None else count
            return Statistics(documents, None if listed is None else tuple(indexes))

        if not stored:  # Counting a view runs it.
            return Statistics(ASSUMED_DOCUMENTS, None)
        return self.cached(("statistics", database, name), ask)

    def shard_key(self, database: str, name: str) -> str:
        """Returns the first field of a ranged shard key, or `_id` if none is known."""
        try:
            known = self.is_sharded and retried(
                lambda: self.client.config.collections.find_one({"_id": f"{database}.{name}"})
            )
        except OperationFailure:
            return "_id"
        key, kind = next(iter(known["key"].items())) if known else ("_id", 1)
        return str(key) if kind == 1 else "_id"

    def cached(self, key: Hashable, ask: Callable[[], T], is_name_lookup: bool = False) -> T:
        """Cache the result of `ask` for 1,000 times as long as it took, at most 60 seconds.

        A `is_name_lookup` result decides what a name means, and is not cached if it came quickly.
        """
        started = time.monotonic()
        until, generation, answer = self._cache.get(key, (0, None, None))
        if until <= started or generation is not Server.generation:
            generation, answer = Server.generation, ask()
            taken = time.monotonic() - started
            if answer is not None and not (is_name_lookup and taken < QUICK):
                self._cache[key] = (
                    started + min(taken * KEEP_FACTOR, LONGEST_KEEP),
                    generation,
                    answer,
                )
        return answer  # type: ignore[no-any-return]

    @staticmethod
    def clear_caches() -> None:
        """Drops the cached metadata of every connection in this process."""
        Server.generation = object()


def as_index(index: Mapping[str, Any]) -> IndexInfo:
    plain = all(isinstance(kind, int | float) for kind in index["key"].values())
    partial = index.get("sparse") or "partialFilterExpression" in index or "collation" in index
    wild = any(key.endswith("$**") for key in index["key"])
    tested = frozenset(_tested_paths(index.get("partialFilterExpression", {})))
    return IndexInfo(index["name"], tuple(index["key"]), plain and not partial and not wild, tested)


def _tested_paths(filter: Mapping[str, Any]) -> Iterator[str]:
    for key, test in filter.items():
        if key in ("$and", "$or"):
            yield from (path for part in test for path in _tested_paths(part))
        elif test != {"$exists": True}:
            yield key
