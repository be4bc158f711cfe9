"""The steps that save and drop mappings, views and macros. One without a `home` is temporary."""

from collections.abc import Callable
from typing import Any

from pymongo import ReadPreference

from mongosql.catalog.names import NameResolver
from mongosql.catalog.stored import Entry, key_of
from mongosql.sql.definitions import Definition
from mongosql.sql.text import fold
from mongosql.writes.ddl.runner import NameTaken, Step


def save_entry(names: NameResolver, entry: Entry, home: str | None, replace: bool = True) -> Step:
    problem = f'The mapping "{entry.name}" exists; write CREATE OR REPLACE to change it.'
    if isinstance(entry, Definition):
        problem = f'"{entry.name}" has just been created by someone else, or by a later release.'

    def put(database: str) -> None:
        if not names.stored.put(database, entry, replace):
            raise NameTaken(problem)

    if home:
        return change_stored(names, home, key_of(entry), lambda: put(home))
    if not replace and key_of(entry) in _temporary(names, entry):
        raise NameTaken(problem)
    return _change_temporary(_temporary(names, entry), key_of(entry), entry)


def drop_entry(names: NameResolver, entry: Entry, home: str | None) -> Step:
    key = key_of(entry)
    if not home:
        return _change_temporary(_temporary(names, entry), key, None)
    is_definition = isinstance(entry, Definition)
    return change_stored(names, home, key, lambda: names.stored.drop(home, key, is_definition))


def change_stored(names: NameResolver, home: str, key: str, write: Callable[[], object]) -> Step:
    """A write to one document of a database's catalog. Its undo puts the old document back."""
    catalog = names.stored.collection(home).with_options(read_preference=ReadPreference.PRIMARY)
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


def _temporary(names: NameResolver, entry: Entry) -> dict[str, Any]:
    return names.temporary_definitions if isinstance(entry, Definition) else names.temporary


def _change_temporary(entries: dict[str, Any], key: str, value: Entry | None) -> Step:
    """Set an entry of the connection's own, or remove it if the value is None."""

    def set_to(entry: Entry | None) -> None:
        if entry is None:
            entries.pop(key, None)
        else:
            entries[key] = entry

    before = entries.get(key)
    return Step(lambda: set_to(value), lambda: set_to(before))


def copy_counter(names: NameResolver, home: str, old: str, new: str) -> Step:
    """Raise the identity counter of the mapping `new` to that of the mapping `old`."""
    catalog = names.stored.collection(home).with_options(read_preference=ReadPreference.PRIMARY)

    def apply() -> None:
        document = catalog.find_one(fold(old)) or {}
        if last := document.get("counters", {}).get("identity"):
            names.stored.advance(home, new, last, 0)

    return Step(apply)
