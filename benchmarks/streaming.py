"""Peak memory while fetch_record_batch streams ten times lineitem. Needs Linux or macOS."""

import multiprocessing
import resource
import sys
from pathlib import Path

import harness
import pymongo

import mongosql


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # There getrusage also counts the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def stream(uri, database, sql):
    with mongosql.connect(uri, database) as connection:
        rows = sum(len(batch) for batch in connection.execute(sql).fetch_record_batch())
    print(f"{sql}: {rows:,} rows, peak {peak_megabytes():.0f} MB")


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        database.tenfold.drop()
        database.create_collection(
            "tenfold", viewOn="lineitem", pipeline=[{"$unionWith": "lineitem"}] * 9
        )
        for sql in ("SELECT * FROM tenfold", "SELECT *, l_tax * 2 FROM tenfold"):
            child = multiprocessing.get_context("spawn").Process(
                target=stream, args=(uri, database.name, sql)
            )
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(child.exitcode)


if __name__ == "__main__":
    main()
