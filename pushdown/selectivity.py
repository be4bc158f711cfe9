"""Estimates selectivity and document size from a sample. Only costs depend on the estimates."""

import builtins
import math
import operator
import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import bson

from mongosql.lazy import cached_property

DEFAULT_SELECTIVITY = 0.3
_WEIGHED = 40  # Documents whose size is taken.
_SEARCHED = 300  # characters, since a regular expression may backtrack
_ORDERINGS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}

Test = Callable[[Any], object]


class DocumentSample:
    """Sampled documents, on which filters are evaluated to estimate their selectivity."""

    def __init__(self, documents: Sequence[Mapping[str, Any]]) -> None:
        self.documents = documents
        self._everything = frozenset(range(len(documents)))
        self._values: dict[str, dict[Any, list[int]]] = {}
        self._elements: dict[str, tuple[list[int], DocumentSample]] = {}
        self._sizes: dict[Hashable, float] = {}

    def __len__(self) -> int:
        return len(self.documents)

    def selectivity(self, filter: Mapping[str, Any]) -> float:
        """Returns the fraction of the documents that pass the filter. It is never zero."""
        if not (filter and self.documents):
            return DEFAULT_SELECTIVITY if filter else 1.0
        return max(len(self.passing(filter)), 0.3) / len(self.documents)

    def values(self, key: str, filter: Mapping[str, Any]) -> list[Any]:
        """A field's values in the documents that pass a filter."""
        return [_at(self.documents[number], key.split(".")) for number in self.passing(filter)]

    def quantiles(self, key: str, bounds: Mapping[str, Any], parts: int) -> list[Any]:
        """Up to `parts` - 1 values that evenly divide a field's sampled values within a range."""
        tests = [_test(name, operand) for name, operand in bounds.items()]
        inside = sorted(
            value
            for value, documents in self._by_value(key).items()
            if all(test(value) for test in tests) and not isinstance(value, bool)
            for _ in documents
        )
        positions = (len(inside) * number // parts for number in range(1, parts))
        return list(dict.fromkeys(inside[position] for position in positions if position))

    @cached_property
    def whole_bytes(self) -> float:
        return self.bytes()

    def bytes(self, paths: Iterable[Sequence[str]] | None = None) -> float:
        """The mean size of a document that has only these paths."""
        key = None if paths is None else tuple(map(tuple, paths))
        if key not in self._sizes:
            self._sizes[key] = self._mean_size(key)
        return self._sizes[key]

    @cached_property
    def compression(self) -> float:
        """The share of their bytes that is left when documents are compressed together."""
        data = b"".join(self._encoded(None))
        return len(zlib.compress(data, 1)) / len(data) if data else 1

    def _mean_size(self, paths: Iterable[Sequence[str]] | None) -> float:
        documents = self._encoded(paths)
        return sum(map(len, documents)) / max(len(documents), 1)

    def _encoded(self, paths: Iterable[Sequence[str]] | None) -> list[builtins.bytes]:
        chosen = self.documents[:: len(self.documents) // _WEIGHED + 1]
        if paths is not None:
            paths = [path for path in paths if path]
            chosen = [{path[-1]: _at(document, path) for path in paths} for document in chosen]
        return [bson.encode(document) for document in chosen]

    def passing(self, filter: Mapping[str, Any]) -> frozenset[int]:
        passing = self._everything
        for key, tests in filter.items():
            if key == "$and":
                passing = passing.intersection(*map(self.passing, tests))
            elif key == "$or":
                passing &= frozenset().union(*map(self.passing, tests))
            elif key == "$expr":
                passing = frozenset(n for n in passing if n % 10 < 10 * DEFAULT_SELECTIVITY)
            else:
                passing &= self._field_passing(key, tests)
        return passing

    def _field_passing(self, key: str, tests: Mapping[str, Any]) -> frozenset[int]:
        passing, values = self._everything, self._by_value(key)
        for name, operand in tests.items():
            if name == "$not":
                passing -= self._field_passing(key, operand)
                continue
            if name == "$elemMatch":
                owners, items = self.elements(key)
                is_scalar = any(n[0] == "$" and n not in ("$and", "$or") for n in operand)
                found = items.passing({"": operand} if is_scalar else operand)
                passing &= {owners[number] for number in found}
                continue
            if name in ("$eq", "$ne", "$in", "$nin"):
                chosen = values.keys() & map(_hashable, operand if "in" in name else [operand])
            else:
                chosen = set(filter(_test(name, operand), values))
            hits = {number for value in chosen for number in values[value]}
            passing = passing - hits if name in ("$ne", "$nin") else passing & hits
        return passing

    def elements(self, key: str) -> tuple[list[int], "DocumentSample"]:
        """The elements of an array as a sample, and the number of each one's document."""
        if key not in self._elements:
            pairs = [
                (number, item if isinstance(item, dict) else {"": item})
                for number, document in enumerate(self.documents)
                for item in _reached(document, key.split("."))
                if item is not None
            ]
            self._elements[key] = [n for n, _ in pairs], DocumentSample([d for _, d in pairs])
        return self._elements[key]

    def elements_each(self, key: str) -> float:
        """The mean number of an array's elements."""
        return len(self.elements(key)[0]) / max(len(self.documents), 1)

    def element_selectivity(self, key: str, filter: Mapping[str, Any]) -> float:
        """The share of an array's elements that pass a filter alone, in documents that pass it."""
        found = [self.documents[number] for number in self.passing(filter)]
        alone = DocumentSample([{key: [item]} for each in found for item in _reached(each, [key])])
        return alone.selectivity(filter) if found else 1 / max(self.elements_each(key), 1)

    def _by_value(self, key: str) -> dict[Any, list[int]]:
        if key not in self._values:
            values: dict[Any, list[int]] = {}
            for number, document in enumerate(self.documents):
                for value in _reached(document, key.split(".")):
                    values.setdefault(_hashable(value), []).append(number)
            self._values[key] = values
        return self._values[key]


def _at(value: Any, path: Sequence[str]) -> Any:
    for at, key in enumerate(path):
        if isinstance(value, list):
            return [_at(item, path[at:]) for item in value]
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _reached(value: Any, path: Sequence[str]) -> list[Any]:
    if isinstance(value, list):
        return [inner for item in value for inner in _reached(item, path)]
    return _reached(_at(value, path[:1]), path[1:]) if path else [value]


def _hashable(value: Any) -> Any:
    if isinstance(value, (int, str)):  # A list of keys is long, and the tests below are slow.
        return value
    if isinstance(value, bson.Decimal128):
        value = value.to_decimal()
        return float(value) if value.is_finite() else math.nan
    return value if isinstance(value, Hashable) else ...


def _test(name: str, operand: Any) -> Test:
    if name == "$regex":
        pattern = re.sub(r"\\.", lambda found: found[0].replace("z", "Z"), operand)
        search = re.compile(pattern.replace("(*COMMIT)", "")).search
        return lambda value: isinstance(value, str) and search(value[:_SEARCHED])
    if name not in _ORDERINGS:
        return lambda value: False  # $type asks for the exceptions.
    bound = _hashable(operand)
    kinds = (int, float) if isinstance(bound, int | float) else type(bound)
    return lambda value: isinstance(value, kinds) and _ORDERINGS[name](value, bound)
