"""The `mongosql` command."""

import signal
import sys
from typing import Any

import click

from mongosql import errors
from mongosql.cli.tour import demo


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Leave as Ctrl-C does, through every `finally`.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            return super().invoke(ctx)
        except errors.Error as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, commands=[demo])
@click.version_option(package_name="mongosql-dbapi")
def main() -> None:
    """Full SQL on MongoDB."""
