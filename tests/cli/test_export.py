import contextlib
import io
import os
import signal
import subprocess
import sys

import boto3
import mixed_ids
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from servers import failing

from mongosql.cli import destinations, export_parts
from mongosql.cli.main import main

COUNT = 3000


@pytest.fixture
def arguments(uri, db, tmp_path):
    db.t.insert_many(mixed_ids.documents(COUNT))
    return lambda *more, sql="FROM t", to=tmp_path: [
        *("export", uri, sql, "--database", db.name, "--to", str(to), *more)
    ]


def run(arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def numbers(folder):
    assert {path.suffix for path in folder.iterdir()} == {".parquet"}
    return sorted(pq.read_table(folder)["n"].to_pylist())


def test_alone_in_several_parts(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(export_parts, "PART_BYTES", 1)
    assert "3,000 rows in 2 parts" in run(arguments())
    assert numbers(tmp_path) == list(range(COUNT))
    assert "export to an empty one" in run(arguments(), 1)


def test_alone_with_any_query(arguments, tmp_path):
    run(arguments(sql="SELECT count(*) AS n FROM t"))
    assert numbers(tmp_path) == [COUNT]


@pytest.mark.parametrize("shared", [False, True])
def test_no_rows_still_give_the_columns(arguments, tmp_path, lease_table, shared):
    job = ["--lease-table", lease_table, "--job", "j"] * shared
    assert "0 rows in 1 part." in run(arguments(*job, sql="SELECT n FROM t WHERE n < 0"))
    assert numbers(tmp_path) == []


def test_a_job_ends_once_and_reports(arguments, tmp_path, lease_table):
    table = ["--lease-table", lease_table]
    assert "no lease table" in run(["export", "--status", *table], 1)
    assert "% done" in run(arguments(*table, "--job", "nightly"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert "3,000 rows" in run(arguments(*table, "--job", "nightly"))
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert run(["export", "--status", *table]) == "nightly: done, 3,000 rows.\n"
    assert 'mean "nightly"' in run(["export", "--status", *table, "--job", "nighly"], 1)
    elsewhere = arguments(*table, "--job", "nightly", to=tmp_path / "elsewhere")
    assert "0 are at the destination" in run(elsewhere, 1)


def test_an_expired_snapshot(arguments, client, lease_table, monkeypatch):
    job, publish = (
        arguments("--lease-table", lease_table, "--job", "j"),
        export_parts.ExportParts.publish,
    )
    with contextlib.ExitStack() as stack:

        def then_expire(parts, staged):
            stack.enter_context(failing(client, ["aggregate"], times=100, errorCode=239))
            return publish(parts, staged)

        monkeypatch.setattr(export_parts.ExportParts, "publish", then_expire)
        assert "minSnapshotHistoryWindowInSeconds" in run(job, 3)
    assert "j: failed" in run([*job, "--status"])


@pytest.mark.parametrize(
    ("more", "code", "said"),
    [
        (["--job", "j"], 2, "need --lease-table"),
        (["--lease-table", "leases"], 2, "--job"),
        (["--lease-table", "a b", "--job", "j"], 1, "lease table's name"),
        (["--to", "gs://bucket"], 1, "not to gs://"),
        (["--to", __file__], 3, "Cannot write"),
    ],
)
def test_wrong_arguments(arguments, more, code, said):
    assert said in run(arguments(*more), code)


def test_to_s3(arguments, lease_table, dynalite, moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", dynalite)
    s3 = boto3.Session().client("s3")
    job = arguments("--lease-table", lease_table, "--job", "j", to="s3://parts/day=1/")
    assert "NoSuchBucket" in run(job, 3)
    s3.create_bucket(Bucket="parts")
    run(job)
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="parts")["Contents"]]
    assert all(key.startswith("day=1/part-") and key.endswith(".parquet") for key in keys)
    files = (io.BytesIO(s3.get_object(Bucket="parts", Key=key)["Body"].read()) for key in keys)
    found = pa.concat_tables(map(pq.read_table, files))["n"].to_pylist()
    assert sorted(found) == list(range(COUNT))
    # A stalled worker makes its move after another has.
    destinations.destination("s3://parts/day=1").move("_gone.tmp", keys[0].removeprefix("day=1/"))


# The command, which stops or kills itself just before its second call of a method.
HALTING = """
import itertools, os, sys
from mongosql.cli import export_parts, main
from mongosql.leases import held_lease
name, number = sys.argv.pop(1), int(sys.argv.pop(1))
owner = held_lease.HeldLease if name == "checkpoint" else export_parts.ExportParts
method, calls = getattr(owner, name), itertools.count(1)
def halting(*arguments):
    if next(calls) == 2:
        os.kill(os.getpid(), number)
    return method(*arguments)
setattr(owner, name, halting)
main.main()
"""


@pytest.mark.parametrize(
    ("killed", "paused"), [("publish", "checkpoint"), ("checkpoint", "publish")]
)
@pytest.mark.slow
@pytest.mark.snapshots
def test_one_is_killed_and_one_paused(arguments, tmp_path, lease_table, killed, paused):
    terms = [
        "--lease-table",
        lease_table,
        "--job",
        "j",
        "--partitions",
        "3",
        "--lease-seconds",
        "1",
    ]
    ours = arguments(*terms, "--application", "a", to=tmp_path / "a")
    theirs = arguments(*terms, "--application", "b", sql="FROM t WHERE n < 9", to=tmp_path / "b")
    with contextlib.ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen([sys.executable, *command]))
            stack.callback(process.kill)
            return process

        dead = start("-c", HALTING, killed, str(signal.SIGKILL.value), *ours)
        stalled = start("-c", HALTING, paused, str(signal.SIGSTOP.value), *ours)
        assert dead.wait(60) == -signal.SIGKILL
        os.waitpid(stalled.pid, os.WUNTRACED)
        assert "held by" in run([*ours, "--status"])
        jobs = run(["export", "--status", "--lease-table", lease_table, "--application", "a"])
        assert [line.partition(",")[0] for line in jobs.splitlines()] == ["j: running"]
        other = start("-m", "mongosql", *theirs)
        run(ours)
        before = {path: path.read_bytes() for path in (tmp_path / "a").iterdir()}
        stalled.send_signal(signal.SIGCONT)
        assert (stalled.wait(60), other.wait(60)) == (0, 0)
    assert before == {path: path.read_bytes() for path in (tmp_path / "a").iterdir()}
    assert numbers(tmp_path / "a") == list(range(COUNT))
    assert numbers(tmp_path / "b") == list(range(9))
