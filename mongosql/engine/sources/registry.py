"""Which provider serves which table. No other part of the engine knows the kinds of table."""

import inspect
import json
import pkgutil
from collections.abc import Callable

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.sources.change_streams import ChangeStreamProvider
from mongosql.engine.sources.collections import CollectionProvider
from mongosql.engine.sources.information_schema import InformationSchemaProvider
from mongosql.engine.sources.native_tables import FileProvider, FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.engine.sources.spooled import SPOOLED_TRAITS, SpoolProvider
from mongosql.errors import ProgrammingError, suggestion
from mongosql.schema import Table, TableSource
from mongosql.sql.names import FUNCTION, INFORMATION_SCHEMA, Name
from mongosql.sql.table_functions import LISTINGS, TABLE_FUNCTIONS
from mongosql.sql.text import fold


class ProviderRegistry:
    """The providers of one attempt at a query."""

    def __init__(self, context: StatementContext) -> None:
        self._context = context
        self._remembered: dict[TableSource, TableProvider] = {}
        self._assumed: dict[TableSource, object] = {}  # The UUIDs that scans must find.

    def assume(self, name: Name) -> Table | None:
        """The table that the name meant a moment ago, if its scans can fail should it be gone."""
        catalog = self._context.catalog
        is_frame = len(name) == 1 and fold(name[0]) in self._context.session.frames
        recent = None if is_frame else catalog.recent(name, renew=True)
        if not (recent and (identity := catalog.verifiable_identity(recent.resolved))):
            return None
        self._assumed[recent.table.source] = identity
        return recent.table

    def drop_assumptions(self) -> None:
        self._assumed.clear()

    def open(self, name: Name) -> TableProvider | None:
        """The provider of what a name in FROM means, if the driver has such a table."""
        context = self._context
        if len(name) == 1 and (frame := context.session.frames.get(fold(name[0]))):
            return FrameProvider(context, frame, name[0])
        if name[0] == INFORMATION_SCHEMA:
            return InformationSchemaProvider(name[-1])
        if name[0] == FUNCTION and len(name) == 3 and name[1] in TABLE_FUNCTIONS:
            return self._call(name[1], json.loads(name[2]))
        table = context.catalog.table(name, context.cancel_scope)
        if not table and len(name) == 1 and fold(name[0]) in LISTINGS:
            return InformationSchemaProvider(name[0])
        return self.of(table) if table else None

    def open_file(self, name: Name, call: tuple[str, str] | None) -> TableProvider | None:
        """The provider of a file that DuckDB reads. `call` is a function and its call's text."""
        if not self._context.session.options.external_access:
            return None
        if call:
            return FileProvider(self._context, call[1], call[0])
        return FileProvider.of_path(self._context, name[0]) if len(name) == 1 else None

    def remember(self, source: TableSource, provider: TableProvider) -> None:
        """Let `of` find the provider of a cached copy, or of a table that MongoDB does not hold."""
        self._remembered[source] = provider

    def of(self, table: Table) -> TableProvider:
        pinned = self._context.pinned
        if pinned and table.traits == SPOOLED_TRAITS and table.source in pinned.spools:
            return SpoolProvider(pinned.spools[table.source])
        if not table.traits.runs_pipelines:
            return self._remembered[table.source]
        if table.traits.is_stream:
            return ChangeStreamProvider(self._context, table)
        return CollectionProvider(self._context, table, self._assumed.get(table.source))

    def _call(self, name: str, arguments: list[tuple[str | None, str]]) -> TableProvider:
        """Each argument has its parameter's name, unless it is positional."""
        self._context.session.policy.check_table_function(name)
        open_provider: Callable[..., TableProvider] = pkgutil.resolve_name(TABLE_FUNCTIONS[name])
        _, *known = inspect.signature(open_provider).parameters
        if len(arguments) > len(known):
            raise ProgrammingError(f"{name} takes only the arguments {', '.join(known)}.")
        given = {key or known[at]: value for at, (key, value) in enumerate(arguments)}
        for key in given.keys() - known:
            raise ProgrammingError(f'{name} has no argument "{key}"{suggestion(key, known)}')
        if known[0] not in given:
            raise ProgrammingError(f"{name} needs the argument {known[0]}.")
        return open_provider(self._context, **given)
