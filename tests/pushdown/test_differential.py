from collections import Counter

import pytest
from differential import compare
from differential.oddities import ODDITIES
from services import SERVICES


def check(uri, seed, count, proxy=None):
    tally = Counter()
    assert list(compare.run(uri, seed, count, tally, proxy)) == []
    assert tally["without an answer"] < count / 3


@pytest.mark.parametrize("seed", [0, 3, 1, 34, 64])
def test_every_mode_agrees_with_duckdb(uri, seed):
    check(uri, seed, 20)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(ODDITIES)))
def test_every_mode_agrees_on_each_odd_document(uri, number):
    check(uri, 3 * number + 2, 30)


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("seed", [0, 1, 5, 9])
def test_every_mode_agrees_behind_a_service(uri, client, service, seed):
    with service(client.address) as proxy:
        check(uri, seed, 30, proxy.uri)
