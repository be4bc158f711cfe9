"""Compares the tables of a synced database with the stored documents, without the driver."""

import contextlib
import json
from collections import defaultdict
from decimal import Decimal

from bson import Decimal128, ObjectId, Timestamp
from stores import Store


def comparable(value):
    """Without nulls, and with numbers as floats, also where a mixed column has them as text."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in sorted(value.items()) if each is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    if isinstance(value, int | Decimal | Decimal128) and not isinstance(value, bool):
        return float(str(value))
    return str(value) if isinstance(value, ObjectId) else value


def in_order(rows):
    return sorted(map(comparable, rows), key=repr)


def flattened(name, documents):
    """The rows of a collection's tables, by the manual's rules for the bridge."""
    tables = defaultdict(list, {name: []})

    def spread(value, path, row, key):
        if isinstance(value, dict):
            for member, each in value.items():
                spread(each, (*path, member), row, key)
        elif isinstance(value, list):
            for at, element in enumerate(value):
                own = {**key, f"{'.'.join(path)}_idx": at}
                tables["_".join((name, *path))].append(child := dict(own))
                spread(element, path, child, own)
        else:
            row[".".join(path)] = value

    for document in documents:
        key = {}
        spread(document["_id"], ("_id",), key, {})
        tables[name].append(row := {})
        spread(document, (), row, key)
    return tables


class Warehouse(Store):
    """A target for whole collections. In PostgreSQL and MongoDB, each test has its own place."""

    def __init__(self, kind, request):
        super().__init__(kind, request)
        self.schema = self._db.name if kind == "postgresql" else None
        self.prefix = f"{self.schema}." if self.schema else ""
        if kind == "mongodb":
            self._copy = self._db.client[f"{self._db.name}_copy"]
            self.into = self.into.replace(self._db.name, self._copy.name)
            request.addfinalizer(lambda: self._db.client.drop_database(self._copy))

    def state(self):
        """The cluster time of the latest commit, and the rows of each table as of that commit."""
        if self.kind == "mongodb":
            names = self._copy["_mongosql_sync"].distinct("_id")
            return None, {name: in_order(self._copy[name].find()) for name in names}
        with self.reading() as execute:
            states = f"{self.prefix}_mongosql_sync"
            if self.kind == "postgresql":  # A commit needs these rows, so none can come between.
                execute(f"LOCK {states} IN SHARE MODE")
            listed = execute(f"SELECT name, position FROM {states} WHERE position IS NOT NULL")[1]
            tables = {}
            for name, _ in listed:
                columns, rows = execute(f'SELECT * FROM {self.prefix}"{name}"')
                tables[name] = in_order(dict(zip(columns, row, strict=True)) for row in rows)
        latest = max((int(position, 16) for _, position in listed), default=0)
        return Timestamp(*divmod(latest, 2**32)), tables

    def tables(self):
        return self.state()[1]

    def types(self, table):
        where = f"table_name = '{table}' AND table_schema = '{self.schema or 'main'}'"
        sql = f"SELECT column_name, data_type FROM information_schema.columns WHERE {where}"
        return dict(self.run(sql))


def source(db, flatten=False, names=None, at=None):
    """The tables that a sync of the database should have, now or at a cluster time."""
    tables = {}
    for name in names or db.list_collection_names(filter={"name": {"$regex": "^[^_]"}}):
        concern = {"readConcern": {"level": "snapshot", "atClusterTime": at}} if at else {}
        documents = list(db[name].aggregate([], **concern))
        tables |= flattened(name, documents) if flatten else {name: documents}
    return {name: in_order(rows) for name, rows in tables.items()}


def filled(tables):
    return {name: rows for name, rows in tables.items() if rows}
