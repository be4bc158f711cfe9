"""One application's items in the lease table. Reads are consistent, and writes conditional."""

import time
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.extras import require
from mongosql.leases.table import (
    APPLICATION,
    INDEX,
    JOB,
    KEY,
    TableError,
    code,
    translated,
    unthrottled,
)

Item = dict[str, Any]

FORMAT = 1
MAX_NAME = 200  # bytes
BATCH = 25  # DynamoDB's limit
BATCH_ATTEMPTS = 10


def checked_name(name: object, what: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= MAX_NAME):
        raise ProgrammingError(f"The name of {what} must be text of 1 to {MAX_NAME} bytes.")
    return name


class LeaseItems:
    """Reads and writes the DynamoDB items of one application."""

    def __init__(
        self,
        client: Any,
        table: str,
        application: str,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._client = client
        self._sleep = sleep
        self._table = table
        self._application = checked_name(application, "an application")
        types = require("boto3.dynamodb.types", "aws")
        self._serialize = types.TypeSerializer().serialize
        self._deserialize = types.TypeDeserializer().deserialize

    def _send(self, operation: Callable[..., Item], **arguments: Any) -> Item:
        with translated(self._table):
            return unthrottled(lambda: operation(**arguments), self._sleep)

    def get(self, key: str) -> Item | None:
        keys = self._encoded({APPLICATION: self._application, KEY: key})
        reply = self._send(
            self._client.get_item, TableName=self._table, Key=keys, ConsistentRead=True
        )
        return self._decoded(reply["Item"]) if "Item" in reply else None

    def put(self, item: Item) -> bool:
        """Write the item if the stored version is one lower, and return whether DynamoDB accepted.

        The item may have been written even after False, since boto3 may have sent it twice.
        """
        condition: dict[str, Any] = {"ConditionExpression": f"attribute_not_exists({KEY})"}
        if before := item["version"] - 1:
            condition = {
                "ConditionExpression": "version = :before",
                "ExpressionAttributeValues": self._encoded({":before": before}),
            }
        whole = self._whole(item)
        try:
            self._send(self._client.put_item, TableName=self._table, Item=whole, **condition)
        except TableError as error:
            if code(error.__cause__) != "ConditionalCheckFailedException":
                raise
            return False
        return True

    def overwrite(self, items: list[Item]) -> None:
        """Write items unconditionally. This is safe only for the items of a job that has ended."""
        pending = [{"PutRequest": {"Item": self._whole(item)}} for item in items]
        refusals = 0
        while pending:
            batch, pending = pending[:BATCH], pending[BATCH:]
            reply = self._send(self._client.batch_write_item, RequestItems={self._table: batch})
            left = reply.get("UnprocessedItems", {}).get(self._table, [])
            pending, refusals = left + pending, refusals + 1 if len(left) == len(batch) else 0
            if refusals == BATCH_ATTEMPTS:
                raise TableError(f'The lease table "{self._table}" takes no more writes.')
            if left:
                time.sleep(0.02 * 2**refusals)

    def starting_with(self, prefix: str) -> list[Item]:
        """The items whose keys have the prefix. Each is current, but they are not one snapshot."""
        condition = f"{APPLICATION} = :application AND begins_with({KEY}, :prefix)"
        found = self._query(condition, {":prefix": prefix}, ConsistentRead=True)
        return list(map(self._decoded, found))

    def job_names(self) -> list[str]:
        """The application's job names. The index may lag, so use them only for display."""
        found = self._query(f"{APPLICATION} = :application", {}, IndexName=INDEX)
        return sorted({item[JOB]["S"] for item in found})

    def _query(self, condition: str, values: Item, **arguments: Any) -> Iterator[Item]:
        values = self._encoded({":application": self._application, **values})
        arguments |= {"KeyConditionExpression": condition, "ExpressionAttributeValues": values}
        while True:
            page = self._send(self._client.query, TableName=self._table, **arguments)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:  # An empty page is not the end.
                return
            arguments["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _whole(self, item: Item) -> Item:
        return self._encoded({**item, APPLICATION: self._application, "format": FORMAT})

    def _encoded(self, values: Mapping[str, Any]) -> Item:
        return {name: self._serialize(value) for name, value in values.items()}

    def _decoded(self, stored: Item) -> Item:
        item = {name: _plain(self._deserialize(value)) for name, value in stored.items()}
        if item.get("format") != FORMAT:
            raise NotSupportedError(
                f'The item "{item[KEY]}" of the lease table "{self._table}" has the format'
                f" {item.get('format')}, and this release knows {FORMAT}; upgrade mongosql-dbapi."
            )
        return item


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return int(value) if isinstance(value, Decimal) else value
