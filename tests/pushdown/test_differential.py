from collections import Counter

import pytest
from differential import compare, nested
from differential.oddities import ODDITIES
from services import SERVICES, CosmosDB, DocumentDB5, DocumentDB8


def check(uri, seed, count, proxy=None):
    tally = Counter()
    assert list(compare.run(uri, seed, count, tally, proxy)) == []
    assert tally["without an answer"] < count / 3


def check_nested(uri, seed, count, proxy=None):
    tally = Counter()
    assert list(nested.run(uri, seed, count, tally, proxy)) == []
    assert tally["without an answer"] < count


@pytest.mark.parametrize("seed", [0, 3, 1, 34, 64])
@pytest.mark.mostly_slow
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


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.mostly_slow
def test_every_mode_agrees_on_nested_forms(uri, seed):
    check_nested(uri, seed, 20)


@pytest.mark.slow
@pytest.mark.parametrize("service", [DocumentDB5, DocumentDB8, CosmosDB])
@pytest.mark.parametrize("seed", [3, 40, 41])
def test_every_mode_agrees_on_nested_forms_behind_a_service(uri, client, service, seed):
    with service(client.address) as proxy:
        check_nested(uri, seed, 40, proxy.uri)
