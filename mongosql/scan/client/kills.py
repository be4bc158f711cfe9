"""Stops what a server session is running, by whichever command the server allows."""

import contextlib
import uuid

import pymongo
from bson import Binary
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.scan.client.mongo_client import Client, admin_command, tracker_of
from mongosql.scan.client.refusals import Refusal


def kill(session: ClientSession, times: int = 1) -> None:
    """Ask for the stop, without waiting for it. A failure to ask is no error."""
    client = session.client
    with contextlib.suppress(PyMongoError), pymongo.timeout(1):
        try:
            with tracker_of(client).using("killSessions"):
                for _ in range(times):
                    admin_command(client, "killSessions", [session.session_id])
        except Refusal:
            _kill_operations(session)


def _kill_operations(session: ClientSession) -> None:
    client = session.client
    own = {"$ownOps": True, "lsid.id": session.session_id["id"]}
    with tracker_of(client).using(lambda: {"currentOp", "killOp"}):
        for found in admin_command(client, "currentOp", **own)["inprog"]:
            admin_command(client, "killOp", op=found["opid"])


def can_kill_sessions(client: Client) -> bool:
    """Whether the server takes killSessions. The first call tries it on an unused session id."""
    unused = [{"id": Binary.from_uuid(uuid.uuid4())}]
    client.tracker.confirm({"killSessions"}, lambda: admin_command(client, "killSessions", unused))
    return "killSessions" in client.tracker.confirmed
