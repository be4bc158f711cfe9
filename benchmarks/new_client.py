"""Times a new client that logs in, lists all columns and gets a row, in the bridge and in MySQL."""

import importlib
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import harness
import pymysql

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
serving = importlib.import_module("bridge").serving
running_mysql = importlib.import_module("real_mysql").running_mysql

COLUMNS = "SELECT * FROM information_schema.columns WHERE table_schema = DATABASE()"
ROW = "SELECT * FROM orders LIMIT 1"
PAUSE = 0.2  # seconds between clients


def visit(login: dict[str, Any]) -> list[float]:
    """The milliseconds of each step. Setting up TLS would take longer than all of them."""
    times = [time.perf_counter()]
    with pymysql.connect(**login, ssl_disabled=True) as connection, connection.cursor() as cursor:
        times.append(time.perf_counter())
        for sql in (COLUMNS, ROW):
            assert cursor.execute(sql)
            cursor.fetchall()
            times.append(time.perf_counter())
    time.sleep(PAUSE)
    return [(times[at + 1] - times[at]) * 1000 for at in range(3)]


def copy_tables(source: dict[str, Any], target: dict[str, Any]) -> None:
    """Gives MySQL the same tables, and 1,000 rows of each."""
    with pymysql.connect(**source) as ours, pymysql.connect(**target) as real:
        reader, writer = ours.cursor(), real.cursor()
        for table in harness.INDEXES:
            reader.execute(f"SHOW COLUMNS FROM {table}")
            types = [(name, "text" if "char" in type else type) for name, type, *_ in reader]
            writer.execute(f"CREATE TABLE {table} ({', '.join(map(' '.join, types))})")
            reader.execute(f"SELECT * FROM {table} LIMIT 1000")
            writer.executemany(f"INSERT INTO {table} VALUES %s", [[row] for row in reader])


def main() -> None:
    options = harness.arguments(__doc__).parse_args()
    with (
        harness.server(options) as uri,
        running_mysql() as real,
        serving(uri, "-d", harness.load_tpch(uri, options.scale)) as bridge,
    ):
        logins = {"MySQL": real, "bridge": {**bridge.address, "autocommit": True}}
        copy_tables(logins["bridge"], real)
        runs = [[visit(login) for login in logins.values()] for _ in range(options.runs + 3)]
    totals = []
    for name, visits in zip(logins, zip(*runs[3:], strict=True), strict=True):
        steps = ", ".join(f"{statistics.median(step):.1f}" for step in zip(*visits, strict=True))
        totals.append(statistics.median(map(sum, visits)))
        print(f"{name}: {totals[-1]:.1f} ms (login, columns and row: {steps})")
    print(f"The bridge takes {totals[1] / totals[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
