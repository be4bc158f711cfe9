"""Runs a write statement as one or more attempts, and builds its result."""

import contextlib
import functools
from collections.abc import Callable

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError
from mongosql.pushdown.analysis.used_columns import EVERYTHING
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.retry import retried
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.returning import returned_columns, returning
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import ConcurrentChange, DocumentWriter, is_transaction_conflict

RETRY_TIMEOUT = 10  # seconds for which a statement is retried after write conflicts
LONGEST_PAUSE = 0.1  # seconds between those attempts


def perform(
    context: StatementContext,
    write: WriteStatement,
    body: Callable[[DocumentWriter], None],
    target: WriteTarget | None = None,
) -> Result:
    """Run a write statement. After a conflict or a refusal, retry it if it has had no effect."""
    transaction = context.catalog.transaction
    target = target or WriteTarget(context, write.table)
    if target.source.server and transaction.is_enabled:
        raise NotSupportedError(
            f'"{target.name}" is on another server than the transaction; use autocommit.'
        )
    # No filter can test that an encrypted value is still the one that was read.
    reads_target = context.opening in ("UPDATE", "DELETE", "MERGE") or write.conflict
    can_isolate = target.resolved.description.kind == "collection" and not target.source.server
    is_unguarded = target.server.capabilities.is_encrypted and reads_target and can_isolate
    with transaction.for_one_statement() if is_unguarded else contextlib.nullcontext():
        return _attempts(context, write, body, target)


def _attempts(
    context: StatementContext,
    write: WriteStatement,
    body: Callable[[DocumentWriter], None],
    target: WriteTarget,
) -> Result:
    transaction = context.catalog.transaction
    is_bindable = write.returning and not target.blank
    returned = returned_columns(context, write, target) if is_bindable else {EVERYTHING}
    writer: DocumentWriter
    capabilities = target.server.capabilities

    def attempt() -> None:
        nonlocal writer, capabilities
        writer = DocumentWriter(context, target, bool(write.returning))
        capabilities = target.server.capabilities
        transaction.open()
        body(writer)

    def can_do_without_feature(error: Exception) -> bool:
        is_news = isinstance(error, Refusal) and target.server.capabilities != capabilities
        return is_news and not writer.count

    def restart_after_conflict(error: Exception) -> bool:
        if transaction.shared:
            can_restart = is_transaction_conflict(error) and not transaction.has_earlier_work
        else:
            can_restart = isinstance(error, ConcurrentChange) and not writer.count
        if can_restart:
            transaction.fail()
        return can_restart

    supported = functools.partial(retried, attempt, can_do_without_feature, longest_pause=0)
    retried(supported, restart_after_conflict, RETRY_TIMEOUT, LONGEST_PAUSE)
    result = Result()
    if write.returning:
        result = returning(context, write, target, returned, writer.returned, writer.actions)
    result.lastrowid = writer.last_identity
    result.rowcount = writer.count if writer.acknowledged else -1
    if transaction.shared:
        transaction.wrote(target.source)
    transaction.unfinished = None
    return result
