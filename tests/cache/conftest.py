import functools

import pytest
from cached import Spy


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def caching(connect, folder, spy):
    """Opens connections with a cache, whose sample misses the documents of `odd_documents`."""
    return functools.partial(
        connect, cache=folder, sample_size=20, autocommit=True, event_listeners=[spy]
    )


@pytest.fixture
def cached(caching):
    return caching()


@pytest.fixture
def t(db):
    db.t.insert_many(
        {"_id": n, "n": n, "s": f"s{n % 7}", "d": {"x": n, "y": "y"}} for n in range(400)
    )
    return db.t
