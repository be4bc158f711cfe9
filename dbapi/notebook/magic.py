"""`%sql` and `%%sql` for IPython and Jupyter."""

import contextlib
import os
import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

import mongosql
from mongosql.dbapi.connection import session_of
from mongosql.dbapi.frames import to_pandas
from mongosql.dbapi.notebook.plan_picture import PlanPicture
from mongosql.engine.interface import MaterializedResult, Session, StatementProgress, translated
from mongosql.inference.columns import distinct_names
from mongosql.sql.text import counted, fold
from mongosql.sql.tokens import tokenize

_INTO = re.compile(r"\s*([A-Za-z_]\w*)\s*<<")


def register(shell: Any) -> None:
    shell.register_magic_function(_SqlMagic(shell).sql, "line_cell", "sql")


class _SqlMagic:
    """The `%sql` magic of one IPython shell, with the connection that it uses."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._connection: mongosql.Connection | None = None
        self._owns_connection = False

    @no_var_expand
    def sql(self, line: str, cell: str = "") -> Any:
        """Run SQL on MongoDB, and give a DataFrame.

        %sql mongodb://localhost/shop    connect, by a URI or a variable with a URI or connection
        %sql SELECT ... WHERE n > :n     :n is the value of the variable n
        %%sql frame <<                   keep the result as the variable and the table frame
        """
        variables = self._shell.user_ns
        try:
            named = variables.get(line.strip().lstrip("$"), line.strip())
            if isinstance(named, mongosql.Connection) or str(named).startswith(
                ("mongodb://", "mongodb+srv://")
            ):
                self._use(named)
                line = ""
            into = _INTO.match(line)
            sql = f"{line[into.end() if into else 0 :]}\n{cell}"
            result = self._run(sql, variables, into[1] if into else None)
        except mongosql.Error as error:
            raise UsageError(f"{type(error).__name__}: {error}") from None
        if into:
            variables[into[1]] = result
        return None if into else result

    def _use(self, target: str | mongosql.Connection) -> None:
        is_uri = isinstance(target, str)
        if isinstance(target, str):
            target = mongosql.connect(target, autocommit=True, external_access=True)
        if self._owns_connection and self._connection and not self._connection.closed:
            self._connection.close()
        self._connection = target
        self._owns_connection = is_uri

    def _run(self, sql: str, variables: dict[str, Any], name: str | None) -> Any:
        tokens = tokenize(sql)
        if not tokens:
            return None
        if self._connection is None and (uri := os.environ.get("MONGOSQL_URI")):
            self._use(uri)
        if (connection := self._connection) is None:
            raise UsageError("Connect first, as in %sql mongodb://localhost/shop")
        parameters = {
            token.text: variables[token.text] for token in tokens if token.text in variables
        }
        session = session_of(connection)
        bar = session.watcher = _ProgressBar()
        try:
            with contextlib.closing(session.execute(sql, parameters)) as result:
                if (rows := session.rows(result)) is None:
                    if result.rowcount >= 0:
                        print(counted(result.rowcount, "row"))
                    return None
                if tokens[0].text.upper() == "EXPLAIN":
                    return PlanPicture(rows.take(None))
                held = MaterializedResult(rows.result_schema, rows.table())
        finally:
            session.watcher = None
            bar.clear()
        if name:
            _keep_as_table(session, name, held)
        return to_pandas(held.table, held.result_schema)


def _keep_as_table(session: Session, name: str, rows: MaterializedResult) -> None:
    """A result replaces an earlier one of its name, but never hides a table or a view."""
    with translated():
        is_frame = fold(name) in session.frames and not session.temporary_tables.get(name)
        is_taken = fold(name) in session.frames or session.catalog.names.look_up((name,))
    if is_frame or not is_taken:
        session.register(name, rows.frame(distinct_names(rows.result_schema.names)))
    else:
        print(f'The variable {name} is set. In SQL, "{name}" still means the table of that name.')


class _ProgressBar:
    """A progress bar in the cell's output. It appears at the first report, so a quick query shows
    none.
    """

    def __init__(self) -> None:
        self._handle: Any = None

    def __call__(self, progress: StatementProgress) -> None:
        share = f' value="{progress.read}" max="{progress.expected}"' if progress.expected else ""
        text = f"{progress.read:,} documents read"
        if progress.written:
            text += f", {progress.written:,} written"
        content = {"text/html": f"<progress{share}></progress> {text}", "text/plain": text}
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = display(content, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def clear(self) -> None:
        if self._handle:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)
