"""PostgreSQL cannot change the type of a column that a view uses, so the views are made again."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from mongosql import errors

# The views on some columns and the views on those, each after all that it reads.
_DEPENDENT = """
    WITH RECURSIVE edge AS (
        SELECT d.refobjid AS used, d.refobjsubid AS attnum, r.ev_class AS viewer
        FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
        WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass
        AND r.ev_class != d.refobjid AND r.rulename = '_RETURN'
    ), dependent AS (
        SELECT viewer, 1 AS depth
        FROM edge JOIN pg_attribute a ON a.attrelid = used AND a.attnum = edge.attnum
        WHERE used = CAST(:table AS regclass) AND a.attname::text IN :columns
        UNION SELECT edge.viewer, depth + 1 FROM dependent JOIN edge ON used = dependent.viewer
    )
    SELECT viewer::bigint FROM dependent GROUP BY viewer ORDER BY max(depth)
"""
_ROLE = "CASE p.grantee WHEN 0 THEN 'PUBLIC' ELSE p.grantee::regrole::text END"
_GRANTABLE = "CASE WHEN p.is_grantable THEN ' WITH GRANT OPTION' ELSE '' END"
_DESCRIPTION = f"""
    SELECT name, kind, format(
        'CREATE %s %s %s AS %s', kind, name,
        'WITH (' || array_to_string(reloptions, ', ') || ')', rtrim(pg_get_viewdef(oid), ';')
    ) || CASE WHEN relispopulated THEN '' ELSE ' WITH NO DATA' END, ARRAY(
        SELECT format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole)
        UNION ALL SELECT format(
                'GRANT %s ON %s TO %s%s', p.privilege_type, name, {_ROLE}, {_GRANTABLE}
            ) FROM aclexplode(relacl) p
        UNION ALL SELECT format(
                'GRANT %s (%I) ON %s TO %s%s', p.privilege_type, attname, name, {_ROLE},
                {_GRANTABLE}
            ) FROM pg_attribute, aclexplode(attacl) p WHERE attrelid = v.oid
        UNION ALL SELECT format(
                'COMMENT ON %s %s%s IS %L', CASE objsubid WHEN 0 THEN kind ELSE 'COLUMN' END, name,
                '.' || quote_ident(attname), description
            ) FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
            WHERE objoid = v.oid AND classoid = 'pg_class'::regclass
        UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = v.oid
        UNION ALL SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t WHERE tgrelid = v.oid
        UNION ALL SELECT pg_get_ruledef(r.oid) FROM pg_rewrite r
            WHERE ev_class = v.oid AND rulename != '_RETURN'
    ) FROM (
        SELECT c.*, format('%s.%I', relnamespace::regnamespace, relname) AS name,
            CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
        FROM pg_class c WHERE oid = CAST(:view AS oid)
    ) v
"""
# ALTER DEFAULT PRIVILEGES may give a new view rights that the old one did not have.
_DEFAULT_GRANTS = f"""
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, {_ROLE})
    FROM pg_class, aclexplode(relacl) p WHERE oid = CAST(:view AS regclass) AND grantee != relowner
"""


class DroppedView(NamedTuple):
    """A view, and the statements that bring it back."""

    name: str
    kind: str
    creation: str
    details: Sequence[str]  # Its owner, grants, comments, indexes, triggers and rules.


def run(connection: Connection, sql: str) -> None:
    """Runs a statement in which no character stands for a parameter."""
    connection.exec_driver_sql(sql, execution_options={"no_parameters": True})


def drop_views(connection: Connection, table: str, columns: Sequence[str]) -> list[DroppedView]:
    """Drops the views that depend on some columns. Returns them in the order of their creation."""
    listing = sa.text(_DEPENDENT).bindparams(sa.bindparam("columns", expanding=True))
    found = connection.execute(listing, {"table": table, "columns": list(columns)}).fetchall()
    description = sa.text(_DESCRIPTION)
    views = [DroppedView(*connection.execute(description, {"view": oid}).one()) for (oid,) in found]
    for view in reversed(views):
        run(connection, f"DROP {view.kind} {view.name}")
    return views


def restore_views(connection: Connection, views: Sequence[DroppedView]) -> None:
    for view in views:
        try:
            run(connection, view.creation)
            revocations = connection.execute(sa.text(_DEFAULT_GRANTS), {"view": view.name})
            for sql in [*revocations.scalars(), *view.details]:
                run(connection, sql)
        except sa.exc.ProgrammingError as error:
            said = str(error.orig).splitlines()[0]
            raise errors.ProgrammingError(
                f"A column must change its type, and the view {view.name} cannot be made again with"
                f" the new type: {said}. Change or drop the view, and run the sync again."
            ) from None
