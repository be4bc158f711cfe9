"""Whether two results are the same, allowing for the last digits of floating-point sums."""

import math

# The driver's function for DuckDB alone, from the specification of an ObjectId.
OBJECTID_TIMESTAMP = """
    CREATE MACRO objectid_timestamp(id) AS CASE WHEN regexp_full_match(id, '[0-9a-fA-F]{24}')
    THEN TIMESTAMP '1970-01-01' + to_seconds(('0x' || left(id, 8))::UINTEGER) END
"""


def same(left, right):
    if type(left) is not type(right):
        return False
    if isinstance(left, float):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-9) or (
            left != left and right != right
        )
    if isinstance(left, dict):
        return same(list(left.items()), list(right.items()))
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(same, left, right))
    return left == right


def same_rows(left, right, ordered=False):
    def key(row):
        return [f"{cell + 0.0:.6g}" if isinstance(cell, float) else repr(cell) for cell in row]

    return same(left, right) if ordered else same(sorted(left, key=key), sorted(right, key=key))


def heading(cursor):
    return [(column[0], str(column[1])) for column in cursor.description]
