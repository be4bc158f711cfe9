"""Which collections a session sees: those that some patterns and its own roles allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mongosql.errors import InterfaceError

INTERNAL = ("admin", "config", "local")  # MongoDB's own databases.


@dataclass(frozen=True)
class Namespaces:
    """Patterns such as `shop.*` and `~shop.secret_*`, of which those with `~` leave out."""

    patterns: Sequence[str] = ()
    # Pairs of a database and a collection that the login may read. An empty name stands for all.
    readable: frozenset[tuple[str, str]] | None = None

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            if not all(pattern.removeprefix("~").partition(".")):
                raise InterfaceError(
                    f'The namespace "{pattern}" is not DATABASE.COLLECTION, as in shop.*.'
                )

    def _matching(self, database: str, excludes: bool) -> list[str]:
        """The collections' parts of the patterns of one kind that match the database."""
        own = [p.removeprefix("~") for p in self.patterns if p.startswith("~") == excludes]
        if not (own or excludes):
            return ["*"]
        parts = (pattern.partition(".") for pattern in own)
        return [collection for name, _, collection in parts if fnmatchcase(database, name)]

    def has_database(self, database: str) -> bool:
        is_named = bool(self._matching(database, False))
        may_read = self.readable is None or any(name in ("", database) for name, _ in self.readable)
        return is_named and may_read and "*" not in self._matching(database, True)

    def has_whole(self, database: str) -> bool:
        """Whether the patterns leave out no collection that the database may ever have."""
        return "*" in self._matching(database, False) and not self._matching(database, True)

    def __call__(self, database: str, collection: str) -> bool:
        def matches(excludes: bool) -> bool:
            return any(fnmatchcase(collection, each) for each in self._matching(database, excludes))

        wanted = {(first, second) for first in ("", database) for second in ("", collection)}
        may_read = self.readable is None or not wanted.isdisjoint(self.readable)
        return may_read and matches(False) and not matches(True)


def readable_by(privileges: Sequence[dict[str, Any]]) -> frozenset[tuple[str, str]]:
    """From the privileges that the command connectionStatus lists."""
    resources = (
        each["resource"] for each in privileges if {"find", "anyAction"} & set(each["actions"])
    )
    return frozenset(
        (resource.get("db", ""), resource.get("collection", ""))
        for resource in resources
        if resource.get("anyResource")
        or not resource.get("collection", "system.").startswith("system.")
    )
