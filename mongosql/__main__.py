"""Runs the command line as `python -m mongosql`."""

from mongosql.cli.main import main

main(prog_name="mongosql")
