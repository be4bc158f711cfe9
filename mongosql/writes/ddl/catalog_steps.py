"""The steps that save and drop mappings, views and macros, whether stored or temporary."""

from collections.abc import Callable
from typing import Any, TypeVar

from pymongo import ReadPreference
from pymongo.collection import Collection

from mongosql.catalog.names import NameResolver
from mongosql.catalog.server import CATALOG
from mongosql.inference.mapping import TableMapping
from mongosql.scan.cursors import wire
from mongosql.sql.text import fold
from mongosql.writes.ddl.runner import Step

T = TypeVar("T")


def _catalog(names: NameResolver, home: str) -> Collection[dict[str, Any]]:
    client = names.servers[""].client
    return client.get_database(home, wire.VALUES, ReadPreference.PRIMARY)[CATALOG]


def change_stored(names: NameResolver, home: str, key: str, write: Callable[[], object]) -> Step:
    """A write to one document of a database's catalog. Its undo puts the old document back."""
    catalog = _catalog(names, home)
    before: list[dict[str, Any] | None] = []

    def apply() -> None:
        before.append(catalog.find_one(key))
        write()

    def undo() -> None:
        if before[0] is None:
            catalog.delete_one({"_id": key})
        else:  # The identity counter may have advanced since, and must not go back.
            counters = catalog.find_one(key, {"counters": True}) or {}
            catalog.replace_one({"_id": key}, before[0] | counters, upsert=True)

    def has_effect() -> bool:
        return bool(before) and catalog.find_one(key) != before[0]

    return Step(apply, undo, has_effect, f'restore "{key}" in {catalog.full_name}')


def change_temporary(entries: dict[str, T], key: str, value: T | None) -> Step:
    """Set an entry of the connection's own, or remove it if the value is None."""

    def set_to(entry: T | None) -> None:
        if entry is None:
            entries.pop(key, None)
        else:
            entries[key] = entry

    before = entries.get(key)
    return Step(lambda: set_to(value), lambda: set_to(before))


def save_mapping(names: NameResolver, mapping: TableMapping, home: str | None) -> Step:
    key = fold(mapping.name)
    if not home:
        return change_temporary(names.temporary, key, mapping)
    return change_stored(names, home, key, lambda: names.stored.put(home, mapping, replace=True))


def drop_mapping(names: NameResolver, name: str, home: str | None) -> Step:
    if not home:
        return change_temporary(names.temporary, fold(name), None)
    return change_stored(names, home, fold(name), lambda: names.stored.drop(home, name))


def copy_counter(names: NameResolver, home: str, old: str, new: str) -> Step:
    """Raise the identity counter of the mapping `new` to that of the mapping `old`."""

    def apply() -> None:
        document = _catalog(names, home).find_one(fold(old)) or {}
        if last := document.get("counters", {}).get("identity"):
            names.stored.advance(home, new, last, 0)

    return Step(apply)
