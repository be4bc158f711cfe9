"""A small read as a single command, without a cursor."""

from collections.abc import Mapping, Sequence
from typing import Any

from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.client import Client
from mongosql.scan.reply import EMPTY, RAW
from mongosql.scan.wire import Stage


class FindCommand:
    """A find command with the effect of some `$skip`, `$limit` and `$project` stages."""

    MOST = 100  # documents; the server's first batch holds one more

    def __init__(
        self,
        client: Client,
        database: str,
        name: str,
        stages: Sequence[Stage],
        options: Mapping[str, Any],
    ) -> None:
        self._client = client
        self._database = client.get_database(database)
        keys = {"$skip": "skip", "$limit": "limit", "$project": "projection"}
        self._command = {"find": name, **options}
        self._command |= {keys[key]: value for stage in stages for key, value in stage.items()}
        if client.read_concern.level:
            self._command["readConcern"] = client.read_concern.document

    def __call__(self, filter: Stage, cancel_scope: CancelScope) -> memoryview | None:
        """The matching documents as a BSON array, or None if they do not fit in one batch."""
        with cancel_scope.session(self._client) as session:
            reply = self._database.command(
                {**self._command, "filter": filter},
                session=session,
                read_preference=self._client.read_preference,
                codec_options=RAW,
            )
            cursor = reply["cursor"]
            if cursor["id"]:
                kill = {"killCursors": self._command["find"], "cursors": [cursor["id"]]}
                self._database.command(
                    kill, session=session, read_preference=self._client.read_preference
                )
                return None
        return cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(EMPTY)
