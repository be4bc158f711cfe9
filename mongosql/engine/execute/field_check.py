"""Keeps a statement from reading a field that has vanished as NULL."""

from concurrent.futures import Future

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import BoundQuery
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.sources.vanished_fields import Path, has_vanished, paths_of
from mongosql.schema import Table, TableSource


class FieldCheck:
    """Confirms the fields that one attempt at a query reads, and that its scans have not seen."""

    def __init__(self, attempt: QueryAttempt, bound: BoundQuery) -> None:
        self._attempt = attempt
        self._tables: dict[TableSource, Table] = {}
        self._unseen: dict[TableSource, set[Path]] = {}
        self._needed: set[Path] = set()
        self._started: list[Future[bool]] = []
        for table, row in bound.used_rows(as_scanned=True):
            if table.inferred and table.traits.runs_pipelines and not table.traits.is_stream:
                self._tables[table.source] = table
                self._unseen.setdefault(table.source, set()).update(paths_of(row))
                if not (attempt.context.is_plain_query or row.decoding.open):
                    self._needed.update(paths_of(row))  # A write names these, and acts on them.

    def start(self, source: TableSource) -> None:
        """Asks the server now, on another thread, since no scan will show the table's fields."""
        if unseen := self._unseen.pop(source, None):
            scope = self._attempt.cancel_scope
            self._started.append(scope.submit(lambda: self._has_vanished(source, unseen)))

    def finish(self) -> None:
        """Raises Replan if a field has vanished."""
        self._attempt.scans.keeps_examples = False
        for created in self._attempt.scans.created:
            batch = created.example
            created.example = None
            if batch and (unseen := self._unseen.get(created.scan.table.source)):
                unseen.difference_update(paths_of(created.scan.row, batch.to_struct_array()))
        answers = [started.result() for started in self._started]
        answers += [self._has_vanished(source, unseen) for source, unseen in self._unseen.items()]
        if any(answers) and self._attempt.mismatches.may_restart:
            raise Replan(ReplanReason.FIELD_VANISHED)

    def _has_vanished(self, source: TableSource, unseen: set[Path]) -> bool:
        context = self._attempt.context
        table = self._tables[source]
        return has_vanished(context.catalog, context.cancel_scope, table, unseen, self._needed)
