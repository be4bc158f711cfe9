"""SQLAlchemy's regular expressions, compared with DuckDB on the same rows."""

import duckdb
import pytest
import sqlalchemy as sa
from odd_documents import SAMPLE, fill

T = sa.table("t", sa.column("_id"), sa.column("s", sa.String), sa.column("p", sa.String))
S = T.c.s
CASES = {
    "regexp_matches(s, '^a')": S.regexp_match("^a"),
    "regexp_matches(s, '^a', 'i')": S.regexp_match("^a", flags="i"),
    "regexp_matches(s, 'c.d', 's')": S.regexp_match("c.d", flags="s"),
    "regexp_matches(s, 'c.d')": S.regexp_match("c.d"),
    "regexp_matches(s, '''\\?%:x')": S.regexp_match(r"'\?%:x"),
    "NOT regexp_matches(s, 'B', 'i')": ~S.regexp_match("B", flags="i"),
    "regexp_matches(s, p)": S.regexp_match(T.c.p),
    "regexp_replace(s, 'b', '_')": S.regexp_replace("b", "_"),
    "regexp_replace(s, '(a)b', '<\\1>', 'gi')": S.regexp_replace("(a)b", r"<\1>", flags="gi"),
    "regexp_replace(s, p, p, 'g')": S.regexp_replace(T.c.p, T.c.p, flags="g"),
}


def test_regular_expressions(address, db, mode):
    odd = ["Abc abc", "abc\nd", "'?%:x", None]
    fill(db.t, {"s": "xyz", "p": "^y"}, {100 + n: {"s": s, "p": "b."} for n, s in enumerate(odd)})
    url = f"{address.replace('mongodb', 'mongosql', 1)}&pushdown={mode}&sample_size={SAMPLE}"
    engine = sa.create_engine(url, future=True, poolclass=sa.pool.NullPool)
    with engine.connect() as connection, duckdb.connect() as duck:
        duck.execute("CREATE TABLE t AS SELECT unnest(?, recursive := true)", [list(db.t.find())])
        for sql, expression in CASES.items():
            query, where = sa.select(T.c._id, expression).order_by(T.c._id), "TRUE"
            if "matches" in sql:
                query, where = query.where(expression), sql
            expected = duck.execute(f"SELECT _id, {sql} FROM t WHERE {where} ORDER BY 1").fetchall()
            assert connection.execute(query).all() == expected, sql
        with pytest.raises(sa.exc.DBAPIError, match="Unrecognized Regex option"):
            connection.execute(sa.select(S.regexp_match("a", flags="'")))
