"""Plans made from schemas and fixed statistics. No server is needed."""

import pickle
import re
import tomllib
from datetime import datetime

import bson
import pytest
from bson import ObjectId, json_util
from paths import FIXTURES

from mongosql.capabilities import Capabilities
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.sources.requests import scan_request
from mongosql.inference.columns import row_type
from mongosql.inference.shape import Shape
from mongosql.options import Options
from mongosql.pushdown import planner
from mongosql.pushdown.cost.model import FAST_LINK
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import IndexInfo, Statistics, Verdict
from mongosql.schema import Origin, Table, TableSource
from mongosql.sql import query_tree
from mongosql.sql.statements import Statement

CASES = tomllib.loads((FIXTURES / "plans.toml").read_text("utf-8"))
SAMPLES = {
    "people": {
        "_id": ObjectId("a" * 24),
        "name": "Ann",
        "age": 1,
        "height": 1.5,
        "born": datetime(2000, 1, 1),
        "tags": ["a"],
        "address": {"city": "Oslo", "zip": "1"},
    },
    "orders": {
        "_id": ObjectId("b" * 24),
        "buyer": "Ann",
        "total": 2,
        "sellers": [ObjectId("a" * 24)],
        "items": [{"sku": "a", "count": 1}],
    },
}


class FixedStatistics:
    """Describes collections that have one document and only the index on `_id`."""

    def __init__(self):
        self.duckdb = DuckDBScope(EmbeddedDuckDB(Options()))
        self.server = Capabilities()

    def evaluate(self, list_sql):
        return self.duckdb.values(f"SELECT unnest({list_sql})", {})

    def statistics(self, table):
        return Statistics(1, (IndexInfo("_id_", ("_id",), ordered=True),))

    def capabilities(self, table):
        return self.server

    def verdict(self, table, filter):
        return Verdict.EXACT

    def sample(self, table, unbiased=False):
        return DocumentSample([SAMPLES[table.source.collection]])

    def link(self, table, measures=True):
        return FAST_LINK

    def runs_on_workers(self, table):
        return False


def inferred_table(name):
    shape = Shape()
    shape.learn([bson.encode(SAMPLES[name])], is_sample=True)
    return Table(TableSource("plans", name), row_type(shape), Origin.SAMPLE)


@pytest.fixture(scope="module")
def plan():
    statistics = FixedStatistics()

    def plan(sql):
        parsed = ParsedQuery(Statement.of(sql))
        tables = {name: inferred_table(name[-1]) for name in parsed.names}
        return planner.plan(parsed.prepared_for(tables).query, {}, statistics, "max")

    yield plan
    statistics.duckdb.close()


def pipeline(scan):
    [reference] = scan.references
    text = json_util.dumps(scan_request(scan, reference.match, scan.options).pipeline)
    return re.sub(r'\["binData", .*?]', "OTHERS", text)


@pytest.mark.parametrize("case", CASES["case"], ids=lambda case: case["sql"][:60])
def test_plan(plan, case):
    planned = plan(case["sql"])
    scans = planned.scans
    sent = [pipeline(scan) for scan in scans]
    assert len(sent) == len(case["pipelines"])
    for part in case["pipelines"]:
        assert any(part in text for text in sent), sent
    assert case.get("duckdb", "") in planned.sql
    if "keys" in case:
        joins = [(join.source, join.target) for join in planned.runtime_filters]
        assert sorted(f"{a.key} -> {b.key}" for a, b in joins) == case["keys"]
    if "verdicts" in case:
        filters = [filter for scan in scans for filter in scan.references[0].filters]
        assert sorted(filter.verdict.value for filter in filters) == sorted(case["verdicts"])


@pytest.mark.parametrize("sql", [*(case["sql"] for case in CASES["case"]), *CASES["spellings"]])
def test_a_query_written_from_its_tree_has_the_same_plan(plan, sql):
    """That is how the planner gets any query that uses a view or a macro."""

    def outline(planned):
        keys = [(join.source.key, join.target.key) for join in planned.runtime_filters]
        return sorted(map(pipeline, planned.scans)), sorted(keys), "__joined" in planned.sql

    assert outline(plan(query_tree.write(query_tree.read(sql)).sql)) == outline(plan(sql))


def test_a_plan_can_be_pickled(plan):
    joined = plan("SELECT count(*) FROM people JOIN orders ON buyer = name WHERE age = 1")
    assert pickle.loads(pickle.dumps(joined)) == joined
