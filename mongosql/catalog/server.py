"""A MongoDB deployment: its client, and its metadata about collections."""

import contextlib
import functools
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pymongo
from bson import Binary, Timestamp
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions
from pymongo import common
from pymongo.client_session import ClientSession
from pymongo.errors import (
    ConfigurationError,
    EncryptionError,
    InvalidName,
    InvalidOperation,
    OperationFailure,
    PyMongoError,
)

from mongosql.capabilities import SNAPSHOTS, Capabilities
from mongosql.catalog import deployment
from mongosql.catalog.deployment import ServerAddress
from mongosql.catalog.metadata import MetadataCache
from mongosql.errors import NotSupportedError
from mongosql.lazy import cached_property
from mongosql.pushdown.mql.brackets import keys_not_null
from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.statistics import IndexInfo, Statistics
from mongosql.scan.client.mongo_client import Client, admin_command
from mongosql.scan.client.refusals import Refusal, is_unauthorized
from mongosql.scan.client.retry import is_transient, retried
from mongosql.scan.cursors import wire
from mongosql.schema import TableSource

T = TypeVar("T")

CATALOG = "_mongosql_catalog"  # The collection of a database's stored mappings.
NOT_THERE = (26, 73)  # NamespaceNotFound and InvalidNamespace
CONNECT_TIMEOUT = 10  # seconds, unless serverSelectionTimeoutMS is given
QUICK = 0.01  # seconds
ASSUMED_DOCUMENTS = 10**5  # in a table that cannot be counted
_MONGODB_6 = 17  # its wire version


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
    def encrypted_fields(self) -> Mapping[str, Any] | None:
        """The settings of Queryable Encryption."""
        return (self.options or {}).get("encryptedFields")

    @property
    def collated(self) -> bool:
        return self.options is None or "collation" in self.options


class Server:
    """One connection's use of a deployment."""

    def __init__(self, uri: str, options: Mapping[str, Any], database: str | None = None) -> None:
        address = ServerAddress(uri, tuple(options.items()))
        self._session: ClientSession | None = None
        self._token = object()  # In the keys of what is cached for this connection alone.
        if not self._connect(address):
            self._connect(address)
        self.database = database or self._default_database()

    def _connect(self, address: ServerAddress) -> bool:
        """False if the shared client had lost its login, as when its user was dropped."""
        shared = self.deployment = deployment.acquire(address)
        self._is_closed, may_be_logged_out = False, shared.is_open and address.user is not None
        try:
            unset = self.client.options.server_selection_timeout == common.SERVER_SELECTION_TIMEOUT
            with pymongo.timeout(CONNECT_TIMEOUT if unset else None):
                self.hello: dict[str, Any] = self._timed_hello()
                while self.client.distance.is_doubtful:
                    self._timed_hello()
                shared.note_hello(self.hello)
                if not may_be_logged_out or self._logged_in():
                    return True
        except BaseException:
            deployment.release(shared, keep_open=False)
            raise
        deployment.retire(shared)
        return False

    def _timed_hello(self) -> dict[str, Any]:
        started = time.perf_counter()
        hello: dict[str, Any] = self._command("hello")
        seconds = [time.perf_counter() - started]
        servers = self.client.topology_description.server_descriptions().values()
        seconds += [server.round_trip_time for server in servers if server.round_trip_time]
        # No write that starts after this reply can be acknowledged much sooner than another reply.
        self._hello_holds_until = time.perf_counter() + min(seconds[0], QUICK / 10)
        self.client.distance.note((host for host, _ in self.client.nodes), min(seconds))
        return hello

    @property
    def client(self) -> Client:
        if self._is_closed:
            raise InvalidOperation("The connection is closed.")
        return self.deployment.client

    @property
    def is_far(self) -> bool:
        return self.client.distance.is_far

    @property
    def capabilities(self) -> Capabilities:
        return self.deployment.tracker.current

    @property
    def metadata(self) -> MetadataCache:
        return self.deployment.metadata

    def own_session(self) -> ClientSession:
        """A server session that this connection keeps, for statements that are one command."""
        client = self.client
        if self._session is None or self._session.client is not client:  # As after a fork.
            self._session = client.start_session(causal_consistency=False)
        return self._session

    def drop_own_session(self) -> None:
        """After a failure. The session does not return to PyMongo's pool, as it may be killed."""
        if session := self._session:
            self._session = None
            self.deployment.client.end_later(session)

    def close(self) -> None:
        if not self._is_closed:
            if self._session and self._session.client is self.client:
                self._session.end_session()
            self._is_closed = True
            deployment.release(self.deployment)

    def _command(self, name: str, **arguments: Any) -> Any:
        return retried(lambda: admin_command(self.client, name, **arguments))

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
        option = self.codec_options.uuid_representation
        return 0 if option == UuidRepresentation.STANDARD else option

    def ping(self) -> None:
        admin_command(self.client, "ping")

    @property
    def user(self) -> str | None:
        return self.login[0] if self.login else None

    @cached_property
    def login(self) -> tuple[str, str] | None:
        """The MongoDB user's name, and the database that defines the user if that is known."""
        return self._logged_in()

    def _logged_in(self) -> tuple[str, str] | None:
        # PyMongo refuses the command under automatic encryption.
        unavailable = contextlib.suppress(Refusal, EncryptionError)
        with unavailable, self.client.tracker.using("connectionStatus"):
            status = self._command("connectionStatus")
            users = status["authInfo"]["authenticatedUsers"]
            return next(((str(user["user"]), user.get("db", "")) for user in users), None)
        named = self.deployment.address.user
        return (named, "") if named else None

    def privileges(self) -> list[dict[str, Any]]:
        """What the login's roles allow."""
        status = self._command("connectionStatus", showPrivileges=True)
        return list(status["authInfo"]["authenticatedUserPrivileges"])

    def cluster_time(self) -> Timestamp:
        if self.is_standalone:
            raise NotSupportedError(
                "A snapshot needs a replica set, and this server is standalone."
            )
        moment = self._command("hello").get("operationTime")
        if not (isinstance(moment, Timestamp) and self.capabilities.has(SNAPSHOTS)):
            raise NotSupportedError(
                f"This server does not support {SNAPSHOTS}, which need MongoDB 5.0 or later."
            )
        return moment

    def database_names(self) -> list[str]:
        listed = self._command("listDatabases", nameOnly=True, authorizedDatabases=True)
        return sorted(database["name"] for database in listed["databases"])

    def collections(
        self, database: str, name: str | dict[str, list[str]] | None = None
    ) -> list[CollectionInfo]:
        """Lists the collections with a name or an `$in` of names, or all but the internal ones."""
        filter = {"name": name} if name else {}
        ask = functools.partial(self._list, database, "listCollections", filter=filter)
        try:
            try:
                listed = ask()
            except OperationFailure as failure:
                if not is_unauthorized(failure):
                    raise
                listed = ask(nameOnly=True, authorizedCollections=True)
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
            if name or not is_internal(c["name"])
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

        return retried(lambda: self.client.comments.send(ask))

    def indexes(self, database: str, name: str) -> list[dict[str, Any]] | None:
        """Lists a collection's indexes, or returns None if the server refuses."""
        try:
            return self._list(database, "listIndexes", name)
        except OperationFailure:
            return None

    def statistics(self, database: str, name: str, stored: bool, identity: str = "") -> Statistics:
        def ask() -> Statistics:
            listed = self.indexes(database, name)
            indexes = [as_index(index) for index in listed or () if not index.get("hidden")]
            count = wire.estimated_count(self.client[database][name])
            documents = ASSUMED_DOCUMENTS if count is None else count
            return Statistics(documents, None if listed is None else tuple(indexes))

        if not stored:  # Counting a view runs it.
            return Statistics(ASSUMED_DOCUMENTS, None)
        return self.metadata.listing(("statistics", database, name, identity), ask)

    def document_count(self, source: TableSource) -> int:
        """An estimate for a stored collection."""
        return self.statistics(source.database, source.collection, stored=True).documents

    def shard_pattern(self, database: str, name: str) -> dict[str, Any]:
        """The fields of a collection's shard key. It is empty if this user may see none."""
        find = self.client.config.collections.find_one
        with contextlib.suppress(OperationFailure):
            if self.is_sharded and (found := retried(lambda: find({"_id": f"{database}.{name}"}))):
                return dict(found["key"])
        return {}

    def shard_key(self, database: str, name: str) -> str:
        """Returns the first field of a ranged shard key, or `_id` if none is known."""
        key, kind = next(iter(self.shard_pattern(database, name).items()), ("_id", 1))
        return key if kind == 1 else "_id"

    def verifies_identity(self, source: TableSource) -> bool:
        """Whether the server heeds `collectionUUID`, as MongoDB does from 6.0. One trial tells."""
        shared = self.deployment
        may = self.hello["maxWireVersion"] >= _MONGODB_6 and not self.capabilities.is_encrypted
        if shared.verifies_identity is None and may:
            wrong = {"collectionUUID": Binary.from_uuid(uuid.uuid4()), "filter": NEVER.filter}
            try:
                self.client[source.database].command(
                    {"find": source.collection, **wrong},
                    read_preference=self.client.read_preference,
                )
                shared.verifies_identity = False
            except PyMongoError as error:
                if isinstance(error, OperationFailure) and not is_transient(error):
                    shared.verifies_identity = error.code == wire.OTHER_COLLECTION
        return bool(shared.verifies_identity)

    def last_write(self) -> Timestamp | None:
        """The time of the latest write to a replica set. None on other servers."""
        return _last_write(self._command("hello")) if "lastWrite" in self.hello else None

    def latest_time(self) -> Timestamp:
        """A cluster time at or after all acknowledged writes.

        A mongos learns of the writes through another one only from a reply of their shard. Any
        login may list its databases, which asks every shard.
        """
        if self.is_sharded:
            reply = self._command("listDatabases", nameOnly=True, authorizedDatabases=True)
            moment = reply.get("$clusterTime", {}).get("clusterTime")
        else:
            reply = self._command("hello")
            moment = _last_write(reply) or reply.get("operationTime")
        if not isinstance(moment, Timestamp):
            raise NotSupportedError("This server does not tell the time of its latest write.")
        return moment

    def is_unwritten_since_connect(self) -> bool:
        is_just_now = time.perf_counter() < self._hello_holds_until
        return is_just_now or self.last_write() == self.write_at_connect

    @property
    def write_at_connect(self) -> Timestamp | None:
        """What `last_write` was when the connection opened."""
        return _last_write(self.hello)

    def look_up_name(self, key: Hashable, ask: Callable[[], T]) -> T:
        """Metadata that decides what a name means.

        It is cached only if it came slowly, and a new connection asks again.
        """
        return self.metadata.listing((self._token, key), ask, QUICK)


def is_internal(collection: str) -> bool:
    """Whether the name belongs to MongoDB itself or to the driver."""
    return collection == CATALOG or collection.startswith("system.")


def as_index(index: Mapping[str, Any]) -> IndexInfo:
    plain = all(isinstance(kind, int | float) for kind in index["key"].values())
    partial = index.get("sparse") or "partialFilterExpression" in index or "collation" in index
    wild = any(key.endswith("$**") for key in index["key"])
    filter = index.get("partialFilterExpression", {})
    is_ordered = plain and not partial and not wild
    tested = frozenset(_tested_paths(filter))
    parts = (keys_not_null({"$and": [part]}) for part in filter.get("$and", ()))
    not_null = frozenset[str]().union(*parts)
    return IndexInfo(index["name"], tuple(index["key"]), is_ordered, tested, not_null)


def _tested_paths(filter: Mapping[str, Any]) -> Iterator[str]:
    for key, test in filter.items():
        if key in ("$and", "$or"):
            yield from (path for part in test for path in _tested_paths(part))
        elif test != {"$exists": True}:
            yield key


def _last_write(hello: Mapping[str, Any]) -> Timestamp | None:
    latest = hello.get("lastWrite", {}).get("opTime")
    return latest.get("ts") if isinstance(latest, dict) else None
