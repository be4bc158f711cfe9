"""Opens the driver's connection for one client, with all that limits what the client sees."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from mongosql import errors
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.namespaces import INTERNAL, readable_by
from mongosql.catalog.server import Server
from mongosql.dbapi.bridge.login import Login
from mongosql.dbapi.bridge.policy import bridge_policy
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.shared_files import SharedFiles
from mongosql.dbapi.sessions import open_session
from mongosql.engine.interface import Session, Watcher, translated

BUFFER_SIZE = 32 * 2**20


def for_login(settings: BridgeSettings, login: Login) -> BridgeSettings:
    """The settings with only the databases and collections that the client may see.

    For a MongoDB account this is also the check of its password.
    """
    databases, namespaces = settings.databases or tuple(settings.schema or ()), settings.namespaces
    if login.credentials or not databases:
        with translated(), contextlib.closing(Server(settings.uri, login.credentials)) as server:
            if login.credentials:
                namespaces = replace(namespaces, readable=readable_by(server.privileges()))
            if not databases:
                has_own = server.database and not namespaces.patterns
                listed = [server.database] if has_own else server.database_names()
                databases = tuple(name for name in listed if name and name not in INTERNAL)
    return replace(
        settings, databases=tuple(filter(namespaces.has_database, databases)), namespaces=namespaces
    )


def open_backend(
    settings: BridgeSettings,
    login: Login,
    shared: SharedFiles,
    watcher: Watcher | None = None,
    warn: Callable[[str], object] = errors.warn,
) -> Session:
    """`settings` is the result of `for_login`."""
    options = {
        **settings.options,
        **login.credentials,
        "principal": login.user,
        "autocommit": True,
        "timezone": None,  # In MySQL a session's zone changes no DATETIME.
        "read_only": not settings.writable,
        "memory_limit": settings.memory_limit,
        "buffer_size": min(BUFFER_SIZE, settings.memory_limit),
        # A DRDL file's types are its author's guess, and one odd value must not stop a report.
        "on_mismatch": "null" if settings.schema else None,
    }
    account = login.credentials and login.account

    def shared_schema(
        resolved: ResolvedName,
        draw: Callable[[], list[bytes]],
        infer: Callable[[list[bytes]], InferredSchema],
    ) -> InferredSchema:
        source = resolved.source
        description = resolved.description
        key = account, source.hidden and login.user, source, description, description.identity
        return shared.get(key, draw, infer)

    return open_session(
        settings.uri,
        next(iter(settings.databases), None),
        options,
        bridge_policy(settings),
        schema_source=shared_schema,
        watcher=watcher,
        warn=warn,
        translates=True,
    )
