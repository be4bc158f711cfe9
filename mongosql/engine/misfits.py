"""What happens when a document holds more than the schema describes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set

from mongosql.catalog.catalog import Catalog
from mongosql.engine.misfit_reports import AS_NULL, DocumentSource, MisfitReport, path_text
from mongosql.engine.retyping import Retyped, Retyping
from mongosql.errors import DataError
from mongosql.pushdown.uses import Use
from mongosql.scan import reference
from mongosql.scan.layout import Decoded, Layout
from mongosql.schema import Steps, Table, Type

MOST_KEYS = 20  # that one warning names

Uses = Callable[[Table, Steps, Type], Set[Use]]


class Widened(Exception):
    """A table's schema has changed, so the statement starts again."""

    def __init__(self, table: Table) -> None:
        self.table = table


class NewField(DataError):
    """A document has a field that a schema lacks, and the schema is fixed but meant to be whole."""


class Misfits:
    """For one attempt at a statement. Its scans call it from their threads."""

    def __init__(
        self,
        catalog: Catalog,
        retyping: Retyping,
        uses: Uses,
        notify: Callable[[str], object],
        may_restart: bool,
    ) -> None:
        self._catalog = catalog
        self._retyping = retyping
        self._uses = uses
        self._notify = notify
        self._lock = threading.Lock()
        self.may_restart = may_restart  # Until a row is handed out.
        self._restart: Exception | None = None
        self._nulled: Counter[str] = Counter()
        self._first_null: MisfitReport | None = None
        self._left_out: set[str] = set()

    def end_restarts(self) -> None:
        """Before the first row is handed out. It raises if a scan has just asked for a restart."""
        with self._lock:
            if self._restart:
                raise self._restart
            self.may_restart = False

    def meet(self, table: Table, layout: Layout, decoded: Decoded, source: DocumentSource) -> None:
        """Returns only if the batch may stand as it is."""
        with self._lock:
            if self._restart:
                raise self._restart
            try:
                self._meet(table, layout, decoded, source)
            except (Widened, Retyped) as restart:
                self._restart = restart
                raise

    def _meet(self, table: Table, layout: Layout, decoded: Decoded, source: DocumentSource) -> None:
        if decoded.novel and not table.inferred:
            raise NewField(f"A document of {table.place} has a field that is new.")
        widened = self._catalog.widen(table, [*decoded.novel, *decoded.culprits])
        if widened and self.may_restart:
            raise Widened(table)
        if widened and decoded.novel:
            self._tell_of_keys(table, layout, decoded.novel)
        reports = list(reports_of(table, layout, decoded.culprits, source))
        if reports and self.may_restart and table.inferred:
            self._retype(reports)
        if reports and not table.misfits_are_null:
            raise self._error(reports[0])
        self._first_null = self._first_null or next(iter(reports), None)
        self._nulled += Counter({str(table.place): decoded.misfits + decoded.nulled})

    def _retype(self, reports: list[MisfitReport]) -> None:
        """Raises Retyped unless the misfits have to stay what they are."""
        if self.retype(reports):
            raise Retyped
        typed = [report for report in reports if report.misfit.expected]
        if typed and reports[0].table.misfits_are_null:
            for report in typed:
                self._retyping.adopt_null(report)
            raise Retyped

    def retype(self, reports: Iterable[MisfitReport], wanted: Use | None = None) -> bool:
        """Whether any of their columns is read otherwise in the next attempt.

        With `wanted`, only those that the statement uses so.
        """
        changed = False
        for report in reports:
            uses = self._uses_of(report)
            if (wanted is None or wanted in uses) and (
                change := self._retyping.choose(report, uses)
            ):
                self._retyping.adopt(change, report, bool(uses))
                changed = True
        return changed

    def would_retype(self, report: MisfitReport) -> bool:
        uses = self._uses_of(report)
        return bool(uses and self._retyping.choose(report, uses))

    def _uses_of(self, report: MisfitReport) -> Set[Use]:
        misfit = report.misfit
        return self._uses(report.table, misfit.steps, misfit.expected) if misfit.expected else set()

    def _error(self, report: MisfitReport) -> DataError:
        if self.may_restart or not report.table.inferred:
            late = False
        else:
            late = self.would_retype(report) or self._catalog.fits(report.table, report.document)
        if late:
            cure = "run the query again now that this is known, or ANALYZE the table first"
            return DataError(f"{report.finding}; {cure}.")
        uses = self._uses_of(report) if report.is_stray and report.table.inferred else set()
        verb = "orders" if Use.ORDERED in uses else "computes with" if Use.COMPUTED in uses else ""
        why = f", and the statement {verb} the column" if verb else ""
        return DataError(f"{report.finding}{why}; {report.cure}, or {AS_NULL}.")

    def _tell_of_keys(self, table: Table, layout: Layout, documents: list[bytes]) -> None:
        paths = (
            path_text(tuple(key for key in path[:-1] if not key.isdigit()) + path[-1:])
            for document in documents
            for _, path in reference.read(layout, document)[1].new_keys
        )
        if new := [path for path in dict.fromkeys(paths) if path not in self._left_out]:
            self._left_out.update(new)
            names = ", ".join(f'"{path}"' for path in new[:MOST_KEYS])
            more = f" and {len(new) - MOST_KEYS:,} more" if len(new) > MOST_KEYS else ""
            self._notify(
                f"The result leaves out fields of {table.place} that were first seen after its"
                f" columns were fixed: {names}{more}. Run the query again to get them, or ANALYZE"
                " the table first."
            )

    def finish(self) -> None:
        """After the last row."""
        if report := self._nulled and (self._first_null or self._retyping.first_null()):
            counts = ", ".join(f"{count:,} in {name}" for name, count in self._nulled.items())
            self._notify(
                f"Values that do not fit their columns were read as NULL: {counts}."
                f" {report.finding}; {report.cure}."
            )


def reports_of(
    table: Table, layout: Layout, documents: Iterable[bytes], source: DocumentSource
) -> Iterator[MisfitReport]:
    """One for each type of value at each place."""
    seen = set()
    for document in documents:
        for misfit in reference.read(layout, document)[1].misfits:
            if (misfit.steps, misfit.tag) not in seen:
                seen.add((misfit.steps, misfit.tag))
                yield MisfitReport(table, misfit, document, layout, source)
