"""The driver's errors, in the terms of the command line."""

import re

import click

from mongosql.cli.printable import printable

# Advice about an argument of `connect`, as in: connect with pushdown="off".
_ADVICE = re.compile(r'\b(?:connect|a connection) with (\w+)=(?:True|"(\w+)")')


def error_text(error: Exception, command: click.Command) -> str:
    """Where the error advises an argument of `connect`, this names the command's option for it."""
    flags = {each.name: each.opts[0] for each in command.params if isinstance(each, click.Option)}

    def as_option(advice: re.Match[str]) -> str:
        name, value = advice.groups()
        if name not in flags:
            return advice[0]
        option = f"{flags[name]} {value}" if value else flags[name]
        return f"run with {option}" if advice[0].startswith("connect") else option

    return printable(_ADVICE.sub(as_option, str(error)))
