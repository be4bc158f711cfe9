"""Send each statement to the handler that its first words choose."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import parse_query
from mongosql.engine.results.result import Result
from mongosql.engine.statements import commands
from mongosql.engine.statements.explain import explain
from mongosql.engine.statements.select import select
from mongosql.engine.statements.set_statement import set_or_reset

Handler = Callable[[StatementContext], Result]


def create_openings(*kinds: str) -> list[str]:
    return [f"CREATE {replace}{kind}" for replace in ("", "OR REPLACE ") for kind in kinds]


def _of_cache(name: str) -> Handler:
    """A handler whose module is imported only when it is needed."""

    def handle(context: StatementContext) -> Result:
        handler: Handler = pkgutil.resolve_name(f"mongosql.engine.statements.cache_commands:{name}")
        return handler(context)

    return handle


# The first opening that fits counts. A statement with none of them is a query.
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["EXPLAIN ANALYZE", "EXPLAIN ANALYSE", "EXPLAIN"], explain),
    **dict.fromkeys(
        ["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"], commands.control_transaction
    ),
    **dict.fromkeys(["SHOW DATABASES", "SHOW SCHEMAS"], commands.show_databases),
    "SHOW TABLES": commands.show_tables,
    **dict.fromkeys(["SHOW VIEWS", "SHOW MACROS"], commands.show_definitions),
    "USE": commands.use,
    "SHOW CACHE": _of_cache("show_cache"),
    "CACHE": _of_cache("cache_table"),
    "UNCACHE": _of_cache("uncache_table"),
    "SHOW MAPPINGS": commands.show_mappings,
    **dict.fromkeys(["SHOW INDEXES", "SHOW INDEX"], commands.show_indexes),
    **dict.fromkeys(["DESCRIBE", "DESC"], commands.describe),
    "ANALYZE": commands.analyze,
    **dict.fromkeys(create_openings("DATA CONNECTION"), commands.create_data_connection),
    "DROP DATA CONNECTION": commands.drop_data_connection,
    **dict.fromkeys(["SET", "RESET"], set_or_reset),
    **dict.fromkeys(
        ["INSTALL", "LOAD", *create_openings("SECRET"), "DROP SECRET"], commands.set_up
    ),
}


def dispatch(context: StatementContext, handlers: Mapping[str, Handler]) -> Result:
    context.session.policy.check_statement(context.opening)
    transaction = context.catalog.transaction
    if context.opening not in ("COMMIT", "ROLLBACK"):
        transaction.check()
    if context.opening:
        return handlers[context.opening](context)
    parsed = parse_query(context.session, context.statement)
    if transaction.covers_reads:
        transaction.open()
    result = select(replace(context, is_plain_query=True), parsed)
    transaction.has_read |= bool(transaction.shared and transaction.covers_reads)
    return result
