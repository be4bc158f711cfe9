"""`%sql` and `%%sql` for IPython and Jupyter."""

import os
import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

import mongosql
from mongosql.dbapi.notebook.plan_picture import PlanPicture
from mongosql.dbapi.sessions import session_of
from mongosql.engine.execution import StatementProgress
from mongosql.sqltext import counted
from mongosql.tokens import tokenize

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
        %%sql frame <<                   keep the result in the variable frame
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
            result = self._run(f"{line[into.end() if into else 0 :]}\n{cell}", variables)
        except mongosql.Error as error:
            raise UsageError(f"{type(error).__name__}: {error}") from None
        if into:
            variables[into[1]] = result
        return None if into else result

    def _use(self, target: str | mongosql.Connection) -> None:
        is_uri = isinstance(target, str)
        chosen = (
            mongosql.connect(target, autocommit=True, external_access=True)
            if isinstance(target, str)
            else target
        )
        if self._owns_connection and self._connection and not self._connection.closed:
            self._connection.close()
        self._connection, self._owns_connection = chosen, is_uri

    def _run(self, sql: str, variables: dict[str, Any]) -> Any:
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
        bar = session_of(connection).watcher = _ProgressBar()
        try:
            with connection.execute(sql, parameters) as cursor:
                if tokens[0].text.upper() == "EXPLAIN":
                    cursor.row_factory = None
                    return PlanPicture(cursor.fetchall())
                if cursor.description:
                    return cursor.df()
                if cursor.rowcount >= 0:
                    print(counted(cursor.rowcount, "row"))
                return None
        finally:
            session_of(connection).watcher = None
            bar.clear()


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
