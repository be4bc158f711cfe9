"""Alembic's operations and comparisons, where MongoDB differs from Alembic's defaults."""

# mypy: disable-error-code="no-untyped-call"

from typing import Any

import sqlalchemy as sa
from alembic.autogenerate.render import _repr_type
from alembic.ddl import base
from alembic.ddl.impl import DefaultImpl
from alembic.util import CommandError
from sqlalchemy.ext.compiler import compiles

from mongosql.dbapi.sqlalchemy.column_types import ARRAY, MAP, STRUCT, InferredType
from mongosql.errors import warn


class MongoSQLImpl(DefaultImpl):
    """Alembic's implementation for the dialect. Defining the class registers it."""

    __dialect__ = "mongosql"
    transactional_ddl = False

    def _exec(self, construct: Any, *arguments: Any, **options: Any) -> Any:
        """Commit before DDL. If the driver did, a later rollback's error would hide its cause."""
        if isinstance(construct, sa.schema.DDLElement) and self.connection and not self.as_sql:
            self.connection.connection.commit()
        return super()._exec(construct, *arguments, **options)

    def alter_column(self, table_name: str, column_name: str, **changes: Any) -> None:
        """A comment is left out, as in CREATE TABLE. A new type, likeliest to fail, comes first."""
        if changes.pop("autoincrement", None) and not changes.get("existing_autoincrement"):
            raise CommandError(f'The column "{column_name}" cannot become an identity column.')
        changes |= {"comment": False, "existing_autoincrement": None}
        if (type := changes.pop("type_", None)) is not None:
            super().alter_column(table_name, column_name, type_=type, schema=changes.get("schema"))
        super().alter_column(table_name, column_name, **changes)

    def create_table_comment(self, table: sa.Table) -> None:
        """A collection has no comment."""

    drop_table_comment = create_table_comment

    def add_constraint(self, const: Any, **kw: Any) -> None:
        if isinstance(const, sa.UniqueConstraint):
            sql = _unique_index(const, self.dialect.identifier_preparer)
            self._exec(sa.DDL(sql.replace("%", "%%")))
        elif isinstance(const, sa.ForeignKeyConstraint | sa.CheckConstraint):
            kind = "CHECK constraint" if isinstance(const, sa.CheckConstraint) else "foreign key"
            warn(f'MongoDB cannot enforce a {kind}, so it is left out of "{const.table.name}".')
        else:
            raise _key_is_fixed(const)

    def drop_constraint(self, const: Any, **kw: Any) -> None:
        """Only a unique constraint is stored, so one of no given type is taken for that."""
        if isinstance(const, sa.PrimaryKeyConstraint):
            raise _key_is_fixed(const)
        if isinstance(const, sa.ForeignKeyConstraint | sa.CheckConstraint):
            return
        if not const.name:
            raise CommandError(
                f'A constraint of "{const.table.name}" cannot be dropped without its name, which'
                " SHOW INDEXES gives."
            )
        self.drop_index(sa.Index(const.name, _table=const.table), **kw)

    def correct_for_autogen_foreignkeys(self, conn_fks: set[Any], metadata_fks: set[Any]) -> None:
        metadata_fks.clear()  # They are never stored, and so would always seem new.

    def compare_type(self, inspector_column: Any, metadata_column: Any) -> bool:
        """Alembic's own comparison does not look inside nested types."""
        found, wanted = inspector_column.type, metadata_column.type
        return bool(found.compile(self.dialect) != wanted.compile(self.dialect))

    def compare_server_default(
        self,
        inspector_column: Any,
        metadata_column: Any,
        rendered_metadata_default: Any,
        rendered_inspector_default: Any,
    ) -> bool:
        """The catalog keeps the text that the compiler has written."""
        compiler = self.dialect.ddl_compiler(self.dialect, None)  # type: ignore[arg-type]
        found, wanted = map(compiler.get_column_default_string, (inspector_column, metadata_column))
        return found != wanted

    def render_type(self, type_obj: Any, autogen_context: Any) -> Any:
        """The dialect's own types, as Python for a migration."""
        if isinstance(type_obj, InferredType):
            return _repr_type(type_obj.guess, autogen_context)
        if isinstance(type_obj, ARRAY):
            plain = sa.ARRAY(type_obj.item_type, dimensions=type_obj.dimensions)
            return _repr_type(plain, autogen_context)
        if isinstance(type_obj, STRUCT):
            members = (f"{k!r}: {_repr_type(v, autogen_context)}" for k, v in type_obj.members)
            argument = f"{{{', '.join(members)}}}"
        elif isinstance(type_obj, MAP):
            argument = _repr_type(type_obj.value_type, autogen_context)
        else:
            return False
        autogen_context.imports.add("from mongosql.dbapi.sqlalchemy import column_types")
        return f"column_types.{type_obj.__visit_name__}({argument})"


def _key_is_fixed(constraint: Any) -> CommandError:
    return CommandError(
        f'The primary key of "{constraint.table.name}" cannot be changed. Create a new table and'
        " copy the rows, or use a unique constraint."
    )


def _unique_index(constraint: Any, preparer: Any) -> str:
    """The index that enforces a unique constraint. Unlike an `Index`, it may have no name."""
    name = constraint.name is not None and preparer.format_constraint(constraint)
    table = preparer.format_table(constraint.table)
    columns = ", ".join(preparer.quote(column.name) for column in constraint.columns)
    return f"CREATE UNIQUE INDEX {f'{name} ' if name else ''}ON {table} ({columns})"


@compiles(base.RenameTable, "mongosql")
def _rename_table(element: base.RenameTable, compiler: Any, **kw: Any) -> str:
    """The new name has no database."""
    name = base.format_table_name(compiler, element.new_table_name, None)
    return f"{base.alter_table(compiler, element.table_name, element.schema)} RENAME TO {name}"
