"""SELECT * to Arrow, beside pymongoarrow and beside fetching the bytes and decoding nothing."""

import random
import struct
from datetime import datetime, timedelta

import harness
import pymongo
from bson import Int64
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument
from pymongoarrow.api import find_arrow_all

import mongosql

RAW = CodecOptions(document_class=RawBSONDocument)
NESTED = 200_000


def floor(database, name):
    """Only the cursor's id is taken from each reply, where it follows the batch."""
    with database.client.start_session() as session:
        command = {"find": name}
        while True:
            reply = database.command(command, codec_options=RAW, session=session).raw
            [cursor] = struct.unpack_from("<q", reply, reply.rindex(b"\x12id\0") + 4)
            if not cursor:
                return
            command = {"getMore": Int64(cursor), "collection": name}


def nested_documents():
    chance = random.Random(1)
    for number in range(NESTED):
        yield {
            "placed": datetime(2025, 1, 1) + timedelta(minutes=number),
            "customer": {
                "id": chance.randrange(10**5),
                "address": {"city": f"city {chance.randrange(99)}", "zip": f"{number % 9973:05}"},
            },
            "tags": [f"tag {chance.randrange(20)}" for _ in range(chance.randint(1, 4))],
            "items": [
                {"sku": f"sku {chance.randrange(10**4)}", "count": n + 1, "price": chance.random()}
                for n in range(chance.randint(1, 6))
            ],
        }


def compare(connection, database, name, runs):
    def ours():
        return connection.execute(f"SELECT * FROM {name}").fetch_arrow_table()

    assert ours().num_rows == database[name].count_documents({})
    print(f"{name}: {database[name].estimated_document_count():,} documents")
    contenders = {
        "no decoding": lambda: floor(database, name),
        "mongosql": ours,
        "pymongoarrow": lambda: find_arrow_all(database[name], {}),
    }
    harness.report(harness.race(contenders, runs))


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        if database.nested.estimated_document_count() != NESTED:
            database.nested.drop()
            database.nested.insert_many(nested_documents())
        with mongosql.connect(uri, database.name) as connection:
            compare(connection, database, "lineitem", options.runs)
            compare(connection, database, "nested", options.runs)


if __name__ == "__main__":
    main()
