"""ALTER TABLE ... RENAME TO, which renames a collection together with its mappings."""

from dataclasses import replace

from mongosql.catalog.names import NameResolver
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.mapping import TableMapping
from mongosql.schema import TableSource
from mongosql.sql.text import fold
from mongosql.writes.ddl.catalog_steps import copy_counter, drop_entry, save_entry
from mongosql.writes.ddl.collection_steps import rename_collection
from mongosql.writes.ddl.dependents import Dependents
from mongosql.writes.ddl.new_table import check_unreserved
from mongosql.writes.ddl.runner import run
from mongosql.writes.send.target import WriteTarget


def rename_table(context: StatementContext, target: WriteTarget) -> Result:
    name = context.words.name("the table's new name")
    if context.words.sees("."):
        raise NotSupportedError("A table stays in its database, so write the new name alone.")
    context.words.end()
    names = context.catalog.names
    old = target.source
    new = TableSource(old.database, name)
    check_unreserved(old.collection)
    own = target.resolved.mapping
    if own and not _is_own(names, own, target.resolved.home, old):
        raise ProgrammingError(
            f'"{target.name}" is a mapping of {old}; drop it, and create it under the new name.'
        )
    dependents = Dependents(names, old)
    dependents.check_name_unused()
    _check_free(context, old, new)
    if name == old.collection:
        return Result()
    before = []
    after = []
    # The mapping of a table whose collection was dropped would come to life again.
    if fold(name) != fold(old.collection) and (earlier := names.stored.get(old.database, name)):
        before.append(drop_entry(names, earlier, old.database))
    for mapping, home in dependents.mappings:
        changed = replace(mapping, collection=name)
        if _is_own(names, mapping, home, old):
            changed = replace(changed, name=name)
        before.append(save_entry(names, changed, home))
        # The old mapping stays, and hands out identities, until the collection has been renamed.
        if fold(changed.name) != fold(mapping.name):
            if home:
                counter = copy_counter(names, home, mapping.name, name)
                before.append(counter)
                after.append(counter)
            after.append(drop_entry(names, mapping, home))
    return run(context, [*before, rename_collection(target.collection, name), *after], old, new)


def _is_own(names: NameResolver, mapping: TableMapping, home: str | None, old: TableSource) -> bool:
    """Whether the mapping is what the collection's name means, and so takes the new name too."""
    is_namesake = fold(mapping.name) == fold(old.collection)
    return is_namesake and (home or names.database) == old.database


def _check_free(context: StatementContext, old: TableSource, new: TableSource) -> None:
    name = new.collection
    check_unreserved(name)
    context.catalog.names.check_served(new)
    if not name or "$" in name or "\0" in name or ".." in name or name != name.strip("."):
        raise ProgrammingError(f'MongoDB does not allow a collection to be named "{name}".')
    if fold(name) == fold(old.collection):
        is_taken = name != old.collection and bool(context.catalog.names.describe(new))
    else:
        is_taken = bool(context.catalog.names.locate((new.database, name)))
    if is_taken or fold(name) in context.session.frames:
        raise ProgrammingError(f'The table "{name}" exists already.')
