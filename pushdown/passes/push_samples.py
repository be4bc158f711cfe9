"""Has MongoDB draw the sample of USING SAMPLE or TABLESAMPLE.

A number of rows becomes `$sample`, and DuckDB's own sample then keeps all that it gets. A
percentage becomes `$sampleRate`, and is 100 in DuckDB.
"""

from sqlglot import exp

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope, has_only
from mongosql.pushdown.passes.push_top_n import MAX_SORTED
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.statistics import Document
from mongosql.sql.edits import Edit
from mongosql.sql.parsed_sql import Node, name_span

# $sample jumps to random documents if it is the first stage and draws less than this share of the
# collection. Otherwise it sorts all of them in memory, by a random key.
JUMPING_SHARE = 0.05
MAX_DRAWN = 1_000_000  # The server and the driver each keep the ids in memory.
_IN_DUCKDB = "DuckDB draws the sample"


def push_samples(state: PlannerState) -> None:
    for scope in state.query.scopes:
        sampled = [(source.node, source) for source in scope.sources if source.is_sampled]
        if scope.has("sample"):  # It applies to all that FROM gives, before WHERE.
            is_whole = len(scope.sources) == 1 and not (sampled or scope.has("pivots", "laterals"))
            if is_whole:
                sampled.append((scope.select, scope.sources[0]))
            else:
                for ref in [s.ref for s in scope.sources if s.ref is not None][:1]:
                    why = "it is a sample of a join or of a sample"
                    state.builders[ref].notes.append(f"{_IN_DUCKDB}: {why}")
        for holder, source in sampled:
            if builder := _scan_of(state, source):
                with builder.trying(_IN_DUCKDB):
                    _push(state, scope, builder, holder.args["sample"])


def _scan_of(state: PlannerState, source: FromItem) -> ScanBuilder | None:
    """The scan whose documents map one to one to the rows of a table or subquery, if any."""
    if source.ref is not None:
        return state.builders[source.ref]
    return state.scan_behind(source.inner) if source.inner else None


def _push(state: PlannerState, scope: SelectScope, builder: ScanBuilder, sample: Node) -> None:
    table, method = builder.table, sample.text("method").upper()
    size, percent = sample.args.get("size"), sample.args.get("percent")
    if not table.traits.runs_pipelines:
        return
    if not has_only(sample, "method", "size", "percent"):
        raise Unpushable("MongoDB's sample takes no seed")
    if not state.compute:
        raise Unpushable("MongoDB failed, or returned a document twice")
    if not table.stored or table.within:
        raise Unpushable("the table is not a whole stored collection")
    if _may_run_again(sample):
        raise Unpushable("the query may draw it more than once")
    if size and size.is_int and method == "RESERVOIR":
        _push_rows(state, builder, int(size.name))
    elif isinstance(percent, exp.Literal) and method in ("SYSTEM", "BERNOULLI"):
        if scope.has("limit") and not scope.has("order"):
            raise Unpushable("the limit may end the scan early")
        _push_percentage(state, builder, percent)
    else:
        raise Unpushable("MongoDB has no such method")
    # A lost cursor cannot be resumed, since a new one draws other documents. The query can start
    # again only while it has returned no row.
    builder.limited = builder.staged = True


def _may_run_again(node: Node) -> bool:
    while cte := node.find_ancestor(exp.CTE):
        assert cte.parent
        if cte.parent.args.get("recursive") or cte.args.get("materialized") is False:
            return True
        node = cte
    return False


def _push_rows(state: PlannerState, builder: ScanBuilder, rows: int) -> None:
    stages: list[Document] = [{"$sample": {"size": rows}}]
    builder.require(stages)
    if not builder.capabilities.has("$sort"):
        raise Unpushable("the server has no cursors in a transaction")
    jumps = not builder.filter and rows < JUMPING_SHARE * builder.costs.documents
    if not 0 < rows <= (MAX_DRAWN if jumps else MAX_SORTED):
        raise Unpushable("it has too many rows for MongoDB's memory" if rows else "it is empty")
    if not jumps:
        state.weigh(builder, stages)
    builder.stages += stages
    builder.divisible = False
    builder.notes.append(f"MongoDB draws the sample of {rows:,} rows")


def _push_percentage(state: PlannerState, builder: ScanBuilder, percent: exp.Literal) -> None:
    if "start" not in percent.meta:
        raise Unpushable("its size cannot be taken out of the query's text")
    stages: list[Document] = [{"$match": {"$sampleRate": float(percent.name) / 100}}]
    builder.require(stages)
    state.weigh(builder, stages)
    builder.stages += stages
    state.edits.append(Edit(name_span([percent]), "100"))
    builder.notes.append(f"MongoDB draws the sample of {percent.name}%")


def keep_samples_repeatable(state: PlannerState) -> None:
    """A seed gives the same sample only of the same rows, in the same order and batches."""
    if state.query.has_seeded_sample:
        for builder in state.builders:
            builder.fills_vectors = not builder.table.traits.is_endless
            builder.divisible &= not builder.table.stored  # No other table has several readers.
