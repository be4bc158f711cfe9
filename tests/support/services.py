"""Proxies before a real mongod, each of which refuses what a managed service says that it lacks.

They show what the driver does about a refusal, not what the service itself does. The sources are
Atlas's pages on the limits of free clusters, DocumentDB's lists of supported APIs and transaction
limits, and Cosmos DB's feature list for version 7.0.
"""

import random
import struct

import bson
from relay import Relay

_OP_MSG = 2013
_CODEC = bson.CodecOptions(
    datetime_conversion=bson.DatetimeConversion.DATETIME_MS, unicode_decode_error_handler="replace"
)
_HANDSHAKE = {"hello", "ismaster", "isMaster", "endSessions", "killCursors", "abortTransaction"}


def _decoded(message):
    """The body of an OP_MSG, with each document sequence as one more field."""
    position, fields = 20, {}
    while position < len(message):
        end = position + 1 + int.from_bytes(message[position + 1 : position + 5], "little")
        if message[position]:
            name, _, documents = message[position + 5 : end].partition(b"\0")
            fields[name.decode()] = bson.decode_all(documents, _CODEC)
        else:
            fields = bson.decode(message[position + 1 : end], _CODEC) | fields
        position = end
    return fields


def _encoded(document, request):
    """A message with the id of `request`, which is the reply to it unless it is a command."""
    body = bson.encode(document, codec_options=_CODEC)
    number = request[4:8]
    answers = bytes(4) if "$db" in document else number
    return struct.pack("<i4s4siIB", 21 + len(body), number, answers, _OP_MSG, 0, 0) + body


def keys_in(value):
    """Every key at any depth, and the system variables."""
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    if isinstance(value, list):
        return set().union(*map(keys_in, value))
    return {value} if isinstance(value, str) and value.startswith("$$") else set()


def failure(code, text):
    return {"ok": 0, "code": code, "errmsg": text}


class Service(Relay):
    """Passes every command on, unless `refusal` gives a reply. It records both kinds."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.commands, self.refused = [], []

    def refusal(self, name, command):
        return None

    def passed_on(self, command, send):
        """The reply, if it is changed. `send` gives the server's, to this or another command."""
        return NotImplemented

    def sent(self, name):
        return [command for command in self.commands if next(iter(command)) == name]

    def answer(self, request, ask):
        if int.from_bytes(request[12:16], "little") != _OP_MSG:
            return ask(request)
        command = _decoded(request)
        name = next(iter(command))
        self.commands.append(command)
        if reply := self.refusal(name, command):
            self.refused.append(reply["errmsg"])
            if "autocommit" in command and reply["code"] != 16500:  # As after MongoDB's own errors.
                own = {key: command[key] for key in ("lsid", "txnNumber", "autocommit")}
                ask(_encoded({"abortTransaction": 1, **own, "$db": "admin"}, request))
            return _encoded(reply, request)

        def send(changed=None):
            return _decoded(ask(_encoded(changed, request) if changed else request))

        def forward(_):
            reply = self.passed_on(command, send)
            return ask(request) if reply is NotImplemented else _encoded(reply, request)

        return super().answer(request, forward)


class Atlas(Service):
    """A free or Flex cluster."""

    def refusal(self, name, command):
        if name == "killSessions":
            return failure(8000, "CMD_NOT_ALLOWED: killSessions")
        if len(command.get("pipeline", ())) > 50:
            return failure(8000, "Pipeline length greater than 50 not supported")
        return None


def _reads_a_snapshot(command):
    return "autocommit" not in command and command.get("readConcern", {}).get("level") == "snapshot"


class DocumentDB8(Service):
    lacks = frozenset(
        {"$$REMOVE", "$documents", "$facet", "$getField", "$sampleRate", "$unionWith"}
        | {"$unsetField", "startAfter", "let"}
    )

    def __init__(self, upstream):
        super().__init__(upstream)
        self._streams = set()

    def refusal(self, name, command):
        lacking = set() if name == "insert" else keys_in(command) & self.lacks
        if name == "getMore" and "autocommit" in command:
            lacking.add("cursors in a transaction")
        if _reads_a_snapshot(command):
            lacking.add("read concern snapshot")
        if "$or" in keys_in(command.get("indexes")):
            lacking.add("$or in partialFilterExpression")
        return failure(303, f"Feature not supported: {min(lacking)}") if lacking else None

    def passed_on(self, command, send):
        """A change stream's tokens tell no time, and only its events have one."""
        is_opening = "$changeStream" in keys_in(command.get("pipeline"))
        if not (is_opening or command.get("getMore") in self._streams):
            return NotImplemented
        reply = send(_with_tokens(command, lambda token: token[2:][::-1].upper()))
        if cursor := reply.get("cursor"):
            self._streams.add(cursor["id"])
            del cursor["postBatchResumeToken"]
        return _with_tokens(reply, lambda token: f"01{token[::-1].lower()}")


def _with_tokens(value, change):
    if isinstance(value, dict):
        return {k: change(v) if k == "_data" else _with_tokens(v, change) for k, v in value.items()}
    return [_with_tokens(item, change) for item in value] if isinstance(value, list) else value


class DocumentDB5(DocumentDB8):
    lacks = DocumentDB8.lacks | {"$replaceWith", "$dateTrunc", "collation"}

    def refusal(self, name, command):
        changes = [each["u"] for each in command.get("updates", ())] or [command.get("update")]
        if any(isinstance(change, list) for change in changes):
            return failure(14, "Wrong type for parameter u")
        return super().refusal(name, command)


class CosmosDB(Service):
    """The kind that is billed in request units. It throttles a share of all commands."""

    share = 0.1

    def __init__(self, upstream):
        super().__init__(upstream)
        self._chance = random.Random(0)

    def is_throttled(self, name, command):
        return name not in _HANDSHAKE and self._chance.random() < self.share

    def refusal(self, name, command):
        if self.is_throttled(name, command):
            return failure(16500, "Error=16500, RetryAfterMs=2, Details='Request rate is large'")
        if name in ("collMod", "connectionStatus", "killOp", "renameCollection"):
            return failure(115, f"Command {name} not supported.")
        if name != "insert" and "$jsonSchema" in keys_in(command):
            return failure(115, "$jsonSchema is not supported.")
        return (
            failure(115, "Snapshot reads are not supported.")
            if _reads_a_snapshot(command)
            else None
        )


SERVICES = [Atlas, DocumentDB5, DocumentDB8, CosmosDB]
