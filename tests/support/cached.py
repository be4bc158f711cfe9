"""What the tests of the cache use to see where a statement's rows came from."""

import re

import bson
from pymongo import monitoring

from mongosql.scan.bson import elements


class Spy(monitoring.CommandListener):
    """Records a client's commands, and counts the documents of collections that it receives."""

    def __init__(self):
        self.commands, self.documents, self._reads = [], 0, set()

    def clear(self):
        self.commands, self.documents = [], 0

    def started(self, event):
        self.commands.append(event.command)
        is_stream = "$changeStream" in str(event.command.get("pipeline"))
        if (event.command_name == "aggregate" and not is_stream) or (
            event.command_name == "getMore" and "maxTimeMS" not in event.command
        ):
            self._reads.add(event.request_id)

    def succeeded(self, event):
        if event.request_id in self._reads:
            cursor = event.reply["cursor"]
            for item in cursor.get("firstBatch", cursor.get("nextBatch")):
                is_array = isinstance(item, memoryview)
                self.documents += len(list(elements.elements(bytes(item)))) if is_array else 1

    def failed(self, event):
        pass

    def count(self, name):
        return sum(next(iter(command), None) == name for command in self.commands)

    def streams(self):
        return sum("$changeStream" in str(command.get("pipeline")) for command in self.commands)

    def projections(self):
        stages = (stage for command in self.commands for stage in command.get("pipeline", ()))
        found = (bson.decode(bson.encode(stage)).get("$project") for stage in stages)
        return [set(fields) for fields in found if fields and "documentKey" not in fields]


def rows(connection, sql, parameters=()):
    return connection.execute(sql, parameters).fetchall()


def notes(connection, sql):
    """What EXPLAIN says of the cache, for each collection."""
    return {
        key.rpartition(".")[2]: found[1]
        for key, text in rows(connection, f"EXPLAIN {sql}")
        if (found := re.search("^cache: (.*)", text, re.MULTILINE))
    }


def is_cached(connection, sql):
    said = notes(connection, sql).values()
    return bool(said) and all(re.match(r"[\d,]+ rows, ", note) for note in said)


def data_files(folder):
    return sorted(folder.rglob("*.arrow"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
