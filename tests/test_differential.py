from collections import Counter

import pytest
from differential import compare


@pytest.mark.parametrize("seed", range(2))
def test_every_mode_agrees_with_duckdb(uri, seed):
    tally = Counter()
    assert list(compare.run(uri, seed, 60, tally)) == []
    assert tally["without an answer"] < 6
