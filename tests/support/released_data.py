"""The collection on which an earlier release has written the fixtures of its stored formats."""

import uuid

from bson import Binary

DATABASE = "released"
SQL = "SELECT _id, n, box FROM t WHERE n >= 10"
COUNT = 200
_IDENTITY = Binary.from_uuid(uuid.UUID(int=1 << 78 | 1 << 63))


def document(number):
    return {"_id": number, "n": number, "box": {"sizes": [1.5]}}


def create(client):
    """Stored formats know a collection by its UUID, which only applyOps can choose."""
    client.drop_database(DATABASE)
    command = {"create": "t", "idIndex": {"v": 2, "key": {"_id": 1}, "name": "_id_"}}
    operation = {"op": "c", "ns": f"{DATABASE}.$cmd", "ui": _IDENTITY, "o": command}
    client.admin.command("applyOps", [operation])
    client[DATABASE].t.insert_many(map(document, range(COUNT)))
    return client[DATABASE]
