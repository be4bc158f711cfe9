from collections import Counter

import pytest
from differential import polymorphic


def check(uri, seed, count):
    tally = Counter()
    assert list(polymorphic.run(uri, seed, count, tally)) == []
    assert tally["compared"] == count


# They have odd kinds outside the sample, a collection that is read whole, and a time zone.
@pytest.mark.parametrize("seed", [0, 3, 4])
@pytest.mark.mostly_slow
def test_every_mode_agrees_with_the_oracle(uri, seed):
    check(uri, seed, 10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5, 15))
def test_every_mode_agrees_on_more_collections(uri, seed):
    check(uri, seed, 50)


@pytest.mark.slow
def test_an_array_in_an_array_is_found_after_a_search_that_taught_nothing(uri):
    check(uri, 1171, 46)
