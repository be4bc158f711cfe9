"""A collection that is larger than its sample, with odd documents that the sample misses."""

import warnings

COUNT = 400
SAMPLE = 20
RARE = 123


def fill(collection, usual, rare):
    """`usual` is a document or a function of the _id. `rare` is one document, or several by _id."""
    odd = rare if all(isinstance(key, int) for key in rare) else {RARE: rare}
    collection.insert_many(
        {"_id": n, **(odd[n] if n in odd else usual(n) if callable(usual) else usual)}
        for n in range(COUNT)
    )


def outcome(con, sql, parameters=()):
    """The rows, and the text of each warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows = con.execute(sql, parameters).fetchall()
    return rows, [str(warning.message) for warning in caught]
