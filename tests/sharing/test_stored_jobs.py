"""Every release finishes the jobs that an earlier one has left. The fixtures are never rewritten."""

import mixed_ids
import pytest
from bson import json_util
from paths import FIXTURES

import mongosql
from mongosql.leases.table import open_table

# Half done: the rows of `delivered` are checkpointed.
JOB = json_util.loads((FIXTURES / "job-format-1.json").read_text())


@pytest.fixture
def resume(client, connect, lease_table):
    # A job knows its collection by UUID, which only this command can choose.
    create = {"create": "t", "idIndex": {"v": 2, "key": {"_id": 1}, "name": "_id_"}}
    operation = {"op": "c", "ns": "stored_job.$cmd", "ui": JOB["collection"], "o": create}
    client.admin.command("applyOps", [operation])
    client.stored_job.t.insert_many(
        {**document, "box": {"sizes": [1.5]}} for document in mixed_ids.documents(200)
    )

    def resume(**changes):
        dynamodb = open_table(mongosql.LeaseTable(lease_table))
        for item in JOB["items"]:
            dynamodb.put_item(TableName=lease_table, Item=item | changes)
        con = connect(database="stored_job", lease_table=lease_table, application="app")
        return con.cursor().execute_shared("SELECT n, box FROM t WHERE n >= ?", [10], job="a job")

    yield resume
    client.drop_database("stored_job")


def test_a_job_of_format_1_resumes_from_its_checkpoints(resume):
    left = sorted(set(range(10, 200)) - set(JOB["delivered"]))
    assert sorted(resume().fetchall()) == [(n, {"sizes": [1.5]}) for n in left]


def test_a_later_format_is_refused(resume):
    with pytest.raises(mongosql.NotSupportedError, match=r"format 2.*upgrade"):
        resume(format={"N": "2"})
