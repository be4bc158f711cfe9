import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError

import mongosql
from mongosql import LeaseTable
from mongosql.leases.held_lease import Clock, HeldLease
from mongosql.leases.items import LeaseItems
from mongosql.leases.job import Job
from mongosql.leases.lease import Lease, LeaseLost
from mongosql.leases.table import open_table
from mongosql.leases.worker import LeaseWorker


@pytest.fixture
def dynamo(lease_table):
    client = open_table(LeaseTable(lease_table))
    yield client
    client.close()


@pytest.fixture
def items(dynamo, lease_table):
    return LeaseItems(dynamo, lease_table, "app")


def planned(items, *ends, name="job", keep_days=None, seconds=30):
    worker = LeaseWorker(Job.join(items, name, "query", keep_days), seconds)
    assert worker.plan(lambda: (b"plan", ends)) == b"plan"
    return worker


def work(worker):
    cells = []
    while holding := worker.next():
        with worker.working(holding):
            for step in worker.steps(holding):
                cells += step
                holding.checkpoint(len(step))
            holding.change(Lease.finished)
    return sorted(cells)


def test_a_race_to_create_it(lease_table):
    with ThreadPoolExecutor(6) as pool:
        clients = list(pool.map(open_table, [LeaseTable(lease_table)] * 6))
    table = clients[0].describe_table(TableName=lease_table)["Table"]
    [index] = table["GlobalSecondaryIndexes"]
    assert table["TableStatus"] == "ACTIVE"
    assert [key["AttributeName"] for key in table["KeySchema"]] == ["applicationName", "leaseKey"]
    assert [key["AttributeName"] for key in index["KeySchema"]] == ["applicationName", "streamName"]


def refuse(monkeypatch, code, is_refused):
    """DynamoDB answers the operations that `is_refused` picks with an error."""
    call = BaseClient._make_api_call

    def refusing(client, operation, arguments):
        if is_refused(operation):
            raise ClientError({"Error": {"Code": code}}, operation)
        return call(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", refusing)


def test_a_worker_waits_for_a_table_that_is_being_created(dynamo, lease_table, monkeypatch):
    described = dynamo.describe_table(TableName=lease_table)["Table"]
    statuses = ["CREATING", "CREATING", "ACTIVE"]
    monkeypatch.setattr(
        "mongosql.leases.table._describe", lambda *_: described | {"TableStatus": statuses.pop(0)}
    )
    refuse(monkeypatch, "AccessDeniedException", lambda operation: True)
    open_table(LeaseTable(lease_table, keep_days=1, point_in_time_recovery=True)).close()
    assert not statuses


def test_a_worker_outlasts_throttling(dynamo, lease_table, monkeypatch):
    calls, pauses = itertools.count(1), []
    refuse(monkeypatch, "ProvisionedThroughputExceededException", lambda _: next(calls) % 7)
    assert work(planned(LeaseItems(dynamo, lease_table, "app", pauses.append), 2, 4)) == [
        0,
        1,
        2,
        3,
    ]
    assert pauses


def test_endless_throttling_is_an_error(dynamo, lease_table, monkeypatch):
    pauses = []
    refuse(monkeypatch, "ThrottlingException", lambda _: True)
    with pytest.raises(mongosql.OperationalError, match="ThrottlingException"):
        LeaseItems(dynamo, lease_table, "app", pauses.append).get("key")
    assert 120 <= sum(pauses) < 130


def test_its_settings(moto):
    key = boto3.Session().client("kms").create_key()["KeyMetadata"]["Arn"]
    client = open_table(
        LeaseTable("set", kms_key=key, keep_days=7, point_in_time_recovery=True, tags={"a": "b"})
    )
    table = client.describe_table(TableName="set")["Table"]
    backups = client.describe_continuous_backups(TableName="set")["ContinuousBackupsDescription"]
    assert table["BillingModeSummary"]["BillingMode"] == "PAY_PER_REQUEST"
    assert table["SSEDescription"]["KMSMasterKeyArn"] == key
    assert backups["PointInTimeRecoveryDescription"]["PointInTimeRecoveryStatus"] == "ENABLED"
    tags = client.list_tags_of_resource(ResourceArn=table["TableArn"])["Tags"]
    assert tags == [{"Key": "a", "Value": "b"}]
    assert client.describe_time_to_live(TableName="set")["TimeToLiveDescription"] == {
        "TimeToLiveStatus": "ENABLED",
        "AttributeName": "expiresAt",
    }


def test_another_kind_of_table_is_refused(dynamo):
    dynamo.create_table(
        TableName="users",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    )
    with pytest.raises(mongosql.ProgrammingError, match="not a lease table"):
        open_table(LeaseTable("users"))


def test_an_unreachable_table(monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(mongosql.OperationalError, match='lease table "leases": Could not connect'):
        open_table(LeaseTable("leases"))


def test_jobs_and_applications_are_apart(dynamo, lease_table, items):
    other = LeaseItems(dynamo, lease_table, "other")
    workers = [planned(items, 2), planned(items, 3, name="job#job"), planned(other, 4)]
    assert [work(worker) for worker in workers] == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]
    assert (items.job_names(), other.job_names()) == (["job", "job#job"], ["job"])


def test_one_of_many_takes_a_lease(items):
    job = planned(items, *range(1, 21)).job

    def take(lease, owner):
        try:
            return bool(HeldLease(job, lease, owner, 30, Clock()))
        except LeaseLost:
            return False

    with ThreadPoolExecutor(4) as pool:
        for lease in job.leases()[1:]:
            assert sum(pool.map(take, [lease] * 4, "abcd")) == 1


def test_every_write_is_sent_twice_and_pages_are_short(dynamo, items):
    """As when each first reply is lost."""
    put, query = dynamo.put_item, dynamo.query
    repeated = set()

    def twice(**arguments):
        put(**arguments)
        repeated.add(arguments["Item"]["leaseKey"]["S"])
        put(**arguments)

    dynamo.put_item, dynamo.query = twice, lambda **arguments: query(**arguments, Limit=1)
    worker = planned(items, 3, 9)
    assert work(worker) == list(range(9))
    assert (worker.job.record.state, worker.job.record.rows, len(repeated)) == ("done", 9, 5)


def test_an_idle_worker_splits_a_straggler(items):
    slow, idle = planned(items, 9), planned(items, 9)
    holding = slow.next()
    assert holding.claim(1) == range(1)
    child = idle.next()
    assert (child.claim(100), holding.claim(100)) == (range(5, 9), range(1, 5))


def test_an_expired_lease_is_taken_and_its_owner_fenced(items):
    stalled, other = planned(items, 1, seconds=0.2), planned(items, 1, seconds=0.1)
    holding = stalled.next()
    holding.claim(1)
    assert work(other) == [0]
    for write in (holding.check, lambda: holding.checkpoint(1)):
        with pytest.raises(LeaseLost):
            write()


def test_a_worker_that_cannot_renew_stops(dynamo, items):
    holding = planned(items, 1, seconds=0.1).next()
    dynamo.put_item = lambda **arguments: dynamo.describe_table(TableName="absent")
    time.sleep(0.1)
    with pytest.raises(mongosql.OperationalError, match="Cannot use the lease table"):
        holding.check()


def test_a_planner_that_dies_halfway(items):
    dead = LeaseWorker(Job.join(items, "job", "query", None), 0.1)
    HeldLease(dead.job, dead.job.root(), dead.name, 0.1, Clock())
    dead.job.store_plan(1, b"never published")
    assert work(planned(items, 2, seconds=0.1)) == [0, 1]


def test_a_partition_whose_workers_keep_dying(items):
    for _ in range(5):
        assert planned(items, 1, seconds=0.1).next()
    with pytest.raises(mongosql.OperationalError, match=r"has failed.*stopped renewing"):
        planned(items, 1, seconds=0.1).next()


def test_expiry_comes_at_the_end_and_in_any_order(dynamo, lease_table, items):
    write = dynamo.batch_write_item

    def grudgingly(RequestItems):
        first, *rest = RequestItems[lease_table]
        write(RequestItems={lease_table: [first]})
        return {"UnprocessedItems": {lease_table: rest} if rest else {}}

    dynamo.batch_write_item = grudgingly
    worker = planned(items, 1, 2, 3, keep_days=1)
    assert not any("expiresAt" in item for item in items.starting_with("job"))
    work(worker)
    stored = items.starting_with("job")
    assert [round((item["expiresAt"] - time.time()) / 3600) for item in stored] == [24] * 6

    def delete(key):
        keys = {"applicationName": {"S": "app"}, "leaseKey": {"S": key}}
        dynamo.delete_item(TableName=lease_table, Key=keys)

    delete(next(item["leaseKey"] for item in stored if item.get("start") == 1))
    assert work(LeaseWorker(Job.join(items, "job", "query", 1), 30)) == []
    delete("job#job")
    assert work(planned(items, 2)) == [0, 1]


def test_a_later_format_is_refused(dynamo, lease_table, items):
    item = {"applicationName": {"S": "app"}, "leaseKey": {"S": "job#job"}, "format": {"N": "2"}}
    dynamo.put_item(TableName=lease_table, Item=item)
    with pytest.raises(mongosql.NotSupportedError, match="upgrade"):
        Job.find(items, "job")
