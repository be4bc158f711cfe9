"""Load 500,000 rows of lineitem from Arrow in autocommit, beside insert_many(table.to_pylist())."""

import harness
import pymongo

import mongosql

ROWS = 500_000


def main():
    parser = harness.arguments(__doc__)
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    table = dict(harness.tpch_tables("0.1"))["lineitem"].slice(0, ROWS)
    with (
        harness.server(options) as uri,
        pymongo.MongoClient(uri) as client,
        mongosql.connect(uri, "bench_load", autocommit=True) as connection,
    ):
        database = client.bench_load
        connection.register("frame", table)

        def into_new(load):
            def run():
                database.rows.drop()
                collection = database.create_collection("rows")
                load(collection)
                assert collection.estimated_document_count() == ROWS

            return run

        contenders = {
            "insert_many": into_new(lambda collection: collection.insert_many(table.to_pylist())),
            "mongosql": into_new(lambda _: connection.execute("INSERT INTO rows FROM frame")),
        }
        harness.report(harness.race(contenders, options.runs, warm_up=0))
        client.drop_database(database)


if __name__ == "__main__":
    main()
