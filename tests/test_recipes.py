"""The recipes run as their page gives them, and their results are compared with the stored BSON."""

import ast
import re
from collections import Counter

import pymongo
import pytest
from other_tools import run_tool, write_files
from paths import ROOT

from mongosql import demo

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop_uri():
    with demo.server() as uri:
        yield uri


@pytest.fixture
def shop(shop_uri):
    with pymongo.MongoClient(shop_uri) as client:
        yield client.get_database()


@pytest.fixture
def follow(shop_uri, tmp_path):
    """Writes a recipe's files and runs its commands, then evaluates Python beside those files."""

    def follow(title, script="print(None)"):
        page = (ROOT / "docs" / "guides" / "recipes.md").read_text()
        section = re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", page, re.M | re.S)[1]
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", section, re.M | re.S):
            code = code.replace("://localhost/shop", shop_uri.removeprefix("mongodb"))
            if language == "sh":
                run_tool(tmp_path, "sh", "-ec", code)
            else:
                write_files(tmp_path, {re.match(r"(?:#|--) (\S+)\n", code)[1]: code})
        return ast.literal_eval(run_tool(tmp_path, "python", "-c", script).splitlines()[-1])

    return follow


def test_dbt(follow, shop):
    follow("dbt")
    cities = {each["_id"]: each["address"]["city"] for each in shop.customers.find()}
    counts = Counter(order["customer_id"] for order in shop.orders.find({"status": "open"}))
    found = [(row["customer_id"], row["city"], row["orders"]) for row in shop.backlog.find()]
    assert sorted(found) == sorted((id, cities[id], count) for id, count in counts.items())


def test_ibis(follow, shop):
    script = """from statuses import *
plan = con.execute("EXPLAIN " + ibis.to_sql(query, dialect="duckdb")).fetchall()
print((dict(frame.values.tolist()), str(plan)))"""
    counts, plan = follow("Ibis", script)
    assert counts == Counter(order["status"] for order in shop.orders.find({"coupon": "SPRING"}))
    assert '{"coupon": {"$eq": "SPRING"}}' in plan


def test_marimo(follow, shop):
    script = "from notebook import app; print(dict(app.run()[1]['cities'].to_numpy().tolist()))"
    expected = Counter(each["address"]["city"] for each in shop.customers.find())
    assert follow("marimo", script) == expected


def test_streamlit(follow, shop):
    script = """import os
from streamlit.testing.v1 import AppTest
app = AppTest.from_file(os.path.abspath("app.py"), default_timeout=120).run()
first = app.metric[0].value
app.selectbox[0].select("returned").run()
print([first, app.metric[0].value, *(error.message for error in app.exception)])"""
    counts = [shop.orders.count_documents({"status": status}) for status in ("open", "returned")]
    assert follow("Streamlit", script) == list(map(str, counts))


def test_langchain(follow, shop):
    statements = ["DESCRIBE orders", "DELETE FROM orders", "SELECT count(*) AS n FROM orders"]
    script = f"""from agent import shop_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

calls = [dict(name="run_sql", args=dict(sql=sql), id=sql) for sql in {statements}]
model = Scripted(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), "Done."]))
state = shop_agent(model).invoke(dict(messages=["How many orders are there?"]))
print([message.content for message in state["messages"] if message.type == "tool"])"""
    columns, refusal, count = follow("LangChain", script)
    assert "customer_id" in columns
    assert "read-only" in refusal
    assert count == str([{"n": demo.ORDERS}])
    assert shop.orders.count_documents({}) == demo.ORDERS
