"""The URI and the options that every command but the demo takes."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from mongosql.catalog.no_server import ServerNeeded
from mongosql.catalog.policy import UNRESTRICTED
from mongosql.dbapi.sessions import open_session
from mongosql.engine.interface import Session, StatementProgress

F = TypeVar("F", bound=Callable[..., Any])

SETTING = "MONGOSQL_URI"
NO_URI = f"Give a URI such as mongodb://localhost/shop first, or set {SETTING}."
_SCHEMES = "mongodb://", "mongodb+srv://"


def connection_options(command: F) -> F:
    for option in (
        click.option("--database", "-d", help="In place of the URI's."),
        click.option("--mappings", type=click.Path(dir_okay=False), help="A file of mappings."),
        click.option("--read-only", is_flag=True, help="Refuse to change the database."),
        click.option("--timeout", type=float, help="Seconds for each statement."),
        click.option("--pushdown", type=click.Choice(["auto", "off", "max"])),
        click.option("--on-mismatch", type=click.Choice(["error", "null"])),
        click.option("--timezone", metavar="ZONE", help="Read dates as times of this zone."),
    ):
        command = option(command)
    return command


def guard_options(command: F) -> F:
    for option in (
        click.option("--max-rows", type=int, help="Make a larger result an error."),
        click.option(
            "--namespaces",
            multiple=True,
            metavar="PATTERNS",
            callback=lambda context, option, given: given or None,
            help="Show only these collections, as in 'shop.*,~shop.audit_*'.",
        ),
        click.option(
            "--external-access/--no-external-access",
            default=None,
            help="Let SQL use files and other servers. By default on, but off with --namespaces.",
        ),
    ):
        command = option(command)
    return command


def cache_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--cache [FOLDER]` and its limits. A URI or SQL after it stays an argument."""

    @click.option(
        "--cache",
        is_flag=False,
        flag_value="true",
        metavar="[FOLDER]",
        help="Keep local copies of the collections that are scanned.",
    )
    @click.option("--cache-size", metavar="SIZE", help="Of the cache on disk, such as 2GB.")
    @click.option("--max-staleness", type=float, help="Seconds by which the cache may lag.")
    @functools.wraps(command)
    def run(arguments: tuple[str, ...], cache: str | None, **options: Any) -> None:
        if cache and cache.startswith(_SCHEMES):
            arguments, cache = (cache, *arguments), "true"
        elif cache and (cache == "-" or len(cache.split()) > 1) and not os.path.isdir(cache):
            arguments, cache = (*arguments, cache), "true"
        command(arguments=arguments, cache=cache, **options)

    return run


def split_optional_uri(
    arguments: Sequence[str], least: int, most: int
) -> tuple[str | None, list[str]]:
    """The URI if there is one, and between `least` and `most` further arguments."""
    given = bool(arguments) and arguments[0].startswith(_SCHEMES)
    uri, rest = (arguments[0] if given else os.environ.get(SETTING)), list(arguments[given:])
    if not least <= len(rest) <= most:
        raise click.UsageError(f"Too {'few' if len(rest) < least else 'many'} arguments.")
    return uri or None, rest


def split_uri(arguments: Sequence[str], least: int, most: int) -> tuple[str, list[str]]:
    uri, rest = split_optional_uri(arguments, least, most)
    if not uri:
        raise click.UsageError(NO_URI)
    return uri, rest


@contextlib.contextmanager
def connect(
    uri: str | None, options: dict[str, Any], copies_results: bool = False
) -> Iterator[Session]:
    """A session whose statements commit at once."""
    chosen = {"autocommit": True, **options}
    if chosen.get("external_access") is None:
        # Files, such as those of the cache, may hold what `namespaces` hides.
        chosen["external_access"] = not chosen.get("namespaces")
    database = chosen.pop("database", None)
    session = open_session(uri, database, chosen, UNRESTRICTED, copies_results=copies_results)
    with contextlib.closing(session):
        try:
            yield session
        except ServerNeeded:
            raise click.UsageError(NO_URI) from None
        session.commit()  # The SQL may have had a BEGIN.


@contextlib.contextmanager
def showing_progress(session: Session, writes: bool = False) -> Iterator[None]:
    """On a terminal, of the documents that are read, or else of the rows that are written."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    counted = TextColumn(
        f"{{task.completed:,.0f}} {'rows written' if writes else 'documents read'}"
    )
    bar = Progress(
        BarColumn(),
        counted,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=None)

    def watch(progress: StatementProgress) -> None:
        bar.start()
        if writes:
            bar.update(task, completed=progress.written)
        else:
            bar.update(task, completed=progress.read, total=progress.expected or None)

    session.watcher = watch
    try:
        yield
    finally:
        session.watcher = None
        bar.stop()
