"""Dispatches a client's statement to its handler. A statement without a handler is refused."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, TypeGuard

from mysql_mimic.intercept import TRANSACTION_CHARACTERISTICS
from sqlglot import exp

from mongosql import errors
from mongosql.dbapi.bridge.connection_slots import KillRequest
from mongosql.dbapi.bridge.mysql import transactions
from mongosql.dbapi.bridge.mysql.expressions import called
from mongosql.dbapi.bridge.mysql.parser import FLUSH_SAMPLE, ParsedStatement
from mongosql.dbapi.bridge.mysql.show import shown
from mongosql.dbapi.bridge.mysql.tables import SHOWN
from mongosql.dbapi.bridge.mysql.translation import Translation
from mongosql.dbapi.bridge.mysql.variables import CHARSETS, NO_LIMIT
from mongosql.dbapi.bridge.mysql.writes import WRITES
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.replies import Columns, Outcome
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession
from mongosql.dbapi.bridge.templates import MAX_TEMPLATES, StatementShape, Template, filled
from mongosql.engine.interface import Frame, Result, Row, result_schema_of
from mongosql.sql.parsed_sql import Node
from mongosql.sql.statements import split
from mongosql.sql.text import fold

Values = Sequence[Any]

MAX_TRANSLATIONS = 10
MAX_PREPARED = 1000
_PLAIN_CALLS = ("COUNT", "SUM", "MIN", "MAX", "AVG", "IS")


def parse(session: BridgeSession, sql: str) -> ParsedStatement:
    return ParsedStatement(sql, session.variables.has_ansi_quotes)


def run(session: BridgeSession, statement: ParsedStatement | str, values: Values) -> Outcome:
    shape = StatementShape.of(statement if isinstance(statement, str) else statement.text, values)
    if shape and (outcome := _from_template(session, shape)):
        return outcome
    parsed = parse(session, statement) if isinstance(statement, str) else statement
    tree = parsed.tree
    if len(values) != parsed.parameters:
        raise errors.ProgrammingError(
            "A statement with ? must be prepared, and get a value for each."
        )
    if not (isinstance(tree, exp.Show) and tree.name.upper() == "WARNINGS"):
        session.warnings.clear()
    if shape and not parsed.verb and _is_repeatable(tree, session):
        return _query(session, tree, values, shape)
    session.templates.clear()
    if parsed.of_transactions:
        transactions.run_own(session, parsed.of_transactions)
        return Outcome(Result())
    if parsed.verb:
        return _use_prepared(session, parsed.verb, _first_row(session, tree, values))
    for kind, handler in _HANDLERS:
        if isinstance(tree, kind):
            return handler(session, tree, values) or Outcome(Result())
    raise MysqlError(
        ErrorCode.FORBIDDEN,
        "The bridge runs only queries, SHOW, DESCRIBE, EXPLAIN, USE, SET, KILL, transactions,"
        " INSERT, REPLACE, UPDATE and DELETE.",
    )


def _from_template(session: BridgeSession, shape: StatementShape) -> Outcome | None:
    template = session.templates.get(shape.key)
    if not (template and template.fits(shape.constants)):
        return None
    session.warnings.clear()
    version = session.engine.catalog.version
    with contextlib.suppress(errors.DataError, errors.ProgrammingError):
        result = session.engine.execute(filled(template.sql, shape.constants))
        if session.engine.catalog.version == version:
            return Outcome(result, template.origins, template.scales)
        result.close()
    session.templates.clear()  # The tables may have other columns now.
    return None


def _is_repeatable(tree: Node, session: BridgeSession) -> TypeGuard[exp.Select]:
    """Whether it is a query whose translation depends on nothing but its tables and settings."""

    def varies(node: Node) -> bool:
        if isinstance(node, exp.Table):
            return fold(node.db or session.database) == INFORMATION
        is_call = isinstance(node, exp.Func) and not isinstance(node, exp.Connector)
        is_variable = isinstance(node, exp.Parameter | exp.SessionParameter)
        return is_variable or (is_call and called(node) not in _PLAIN_CALLS)

    return isinstance(tree, exp.Select) and not any(map(varies, tree.walk()))


def _use_prepared(session: BridgeSession, verb: str, operands: Row) -> Outcome:
    """Runs SQL's own PREPARE, EXECUTE or DEALLOCATE."""
    name, *values = operands or [""]
    known = session.prepared_texts
    if verb == "PREPARE":
        text = str(values[0] if values else "")
        if parse(session, text).verb:
            raise errors.NotSupportedError("This statement cannot be prepared.")
        if name not in known and len(known) >= MAX_PREPARED:
            raise MysqlError(
                ErrorCode.TOO_MANY_STATEMENTS,
                f"A connection may have {MAX_PREPARED:,} prepared statements.",
            )
        known[name] = text
    elif name not in known:
        raise MysqlError(ErrorCode.UNKNOWN_STATEMENT, f"There is no prepared statement {name}.")
    elif verb == "EXECUTE":
        return run(session, known[name], values)
    else:
        del known[name]
    return Outcome(Result())


def describe(session: BridgeSession, parsed: ParsedStatement) -> Columns:
    """The result's columns, if they can be determined without the parameters' values."""
    if isinstance(parsed.tree, exp.Query) and not parsed.verb:
        tolerated = (errors.ProgrammingError, errors.DataError) if parsed.parameters else ()
        with contextlib.suppress(*tolerated):
            query = Translation(session, parsed.tree, [None] * parsed.parameters)
            sql = split(query.sql)[0].sql
            schema = session.engine.inspect(lambda context: result_schema_of(context, sql))
            return Outcome(Result(schema), query.origins, query.scales).columns
    return []


def _execute(
    session: BridgeSession,
    tree: Node,
    values: Values,
    prefix: str = "",
    shape: StatementShape | None = None,
) -> Outcome:
    """Runs a query. If that changes a table's columns, it is translated and run again for them."""
    catalog = session.engine.catalog
    for tries in itertools.count(1):
        until = catalog.trusted_until()
        translation = Translation(session, tree, values, shape.constants if shape else ())
        version = catalog.version
        sql = filled(translation.sql, shape.constants) if shape else translation.sql
        outcome: Result | errors.Error
        try:
            outcome = session.engine.execute(prefix + sql)
        except (errors.DataError, errors.ProgrammingError) as error:
            outcome = error
        if catalog.version == version or tries == MAX_TRANSLATIONS:
            break
        session.warnings.clear()
        session.templates.clear()
        if isinstance(outcome, Result):
            outcome.close()
    if isinstance(outcome, errors.Error):
        raise outcome
    session.user_variables |= translation.variables
    if len(session.templates) >= MAX_TEMPLATES:
        session.templates.clear()
    if shape:
        session.templates[shape.key] = Template(
            translation.sql,
            shape.constants,
            translation.placeholders,
            translation.origins,
            translation.scales,
            until,
        )
    return Outcome(outcome) if prefix else Outcome(outcome, translation.origins, translation.scales)


def _query(
    session: BridgeSession, tree: exp.Query, values: Values, shape: StatementShape | None = None
) -> Outcome:
    limit = session.variables["sql_select_limit"]
    if limit < NO_LIMIT // 4 and not tree.args.get("limit"):
        tree = tree.limit(limit)
    return _execute(session, tree, values, shape=shape)


def _write(session: BridgeSession, tree: Node, values: Values) -> Outcome:
    session.before_write()
    result = session.engine.execute(Translation(session, tree, values).sql)
    session.last_identity = result.lastrowid or session.last_identity
    return Outcome(result)


def _show(session: BridgeSession, tree: exp.Show, values: Values) -> Outcome:
    rows, source = shown(session, tree), exp.table_(SHOWN)
    session.engine.register(SHOWN, Frame(rows))
    source.meta[SHOWN] = rows.schema
    query = exp.select("*").from_(source)
    if like := tree.args.get("like"):
        first = exp.column(rows.column_names[0], quoted=True)
        name = exp.Collate(this=first, expression=exp.var("utf8mb4_0900_as_ci"))
        query = query.where(exp.Like(this=name, expression=like.copy()))
    elif where := tree.args.get("where"):
        query = query.where(where.this.copy())
    return _execute(session, query, values)


def _explain(session: BridgeSession, tree: exp.Describe, values: Values) -> Outcome:
    subject = tree.this
    if isinstance(subject, exp.Table):
        show = exp.Show(this="COLUMNS", target=subject.name, db=subject.db)
        return _show(session, show, values)
    if not isinstance(subject, exp.Query):
        raise errors.NotSupportedError("EXPLAIN takes a table or a query.")
    analyze = tree.text("style").upper() == "ANALYZE"
    return _execute(session, subject, values, "EXPLAIN ANALYZE " if analyze else "EXPLAIN ")


def _evaluated(session: BridgeSession, value: Node, values: Values) -> Any:
    if isinstance(value, exp.Literal | exp.Var | exp.Column):
        return value.name
    if isinstance(value, exp.Null | exp.Boolean):
        return value.to_py()
    return _first_row(session, exp.select(value.copy()), values)[0]


def _first_row(session: BridgeSession, query: Node, values: Values) -> Row:
    with contextlib.closing(_execute(session, query, values).result) as result:
        rows = session.engine.rows(result)
        return next(iter(rows.take(1) if rows else ()), ())


def _set(session: BridgeSession, tree: exp.Set, values: Values) -> None:
    variables = session.variables
    for item in tree.expressions:
        kind, name = item.text("kind").upper(), item.this and item.this.this
        scope = name.text("kind").upper() if isinstance(name, exp.SessionParameter) else kind
        if item.args.get("global_") or scope.startswith(("GLOBAL", "PERSIST")):
            raise MysqlError(
                ErrorCode.FORBIDDEN, "Only the bridge's operator can change its settings."
            )
        if kind == "TRANSACTION":
            for mode in item.expressions:
                variables.set(*TRANSACTION_CHARACTERISTICS.get(mode.name.upper(), (mode.name, 0)))
        elif kind in ("NAMES", "CHARACTER SET"):
            for variable in CHARSETS:
                variables.set(variable, item.name)
            variables.set("collation_connection", item.text("collate") or "DEFAULT")
        elif isinstance(name, exp.Parameter):
            [value] = _first_row(session, exp.select(item.this.expression.copy()), values)
            if isinstance(value, bool | date):  # MySQL's variables hold numbers and strings.
                value = int(value) if isinstance(value, bool) else str(value)
            session.user_variables[name.name.lower()] = value
        elif isinstance(name, exp.Column) and name.name == FLUSH_SAMPLE:
            session.flush_samples()
        elif isinstance(name, exp.Column | exp.SessionParameter):
            before = variables["autocommit"]
            variables.set(name.name, _evaluated(session, item.this.expression, values))
            if variables["autocommit"] > before:
                session.end_transaction(commit=True)
        else:
            raise errors.NotSupportedError("The bridge cannot run this SET.")


def _kill(session: BridgeSession, tree: exp.Kill, values: Values) -> None:
    number = str(_evaluated(session, tree.this, values))
    is_query = tree.text("kind").upper() == "QUERY"
    request = KillRequest.STOP_STATEMENT if is_query else KillRequest.DISCONNECT
    session.kill(int(number) if number.isdecimal() else 0, request)


_HANDLERS: list[tuple[Any, Callable[[BridgeSession, Any, Values], Outcome | None]]] = [
    (exp.Query, _query),
    (WRITES, _write),
    (exp.Show, _show),
    (exp.Describe, _explain),
    (exp.Use, lambda session, tree, values: session.use(tree.this.name)),
    (exp.Set, _set),
    (exp.Transaction, transactions.begin),
    (exp.Commit | exp.Rollback, transactions.end),
    (exp.Kill, _kill),
]
