"""Opens the session behind a connection, a command or a client of the bridge."""

from pathlib import Path
from typing import Any

from mongosql import errors, forks
from mongosql.catalog.policy import Policy
from mongosql.engine.interface import Result, Session, StatementContext, create_data_connection
from mongosql.options import Options
from mongosql.scan.bson.decoder import warn_if_slow
from mongosql.sql.statements import split
from mongosql.writes.ddl import mappings
from mongosql.writes.handlers import CREATE_MAPPING, HANDLERS


def open_session(
    uri: str | None, database: str | None, options: dict[str, Any], policy: Policy, **more: Any
) -> Session:
    """With the writes, and the file of mappings loaded. `options` has ours and PyMongo's.

    `more` has the keyword arguments of Session.
    """
    warn_if_slow()
    forks.adapt_locks()
    client_options = dict(options)
    own = Options.take(client_options)
    session = Session(uri, database, own, client_options, policy, HANDLERS, **more)
    try:
        if path := session.options.mappings:
            _load_mappings(session, path)
    except BaseException:
        session.close()
        raise
    return session


def _load_mappings(session: Session, path: str) -> None:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise errors.InterfaceError(
            f"Cannot read the mappings file {path} as UTF-8: {error}."
        ) from None

    def load(whole: StatementContext) -> Result:
        for number, statement in enumerate(split(text), 1):
            context = session.context(whole.execution, statement, [{}])
            try:
                if context.opening in CREATE_MAPPING:
                    mappings.create(context, temporary=True)
                elif context.opening in (
                    "CREATE DATA CONNECTION",
                    "CREATE OR REPLACE DATA CONNECTION",
                ):
                    create_data_connection(context, trusted=True)
                else:
                    context.words.fail("CREATE MAPPING or CREATE DATA CONNECTION")
            except errors.Error as error:
                error.args = (f"In statement {number} of {path}: {error}",)
                raise
        return Result()

    session.run(load)
