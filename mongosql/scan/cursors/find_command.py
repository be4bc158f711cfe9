"""A small read as a single command, without a cursor."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymongo.client_session import ClientSession

from mongosql.scan.client.mongo_client import Client
from mongosql.scan.cursors.reply import EMPTY, RAW
from mongosql.scan.cursors.wire import Stage


class FindCommand:
    """A find command with the effect of some `$skip`, `$limit` and `$project` stages."""

    def __init__(
        self,
        client: Client,
        database: str,
        name: str,
        stages: Sequence[Stage],
        options: Mapping[str, Any],
        most: int,
    ) -> None:
        """It returns no more than `most` documents."""
        self._client, self._database = client, database
        keys = {"$skip": "skip", "$limit": "limit", "$project": "projection"}
        self._command = {"find": name, "batchSize": most + 1, **options}
        self._command |= {keys[key]: value for stage in stages for key, value in stage.items()}
        if client.read_concern.level:
            self._command["readConcern"] = client.read_concern.document

    def __call__(
        self, filter: Stage, session: ClientSession, identity: object
    ) -> memoryview | None:
        """The matching documents as a BSON array, or None if they do not fit in one batch.

        If `identity` is set, the command fails unless the collection has that UUID.
        """
        command = {**self._command, "filter": filter}
        if identity:
            command["collectionUUID"] = identity
        cursor = self._client.read_once(self._database, command, session, RAW)["cursor"]
        if cursor["id"]:
            kill = {"killCursors": self._command["find"], "cursors": [cursor["id"]]}
            self._client.read_once(self._database, kill, session, RAW)
            return None
        return cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(EMPTY)
