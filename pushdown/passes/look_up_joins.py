"""Has the command of a small scan also fetch the rows that it joins to, to save a round trip."""

from mongosql.capabilities import INDEXED_EXPR
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.planner_state import PlannerState, SharedScan
from mongosql.schema import INTEGERS, BsonType, dotted

MAX_OUTER_ROWS = 200
MAX_INNER_ROWS = 2_000
LOOKUP = 1e-4  # The server's seconds for each outer row.

_TEXTS = {BsonType.STRING, BsonType.OBJECT_ID}


def look_up_joins(state: PlannerState) -> None:
    scans = {scan.builders[0].number: scan for scan in state.scans if _is_plain(scan)}
    for inner in scans.values():
        [builder] = inner.builders
        if len(builder.runtime_filters) != 1 or not builder.is_filter_only:
            continue
        [join] = builder.runtime_filters
        outer = scans.get(join.source.ref)
        if not (outer and join.has_plain_keys and _is_key(join.source) and _is_key(join.target)):
            continue
        source, other = builder.table.source, outer.builders[0].table.source
        is_near = (source.server, source.database) == (other.server, other.database)
        is_indexed = builder.costs.indexes_on(join.target.key)
        if not (is_near and is_indexed) or outer.builders[0].is_looked_up:
            continue
        is_quicker = state.mode == "max" or outer.rows * LOOKUP < builder.costs.round_trip
        is_small = outer.rows <= MAX_OUTER_ROWS and inner.rows <= MAX_INNER_ROWS
        if is_quicker and is_small:
            builder.is_looked_up = builder.staged = True
            builder.notes.append(f"$lookup reads it with {outer.builders[0].source.name}")


def _is_plain(scan: SharedScan) -> bool:
    """Whether it reads stored documents of one collection, as `$lookup` can."""
    [builder, *others] = scan.builders
    table = builder.table
    server = builder.capabilities
    is_altered = table.collated or table.casts or table.within or table.source.pipeline
    is_grouped = builder.reduction or any("$group" in stage for stage in builder.stages)
    is_able = server.has("$lookup") and server.has(INDEXED_EXPR) and not server.is_encrypted
    is_stored = table.stored and table.traits.runs_pipelines and table.text_errors == "strict"
    return is_stored and is_able and not (others or is_altered or is_grouped)


def _is_key(column: ColumnRef) -> bool:
    holds = column.type.decoding.holds
    is_field = dotted(column.path) and not column.may_reach_others
    return (
        bool(is_field and (holds <= _TEXTS or holds <= INTEGERS)) and not column.type.decoding.skips
    )
