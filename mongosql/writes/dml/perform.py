"""Runs a write statement as one or more attempts, and builds its result."""

import itertools
import random
import time
from collections.abc import Callable

from pymongo.errors import PyMongoError

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError
from mongosql.scan.client.refusals import Refusal
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.returning import returning
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import ConcurrentChange, DocumentWriter

RETRY_TIMEOUT = 10  # seconds for which a statement is retried after write conflicts
_NOT_TRANSIENT_CODES = (251, 290, 388)  # These are labelled as transient, but would happen again.


def perform(
    context: StatementContext,
    write: WriteStatement,
    body: Callable[[DocumentWriter], None],
    target: WriteTarget | None = None,
) -> Result:
    """Run a write statement. After a conflict or a refusal, retry it if it has had no effect."""
    transaction, deadline = context.catalog.transaction, time.monotonic() + RETRY_TIMEOUT
    target = target or WriteTarget(context, write.table)
    if target.source.server and transaction.is_enabled:
        raise NotSupportedError(
            f'"{target.name}" is on another server than the transaction; use autocommit.'
        )
    if write.returning and not target.blank:
        returning(context, write, target, [])
    for tries in itertools.count():
        writer = DocumentWriter(context, target, bool(write.returning))
        capabilities = target.server.capabilities
        try:
            transaction.open()
            body(writer)
            break
        except Refusal:  # The next attempt does without the feature.
            if writer.count or target.server.capabilities == capabilities:
                raise
        except (ConcurrentChange, PyMongoError) as error:
            if transaction.shared:
                label = isinstance(error, PyMongoError) and error.has_error_label(
                    "TransientTransactionError"
                )
                can_retry = (
                    label
                    and getattr(error, "code", None) not in _NOT_TRANSIENT_CODES
                    and not transaction.has_earlier_work
                )
            else:
                can_retry = isinstance(error, ConcurrentChange) and not writer.count
            if not can_retry or time.monotonic() > deadline:
                raise
            transaction.fail()
            time.sleep(random.uniform(0, min(0.002 * 2**tries, 0.1)))
            context.cancel_scope.check()
    result = returning(context, write, target, writer.returned) if write.returning else Result()
    result.lastrowid = writer.last_identity
    result.rowcount = writer.count if writer.acknowledged else -1
    if transaction.shared:
        transaction.wrote(target.source)
    transaction.unfinished = None
    return result
