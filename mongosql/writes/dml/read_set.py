"""What a write has read of its own table. A row is written only if all of that is unchanged."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from mongosql.engine.bind.binder import BoundQuery
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.runtime.error_translation import translated
from mongosql.errors import NotSupportedError, SnapshotExpired
from mongosql.pushdown.analysis.used_columns import NO_COLUMN
from mongosql.schema import Table
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import ConcurrentChange

DOCUMENT = None  # In place of a key, for the whole document.

Key = str | None
ReadRows = Mapping[bytes | None, Mapping[Key, bytes | None]]  # The values read, by each `_id`.


class ReadSet:
    """The top-level keys that a statement's queries read from the documents of its target.

    Every mention of the collection counts, under any name. Several mentions must see a row alike.
    Otherwise a subquery could find a row free that the statement then reads as taken.
    """

    def __init__(self, target: WriteTarget) -> None:
        self._target = target
        self.keys: list[Key] = ["_id"]
        self.mentions = 0
        self.has_other_servers = False  # A data connection may lead to the target's own.
        self.is_recording = False
        self._is_volatile = False
        self._recorded: dict[bytes | None, Mapping[Key, bytes | None]] | None = None

    def add(self, bound: BoundQuery) -> None:
        own = self._target.source
        capabilities = self._target.server.capabilities
        compares_documents = capabilities.has("$expr") and not capabilities.is_encrypted
        for table, row in bound.used_rows():
            if not self._may_read_target(table):
                continue
            self.mentions += 1
            self.has_other_servers |= bool(table.source.server)
            is_plain = table.source.collection == own.collection and not table.source.pipeline
            fields = row.fields if is_plain else self._target.table().row.fields
            self.keys += [field.path[0] for field in fields if field != NO_COLUMN]
            # The keys that a pipeline reads are not known, nor all that `*` will find.
            if compares_documents and (row.decoding.open or not is_plain):
                self.keys.append(DOCUMENT)
        self.keys = ["_id", DOCUMENT] if DOCUMENT in self.keys else list(dict.fromkeys(self.keys))
        query = bound.query
        self._is_volatile |= query is None or any(map(query.names.is_volatile, query.root.walk()))

    def _may_read_target(self, table: Table) -> bool:
        """A view or a pipeline can look up any collection of its database."""
        source, own = table.source, self._target.source
        if not table.traits.runs_pipelines or source.database != own.database:
            return False
        return source.collection == own.collection or not table.stored

    def read_alike(
        self,
        context: StatementContext,
        read: Callable[[StatementContext], None],
        as_read: Callable[[], ReadRows],
    ) -> None:
        """Calls `read` so that all mentions of the table see its rows alike."""
        if not context.catalog.transaction.shared:
            if not self.has_other_servers:
                with contextlib.suppress(SnapshotExpired, NotSupportedError), translated():
                    read(replace(context, pinned=Pinned({}, self._target.server.cluster_time())))
                    if not self.has_other_servers:
                        return
            with self.recording():
                read(context)
                self.compare(as_read)
        read(context)
        self.compare(as_read)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self.is_recording = True
        self._recorded = {}
        yield
        self.is_recording = False

    def compare(self, read: Callable[[], ReadRows], are_all_recorded: bool = True) -> None:
        """Records the rows of a first read, or checks those of a second read against them.

        A row that is the same in both reads was the same for every mention of the table between.
        """
        if self._recorded is None:
            return
        if self.is_recording:
            self._recorded.update(read())
            return
        for id, values in read().items():
            if (before := self._recorded.pop(id, None)) is None:
                has_changed = are_all_recorded and not self._is_volatile
            else:
                has_changed = any(values.get(key, old) != old for key, old in before.items())
            if has_changed:
                raise ConcurrentChange("Another writer changed some rows while they were read.")
