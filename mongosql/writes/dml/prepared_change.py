"""The prepared plans of an UPDATE, a DELETE and an upsert that MongoDB carries out by itself.

The general path first looks for a document that MongoDB would change wrongly. Here an update does
that in its own command, with a first write that fails on such a document. A delete must ask first,
and so must a transaction, which any failure would abort.
"""

import time
from typing import Any, NamedTuple, cast

from bson import MinKey, ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import ReturnDocument, UpdateOne
from pymongo.collection import Collection
from pymongo.results import BulkWriteResult

from mongosql.capabilities import UPDATE_PIPELINES, Capabilities
from mongosql.catalog.recent_tables import TRUSTED_SECONDS
from mongosql.engine.context.prepared import Parameters, PlanRun
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.sources.vanished_fields import has_vanished, paths_of
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.mql.values import joined
from mongosql.pushdown.refilter import Equality
from mongosql.pushdown.statistics import Document, Statistics, StatisticsProvider, Verdict
from mongosql.pushdown.write_commands import (
    ServerExpression,
    UpdatedField,
    WriteCommand,
    as_command,
)
from mongosql.schema import Table, dotted
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.guarded_changes import (
    Assignments,
    faults_of_operators,
    guarded_changes,
    sets_a_parent,
    with_faults,
)
from mongosql.writes.dml.prepared_write import Encode, PreparedWrite, Written
from mongosql.writes.dml.upsert_rows import DUPLICATE_KEY
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.updates import Values
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import Update, as_request

_FAILS = {"$unset": {"_id": ""}}  # No `_id` can be removed,
_FAILING_ID = {"$literal": MinKey()}  # or changed.
# The direction of a sort that puts a value of the second type first.
_SECOND_FIRST: dict[tuple[type, ...], int] = {
    (int, str): -1,
    (str, int): 1,
    (str, ObjectId): -1,
    (ObjectId, str): 1,
}


class KnownStatistics:
    """The little that `as_command` asks about a collection, kept from an earlier run."""

    def __init__(self, stats: StatisticsProvider, table: Table) -> None:
        self._statistics = stats.statistics(table)
        self._capabilities = stats.capabilities(table)

    def evaluate(self, list_sql: str) -> None:
        """A constant that only DuckDB can compute sends the statement down the general path."""

    def statistics(self, table: Table) -> Statistics:
        return self._statistics

    def capabilities(self, table: Table) -> Capabilities:
        return self._capabilities

    def verdict(self, table: Table, filter: Document) -> Verdict:
        return Verdict.EXACT

    def holds_only_arrays(self, table: Table, key: str) -> bool:
        return False


class PlannedChange(NamedTuple):
    """An UPDATE or DELETE with a command for each set of parameters, and what gave them."""

    commands: list[WriteCommand]
    query: AnalyzedQuery
    stats: KnownStatistics
    destinations: list[UpdatedField]
    assignments: Assignments


class PreparedChange(PreparedWrite):
    """An UPDATE or a DELETE."""

    def __init__(
        self,
        context: StatementContext,
        write: WriteStatement,
        target: WriteTarget,
        planned: PlannedChange,
    ) -> None:
        super().__init__(context, write, target)
        self._planned = planned
        [first] = planned.commands
        query = planned.query
        self.is_atomic = first.by_id
        self._deletes = not planned.assignments.columns
        # The general path finds out whether a field that a document lacks has vanished.
        self._paths = {*paths_of(query.scanned_rows[0])} - {("_id",)}
        keys = sorted(filter(None, map(dotted, self._paths)))
        self._lacking = [{"$eq": [{"$type": f"${key}"}, "missing"]} for key in keys]
        # Usually only one key and the constants differ from those of the first command.
        self._equality = Equality.of(query, self._table)
        is_computed = any(isinstance(value, ServerExpression) for value in first.values)
        fixed = query.parameters_by_value if is_computed else ()
        self._fixed = {name: repr(context.parameters[name]) for name in fixed}

    def planned(self, parameters: Parameters) -> tuple[WriteCommand, Values] | None:
        """The command with what it assigns, or None if it cannot be built here."""
        command = self._replanned(parameters)
        values = self._planned.assignments.plain(command, parameters) if command else None
        if not command or values is None or sets_a_parent([values]):
            return None
        [command] = with_faults([command], [*faults_of_operators([values]), *self._lacking])
        return command, values

    def _replanned(self, parameters: Parameters) -> WriteCommand | None:
        [first], query, stats, destinations, _ = self._planned
        is_alike = all(repr(parameters[name]) == text for name, text in self._fixed.items())
        if is_alike and self._equality and (filter := self._equality.filter(parameters)):
            return first._replace(filter=first.other_types.widen(filter))
        command = as_command(query, parameters, cast(StatisticsProvider, stats), destinations)
        return command if command and command.by_id == first.by_id else None

    def _write(self, run: PlanRun) -> Written | None:
        if not (planned := self.planned(run.parameters)):
            return None
        command, values = planned
        change = self._change_and_fetch if self._returning else self._change
        written = change(run, command, values)
        if written and not written.rows and (command.fault or self._returning):
            # It may have skipped a faulty document, or a field or the collection may have vanished.
            return None if command.by_id or self._has_vanished(run) else written
        return written

    def _change(self, run: PlanRun, command: WriteCommand, values: Values) -> Written | None:
        changes = guarded_changes(command, _update(values))
        hazards: list[Document] = []
        if command.fault and command.by_id:
            # The change skips a faulty document. Of two, it must not skip one and change the other.
            hazards = _other_ids(command)
            changes = changes[:1]
        elif command.fault:
            hazards = [_faulty(command)]
        requests = [as_request(change, **change.options) for change in changes]
        result = self._unless_present(run, command, hazards, requests)
        return Written(result.matched_count + result.deleted_count, []) if result else None

    def _change_and_fetch(
        self, run: PlanRun, command: WriteCommand, values: Values
    ) -> Written | None:
        """The command names one `_id`."""
        filter, update, *_ = guarded_changes(command, _update(values))[0]
        options = {**command.options, "session": run.session}
        ids = _ids(command)
        direction = _SECOND_FIRST.get(tuple(map(type, ids)))
        can_fail = not run.shared and run.server.capabilities.has(UPDATE_PIPELINES)
        if update and direction and can_fail:  # It takes the other spelling first, and fails there.
            is_other = {"$ne": ["$_id", {"$literal": ids[0]}]}
            is_unusual = joined("$or", [is_other, command.fault or False])
            stage = {"$addFields": {"_id": {"$cond": [is_unusual, _FAILING_ID, "$_id"]}}}
            filter = command.filter
            update = [stage, *updates.as_pipeline(values)]
            options["sort"] = [("_id", direction)]
        elif self._finds_any(run, command, _other_ids(command)):
            return None

        def send(collection: Collection[Any]) -> RawBSONDocument | None:
            if not update:
                return collection.find_one_and_delete(filter, **options)
            after = ReturnDocument.AFTER
            return collection.find_one_and_update(filter, update, return_document=after, **options)

        document = self._command(run, send, names_uuid=False)  # findAndModify takes none.
        return Written(0, []) if document is None else Written(1, [bytes(document.raw)])

    def _has_vanished(self, run: PlanRun) -> bool:
        scope = run.running.cancel_scope
        return has_vanished(run.catalog, scope, self._table, self._paths, self._paths)

    def _finds_any(self, run: PlanRun, command: WriteCommand, filters: list[Document]) -> bool:
        options = {**command.options, "session": run.session}
        return bool(
            filters
            and self._command(run, lambda to: to.find_one({"$or": filters}, ["_id"], **options))
        )

    def _unless_present(
        self, run: PlanRun, command: WriteCommand, hazards: list[Document], requests: list[Any]
    ) -> BulkWriteResult | None:
        """Sends the requests, unless a document passes one of the filters `hazards`."""
        if not (run.shared or self._deletes):
            requests = [
                *(UpdateOne(each, _FAILS, **command.options) for each in hazards),
                *requests,
            ]
        elif self._finds_any(run, command, hazards):
            return None
        return self._command(run, lambda to: to.bulk_write(requests, session=run.session))


def prepared_change(
    context: StatementContext, write: WriteStatement, target: WriteTarget, planned: PlannedChange
) -> PreparedChange | None:
    if target.resolved.description.kind != "collection":
        return None
    made = PreparedChange(context, write, target, planned)
    return made if made.planned(context.parameters) else None


class PreparedUpsert(PreparedChange):
    """An INSERT of one row with ON CONFLICT. `planned` is the change to a row that has its key."""

    repeatable_codes = (*PreparedChange.repeatable_codes, DUPLICATE_KEY)

    def __init__(
        self,
        context: StatementContext,
        write: WriteStatement,
        target: WriteTarget,
        planned: PlannedChange,
        encode: Encode,
    ) -> None:
        super().__init__(context, write, target, planned)
        self.is_atomic = True
        self._deletes = False
        self._encode = encode
        self._confirmed_until = 0.0

    def _write(self, run: PlanRun) -> Written | None:
        planned = self.planned(run.parameters)
        documents = self._encode(run.parameters)
        if not (planned and documents and updates.with_operators(planned[1])):
            return None
        if time.monotonic() >= self._confirmed_until:  # Without its key, no row would conflict.
            if self._has_vanished(run):
                return None
            self._confirmed_until = time.monotonic() + TRUSTED_SECONDS
        command, values = planned
        filter = command.filter
        hazards = [_faulty(command)] if command.fault else []
        if command.by_id:  # From an equality, the server would give the new document its `_id`.
            id = _ids(command)[0]
            filter = {"_id": {"$gte": id, "$lte": id}}
            hazards = [*_other_ids(command), *(hazards if run.shared else ())]
        changed = updates.changed_document(values)
        if command.fault:
            changed = {"$cond": [command.fault, {"_id": _FAILING_ID}, changed]}
        is_new = {"$eq": [{"$type": "$_id"}, "missing"]}
        new = {"$literal": RawBSONDocument(documents[0])}
        pipeline = [{"$replaceWith": {"$cond": [is_new, new, changed]}}]
        request = UpdateOne(filter, pipeline, upsert=True, **command.options)
        if not (result := self._unless_present(run, command, hazards, [request])):
            return None
        return Written(result.upserted_count + (result.matched_count if values else 0), [])


def _update(values: Values) -> Update:
    return (updates.with_operators(values) or updates.as_pipeline(values)) if values else None


def _ids(command: WriteCommand) -> list[Any]:
    """The `_id` that the command names, and then its other spellings, such as "5" for 5."""
    tests = command.filter["_id"]
    return list(tests["$in"]) if "$in" in tests else [tests["$eq"]]


def _faulty(command: WriteCommand) -> Document:
    return all_of([Match(command.filter), Match({"$expr": command.fault})]).filter


def _other_ids(command: WriteCommand) -> list[Document]:
    return [{"_id": id} for id in _ids(command)[1:]]
