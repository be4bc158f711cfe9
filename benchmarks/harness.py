"""What the benchmarks share: a server, TPC-H data in it, and timing."""

import argparse
import contextlib
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pymongo

from mongosql import localserver

INDEXES = {
    "region": [],
    "nation": [],
    "supplier": ["s_suppkey"],
    "customer": ["c_custkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey"],
    "orders": ["o_orderkey", "o_custkey", "o_orderdate"],
    "lineitem": ["l_orderkey", "l_partkey", "l_shipdate"],
}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--uri", help="a server of your own, which keeps the data between runs")
    parser.add_argument("--version", help="of the MongoDB to start otherwise, such as 7.0")
    parser.add_argument("--scale", default="0.1", help="of TPC-H")
    parser.add_argument("--runs", type=int, default=5)
    return parser


@contextlib.contextmanager
def server(options: argparse.Namespace) -> Iterator[str]:
    own = contextlib.nullcontext(options.uri)
    with own if options.uri else localserver.replica_set(version=options.version) as uri:
        with pymongo.MongoClient(uri) as client:
            print(f"MongoDB {client.server_info()['version']}, pyarrow {pa.__version__}")
        yield uri


def tpch_tables(scale: str) -> Iterator[tuple[str, pa.Table]]:
    """With doubles for money and timestamps for dates, as applications store them."""
    program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent) or "tpchgen-cli"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([program, "parquet", "-s", scale, "-o", folder], check=True)
        for name in INDEXES:
            table = pq.read_table(Path(folder, f"{name}.parquet"))
            for at, field in enumerate(table.schema):
                if pa.types.is_decimal(field.type):
                    table = table.set_column(
                        at, field.name, table[at].cast("string").cast("double")
                    )
                elif pa.types.is_date(field.type):
                    table = table.set_column(at, field.name, table[at].cast(pa.timestamp("us")))
            yield name, table


def load_tpch(uri: str, scale: str) -> str:
    """The database's name."""
    with pymongo.MongoClient(uri) as client:
        database = client[f"bench_tpch_{scale.replace('.', '_')}"]
        if "l_shipdate_1" not in database.lineitem.index_information():
            client.drop_database(database)
            for name, table in tpch_tables(scale):
                for batch in table.to_batches(50_000):
                    database[name].insert_many(batch.to_pylist())
                for field in INDEXES[name]:
                    database[name].create_index(field)
            client.admin.command("fsync")
        return database.name


def race(
    contenders: Mapping[str, Callable[[], object]], runs: int, warm_up: int = 1
) -> dict[str, float]:
    """Median seconds. They take turns, after some runs each to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_up + runs):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # There getrusage also counts the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def report(seconds: Mapping[str, float], ours: str = "mongosql") -> None:
    for name, taken in seconds.items():
        print(f"  {name:<44}{taken:9.3f} s{taken / seconds[ours]:8.2f} x")
