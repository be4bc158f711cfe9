"""`mongosql serve`."""

import ipaddress
import os
import socket
from pathlib import Path
from typing import Any

import click

import mongosql
from mongosql.cli.connection import cache_options, split_uri
from mongosql.dbapi.sessions import session_of
from mongosql.engine.error_translation import translated
from mongosql.engine.sources.information_schema import INTERNAL
from mongosql.extras import require
from mongosql.options import parse_size

PASSWORD = "MONGOSQL_BRIDGE_PASSWORD"

_FILE = click.Path(exists=True, dir_okay=False)
_SIZE: dict[str, Any] = {"type": parse_size, "metavar": "SIZE", "show_default": True}


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI]")
@click.option("--port", type=click.IntRange(0, 65_535), default=3307, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback it needs TLS.")
@click.option("--user", default="mongosql", show_default=True, help=f"Who has {PASSWORD}.")
@click.option("--users", type=_FILE, help="A file with NAME:HASH on each line.")
@click.option("--hash", is_flag=True, help="Ask for --user's password, and print its line.")
@click.option("--database", "-d", multiple=True, help="One to serve, in place of the URI's.")
@click.option("--mappings", type=_FILE, help="A file of mappings.")
@click.option("--writable", is_flag=True, help="Allow INSERT, UPDATE and DELETE.")
@click.option("--tls-cert", type=_FILE, help="The certificate and its chain, as PEM.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that is in the same file.")
@click.option("--max-connections", type=click.IntRange(1, 10_000), default=100, show_default=True)
@click.option("--max-statement", default="1MB", help="With its parameters.", **_SIZE)
@click.option("--memory-limit", default="1GB", help="For each connection's DuckDB.", **_SIZE)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    show_default=True,
    help="Seconds for each statement.",
)
@cache_options
def serve(
    arguments: tuple[str, ...],
    port: int,
    host: str,
    user: str,
    users: str | None,
    hash: bool,
    database: tuple[str, ...],
    mappings: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    **limits: Any,
) -> None:
    """Let BI tools and other MySQL clients query MongoDB."""
    for module in ("mysql_mimic", "psutil"):
        require(module, "bridge")
    from mongosql.dbapi.bridge import server, session
    from mongosql.dbapi.bridge.settings import BridgeSettings
    from mongosql.dbapi.bridge.users import hashed, read_users

    if hash:
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
        click.echo(f"{user}:{hashed(password)}")
        return
    uri, _ = split_uri(arguments, 0, 0)
    known = read_users(Path(users)) if users else {}
    if password := os.environ.pop(PASSWORD, ""):
        known[user] = hashed(password)
    if not known:
        raise click.UsageError(f"The bridge needs a password: set {PASSWORD}, or give --users.")
    family, address = _address(host, port)
    exposed = not ipaddress.ip_address(address[0]).is_loopback
    if not tls_cert and (exposed or tls_key):
        raise click.UsageError(
            f"{'A --host off loopback' if exposed else '--tls-key'} needs TLS; give --tls-cert."
        )
    certificate = (tls_cert, tls_key) if tls_cert else None
    databases = database or _databases(uri)
    cache = {name: limits.pop(name) for name in ("cache", "cache_size", "max_staleness")}
    settings = BridgeSettings(
        uri,
        databases,
        known,
        {"mappings": mappings, **cache},
        certificate=certificate,
        requires_tls=exposed,
        **limits,
    )
    settings.tls()
    session.connect(settings, user).close()  # A fault shows now, and not to the first client.
    try:
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise mongosql.OperationalError(
            f"Cannot listen on {host}:{port}: {error.strerror}."
        ) from error
    with listener:
        said = f"Serving {', '.join(databases)} on {host}:{listener.getsockname()[1]}"
        server.serve(listener, settings, lambda: click.echo(said, err=True))


def _address(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise click.UsageError(f'The --host "{host}" is not an address of this machine.') from error
    return family, address


def _databases(uri: str) -> tuple[str, ...]:
    """The URI's, or else all but MongoDB's own."""
    with mongosql.connect(uri) as connection, translated():
        names = session_of(connection).catalog.names
        listed = [names.database] if names.database else names.database_names()
    if served := tuple(name for name in listed if name not in INTERNAL):
        return served
    raise click.UsageError("There is no database to serve; name one with --database.")
