"""`mongosql drdl`."""

from pathlib import Path

import click
from pymongo.errors import OperationFailure

from mongosql.catalog.names import ResolvedName
from mongosql.cli.connection import connect, split_uri
from mongosql.cli.serve import require_bridge
from mongosql.engine.interface import StatementContext
from mongosql.scan.client.refusals import is_failed_pipeline
from mongosql.schema import TableSource


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI]")
@click.option("--database", "-d", multiple=True, help="One to describe, in place of the URI's.")
@click.option(
    "--namespaces", multiple=True, metavar="PATTERN", help="Such as shop.*, or with ~ to leave out."
)
@click.option("--sample-size", type=int, help="Documents to read from each collection.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A file to write."
)
def drdl(
    arguments: tuple[str, ...],
    database: tuple[str, ...],
    namespaces: tuple[str, ...],
    sample_size: int | None,
    output: Path | None,
) -> None:
    """Write a DRDL file, for `serve --schema`, from a sample of each collection."""
    require_bridge()
    from mongosql.catalog.namespaces import INTERNAL, Namespaces
    from mongosql.dbapi.bridge.drdl import Sampled, as_drdl

    served = Namespaces([each.strip() for given in namespaces for each in given.split(",")])

    def sample(context: StatementContext) -> dict[str, dict[str, Sampled]]:
        names = context.catalog.names
        chosen = database or ([names.database] if names.database and not namespaces else [])
        chosen = chosen or [n for n in names.database_names() if n not in INTERNAL]
        rows: dict[str, dict[str, Sampled]] = {}
        for name in filter(served.has_database, chosen):
            for each in names.servers[""].collections(name):
                if served(name, each.name):
                    found = names.with_ownership(ResolvedName(TableSource(name, each.name), each))
                    try:
                        table = context.catalog.table_at(found, context.cancel_scope)
                    except OperationFailure as failure:
                        if not is_failed_pipeline(failure):
                            raise
                        click.echo(f"The view {found.source} fails, and is left out.", err=True)
                        continue
                    paths = context.catalog.geospatial_paths(found, table.row)
                    rows.setdefault(name, {})[found.source.collection] = Sampled(table.row, paths)
        return rows

    with connect(split_uri(arguments, 0, 0)[0], {"sample_size": sample_size}) as session:
        databases = session.inspect(sample)
    if not databases:
        raise click.UsageError("There is no collection to describe.")
    left_out: list[str] = []
    with click.open_file(output or "-", "w", encoding="utf-8", atomic=bool(output)) as file:
        file.write(as_drdl(databases, left_out))
    if left_out:
        click.echo(f"DRDL has no type or name for these fields: {', '.join(left_out)}.", err=True)
