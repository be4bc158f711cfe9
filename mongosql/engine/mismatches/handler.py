"""What happens when a document holds more than the schema describes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from mongosql.engine.mismatches.findings import Findings
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.mismatches.reports import AS_NULL, DocumentSource, MismatchReport, path_text
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import DataError
from mongosql.kinds import ValueKind
from mongosql.scan.bson import reference
from mongosql.scan.bson.layout import DecodeResult, RowLayout
from mongosql.schema import SCALARS, BsonType, Table

_TOO_LATE = (
    "was first seen after the result's columns were fixed; ANALYZE the table first, or run the"
    " query again now that this is known."
)

InferenceOf = Callable[[Table], SchemaInference | None]


class NewField(DataError):
    """A document has a field that a schema lacks, and the schema is fixed but meant to be whole."""


class MismatchHandler:
    """Widens the schema or raises when a scan meets a type mismatch.

    It belongs to one attempt, whose scans call it from their threads.
    """

    def __init__(
        self,
        inference_of: InferenceOf,
        findings: Findings,
        notify: Callable[[str], object],
        may_restart: bool,
    ) -> None:
        self._inference_of = inference_of
        self._findings = findings
        self._notify = notify
        self._lock = threading.Lock()
        self.may_restart = may_restart  # Until a row is handed out.
        self._restart: Exception | None = None
        self._nulled: Counter[str] = Counter()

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
        reports = list(reports_of(table, layout, decoded.culprits, source))
        findings = self._findings
        if widened and self.may_restart:
            findings.new_kind = findings.new_kind or next(filter(_is_new_kind, reports), None)
            raise Replan(ReplanReason.SCHEMA_WIDENED, table)
        is_undefined = any(report.mismatch.tag is BsonType.UNDEFINED for report in reports)
        if is_undefined and self.may_restart and table.source not in findings.has_undefined:
            findings.has_undefined.add(table.source)
            raise Replan(ReplanReason.KIND_CHANGED)
        if widened and decoded.novel:
            [(_, path), *_] = reference.read(layout, decoded.novel[0])[1].new_keys
            name = path_text((*(key for key in path[:-1] if not key.isdigit()), path[-1]))
            raise NewField(f'In {table.source}, the field "{name}" {_TOO_LATE}')
        if inference and widened and reports and inference.fits(reports[0].document):
            raise DataError(f"{reports[0].finding}, which {_TOO_LATE}")
        if refused := next((report for report in reports if report.is_refused), None):
            raise DataError(
                f"{refused.finding}, the type in which the column's values share their digits; give"
                " the column the SqlType varchar or float."
            )
        if reports and not table.mismatches_are_null:
            raise DataError(f"{reports[0].finding}; {reports[0].cure}, or {AS_NULL}.")
        findings.first_null = findings.first_null or next(iter(reports), None)
        if self.may_restart and table.inferred and findings.add_nulls(table, reports):
            raise Replan(ReplanReason.KIND_CHANGED)
        self._nulled += Counter({str(table.source): decoded.mismatches + decoded.nulled})

    def finish(self) -> None:
        """Issues the warnings that were collected, after the last row."""
        if report := self._nulled and self._findings.first_null:
            counts = ", ".join(f"{count:,} in {name}" for name, count in self._nulled.items())
            self._notify(
                f"Values that do not fit their columns were read as NULL: {counts}."
                f" {report.finding}; {report.cure}."
            )


def _is_new_kind(report: MismatchReport) -> bool:
    """Whether the value turns a column of one kind into text or JSON."""
    type, tag = report.mismatch.expected, report.mismatch.tag
    if not (type and type.decoding.holds and tag in type.decoding.unseen) or type.decoding.kinds:
        return False
    stays_text = type.name == "VARCHAR" and tag in SCALARS
    is_other = ValueKind.of_tag(tag) is not ValueKind.of_type(type)
    return is_other and not stays_text and tag is not BsonType.UNDEFINED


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
