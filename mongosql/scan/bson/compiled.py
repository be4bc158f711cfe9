"""The compiled converters. Without a C compiler they are missing, and Python does their work."""

try:
    from mongosql.scan.bson._encoder import as_documents, untracked
    from mongosql.scan.bson._json import Parser, as_canonical
    from mongosql.scan.bson._rows import as_dicts, as_lists, as_rows, as_values
    from mongosql.scan.bson._tally import Tally
except ImportError:
    from mongosql.scan.bson.tally import Tally

    AVAILABLE = False
else:
    AVAILABLE = True

__all__ = [
    "AVAILABLE",
    "Parser",
    "Tally",
    "as_canonical",
    "as_dicts",
    "as_documents",
    "as_lists",
    "as_rows",
    "as_values",
    "untracked",
]
