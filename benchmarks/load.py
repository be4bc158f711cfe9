"""Load 300,000 rows of lineitem in autocommit, beside insert_many."""

import bson
import harness
import pymongo
from bson.raw_bson import RawBSONDocument

import mongosql

ROWS = 300_000


def main():
    options = harness.arguments(__doc__).parse_args()
    table = dict(harness.tpch_tables("0.1"))["lineitem"].slice(0, ROWS)
    with (
        harness.server(options) as uri,
        pymongo.MongoClient(uri) as client,
        mongosql.connect(uri, "bench_load", autocommit=True) as connection,
    ):
        database = client.bench_load
        connection.register("frame", table)
        encoded = [RawBSONDocument(bson.encode(row)) for row in table.to_pylist()]
        tuples = connection.execute("FROM frame").fetchall()
        names, marks = ", ".join(table.column_names), ", ".join("?" * table.num_columns)
        insert = f"INSERT INTO rows ({names}) VALUES ({marks})"

        def into_new(load):
            def run():
                database.rows.drop()
                collection = database.create_collection("rows")
                load(collection)
                assert collection.estimated_document_count() == ROWS

            return run

        contenders = {
            "insert_many of BSON": into_new(lambda rows: rows.insert_many(encoded)),
            "INSERT from Arrow": into_new(
                lambda _: connection.execute("INSERT INTO rows FROM frame")
            ),
            "executemany": into_new(lambda _: connection.executemany(insert, tuples)),
            "insert_many(table.to_pylist())": into_new(
                lambda rows: rows.insert_many(table.to_pylist())
            ),
        }
        harness.report(harness.race(contenders, options.runs, warm_up=0), "insert_many of BSON")
        client.drop_database(database)


if __name__ == "__main__":
    main()
