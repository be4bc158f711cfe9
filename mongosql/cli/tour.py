"""`mongosql demo`."""

from inspect import cleandoc
from tempfile import TemporaryDirectory

import click
from rich.console import Console
from rich.syntax import Syntax

from mongosql import demo as shop
from mongosql.cli.connection import connect
from mongosql.cli.shell import run_timed
from mongosql.engine.interface import Session
from mongosql.scan.bson.decoder import COMPILED

_ONE_DAY = """
    SELECT status, count(*) AS orders FROM orders
    WHERE placed::DATE = DATE '2025-11-28' GROUP BY status ORDER BY orders DESC"""
_BY_STATUS = """
    SELECT status, count(*) AS orders, sum(items[1].price) AS first_items
    FROM orders GROUP BY status ORDER BY status"""
_LOSSES = "UPDATE orders SET status = 'lost' WHERE _id <= 100"
_STEPS = {
    "The schema comes from the documents": "SELECT column_name, column_type FROM (DESCRIBE orders)",
    "A join through an array, with a window function": """
        SELECT c.address.city, sum(item.quantity * item.price) AS revenue,
               rank() OVER (ORDER BY revenue DESC) AS rank
        FROM orders o JOIN customers c ON c._id = o.customer_id, unnest(o.items) AS u(item)
        WHERE o.status <> 'returned' GROUP BY 1 ORDER BY rank LIMIT 5""",
    "One day's orders": _ONE_DAY,
}


@click.command()
def demo() -> None:
    """Start a temporary MongoDB with a small shop, and run a few queries on it."""
    console = Console(highlight=False, markup=False)
    console.print(
        f"Starting MongoDB. The decoder is the {'compiled' if COMPILED else 'Python'} one."
    )
    with shop.server() as uri, connect(uri, {}) as session:
        for title, sql in _STEPS.items():
            _step(console, session, title, sql)
        console.rule("What MongoDB was asked for that query", align="left")
        run_timed(console, session, f"EXPLAIN {' '.join(_ONE_DAY.split())}")
        # Windows cannot delete the cache's files while they are mapped.
        temporary = TemporaryDirectory(ignore_cleanup_errors=True)
        with temporary as folder, connect(uri, {"cache": folder}) as cached:
            _step(console, cached, "With the cache, a query keeps its columns", _BY_STATUS)
            _step(console, cached, "The next one runs on that copy", _BY_STATUS)
            _step(console, session, "Another connection changes some orders", _LOSSES)
            _step(console, cached, "The copy is never stale", _BY_STATUS)
    console.print("The server is stopped and its data is removed.")


def _step(console: Console, session: Session, title: str, sql: str) -> None:
    console.rule(title, align="left")
    console.print(Syntax(cleandoc(sql), "sql", background_color="default", word_wrap=True))
    run_timed(console, session, sql)
    console.print()
