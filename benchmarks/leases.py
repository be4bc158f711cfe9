"""A disturbed export of lineitem, and the DynamoDB requests of a working and an idle worker.

It starts dynalite as the tests do, and needs POSIX signals.
"""

import collections
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import harness

from mongosql import LeaseTable
from mongosql.leases.items import LeaseItems
from mongosql.leases.job import Job
from mongosql.leases.lease import Lease
from mongosql.leases.table import open_table
from mongosql.leases.worker import LeaseWorker

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import aws

LEASE = 30
WATCHED = 90  # seconds


def counted(name, role, cells):
    """Requests a second, while a worker plays its role in a job with one long lease."""
    client, counts = open_table(LeaseTable("leases")), collections.Counter()
    worker = LeaseWorker(Job.join(LeaseItems(client, "leases", "bench"), name, "", None), LEASE)
    worker.plan(lambda: (b"plan", (cells,)))
    started = time.monotonic()

    def count(model, **_):
        counts[model.name] += 1

    client.meta.events.register("before-call.dynamodb", count)
    with worker:
        role(worker, started + WATCHED)
    seconds = time.monotonic() - started
    rates = ", ".join(f"{count / seconds:.2f} {call}" for call, count in sorted(counts.items()))
    print(f"{name}: {rates} a second")


def works(worker, until):
    holding = worker.next()
    for cells in worker.steps(holding):
        time.sleep(len(cells) * 0.5)
        holding.checkpoint(len(cells), "_part-01234567-00000.0123456789abcdef.tmp")
        if time.monotonic() > until:
            size = sum(len(name) + len(str(value)) for name, value in vars(holding.lease).items())
            print(f"a lease's own attributes: {size} bytes")
            return


def idles(worker, until):
    job = Job.join(
        LeaseItems(open_table(LeaseTable("leases")), "leases", "bench"), "idle", "", None
    )
    with LeaseWorker(job, LEASE) as other, ThreadPoolExecutor(1) as pool:
        holding = other.next()
        holding.claim(1)
        waiting = pool.submit(worker.next)
        time.sleep(until - time.monotonic())
        holding.checkpoint(1)
        holding.change(Lease.finished)
        waiting.result()


def disturbed_export(uri, database, folder):
    def start():
        terms = ["--job=lineitem", "--lease-table=leases", "--lease-seconds=2", "--partitions=12"]
        command = ["export", uri, "FROM lineitem", f"--database={database}", f"--to={folder}"]
        process = subprocess.Popen(
            [sys.executable, "-m", "mongosql", *command, *terms], stderr=subprocess.PIPE
        )
        process.stderr.readline()  # It has written a part, and is at the next.
        time.sleep(0.02)
        return process

    killed = start()
    killed.kill()
    paused = start()
    paused.send_signal(signal.SIGSTOP)
    third = start()
    third.communicate()
    paused.send_signal(signal.SIGCONT)
    paused.communicate()
    killed.communicate()
    rows, distinct = duckdb.execute(
        "SELECT count(*), count(DISTINCT (l_orderkey, l_linenumber)) FROM read_parquet(?)",
        [f"{folder}/*.parquet"],
    ).fetchone()
    codes = [process.returncode for process in (killed, paused, third)]
    print(
        f"exit codes {codes}: {rows:,} rows, {distinct:,} distinct, {len(os.listdir(folder))} files"
    )


def main():
    options = harness.arguments(__doc__).parse_args()
    with aws.dynalite() as endpoint, harness.server(options) as uri:
        os.environ.update(aws.environment(endpoint), AWS_ENDPOINT_URL_DYNAMODB=endpoint)
        with tempfile.TemporaryDirectory() as folder:
            disturbed_export(uri, harness.load_tpch(uri, options.scale), folder)
        counted("working", works, 10_000)
        counted("idle", idles, 1)


if __name__ == "__main__":
    main()
