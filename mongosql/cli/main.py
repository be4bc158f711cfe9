"""The `mongosql` command."""

import signal
import sys
from typing import Any

import click

from mongosql import errors
from mongosql.cli.drdl import drdl
from mongosql.cli.export import export
from mongosql.cli.import_command import import_file
from mongosql.cli.query import query
from mongosql.cli.serve import serve
from mongosql.cli.shell import shell
from mongosql.cli.sync import sync
from mongosql.cli.tables import printable
from mongosql.cli.tour import demo

OPERATIONAL = 3  # The exit code where trying again may help.


class _Commands(click.Group):
    """The group of subcommands. It turns the driver's errors into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        # Leave as Ctrl-C does, through every `finally`.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            return super().invoke(ctx)
        except errors.Error as error:
            failure = click.ClickException(printable(str(error)))
            failure.exit_code = OPERATIONAL if isinstance(error, errors.OperationalError) else 1  # type: ignore[misc]
            raise failure from error
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, commands=[demo, shell, query, import_file, export, serve, drdl, sync])
@click.version_option(package_name="mongosql-dbapi")
def main() -> None:
    """Full SQL on MongoDB. The URI may be left out if MONGOSQL_URI is set."""
