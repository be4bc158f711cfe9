"""Send each statement to its handler."""

from collections.abc import Callable, Mapping
from typing import Any

import duckdb
from cachetools import LRUCache

from mongosql.engine import commands
from mongosql.engine.call import Call
from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.explain import explain
from mongosql.engine.prepared import CACHED_CHARACTERS, Prepared, weight
from mongosql.engine.result import Result
from mongosql.engine.select import select
from mongosql.engine.statements import Parameters, Statement, bind_values, split
from mongosql.engine.translate import translated
from mongosql.errors import NotSupportedError, ProgrammingError


class Engine:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._queries: LRUCache[Any, Prepared] = LRUCache(
            CACHED_CHARACTERS, lambda prepared: weight(prepared.text)
        )

    def execute(self, sql: str, given: Parameters | None, execution: Execution) -> Result:
        names = tuple(given) if isinstance(given, Mapping) else ()
        prepared = self._queries.get((sql, names)) if isinstance(sql, str) else None
        with translated():
            statements = [prepared.statement] if prepared else split(sql, names)
            parameters = bind_values(statements, given)
            if prepared and prepared.lookup:
                if result := prepared.lookup.run(parameters, execution.control):
                    return result
                prepared.lookup = None

        def work() -> Result:
            result = Result()
            for statement in statements:
                while result.running and result.next_batch():
                    pass
                key = (sql, names) if len(statements) == 1 else None
                result = self._one(statement, parameters, execution, prepared, key)
            return result

        result = execution.call(work)
        if not result.running:
            execution.close()
        return result

    def _one(
        self,
        statement: Statement,
        parameters: Mapping[str, Any],
        execution: Execution,
        prepared: Prepared | None,
        key: object,
    ) -> Result:
        if prepared is None:
            words = statement.words()
            if opening := words.take(*_HANDLERS):
                call = Call(self.context, execution, statement, parameters, opening, words)
                return _HANDLERS[opening](call)
            prepared = _prepare(self.context, statement)
            if key and weight(prepared.text) <= CACHED_CHARACTERS:
                self._queries[key] = prepared
        return select(self.context, prepared, parameters, execution)


def _prepare(context: Context, statement: Statement) -> Prepared:
    with context.duck.cursor() as cursor:
        parsed = cursor.extract_statements(statement.sql)
    if len(parsed) != 1:
        raise ProgrammingError("The text is not one statement.")
    # A PIVOT is several statements to DuckDB, whatever it is part of.
    opening = statement.words().sees("SELECT", "WITH", "FROM", "PIVOT", "PIVOT_WIDER", "(")
    kind = parsed[0].type
    if kind != duckdb.StatementType.SELECT and not (kind == duckdb.StatementType.MULTI and opening):
        raise NotSupportedError(f"The driver does not run {kind.name} statements.")
    return Prepared(statement)


def _explain(call: Call) -> Result:
    prepared = _prepare(call.context, Statement.of(call.words.rest or call.words.fail("a query")))
    analyze = call.opening != "EXPLAIN"
    return explain(call.context, prepared, call.parameters, call.execution, analyze)


# The first opening that fits counts.
_HANDLERS: dict[str, Callable[[Call], Result]] = {
    **dict.fromkeys(["EXPLAIN ANALYZE", "EXPLAIN ANALYSE", "EXPLAIN"], _explain),
    "SHOW TABLES": commands.show_tables,
    "ANALYZE": commands.analyze,
    **{
        f"CREATE {replace}{temporary} MAPPING": commands.create_mapping
        for replace in ("", "OR REPLACE ")
        for temporary in ("TEMPORARY", "TEMP")
    },
    **dict.fromkeys(["SET", "RESET", "INSTALL", "LOAD"], commands.configure),
    **dict.fromkeys(
        ["CREATE SECRET", "CREATE OR REPLACE SECRET", "DROP SECRET"], commands.configure
    ),
}
