"""The URI and the options that every command but the demo takes."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import mongosql
from mongosql.engine import execution

F = TypeVar("F", bound=Callable[..., Any])

SETTING = "MONGOSQL_URI"


def connection_options(command: F) -> F:
    for option in (
        click.option("--database", "-d", help="In place of the URI's."),
        click.option("--mappings", type=click.Path(dir_okay=False), help="A file of mappings."),
        click.option("--read-only", is_flag=True, help="Refuse to change the database."),
        click.option("--timeout", type=float, help="Seconds for each statement."),
        click.option("--pushdown", type=click.Choice(["auto", "off", "max"])),
        click.option("--on-mismatch", type=click.Choice(["error", "null"])),
    ):
        command = option(command)
    return command


def split_uri(arguments: Sequence[str], least: int, most: int) -> tuple[str, list[str]]:
    """The URI, and between `least` and `most` further arguments."""
    given = bool(arguments) and arguments[0].startswith(("mongodb://", "mongodb+srv://"))
    uri, rest = (arguments[0] if given else os.environ.get(SETTING)), list(arguments[given:])
    if not uri:
        raise click.UsageError(
            f"Give a URI such as mongodb://localhost/shop first, or set {SETTING}."
        )
    if not least <= len(rest) <= most:
        raise click.UsageError(f"Too {'few' if len(rest) < least else 'many'} arguments.")
    return uri, rest


def connect(uri: str, options: dict[str, Any]) -> mongosql.Connection:
    return mongosql.connect(uri, autocommit=True, external_access=True, **options)


@contextlib.contextmanager
def showing_progress(connection: mongosql.Connection, writes: bool = False) -> Iterator[None]:
    """On a terminal, of the documents that are read, or else of the rows that are written."""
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

    def watch(progress: execution.StatementProgress) -> None:
        bar.start()
        if writes:
            bar.update(task, completed=progress.written)
        else:
            bar.update(task, completed=progress.read, total=progress.expected or None)

    connection._watcher = watch if console.is_terminal else None
    try:
        yield
    finally:
        connection._watcher = None
        if console.is_terminal:
            bar.stop()
