"""Stops what a server session is running, by whichever command the server allows."""

import contextlib
import uuid

import pymongo
from bson import Binary
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

from mongosql.scan.client.mongo_client import Client, tracker_of
from mongosql.scan.client.refusals import Refusal


def kill(session: ClientSession, times: int = 1) -> None:
    """Ask for the stop, without waiting for it. A failure to ask is no error."""
    client = session.client
    with contextlib.suppress(PyMongoError), pymongo.timeout(1):
        try:
            with tracker_of(client).using("killSessions"):
                for _ in range(times):
                    client.admin.command(
                        "killSessions", [session.session_id], read_preference=client.read_preference
                    )
        except Refusal:
            _kill_operations(session)


def _kill_operations(session: ClientSession) -> None:
    client = session.client
    own = {"currentOp": 1, "$ownOps": True, "lsid.id": session.session_id["id"]}
    with tracker_of(client).using(lambda: {"currentOp", "killOp"}):
        for found in client.admin.command(own, read_preference=client.read_preference)["inprog"]:
            client.admin.command("killOp", op=found["opid"], read_preference=client.read_preference)


def can_kill_sessions(client: Client) -> bool:
    """Whether the server takes killSessions. The first call tries it on an unused session id."""
    unused = [{"id": Binary.from_uuid(uuid.uuid4())}]
    client.tracker.confirm(
        {"killSessions"},
        lambda: client.admin.command(
            "killSessions", unused, read_preference=client.read_preference
        ),
    )
    return "killSessions" in client.tracker.confirmed
