"""What happens when a document holds more than the schema describes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set

from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.mismatches.reports import AS_NULL, DocumentSource, MismatchReport, path_text
from mongosql.engine.mismatches.type_overrides import TypeOverrides
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import DataError
from mongosql.pushdown.analysis.column_uses import ColumnUse
from mongosql.scan.bson import reference
from mongosql.scan.bson.layout import DecodeResult, RowLayout
from mongosql.schema import Steps, Table, Type

MOST_KEYS = 20  # that one warning names
_VERBS = {ColumnUse.ORDERED: "orders", ColumnUse.COMPUTED: "computes with"}

Uses = Callable[[Table, Steps, Type], Set[ColumnUse]]
InferenceOf = Callable[[Table], SchemaInference | None]


class NewField(DataError):
    """A document has a field that a schema lacks, and the schema is fixed but meant to be whole."""


class MismatchHandler:
    """Widens the schema, retypes a column or raises when a scan meets a type mismatch.

    It belongs to one attempt, whose scans call it from their threads.
    """

    def __init__(
        self,
        inference_of: InferenceOf,
        retyping: TypeOverrides,
        uses: Uses,
        notify: Callable[[str], object],
        may_restart: bool,
    ) -> None:
        self._inference_of = inference_of
        self._retyping = retyping
        self._uses = uses
        self._notify = notify
        self._lock = threading.Lock()
        self.may_restart = may_restart  # Until a row is handed out.
        self._restart: Exception | None = None
        self._nulled: Counter[str] = Counter()
        self._first_null: MismatchReport | None = None
        self._left_out: set[str] = set()

    def end_restarts(self) -> None:
        """Forbids restarts before the first row is returned. Raises if one is already due."""
        with self._lock:
            if self._restart:
                raise self._restart
            self.may_restart = False

    def meet(
        self, table: Table, layout: RowLayout, decoded: DecodeResult, source: DocumentSource
    ) -> None:
        """Handles a batch's mismatches, and returns only if the batch can be used as it is."""
        with self._lock:
            if self._restart:
                raise self._restart
            try:
                self._meet(table, layout, decoded, source)
            except Replan as restart:
                self._restart = restart
                raise

    def _meet(
        self, table: Table, layout: RowLayout, decoded: DecodeResult, source: DocumentSource
    ) -> None:
        if decoded.novel and not table.inferred:
            raise NewField(f"A document of {table.source} has a field that is new.")
        if inference := self._inference_of(table):
            inference.widen([*decoded.novel, *decoded.culprits])
        widened = inference is not None and inference.has_grown
        if widened and self.may_restart:
            raise Replan(ReplanReason.SCHEMA_WIDENED, table)
        if widened and decoded.novel:
            self._tell_of_keys(table, layout, decoded.novel)
        reports = list(reports_of(table, layout, decoded.culprits, source))
        if reports and self.may_restart and table.inferred:
            self._retype(reports)
        if reports and not table.mismatches_are_null:
            raise self._error(reports[0])
        self._first_null = self._first_null or next(iter(reports), None)
        self._nulled += Counter({str(table.source): decoded.mismatches + decoded.nulled})

    def _retype(self, reports: list[MismatchReport]) -> None:
        """Raises Retyped unless the mismatches have to stay what they are."""
        if self.retype(reports):
            raise Replan(ReplanReason.COLUMN_RETYPED)
        typed = [report for report in reports if report.mismatch.expected]
        if typed and reports[0].table.mismatches_are_null:
            for report in typed:
                self._retyping.adopt_null(report)
            raise Replan(ReplanReason.COLUMN_RETYPED)

    def retype(self, reports: Iterable[MismatchReport], wanted: ColumnUse | None = None) -> bool:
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

    def would_retype(self, report: MismatchReport) -> bool:
        uses = self._uses_of(report)
        return bool(uses and self._retyping.choose(report, uses))

    def _uses_of(self, report: MismatchReport) -> Set[ColumnUse]:
        expected = report.mismatch.expected
        return self._uses(report.table, report.mismatch.steps, expected) if expected else set()

    def _error(self, report: MismatchReport) -> DataError:
        if report.table.inferred and not self.may_restart:
            inference = self._inference_of(report.table)
            if self.would_retype(report) or (inference and inference.fits(report.document)):
                cure = "run the query again now that this is known, or ANALYZE the table first"
                return DataError(f"{report.finding}; {cure}.")
        uses = self._uses_of(report) if report.is_stray and report.table.inferred else set()
        verb = next((verb for use, verb in _VERBS.items() if use in uses), "")
        why = f", and the statement {verb} the column" if verb else ""
        return DataError(f"{report.finding}{why}; {report.cure}, or {AS_NULL}.")

    def _tell_of_keys(self, table: Table, layout: RowLayout, documents: list[bytes]) -> None:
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
                f"The result leaves out fields of {table.source} that were first seen after its"
                f" columns were fixed: {names}{more}. Run the query again to get them, or ANALYZE"
                " the table first."
            )

    def finish(self) -> None:
        """Issues the warnings that were collected, after the last row."""
        if report := self._nulled and (self._first_null or self._retyping.first_null()):
            counts = ", ".join(f"{count:,} in {name}" for name, count in self._nulled.items())
            self._notify(
                f"Values that do not fit their columns were read as NULL: {counts}."
                f" {report.finding}; {report.cure}."
            )


def reports_of(
    table: Table, layout: RowLayout, documents: Iterable[bytes], source: DocumentSource
) -> Iterator[MismatchReport]:
    """Builds one report for each combination of path and BSON type."""
    seen = set()
    for document in documents:
        for mismatch in reference.read(layout, document)[1].mismatches:
            if (mismatch.steps, mismatch.tag) not in seen:
                seen.add((mismatch.steps, mismatch.tag))
                yield MismatchReport(table, mismatch, document, layout, source)
