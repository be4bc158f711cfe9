"""What follows when a use of a mixed field meets a value of a kind that it cannot take."""

from collections.abc import Mapping

from mongosql.engine.kinds.choices import Check, Failure, KindChoices
from mongosql.engine.kinds.rewrite import KindQuery, MixedField
from mongosql.engine.mismatches.reports import AS_NULL, declaration
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.scans.scheduler import ScanScheduler
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.errors import DataError
from mongosql.kinds import ValueKind, type_of_kind
from mongosql.schema import Table
from mongosql.sql.names import Name


class KindChecks:
    """The checks of one attempt's query. `tables` are as the user sees them."""

    def __init__(
        self,
        query: KindQuery,
        tables: Mapping[Name, Table],
        choices: KindChoices,
        providers: ProviderRegistry,
        scans: ScanScheduler,
    ) -> None:
        self._query = query
        self._tables = tables
        self._choices = choices
        self._providers = providers
        self._scans = scans

    def _reads_null(self, check: Check) -> bool:
        tables = (self._tables[self._query.fields[number].table] for number in check.fields)
        return all(table.mismatches_are_null for table in tables)

    @property
    def may_need_restart(self) -> bool:
        checks = self._query.checks.values()
        return any(check.candidates[1:] or self._reads_null(check) for check in checks)

    def drop_those_that_read_null(self) -> None:
        """For a query that cannot start again. It raises Replan if there are such checks."""
        for number, check in self._query.checks.items():
            if self._reads_null(check):
                self._choices.nulled.add(number)
                self._choices.is_final = True
                field = self._query.fields[check.fields[0]]
                self._choices.notice = f'Values of "{field}" that do not fit are read as NULL.'
        if not self._choices.nulled.isdisjoint(self._query.checks):
            raise Replan(ReplanReason.KIND_CHANGED)

    def raise_for(self, error: BaseException, may_restart: bool) -> None:
        """Raises Replan or DataError if DuckDB's error is that of a check."""
        failure = Failure.in_error(error)
        if not (failure and (check := self._query.checks.get(failure.check))):
            return
        if check.is_rough and may_restart and not self._choices.lists_keys:
            self._choices.lists_keys = True
            raise Replan(ReplanReason.KIND_CHANGED)
        if self._choices.choose_again(failure, check) and may_restart:
            raise Replan(ReplanReason.KIND_CHANGED)
        finding = self._finding(check, self._choices.rarest(failure, check))
        if not (may_restart and self._reads_null(check)):
            raise DataError(f"{finding}, or {AS_NULL}.") from None
        self._choices.nulled.add(failure.check)
        for number, other in self._query.checks.items():
            if self._reads_null(other) and not other.candidates[1:]:
                self._choices.nulled.add(number)
        notice = f"Values that do not fit their use were read as NULL. {finding}."
        self._choices.notice = self._choices.notice or notice
        raise Replan(ReplanReason.KIND_CHANGED)

    def _finding(self, check: Check, failure: Failure) -> str:
        kind = ValueKind.of_tag(failure.tag)
        fields = [self._query.fields[number] for number in check.fields]
        field = next((each for each in fields if type_of_kind(each.type, kind)), fields[0])
        table = self._tables[field.table]
        identity = self._holder(table, field, failure)
        holder = f"the document with _id {identity}" if identity else "a row"
        kinds = ", ".join(each.name.removeprefix("__") for each in field.type.decoding.kinds)
        wanted = (type_of_kind(field.type, each) for each in check.candidates)
        type = next((each.sql for each in wanted if each and each.is_castable), "")
        if type == "BIGINT":  # Its strings may have fractions.
            type = "DECIMAL(38,9)"
        need, _, cure = check.need.format(field).partition("; ")
        cure = cure or "filter such rows out"
        if type and None not in field.keys and table.traits.has_documents:
            cure += f", or {declaration(table, field.keys, 'cast,null', type)}"
        return (
            f'In {table.source}, the field "{field}" holds the kinds {kinds}, with a value of type'
            f" {failure.tag.alias} in {holder}, and the statement {need}; {cure}"
        )

    def _holder(self, table: Table, field: MixedField, failure: Failure) -> str | None:
        if not table.traits.has_documents:
            return None
        scans = (each for each in self._scans.created if each.scan.table.source == table.source)
        requests = [request for scan in scans for request in scan.requests]
        path = tuple(filter(None, field.keys))
        return self._providers.of(table).id_of_holder(path, failure.tag, failure.data, requests)
