"""A connection's transaction. It begins with the first write, or after BEGIN the first read."""

import contextlib
import functools
import uuid
from collections.abc import Iterator

import pymongo
from pymongo.errors import PyMongoError

from mongosql import forks
from mongosql.catalog.server import Server
from mongosql.errors import NotSupportedError, OperationalError
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.scan.client.transaction_session import TransactionSession
from mongosql.schema import TableSource

COMMIT_TIMEOUT = 120  # seconds, as in PyMongo's own with_transaction
COMMIT_PAUSE = 0.1  # seconds between attempts, at most
ABORTED = "The transaction was aborted by an earlier error, and none of its writes remain"


class Transaction:
    """The state of a connection's transaction, and the MongoDB session that carries it."""

    def __init__(self, server: Server, autocommit: bool, timeout: float | None) -> None:
        self.autocommit = autocommit
        self._timeout = timeout
        self.isolated = False  # Every transaction begins with its first statement, as after BEGIN.
        self.has_read = False  # An earlier statement has read in it, and its results may be in use.
        self.shared: TransactionSession | None = None
        self.written: set[tuple[str, str]] = set()  # Databases and collections.
        self.unfinished: TableSource | None = None  # Where the running statement has sent a write.
        self.is_midway = False  # An executemany has written some of its rows.
        self.writes = 0  # It grows whenever this connection writes or commits.
        self._server = server
        self._begun = False  # By BEGIN, which suspends autocommit.
        self._aborted = False
        self._id = str(uuid.uuid4())
        self._applied = ""  # Why some writes since the last commit can no longer be undone.
        forks.renew(self)

    def after_fork(self) -> None:
        self.shared, self._begun, self._aborted, self._applied = None, False, False, ""
        self._abort()

    @property
    def is_enabled(self) -> bool:
        """Whether writes run in a transaction: after BEGIN, or without autocommit."""
        return self._begun or not self.autocommit

    @property
    def is_aborted(self) -> bool:
        return self._aborted

    @property
    def is_idle(self) -> bool:
        return not (self.shared or self._aborted)

    @property
    def covers_reads(self) -> bool:
        """Whether a read belongs to it even before the first write."""
        return self._begun or (self.isolated and not self.autocommit)

    @property
    def has_earlier_work(self) -> bool:
        """Whether an earlier statement has written or read in it, so that it cannot restart."""
        return bool(self.written) or self.has_read

    def current_id(self) -> str:
        """The transaction's id, or in autocommit a new one."""
        return self._id if self.is_enabled else str(uuid.uuid4())

    def has_written(self, source: TableSource) -> bool:
        key, running = (source.database, source.collection), self.unfinished
        return key in self.written or bool(
            running and key == (running.database, running.collection)
        )

    def check(self) -> None:
        if self._aborted:
            raise OperationalError(f"{ABORTED}; call rollback() to go on.")

    def begin(self) -> None:
        self._begun = True

    def begin_now(self, database: str, collection: str) -> None:
        """Begins, and fixes the snapshot with a read of a collection that the user may read."""
        if self._server.is_standalone:
            raise NotSupportedError("A standalone server has no snapshots.")
        self.begin()
        try:
            self.open()
            shared = self.shared
            assert shared
            found = self._server.client[database][collection]
            shared.send(lambda: found.find_one({}, ["_id"], session=shared.session))
        except BaseException:
            self.rollback()
            raise
        self.has_read = True

    def open(self) -> None:
        """Starts the MongoDB transaction if one is needed and none is open."""
        if self.is_enabled and not (self.shared or self._server.is_standalone):
            client = self._server.client
            if not client.write_concern.acknowledged:
                raise NotSupportedError("A transaction needs acknowledged writes; use autocommit.")
            self.shared = TransactionSession(client, self._server.is_sharded)

    def wrote(self, source: TableSource) -> None:
        self.writes += 1
        if self.shared:
            self.written.add((source.database, source.collection))
        elif self.is_enabled and self._server.is_standalone:
            self._applied = "a standalone server has no transactions"

    def fail(self) -> bool:
        """Ends the transaction after a server error, and returns whether earlier work was lost."""
        self._aborted |= self.has_earlier_work
        self._abort()
        return self._aborted

    def discard(self, loses_earlier_work: bool) -> None:
        """Undoes a statement that has finished its writes, and with it any earlier ones."""
        if loses_earlier_work:
            self.is_midway = True  # The statement's failure will now abort the transaction.
        else:
            self._abort()

    def end_before(self, statement: str) -> None:
        """Commits before a statement, such as DDL, that MongoDB cannot run in a transaction."""
        if self.written:
            begun = self._begun
            self.commit()
            self._begun, self._applied = begun, f"{statement} committed them"
        self._abort()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Runs the block in autocommit. Call `end_before` first."""
        before, self.autocommit, self._begun = (self.autocommit, self._begun), True, False
        try:
            yield
        finally:
            self.autocommit, self._begun = before

    @contextlib.contextmanager
    def for_one_statement(self) -> Iterator[None]:
        """Runs the block in a transaction of its own, unless there is one or can be none."""
        if self.is_enabled or self._server.is_standalone:
            yield
            return
        self.begin()
        try:
            yield
        except BaseException:
            self.rollback()
            raise
        self.commit()

    def commit(self) -> None:
        aborted, self._aborted, self._begun, self._applied = self._aborted, False, False, ""
        if aborted:
            raise OperationalError(f"{ABORTED}, so nothing was committed.")
        try:
            if self.shared and self.written:
                self.writes += 1
                self._commit(self.shared)
        finally:
            self._abort()

    def _commit(self, shared: TransactionSession) -> None:
        """Repeat the commit while its outcome is unknown, within the user's time limits."""
        limits = [self._timeout, self._server.client.options.timeout]
        limit = min(filter(None, limits), default=None)
        commit = functools.partial(unthrottled, shared.session.commit_transaction)
        try:
            with shared.lock, pymongo.timeout(limit):
                retried(commit, _leaves_outcome_unknown, limit or COMMIT_TIMEOUT, COMMIT_PAUSE)
        except PyMongoError as error:
            if not _leaves_outcome_unknown(error):
                raise
            raise OperationalError(
                "MongoDB has not said whether the transaction was committed;"
                " check the data before you repeat it."
            ) from error

    def rollback(self) -> None:
        applied, self._aborted, self._begun, self._applied = self._applied, False, False, ""
        self._abort()
        if applied:
            raise NotSupportedError(f"The writes cannot be rolled back, since {applied}.")

    def _abort(self) -> None:
        shared, self.shared, self.written = self.shared, None, set()
        self.unfinished, self._id = None, str(uuid.uuid4())
        self.has_read = self.is_midway = False
        if shared:
            with contextlib.suppress(PyMongoError), pymongo.timeout(self._timeout):
                shared.session.end_session()


def _leaves_outcome_unknown(error: Exception) -> bool:
    label = "UnknownTransactionCommitResult"
    return isinstance(error, PyMongoError) and (error.timeout or error.has_error_label(label))
