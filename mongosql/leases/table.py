"""Opens or creates the DynamoDB lease table, with its keys, index and settings."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mongosql.errors import OperationalError, ProgrammingError
from mongosql.extras import require
from mongosql.options import LeaseTable

T = TypeVar("T")

APPLICATION, KEY, JOB, EXPIRES = "applicationName", "leaseKey", "streamName", "expiresAt"
INDEX = "applicationName-streamName"
CREATE_TIMEOUT = 120  # seconds for a new table to become usable
THROTTLE_TIMEOUT = 120  # seconds for which a throttled request is repeated
_THROTTLED = (
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
)


class TableError(OperationalError):
    """DynamoDB failed, after boto3's own retries. A write may have been applied all the same."""


@contextlib.contextmanager
def translated(table: str) -> Iterator[None]:
    """Turn boto3's errors into `TableError`."""
    failures = require("botocore.exceptions", "aws")
    try:
        yield
    except (failures.BotoCoreError, failures.ClientError) as error:
        raise TableError(
            f'Cannot use the lease table "{table}": {str(error).rstrip(".")}.'
        ) from error


def code(error: BaseException | None) -> str:
    """DynamoDB's error code, or an empty string if the error did not come from DynamoDB."""
    return str((getattr(error, "response", None) or {}).get("Error", {}).get("Code", ""))


def unthrottled(request: Callable[[], T], sleep: Callable[[float], object] = time.sleep) -> T:
    """Send a request again while DynamoDB throttles it. boto3 gives up within a second."""
    waited = 0.0
    while True:
        try:
            return request()
        except Exception as error:
            if code(error) not in _THROTTLED or waited >= THROTTLE_TIMEOUT:
                raise
        sleep(pause := random.uniform(0.05, min(0.1 + waited, 5)))
        waited += pause


def open_table(table: LeaseTable, create: bool = True) -> Any:
    """Return a boto3 client once the table exists, creating the table if `create` allows."""
    # boto3 would wait a minute for a reply, which is longer than a lease.
    config = require("botocore.config", "aws").Config(connect_timeout=5, read_timeout=5)
    with translated(table.name):
        client = require("boto3", "aws").Session().client("dynamodb", config=config)
        found = _describe(client, table)
        if found is None and not create:
            raise ProgrammingError(f'There is no lease table "{table.name}".')
        if has_asked := found is None:
            with contextlib.suppress(client.exceptions.ResourceInUseException):
                client.create_table(**_definition(table))
        if found is None or found["TableStatus"] == "CREATING":
            for _ in _attempts(table):
                # Just after the creation, DescribeTable may not know the table yet.
                if (found := _describe(client, table)) and found["TableStatus"] != "CREATING":
                    break
            try:
                _apply_settings(client, table)
            except client.exceptions.ClientError as error:
                # A worker that has only found the table need not have the right to change it.
                if has_asked or code(error) != "AccessDeniedException":
                    raise
    if found["KeySchema"] != _keys(KEY):
        raise ProgrammingError(
            f'The DynamoDB table "{table.name}" is not a lease table, whose keys are'
            f" {APPLICATION} and {KEY}; name another."
        )
    return client


def _keys(sort_key: str) -> list[dict[str, str]]:
    return [
        {"AttributeName": APPLICATION, "KeyType": "HASH"},
        {"AttributeName": sort_key, "KeyType": "RANGE"},
    ]


def _describe(client: Any, table: LeaseTable) -> Any:
    with contextlib.suppress(client.exceptions.ResourceNotFoundException):
        return unthrottled(lambda: client.describe_table(TableName=table.name))["Table"]
    return None


def _apply_settings(client: Any, table: LeaseTable) -> None:
    """Every racing process does this, since the one that created the table may die first."""
    if table.keep_days is not None:
        _enable_expiry(client, table)
    if table.point_in_time_recovery:
        for _ in _attempts(table):
            with contextlib.suppress(client.exceptions.ContinuousBackupsUnavailableException):
                client.update_continuous_backups(
                    TableName=table.name,
                    PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True},
                )
                break


def _definition(table: LeaseTable) -> dict[str, Any]:
    definition: dict[str, Any] = {
        "TableName": table.name,
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": _keys(KEY),
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": "S"} for name in (APPLICATION, KEY, JOB)
        ],
        # With keys only, a renewal costs no write to the index.
        "GlobalSecondaryIndexes": [
            {
                "IndexName": INDEX,
                "KeySchema": _keys(JOB),
                "Projection": {"ProjectionType": "KEYS_ONLY"},
            }
        ],
    }
    if table.kms_key:
        encryption = {"Enabled": True, "SSEType": "KMS", "KMSMasterKeyId": table.kms_key}
        definition["SSESpecification"] = encryption
    if table.tags:
        definition["Tags"] = [{"Key": key, "Value": value} for key, value in table.tags.items()]
    return definition


def _enable_expiry(client: Any, table: LeaseTable) -> None:
    try:
        client.update_time_to_live(
            TableName=table.name,
            TimeToLiveSpecification={"Enabled": True, "AttributeName": EXPIRES},
        )
    except client.exceptions.ClientError:  # It is an error to enable it twice.
        described = client.describe_time_to_live(TableName=table.name)["TimeToLiveDescription"]
        if described["TimeToLiveStatus"] not in ("ENABLING", "ENABLED"):
            raise


def _attempts(table: LeaseTable) -> Iterator[None]:
    started = time.monotonic()
    while (waited := time.monotonic() - started) < CREATE_TIMEOUT:
        yield
        time.sleep(min(0.1 + waited / 2, 5))
    raise TableError(f'The lease table "{table.name}" is not ready after {CREATE_TIMEOUT} seconds.')
