"""`mongosql serve`."""

import ipaddress
import os
import signal
import socket
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mongosql
from mongosql.cli.connection import cache_options, split_uri
from mongosql.errors import suggestion
from mongosql.extras import require
from mongosql.options import parse_size

if TYPE_CHECKING:
    from mongosql.dbapi.bridge.settings import BridgeSettings

PASSWORD = "MONGOSQL_BRIDGE_PASSWORD"

_FILE = click.Path(exists=True, dir_okay=False)
_SIZE: dict[str, Any] = {"type": parse_size, "metavar": "SIZE", "show_default": True}
_OF_THE_DRIVER = (
    "mappings",
    "sample_size",
    "schema_ttl",
    "cache",
    "cache_size",
    "max_staleness",
    "timezone",
)


def require_bridge() -> None:
    for module in ("mysql_mimic", "psutil", "yaml", "cryptography"):
        require(module, "bridge")


def _read_config(
    context: click.Context, parameter: click.Parameter, path: str | None
) -> str | None:
    """Makes a file's settings the defaults of the options, and returns its URI."""
    if path is None:
        return None
    require_bridge()
    from mongosql.dbapi.bridge.drdl import read_yaml

    if not isinstance(given := read_yaml(Path(path)) or {}, dict):
        raise click.UsageError(f"{path} must have an option and its value on each line.")
    settings = {str(name).replace("-", "_"): value for name, value in given.items()}
    uri = settings.pop("uri", None)
    options = {
        each.opts[0].removeprefix("--").replace("-", "_"): each
        for each in context.command.params
        if each.name not in ("arguments", "config", "hash")
    }
    context.default_map = {}
    for name, value in settings.items():
        if not (option := options.get(name)):
            raise click.UsageError(
                f'{path} has the unknown setting "{name}"{suggestion(name, options)}'
            )
        values = [str(each) for each in (value if isinstance(value, list) else [value])]
        if isinstance(option.type, click.Path):
            values = [str(Path(path).parent / each) for each in values]
        context.default_map[option.name or ""] = values if option.multiple else ",".join(values)
    return str(uri) if uri else None


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI]")
@click.option(
    "--config",
    type=_FILE,
    is_eager=True,
    callback=_read_config,
    help="A YAML file with these options, and uri.",
)
@click.option("--port", type=click.IntRange(0, 65_535), default=3307, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback it needs TLS.")
@click.option("--user", default="mongosql", show_default=True, help=f"Who has {PASSWORD}.")
@click.option("--users", "users_file", type=_FILE, help="A file with NAME:HASH on each line.")
@click.option("--hash", is_flag=True, help="Ask for --user's password, and print its line.")
@click.option(
    "--database", "-d", "databases", multiple=True, help="One to serve, in place of the URI's."
)
@click.option(
    "--auth",
    type=click.Choice(["users", "mongodb"]),
    default="users",
    show_default=True,
    help="Who checks passwords: the bridge, or MongoDB.",
)
@click.option(
    "--auth-source", default="admin", show_default=True, help="Of a MongoDB user without ?source=."
)
@click.option(
    "--namespaces",
    multiple=True,
    metavar="PATTERN",
    help="To serve, such as shop.*, or with ~ to leave out.",
)
@click.option(
    "--schema",
    "schema_files",
    multiple=True,
    type=click.Path(exists=True),
    help="A DRDL file, or a folder of them.",
)
@click.option(
    "--sample-size", type=int, help="Documents from which a table's columns are inferred."
)
@click.option("--schema-ttl", type=float, help="Seconds after which they are sampled again.")
@click.option("--log", type=click.Path(dir_okay=False), help="A file, in place of standard output.")
@click.option(
    "--drain-timeout",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="Seconds that SIGTERM waits for statements.",
)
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
@click.option("--timezone", metavar="ZONE", help="The time_zone with which each session starts.")
@cache_options
def serve(
    arguments: tuple[str, ...],
    config: str | None,
    port: int,
    host: str,
    user: str,
    hash: bool,
    auth: str,
    auth_source: str,
    namespaces: tuple[str, ...],
    **others: Any,
) -> None:
    """Let BI tools and other MySQL clients query MongoDB."""
    require_bridge()
    from mongosql.catalog.namespaces import Namespaces
    from mongosql.dbapi.bridge.server import BridgeServer
    from mongosql.dbapi.bridge.settings import BridgeSettings
    from mongosql.dbapi.bridge.users import hashed, users_line

    if hash:
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
        click.echo(users_line(user, password))
        return
    if not (hasattr(os, "fork") and hasattr(signal, "SIGHUP")):
        raise mongosql.NotSupportedError(
            "The bridge needs fork and SIGHUP, which this system lacks; on Windows, run it in WSL"
            " or in a Linux container."
        )
    uri, _ = split_uri(arguments or ((config,) if config else ()), 0, 0)
    password = os.environ.pop(PASSWORD, "")
    if auth == "mongodb" and others["users_file"]:
        raise click.UsageError("With --auth mongodb, MongoDB has the users; leave out --users.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise click.UsageError(f'The --host "{host}" is not an address of this machine.') from error
    exposed = not ipaddress.ip_address(address[0]).is_loopback
    if not others["tls_cert"] and (exposed or others["tls_key"]):
        raise click.UsageError(
            f"{'A --host off loopback' if exposed else '--tls-key'} needs TLS; give --tls-cert."
        )
    settings = BridgeSettings(
        uri,
        options={name: others.pop(name) for name in _OF_THE_DRIVER},
        requires_tls=exposed,
        auth_source=auth_source if auth == "mongodb" else None,
        namespaces=Namespaces([each.strip() for given in namespaces for each in given.split(",")]),
        own_users={user: hashed(password)} if password and auth == "users" else {},
        **others,
    ).with_files_read()
    with tempfile.TemporaryDirectory(prefix="mongosql-") as folder:
        served = _checked(settings, folder)
        try:
            listener = socket.create_server(address, family=family, backlog=1024)
        except OSError as error:
            raise mongosql.OperationalError(
                f"Cannot listen on {host}:{port}: {error.strerror}."
            ) from error
        with listener:
            said = f"Serving {served} on {host}:{listener.getsockname()[1]}"
            BridgeServer(listener, settings, folder).run(lambda: click.echo(said, err=True))


def _checked(settings: "BridgeSettings", folder: str) -> str:
    """Tries the settings, so that a fault shows before a client comes. Says what is served."""
    from mongosql.dbapi.bridge.backend import for_login, open_backend
    from mongosql.dbapi.bridge.login import Login
    from mongosql.dbapi.bridge.shared_files import SharedFiles

    if settings.log:
        try:
            Path(settings.log).touch(0o600)
        except OSError as error:
            raise click.UsageError(f"Cannot write to {settings.log}: {error.strerror}.") from error
    if settings.auth_source:
        mappings = settings.options["mappings"]
        text = Path(mappings).read_text("utf-8-sig", "replace") if mappings else ""
        if "DATA CONNECTION" in text.upper():
            raise click.UsageError(
                "With --auth mongodb, a data connection would get around the users' roles."
            )
        mongosql.connect(settings.uri).close()
        return "MongoDB's users"
    if not settings.users:
        raise click.UsageError(f"The bridge needs a password: set {PASSWORD}, or give --users.")
    login = Login(next(iter(settings.users)))
    if not (own := for_login(settings, login)).databases:
        raise click.UsageError("There is no database to serve; name one with --database.")
    open_backend(own, login, SharedFiles(folder, 0)).close()
    return ", ".join(own.databases)
