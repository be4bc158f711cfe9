"""ALTER TABLE ... RENAME TO, which renames a collection together with its mappings."""

from dataclasses import replace

from mongosql.catalog.names import NameResolver
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.mapping import TableMapping
from mongosql.scan.client.retry import unthrottled
from mongosql.schema import TableSource
from mongosql.sql.text import fold
from mongosql.writes.ddl.dependents import KeptMapping, mappings_of, pipelines_on
from mongosql.writes.ddl.new_table import check_unreserved
from mongosql.writes.ddl.undo import UndoLog
from mongosql.writes.send.target import WriteTarget


def rename_table(context: StatementContext, target: WriteTarget) -> None:
    name = context.words.name("the table's new name")
    if context.words.sees("."):
        raise NotSupportedError("A table stays in its database, so write the new name alone.")
    context.words.end()
    names, old = context.catalog.names, target.source
    new = TableSource(old.database, name)
    _check_renamable(names, target)
    _check_free(context, old, new)
    if name == old.collection:
        return
    context.catalog.transaction.end_before("ALTER TABLE")
    # The mapping of a table whose collection was dropped would come to life again.
    if fold(name) != fold(old.collection) and names.stored.get(old.database, name):
        names.stored.drop(old.database, name)
    try:
        with UndoLog() as undo:
            replaced = []
            for kept in mappings_of(names, old):
                changed = replace(kept.mapping, collection=name)
                if _is_own(names, kept, old):
                    changed = replace(changed, name=name)
                if fold(changed.name) == fold(kept.mapping.name):
                    kept.change(names, changed, undo)
                else:
                    _copy(names, kept, changed, undo)
                    replaced.append(kept)
            context.cancel_scope.check()
            _rename_collection(target, name, undo)
            for kept in replaced:
                _retire(names, kept, name, undo)
    finally:
        context.catalog.invalidate(new)
        context.catalog.invalidate()


def _is_own(names: NameResolver, kept: KeptMapping, source: TableSource) -> bool:
    """Whether the mapping is what the collection's name means, and so takes the new name too."""
    is_namesake = fold(kept.mapping.name) == fold(source.collection)
    return is_namesake and (kept.home or names.database) == source.database


def _check_renamable(names: NameResolver, target: WriteTarget) -> None:
    source, mapping = target.source, target.resolved.mapping
    check_unreserved(source.collection)
    if mapping and not _is_own(names, KeptMapping(mapping, target.resolved.home), source):
        raise ProgrammingError(
            f'"{target.name}" is a mapping of {source}; drop it, and create it under the new name.'
        )
    for reader, _ in pipelines_on(names, source):
        raise ProgrammingError(
            f'{reader} reads "{source.collection}" and would find nothing under that name; drop'
            " it first."
        )


def _check_free(context: StatementContext, old: TableSource, new: TableSource) -> None:
    name = new.collection
    check_unreserved(name)
    if not name or "$" in name or "\0" in name or ".." in name or name != name.strip("."):
        raise ProgrammingError(f'MongoDB does not allow a collection to be named "{name}".')
    if fold(name) == fold(old.collection):
        is_taken = name != old.collection and bool(context.catalog.names.describe(new))
    else:
        is_taken = bool(context.catalog.names.locate((new.database, name)))
    if is_taken or fold(name) in context.session.frames:
        raise ProgrammingError(f'The table "{name}" exists already.')


def _copy(names: NameResolver, old: KeptMapping, changed: TableMapping, undo: UndoLog) -> None:
    """Store the mapping under its new name, so that the table is never without one."""
    new = KeptMapping(changed, old.home)
    undo.add(f'drop the mapping "{changed.name}"', lambda: new.drop(names))
    new.save(names)
    _raise_counter(names, new, _raise_counter(names, old, 0))


def _retire(names: NameResolver, old: KeptMapping, name: str, undo: UndoLog) -> None:
    """Drop the mapping under its old name, which may have handed out identities until now."""
    last = _raise_counter(names, old, 0)
    _raise_counter(names, KeptMapping(replace(old.mapping, name=name), old.home), last)

    def restore() -> None:
        old.restore(names)
        _raise_counter(names, old, last)

    undo.add(f'restore the mapping "{old.mapping.name}"', restore)
    old.drop(names)


def _raise_counter(names: NameResolver, kept: KeptMapping, least: int) -> int:
    """Raise the counter of the table's identity column to `least`, and return its value."""
    if not (kept.home and any(column.identity for column in kept.mapping.columns)):
        return 0
    return names.stored.advance(kept.home, kept.mapping.name, least, 0)


def _rename_collection(target: WriteTarget, name: str, undo: UndoLog) -> None:
    database, old = target.collection.database, target.collection.name

    def rename_back() -> None:
        found = target.server.collections(database.name, {"$in": [old, name]})
        if [(c.name, c.identity) for c in found] == [(name, target.resolved.description.identity)]:
            database[name].rename(old)

    undo.add(f'if the collection is named "{name}", rename it to "{old}"', rename_back)
    with target.server.client.tracker.using("renameCollection"):
        unthrottled(lambda: target.collection.rename(name))
