"""The client that the connections of a process share, if they have the same URI and options."""

import math
import re
import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote_plus

import pymongo

from mongosql import forks
from mongosql.capabilities import Capabilities, is_mongodb
from mongosql.catalog.client import open_client
from mongosql.catalog.metadata import MetadataCache
from mongosql.scan.client.comments import CommandComments
from mongosql.scan.client.mongo_client import Client
from mongosql.scan.client.refusals import CapabilityTracker

IDLE_SECONDS = 10  # for which a client stays open after its last connection has closed
RELEARN_AFTER = 600  # seconds, after which a new connection asks again for what the server refused
UNREACHABLE_TIMEOUT = 0.05  # seconds to close an idle client whose servers are all down
MAX_REMEMBERED = 100  # deployments

_USER = re.compile(r"[^/]*//([^:@/]+)(:[^@/]*)?@")
_EXTERNAL_MECHANISM = re.compile("authMechanism=(?!DEFAULT|SCRAM|PLAIN|None)", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class ServerAddress:
    """How another process reaches the deployment. It may hold a password."""

    uri: str
    options: tuple[tuple[str, Any], ...]

    @property
    def user(self) -> str | None:
        """The user name that the options or the URI give."""
        given = {name.lower(): value for name, value in self.options}.get("username")
        named = _USER.match(self.uri)  # urlsplit would refuse a bracket, and quote the password.
        return given or (unquote_plus(named[1]) if named else None)

    @property
    def fixes_the_login(self) -> bool:
        """False if a certificate file or the environment decides who logs in, as it may change."""
        given = [str(self.uri), *(f"{name}={value}" for name, value in self.options)]
        return not any(map(_EXTERNAL_MECHANISM.search, given))


class Deployment:
    """MongoDB as one login sees it: a client, its metadata, and what the server lacks.

    Every cache of the process is kept apart by Deployment, so no login sees another's entries.
    """

    def __init__(self, address: ServerAddress) -> None:
        self.address = address
        self.tracker = CapabilityTracker()
        self.comments = CommandComments()
        self.metadata = MetadataCache()
        self.verifies_identity: bool | None = None  # See `Server.verifies_identity`.
        self.handed_on: deque[Any] = deque(maxlen=4)  # See `Catalog.hand_on`.
        self.connections = 0
        self.idle_since = math.inf  # Set while the client is open without a connection.
        self._client: Client | None = None
        self._process: object = None  # The server process that `verifies_identity` describes.
        self._tracked_since = -math.inf
        forks.renew(self)

    def after_fork(self) -> None:
        self._client, self.idle_since = None, math.inf

    @property
    def client(self) -> Client:
        if self._client is None:
            opened = open_client(self.address.uri, dict(self.address.options))
            opened.tracker = self.tracker
            opened.comments = self.comments
            with _lock:
                self._client = self._client or opened
            if self._client is not opened:
                opened.close()
        return self._client

    @property
    def is_open(self) -> bool:
        return self._client is not None

    def detach_client(self) -> Client | None:
        client, self._client, self.idle_since = self._client, None, math.inf
        self.handed_on.clear()
        return client

    def note_hello(self, hello: dict[str, Any]) -> None:
        """Forgets the refusals if they are old, or if no other connection is open.

        So after the server was changed, it is enough to reconnect.
        """
        if self.connections == 1 or time.monotonic() > self._tracked_since + RELEARN_AFTER:
            self._tracked_since = time.monotonic()
            process = hello["maxWireVersion"], hello.get("topologyVersion", {}).get("processId")
            if process != self._process:
                self._process, self.verifies_identity = process, None
            hosts = [host for host, _ in self.client.nodes]
            is_encrypted = self.client.options.auto_encryption_opts is not None
            known = Capabilities.of(hello["maxWireVersion"], hosts)
            self.tracker.reset(replace(known, is_encrypted=is_encrypted))
            self.comments.reset(hello, all(map(is_mongodb, hosts)))


_lock = forks.lock()
_shared: list[Deployment] = []  # The one that was used last is last.
_closer: threading.Thread | None = None


def acquire(address: ServerAddress) -> Deployment:
    """Returns the deployment for a new connection, which must `release` it."""
    with _lock:
        found = next((known for known in _shared if known.address == address), None)
        found = found or Deployment(address)
        found.connections, found.idle_since = found.connections + 1, math.inf
        if address.fixes_the_login:
            others = [known for known in _shared if known is not found]
            recent = others[-MAX_REMEMBERED:]
            _shared[:] = [*(known for known in others if known.is_open or known in recent), found]
    return found


def release(deployment: Deployment, keep_open: bool = True) -> None:
    """After the last connection, the client is closed: at once, or else after a while."""
    global _closer
    with _lock:
        deployment.connections -= 1
        if deployment.connections:
            return
        if keep_open and deployment in _shared and threading.main_thread().is_alive():
            deployment.idle_since = time.monotonic()
            if not (_closer and _closer.is_alive()):
                _closer = threading.Thread(target=_close_idle, name="mongosql-idle", daemon=False)
                _closer.start()
            return
        client = deployment.detach_client()
    if client:
        client.close()


def retire(deployment: Deployment) -> None:
    """Releases a deployment, and keeps any later connection from sharing it."""
    with _lock:
        _shared[:] = [known for known in _shared if known is not deployment]
    release(deployment)


def _close_idle() -> None:
    """Closes each idle client when its time is up, and all of them when the program ends."""
    global _closer
    main = threading.main_thread()
    while True:
        with _lock:
            limit = time.monotonic() - IDLE_SECONDS if main.is_alive() else time.monotonic()
            due = [known.detach_client() for known in _shared if known.idle_since <= limit]
            oldest = min((known.idle_since for known in _shared), default=math.inf)
            if oldest == math.inf:
                _closer = None
        for client in filter(None, due):
            with pymongo.timeout(None if client.nodes else UNREACHABLE_TIMEOUT):
                client.close()
        if oldest == math.inf:
            return
        main.join(max(oldest + IDLE_SECONDS - time.monotonic(), 0))
