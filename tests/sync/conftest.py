import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def sync_all(connect):
    """One run for some collections, on a new connection."""

    def sync_all(warehouse, collections="*", **options):
        with connect() as con:
            place = {"into": warehouse.into, "schema": warehouse.schema}
            return con.sync(collections=collections, **place, **{"once": True, **options})

    return sync_all


@pytest.fixture
def running(sync_all):
    """A block during which a sync runs. It starts after the sync's first commit."""

    @contextlib.contextmanager
    def running(warehouse, **options):
        stop, started = threading.Event(), threading.Event()
        options |= {"once": False, "stop": stop, "on_progress": lambda _: started.set()}
        with ThreadPoolExecutor(1) as thread:
            sync = thread.submit(sync_all, warehouse, **options)
            sync.add_done_callback(lambda _: started.set())
            started.wait(30)
            try:
                yield
            finally:
                stop.set()
                sync.result()

    return running
