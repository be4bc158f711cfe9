"""Table names, and the first parts that the driver reserves for tables of its own."""

Name = tuple[str, ...]

# The name (COLLECTIONS, source column, pattern) stands for a call of read_collections.
COLLECTIONS = "__collections"
# The name (PIPELINE, table, `pipelines.as_name(stages)`) stands for a call of read_pipeline.
PIPELINE = "__pipeline"
# The bridge flattens tables. With this prefix, a name means the table with its nested columns.
NESTED = "__nested"
FUNCTION = "__function"  # A name of this, a function and its arguments stands for a call.
# DuckDB has a schema of the real name. Page tokens hash the rewritten text, so these names stay.
INFORMATION_SCHEMA = "__information"

TARGET = "__target"  # In the queries of a write, the table that it changes.
SOURCE = "__source"  # In the queries of a MERGE, the rows of a source that was read once.
STORED = "__mongosql"  # It starts the name of each column that the driver adds for its own use.
MISMATCH = "__mismatch"  # It starts the error that a rewritten query raises for a mixed field.
ROW_ID = f"{STORED}_id"
# A macro that gives a time in UTC the type of an inferred date, which depends on the time zone.
AS_DATE = "bson_date"
