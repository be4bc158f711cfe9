"""What reads a collection by its name or its fields' names, and would miss a change in silence.

Plain SQL is left out, since it fails with an error on a name that is gone. A pipeline does not.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from mongosql.catalog.names import NameResolver
from mongosql.catalog.owners import named_collections
from mongosql.errors import ProgrammingError
from mongosql.inference.mapping import TableMapping, parse_pipeline
from mongosql.schema import TableSource
from mongosql.sql.definitions import Definition, definition_key
from mongosql.sql.table_functions import READ_PIPELINE
from mongosql.sql.text import fold
from mongosql.sql.tokens import Token, tokenize
from mongosql.writes.ddl.field_rename import mentions

_SQL_QUOTES = re.compile(r"""\A(\$\w*\$|[eE]?'|")|(\$\w*\$|'|")\Z""")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class _Reader(NamedTuple):
    """A MongoDB view, a mapping, or a view or macro that calls read_pipeline."""

    kind: str
    name: str
    tables: set[str]  # The folded names that the driver resolves for it.
    collections: set[str]  # The names that only MongoDB resolves, as in a $lookup.
    fields: object  # Whatever in it may name a field.


class Dependents:
    """The mappings and pipelines of one collection, from every database that the user can read."""

    def __init__(self, names: NameResolver, source: TableSource) -> None:
        self._names = names
        self._source = source
        self._readers: list[_Reader] = []
        # Each with the database that stores it, unless it is temporary.
        self.mappings: list[tuple[TableMapping, str | None]] = []
        server = names.server(source.server)
        for view in server.collections(source.database):
            if view.kind == "view" and view.options:
                named = set(named_collections(view.options))
                stages = view.options["pipeline"]
                self._readers.append(_Reader("view", view.name, set(), named, stages))
        for mapping in names.temporary.values():
            self._add_mapping(mapping, None, server.database)
        definitions = list(names.temporary_definitions.values())
        for home in dict.fromkeys([source.database, *names.database_names()]):
            for mapping in names.stored.all(home):
                self._add_mapping(mapping, home, server.database if source.server else home)
            definitions += names.definitions(home).values()
        for definition in definitions:
            self._add_definition(definition, list(_with_macros(definition, definitions, set())))

    def _add_mapping(self, mapping: TableMapping, home: str | None, default: str | None) -> None:
        """`default` is the database of a mapping that names none."""
        source = self._source
        if (mapping.server, mapping.database or default) != (source.server, source.database):
            return
        stages = parse_pipeline(mapping.options.get("pipeline", "[]"))
        fields = [stages, [list(column.field.path) for column in mapping.columns]]
        if mapping.collection == source.collection:
            self.mappings.append((mapping, home))
            if not (stages or mapping.is_stream):  # The statement itself sees to its columns.
                fields = []
        named = set(named_collections(stages))
        self._readers.append(
            _Reader("mapping", mapping.name, {fold(mapping.collection)}, named, fields)
        )

    def _add_definition(self, definition: Definition, tokens: list[Token]) -> None:
        """The arguments of read_pipeline may be put together from any text in the definition."""
        words = [_unquoted(token) for token in tokens]
        if READ_PIPELINE not in map(fold, words):
            return
        texts = [_unquoted(token) for token in tokens if token.kind == "string_const"]
        strings = list(texts)
        for quoted in _JSON_STRING.findall(" ".join(texts)):
            with contextlib.suppress(ValueError):
                strings.append(json.loads(quoted))
        prefix = f"{fold(self._source.database)}."
        is_local = definition.database == self._source.database
        tables = {
            t.removeprefix(prefix) for t in map(fold, texts) if is_local or t.startswith(prefix)
        }
        if tables:
            named = set(
                named_collections([{key: text} for key, text in itertools.pairwise(strings)])
            )
            fields = words + strings
            self._readers.append(_Reader(definition.kind, definition.name, tables, named, fields))

    def _subject(self, reader: _Reader) -> str:
        if self._names.is_served(self._source.database, reader.name):
            return f'The {reader.kind} "{reader.name}"'
        return f"A {reader.kind} outside the connection's namespaces"

    def check_name_unused(self) -> None:
        for reader in self._readers:
            if self._source.collection in reader.collections:
                raise ProgrammingError(
                    f'{self._subject(reader)} reads "{self._source.collection}" and would find'
                    " nothing under that name; drop it first."
                )

    def check_field_unused(self, field: str) -> None:
        """Look at the collection's readers, then at the readers of those, and so on."""
        reached = [self._source.collection]
        for name in reached:
            for reader in self._readers:
                if name in reader.collections or fold(name) in reader.tables:
                    if mentions(reader.fields, field):
                        raise ProgrammingError(
                            f'{self._subject(reader)} needs the field "{field}"; drop it first.'
                        )
                    if reader.name not in reached:
                        reached.append(reader.name)


def _with_macros(
    definition: Definition, known: list[Definition], seen: set[Definition]
) -> Iterator[Token]:
    """The tokens of a definition, and those of every macro that it may call."""
    seen.add(definition)
    tokens = tokenize(definition.text)
    yield from tokens
    pairs = itertools.pairwise(tokens)
    called = {
        definition_key("macro", _unquoted(name)) for name, after in pairs if after.text == "("
    }
    for macro in known:
        if macro.key in called and macro not in seen:
            yield from _with_macros(macro, known, seen)


def _unquoted(token: Token) -> str:
    return _SQL_QUOTES.sub("", token.text).replace("''", "'")
