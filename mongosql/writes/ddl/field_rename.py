"""What a validator, an index and a mapping become when a top-level field gets another name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mongosql.inference.mapping import TableMapping
from mongosql.pushdown.statistics import Document

_LOGICAL = ("$and", "$or", "$nor")
_ALTERNATIVES = ("allOf", "anyOf", "oneOf")
# Keywords of a `$jsonSchema` whose values name no field of the document that it describes.
_NAMELESS = ("bsonType", "type", "title", "description", "additionalProperties")


def mentions(definition: object, field: str) -> bool:
    """Whether some key or text in a pipeline, a filter or a schema may mean the field."""
    if isinstance(definition, Mapping):
        return mentions([*definition, *definition.values()], field)
    if isinstance(definition, list):
        return any(mentions(part, field) for part in definition)
    return isinstance(definition, str) and f".{field}." in f".{definition.lstrip('$')}."


@dataclass(frozen=True)
class FieldRename:
    """The old and the new key of a field."""

    old: str
    new: str

    def path(self, dotted: str) -> str:
        first, dot, rest = dotted.partition(".")
        return f"{self.new}{dot}{rest}" if first == self.old else dotted

    def filter(self, filter: Mapping[str, Any]) -> Document:
        """A validator or a partial filter. It raises ValueError for a part that cannot follow."""
        changed: Document = {}
        for key, test in filter.items():
            if key in _LOGICAL:
                test = [self.filter(part) for part in test]
            elif key == "$jsonSchema":
                test = self._json_schema(test)
            elif key.startswith("$") and mentions(test, self.old):
                raise ValueError(key)
            changed[self.path(key)] = test
        return changed

    def _json_schema(self, schema: Mapping[str, Any]) -> Document:
        changed = dict(schema)
        for keyword, rule in schema.items():
            if keyword == "properties":
                changed[keyword] = {self._key(key): inner for key, inner in rule.items()}
            elif keyword == "required":
                changed[keyword] = list(map(self._key, rule))
            elif keyword in _ALTERNATIVES:
                changed[keyword] = list(map(self._json_schema, rule))
            elif keyword == "not":
                changed[keyword] = self._json_schema(rule)
            elif keyword == "patternProperties" or (
                keyword not in _NAMELESS and mentions(rule, self.old)
            ):
                raise ValueError(keyword)
        return changed

    def _key(self, key: str) -> str:
        return self.new if key == self.old else key

    def index(self, index: Mapping[str, Any]) -> Document:
        """An index as listIndexes gives it. A name that MongoDB made from its keys changes too."""
        changed = dict(index)
        for option in index.keys() & {"key", "weights", "wildcardProjection"}:
            changed[option] = {self.path(key): value for key, value in index[option].items()}
        if "partialFilterExpression" in index:
            changed["partialFilterExpression"] = self.filter(index["partialFilterExpression"])
        if "language_override" in index:
            changed["language_override"] = self._key(index["language_override"])
        if index["name"] == default_index_name(index["key"]):
            changed["name"] = default_index_name(changed["key"])
        return changed

    def mapping(self, mapping: TableMapping) -> TableMapping:
        """The mapping, whose declared columns keep their names and read the new field."""
        columns = (
            replace(column, field=replace(column.field, path=(self._key(first), *rest)))
            for column in mapping.columns
            for first, *rest in [column.field.path]
        )
        return replace(mapping, columns=tuple(columns))


def default_index_name(keys: Mapping[str, Any]) -> str:
    return "_".join(f"{key}_{kind}" for key, kind in keys.items())
