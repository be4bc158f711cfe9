"""Memory while ten times lineitem is streamed, and for open cursors. Needs Linux or macOS."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import harness
import pymongo

import mongosql

CURSORS = 10


def stream(uri, database, sql):
    with mongosql.connect(uri, database) as connection:
        rows = sum(len(batch) for batch in connection.execute(sql).fetch_record_batch())
    print(f"{sql}: {rows:,} rows, peak {harness.peak_megabytes():.0f} MB")


def hold(uri, database, sql, buffer_size):
    with mongosql.connect(uri, database, buffer_size=buffer_size) as connection:
        cursors = []
        for count in (2, CURSORS):  # The first ones load all that a process needs only once.
            before = harness.peak_megabytes()
            cursors += [connection.execute(sql) for _ in range(count)]
            assert all(cursor.fetchone() for cursor in cursors)
            time.sleep(1)  # Each scan fetches ahead.
    each = (harness.peak_megabytes() - before) / CURSORS
    print(f"{sql}: {each:.1f} MB for each open cursor, with a buffer_size of {buffer_size}")


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(work, *arguments).result()


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        database.tenfold.drop()
        database.create_collection(
            "tenfold", viewOn="lineitem", pipeline=[{"$unionWith": "lineitem"}] * 9
        )
        for sql in ("SELECT * FROM tenfold", "SELECT *, l_tax * 2 FROM tenfold"):
            in_new_process(stream, uri, database.name, sql)
            for buffer_size in ("1MB", "16MB"):
                in_new_process(
                    hold, uri, database.name, sql.replace("tenfold", "lineitem"), buffer_size
                )


if __name__ == "__main__":
    main()
