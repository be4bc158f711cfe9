"""The source of a MERGE, which the query of each WHEN clause must find the same."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from mongosql.engine.bind.binder import BoundQuery, GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame, StoredColumn
from mongosql.engine.execute.query import bind, materialize
from mongosql.errors import IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.merge_syntax import MergeStatement, WhenClause
from mongosql.sql.names import SOURCE, STORED, Name
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.stored_columns import stored_values, with_arrays
from mongosql.writes.lineage.expressions import is_volatile
from mongosql.writes.lineage.traced_query import run_traced

_UNNAMED = "unnamed_subquery"  # As in DuckDB.
# They choose among equal rows, and may choose others the next time.
_CHOOSING = ("LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER", "DISTINCT_MODIFIER")


class MergeSource:
    """A source that gives the same rows each time is left in each query, for the planner to narrow.

    Any other is held: it is read once, into a frame. So are constants, since a frame sends its
    join keys to the target.
    """

    def __init__(self, context: StatementContext, merge: MergeStatement) -> None:
        self._context = context
        self._from = query_tree.read(f"FROM {merge.source}")["from_table"]
        if self._from["type"] == "SUBQUERY" and not self._from["alias"]:
            merge = replace(merge, source=f"{merge.source} AS {_UNNAMED}")
            self._from["alias"] = _UNNAMED
        elif merge.source.startswith("'") and self._from["type"] == "BASE_TABLE":
            [path] = syntax.name_of(self._from)  # DuckDB calls a file by its name without endings.
            self._from["alias"] = self._from["alias"] or PurePath(path).name.split(".")[0]
        self._merge = merge
        self.bound = self._bind("*")
        self.is_held = self._from["type"] != "JOIN" and self._is_worth_holding()
        self.decrypted_fields = frozenset[str]()  # The frame's values may have come from these.
        self._check_repeatable()

    def _bind(self, items: str) -> BoundQuery:
        merge = self._merge
        return bind(self._context, f"{merge.write.ctes}SELECT {items} FROM {merge.source}")

    def _is_worth_holding(self) -> bool:
        tree = query_tree.read(self.bound.sql)
        if any(node.get("class") == "COLLATE" for node in syntax.nodes(tree)):
            return False  # A frame has no collations.
        if not (self.bound.tables or self.bound.native):
            return True
        if any(clause.takes_source_row for clause in self._merge.clauses):
            return True  # Only a scan of whole rows finds the fields that the sample has missed.
        return is_volatile(tree) or any(map(_may_choose, syntax.nodes(tree)))

    def _check_repeatable(self) -> None:
        """Refuses to evaluate a random choice once for each clause that depends on it."""
        merge = self._merge
        repeated = []
        for at, clause in enumerate(merge.clauses):
            if clause.condition and any(c.match == clause.match for c in merge.clauses[at + 1 :]):
                repeated.append(query_tree.read_expression(clause.condition))
        if merge.clauses[1:]:
            join = query_tree.read(f"FROM a JOIN b {merge.on}")["from_table"]
            repeated += [join] if self.is_held else [join, query_tree.read(self.bound.sql)]
        if is_volatile(*repeated):
            raise NotSupportedError(
                "Several WHEN clauses depend on a volatile condition or join;"
                " compute it in a subquery that is the whole source."
            )

    @property
    def is_constant(self) -> bool:
        """Whether it names no table and no table function, so that it costs nothing to read."""
        nodes = syntax.nodes(self._from)
        return all(node.get("type") not in ("BASE_TABLE", "TABLE_FUNCTION") for node in nodes)

    def in_place(self) -> MergeStatement:
        """The statement with every value spelled out, and with its source as it was written."""
        return self._spelled_out(self.bound.result_schema.names)

    def read(self, context: StatementContext) -> tuple[MergeStatement, dict[str, Frame]]:
        """The statement with every value spelled out, and the frames that it names."""
        if not self.is_held:
            return self.in_place(), {}
        traced = run_traced(context, self.bound)
        self.decrypted_fields = traced.decrypted_fields
        names = distinct_names(traced.result_schema.names)
        arrays = stored_values(context, traced, range(len(names)))
        hidden = {at: StoredColumn(f"{STORED}_source_{at}", a.type) for at, a in arrays.items()}
        visible = traced.rows.select(range(len(names))).frame(names)
        whole = with_arrays(visible, {hidden[at].name: a.values for at, a in arrays.items()})
        stored: dict[Name, StoredColumn] = {(names[at],): column for at, column in hidden.items()}
        frame = Frame(whole.data, visible.columns, stored=stored)
        [alias] = _aliases(self._from)
        merge = self._spelled_out(names)
        return replace(merge, source=f"{SOURCE} AS {quote(alias)}"), {SOURCE: frame}

    def _spelled_out(self, names: Sequence[str]) -> MergeStatement:
        """The statement with the source's columns as the values of each clause that has none."""
        merge = self._merge
        if not any(clause.takes_source_row for clause in merge.clauses):
            return merge
        aliases = list(map(quote, _aliases(self._from)))
        columns: list[Name] = []
        values = []
        for alias in aliases:
            own = self._bind(f"{alias}.*").result_schema.names if aliases[1:] else names
            for name in distinct_names(own):
                columns.append((name,))
                values.append(f"{alias}.{quote(name)}")
        if len(values) != len(names):
            raise ProgrammingError("The source's tables share a column, so name each value.")
        clauses = [
            replace(clause, columns=columns, values=values) if clause.takes_source_row else clause
            for clause in merge.clauses
        ]
        return replace(merge, clauses=clauses)


def _may_choose(node: Syntax) -> bool:
    is_aggregate = node.get("function_name", "").lower() in functions().aggregate
    return is_aggregate or node.get("class") == "WINDOW" or node.get("type") in _CHOOSING


def _aliases(table: Syntax) -> Iterator[str]:
    """The names by which the statement knows the tables in an item of FROM."""
    if table.get("alias"):
        yield table["alias"]
    elif table["type"] == "JOIN":
        yield from _aliases(table["left"])
        yield from _aliases(table["right"])
    elif name := syntax.name_of(table.get("function", table)):
        yield name[-1]
    else:
        raise ProgrammingError("Give each table of the MERGE's source an alias.")


def raise_if_any(
    context: StatementContext, clause: WhenClause, write: WriteStatement, given: GivenTables
) -> None:
    """Carries out an ERROR clause."""
    [message] = clause.values or ["NULL"]
    query = write.select_row([f"CAST({message} AS VARCHAR)"])
    for text in materialize(context, f"{query} LIMIT 1", given).table[0].to_pylist():
        condition = f" AND {clause.condition}" if clause.condition else ""
        ending = f": {text}" if text else "."
        raise IntegrityError(f"Merge error condition WHEN {clause.match}{condition}{ending}")
