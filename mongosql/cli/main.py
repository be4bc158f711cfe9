"""The `mongosql` command."""

import importlib
import signal
import sys
from typing import Any

import click

from mongosql import __version__, errors
from mongosql.cli.error_text import error_text

OPERATIONAL = 3  # The exit code where trying again may help.

# Each command's module and function. A module is imported only when its command is run.
_COMMANDS = {
    "demo": ("tour", "demo"),
    "drdl": ("drdl", "drdl"),
    "export": ("export", "export"),
    "import": ("import_command", "import_file"),
    "query": ("query", "query"),
    "serve": ("serve", "serve"),
    "shell": ("shell", "shell"),
    "sync": ("sync", "sync"),
}


class _Commands(click.Group):
    """The group of subcommands. It turns the driver's errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, function = _COMMANDS[cmd_name]
        command: click.Command = getattr(
            importlib.import_module(f"mongosql.cli.{module}"), function
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Leave as Ctrl-C does, through every `finally`.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            return super().invoke(ctx)
        except errors.Error as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
            failure = click.ClickException(error_text(error, command))
            failure.exit_code = OPERATIONAL if isinstance(error, errors.OperationalError) else 1  # type: ignore[misc]
            raise failure from error
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="mongosql")
def main() -> None:
    """Full SQL on MongoDB. The URI may be left out if MONGOSQL_URI is set."""
