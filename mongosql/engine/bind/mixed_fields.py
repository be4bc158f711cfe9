"""Has a query rewritten if it needs some field of several kinds as one kind, and caches that."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.kind_checks import KindChecks
from mongosql.engine.bind.parsed_query import ParsedQuery, PreparedQuery
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.kinds.comparisons import spelled_kinds
from mongosql.engine.kinds.rewrite import MixedField, rewrite
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.sources.mixed_frames import FrameByKind, stored_table
from mongosql.engine.sources.provider import TableProvider
from mongosql.pushdown.analysis.parameter_keys import parameter_key
from mongosql.schema import Steps, Table, Type
from mongosql.sql.lifted_literals import is_lifted, with_literals
from mongosql.sql.names import NESTED, Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold

_NUMBERS = frozenset({int, float})


class RewrittenQuery(NamedTuple):
    """A query with the tables that it reads."""

    parsed: ParsedQuery
    tables: Mapping[Name, Table]
    native: Mapping[Name, TableProvider]


def read_by_kind(
    attempt: QueryAttempt,
    parsed: ParsedQuery,
    prepared: PreparedQuery,
    tables: Mapping[Name, Table],
    native: Mapping[Name, TableProvider],
    schemas_decide: bool,
) -> RewrittenQuery | None:
    """`schemas_decide` says that nothing but the tables and the parameters affects the result."""
    context = attempt.context
    parameters = attempt.parameters
    choices = attempt.findings.kinds
    frames = {name: t for name, each in native.items() if (t := stored_table(context, name, each))}
    # The bridge's flat tables show such a field as text, as MySQL would have it.
    flattens = context.session.policy.flattens_rows
    flat = {name for name in tables if flattens and name[0] != NESTED}
    if (casts := prepared.implicit_casts) and not flattens:
        for table, key_name in casts.fields(parameters):
            _confirm_kinds(attempt, table, {key_name})
    if not (frames or (prepared.may_read_mixed and tables.keys() - flat)):
        return None

    def providers(rows: Mapping[Name, Type]) -> dict[Name, TableProvider]:
        mixed = {name: FrameByKind(context, native[name], name, rows[name]) for name in frames}
        return {**native, **mixed}

    @contextlib.contextmanager
    def open_scope(rows: dict[Name, Type]) -> Iterator[DuckDBScope]:
        if schemas_decide and all(table.is_small for table in tables.values()):
            yield context.session.empty_tables.of(rows)
            return
        with contextlib.closing(DuckDBScope(context.session.duck, attempt.settings)) as scope:
            for name in tables:
                scope.declare(name, rows[name])
            for name, provider in providers(rows).items():
                provider.define_view(scope, name, None)
            yield scope

    def is_used(name: Name, keys: Steps) -> bool:
        if name in flat:
            return False
        if name in frames or not (query := prepared.query) or name in query.unplanned:
            return True
        mentions = zip(query.scopes.refs, query.used_rows, strict=True)
        used = (f.path for (_, table), row in mentions if table == tables[name] for f in row.fields)
        return any(keys[: len(path)] == path for path in used)

    def look_for_arrays(field: MixedField) -> None:
        if table := tables.get(field.table):
            _confirm_kinds(attempt, table, {key for key in field.keys if key})

    every = {**tables, **frames}
    key = _key(attempt, prepared) if schemas_decide else None
    if key not in prepared.by_kind:
        # Each item of a list may be of another kind.
        has_lists = _has_lists(parameters)
        sql = with_literals(parsed.statement.sql, parameters) if has_lists else parsed.statement.sql
        query = rewrite(
            Statement.of(sql), every, parameters, choices, open_scope, is_used, look_for_arrays
        )
        found = query and (query, ParsedQuery(query.statement))
        if key is not None and not (query and has_lists):
            prepared.by_kind[key] = found
    else:
        found = prepared.by_kind.get(key)
    if not found:
        return None
    query, new = found
    choices.has_options |= any(check.candidates[1:] for check in query.checks.values())
    attempt.checks = KindChecks(query, every, choices, attempt.providers, attempt.scans)
    read = {name: replace(table, row=query.rows[name]) for name, table in tables.items()}
    return RewrittenQuery(new, read, providers(query.rows))


def _confirm_kinds(attempt: QueryAttempt, table: Table, keys: set[str]) -> None:
    """Raises Replan if the server finds that one of the fields has a kind that its schema lacks."""
    inference = attempt.inference_of(table) if attempt.mismatches.may_restart else None
    if inference and (names := set(map(fold, keys)) - inference.schema.confirmed):
        inference.look_for(None, False, names)
        if inference.has_grown:
            raise Replan(ReplanReason.SCHEMA_WIDENED, table)
        inference.schema.confirm(names)


def _has_lists(parameters: Mapping[str, Any]) -> bool:
    return any(is_lifted(name) and isinstance(v, list) for name, v in parameters.items())


def binding_signature(
    written: PreparedQuery, rewritten: PreparedQuery, parameters: Mapping[str, Any]
) -> Hashable | None:
    """All that binding takes from the parameters. None if it takes too much to compare."""
    if not (written.query and rewritten.query):
        return None
    types = parameter_key(written.query, parameters)
    if types is None or (written.may_read_mixed and _has_lists(parameters)):
        return None
    casts = written.implicit_casts
    is_told_by_types = _NUMBERS.issuperset(map(type, parameters.values()))
    cast = [key for _, key in casts.fields(parameters)] if casts and not is_told_by_types else []
    if not written.may_read_mixed:
        return types, *cast
    spelled = map(spelled_kinds, parameters.values())
    return types, *cast, parameter_key(rewritten.query, parameters), *spelled


def _key(attempt: QueryAttempt, prepared: PreparedQuery) -> Hashable | None:
    types = prepared.query and parameter_key(prepared.query, attempt.parameters)
    spelled = tuple(map(spelled_kinds, attempt.parameters.values()))
    return None if types is None else (types, spelled, attempt.findings.kinds.key)
