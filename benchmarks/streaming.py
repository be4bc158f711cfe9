"""Peak memory while fetch_record_batch streams ten times lineitem. Needs Linux or macOS."""

import multiprocessing
import sys

import harness
import pymongo

import mongosql


def stream(uri, database, sql):
    with mongosql.connect(uri, database) as connection:
        rows = sum(len(batch) for batch in connection.execute(sql).fetch_record_batch())
    print(f"{sql}: {rows:,} rows, peak {harness.peak_megabytes():.0f} MB")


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
