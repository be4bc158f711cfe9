"""Checks that a query can run on a change stream, and builds the stages that MongoDB applies."""

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.row_by_row import check_divisible, check_row_by_row
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.projection import with_ids
from mongosql.pushdown.statistics import Document
from mongosql.schema import Table


def endless_table(query: AnalyzedQuery | None) -> Table:
    """Returns the change stream. Raises Unpushable unless the query can run batch by batch."""
    top = query and query.top
    if not (query and top):
        raise Unpushable("it is not a single SELECT")
    mentions = [(source, table) for source, table in query.scopes.refs if table.traits.is_endless]
    if len(mentions) != 1 or any(query.tables[name].traits.is_endless for name in query.unplanned):
        raise Unpushable("it must read one change stream once, by its plain name")
    [(source, table)] = mentions
    check_row_by_row(query, top, "limit")
    check_divisible(query, source, top)
    return table


def event_stages(plan: Plan) -> list[Document]:
    """The filter and the projection. MongoDB insists on `_id`, which is the resume token."""
    stages: list[Document] = []
    for scan in plan.scans:
        if scan.table.traits.is_endless:
            if filter := scan.other_types.widen(scan.references[0].match):
                stages.append({"$match": filter})
            stages += with_ids(scan.stages)
    if not any("$project" in stage for stage in stages):
        # No column reads it, and with the whole document it can take an event past 16 MB.
        stages.append({"$project": {"updateDescription": 0}})
    return stages
