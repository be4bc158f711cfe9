"""The compiled converters from Arrow. Without a C compiler they are missing, and Python does it."""

try:
    from mongosql.scan.bson._encoder import as_documents, untracked
    from mongosql.scan.bson._rows import as_rows
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True

__all__ = ["AVAILABLE", "as_documents", "as_rows", "untracked"]
