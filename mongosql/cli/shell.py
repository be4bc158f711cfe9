"""`mongosql shell`."""

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers.sql import SqlLexer
from rich.console import Console

import mongosql
from mongosql.cli.connection import (
    cache_options,
    connect,
    connection_options,
    guard_options,
    showing_progress,
    split_uri,
)
from mongosql.cli.error_text import error_text
from mongosql.cli.shell_commands import HELP, as_sql, is_command, is_help, is_leaving
from mongosql.cli.tables import show
from mongosql.engine.interface import Session, StatementContext, listings
from mongosql.inference.declared import result_row
from mongosql.sql.statements import split
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import tokenize
from mongosql.sql.unsupported import is_shell_command

SHOWN_ROWS = 1_000
_GREETING = "A semicolon runs a statement, and Ctrl-D leaves. Type help for more."
_SECRET = re.compile(r"mongodb(\+srv)?://|\bSECRET\b", re.IGNORECASE)


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI]")
@connection_options
@guard_options
@cache_options
def shell(arguments: tuple[str, ...], **options: Any) -> None:
    """Type SQL and see its results. A semicolon runs it, Tab completes, and Ctrl-D leaves."""
    uri, _ = split_uri(arguments, 0, 0)
    console = Console(highlight=False, markup=False)
    with connect(uri, options) as session:
        if not sys.stdin.isatty():
            for statement in split(sys.stdin.read()):
                if not is_leaving(statement.sql):
                    _run(console, session, statement.sql)
            return
        console.print(_GREETING, style="dim")
        prompt = _prompt(session)
        with contextlib.suppress(EOFError):
            while True:
                try:
                    text = prompt.prompt()
                    if is_leaving(text):
                        return
                    if text.strip():
                        _run(console, session, text, pages=True)
                except KeyboardInterrupt:
                    console.print("Cancelled.", style="dim")
                except mongosql.Error as error:
                    console.print(error_text(error, shell), style="red")


def _run(console: Console, session: Session, text: str, pages: bool = False) -> None:
    if is_help(text):
        console.print(HELP)
    elif sql := as_sql(text):
        run_timed(console, session, sql, pages)
    else:
        raise mongosql.ProgrammingError("The shell has no such command; help lists them.")


def run_timed(console: Console, session: Session, sql: str, pages: bool = False) -> None:
    started = time.perf_counter()
    with showing_progress(session):
        result = session.execute(sql)
    seconds = time.perf_counter() - started
    with contextlib.closing(result):
        rows = session.rows(result)
        is_paged = pages and not (rows and rows.endless)
        with _paged(console) if is_paged else contextlib.nullcontext():
            show(console, rows, result.rowcount, SHOWN_ROWS)
    console.print(f"{seconds:.3f} s", style="dim")


@contextlib.contextmanager
def _paged(console: Console) -> Iterator[None]:
    """Shows what the block prints in a pager, if the terminal has no room for it."""
    with console.capture() as captured:
        yield
    text = captured.get()
    if text.count("\n") < console.height - 1:
        console.file.write(text)
    else:
        click.echo_via_pager(text.removesuffix("\n"))


class _History(FileHistory):
    """The shell's history file, which leaves out lines that may hold a password."""

    def store_string(self, string: str) -> None:
        if not _SECRET.search(string):
            super().store_string(string)


def _prompt(session: Session) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def run_if_complete(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        tokens = tokenize(buffer.text)
        ended = not tokens or tokens[-1].text == ";" or is_shell_command(tokens)
        if ended or is_command(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.insert_text("\n")

    history = Path(click.get_app_dir("mongosql"), "history")
    history.parent.mkdir(parents=True, exist_ok=True)
    history.touch(0o600)
    return PromptSession(
        f"{session.database or 'mongosql'}> ",
        multiline=True,
        key_bindings=keys,
        history=_History(history),
        lexer=PygmentsLexer(SqlLexer),
        completer=NameCompleter(session),
        complete_while_typing=False,
    )


class NameCompleter(Completer):
    """The tables, and the columns and members of those that the statement names."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        begun = re.split(r"[^\w$]", document.text_before_cursor)[-1]
        with contextlib.suppress(mongosql.Error):
            names = self._session.inspect(lambda context: _names(context, fold(document.text)))
            for name, what in names.items():
                if fold(name).startswith(fold(begun)):
                    text = name if re.fullmatch(r"[^\W\d]\w*", name) else quote(name)
                    yield Completion(text, -len(begun), display_meta=what)


def _names(context: StatementContext, sql: str) -> dict[str, str]:
    tables = list(context.catalog.names.table_kinds(context.catalog.names.require_database()))
    tables += [table.name for table in listings.temporary_tables(context)]
    names: dict[str, str] = {}
    for table in tables:
        if re.search(rf"(?<!\w){re.escape(fold(table))}(?!\w)", sql):
            columns = context.view_columns((table,))
            for type in result_row(columns.names, columns.types).walk():
                names |= {field.name: field.type.name for field in type.fields}
    return names | dict.fromkeys(tables, "table")
