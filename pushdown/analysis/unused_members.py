"""Finds the members of a document's fields that a row type does not read."""

from collections.abc import Iterator

from mongosql.schema import Kind, Type, dotted, is_position

Path = tuple[str, ...]


def unused_members(row: Type, whole: Type) -> Iterator[Path]:
    """The paths that the table has inside the fields which the row reads, and that it does not."""
    used = list(_leaves(row, ()))
    positional = {path[0] for path in used if any(map(is_position, path[1:]))}
    fields = {path[0] for path in used if path} - {"_id", *positional}
    for path in dict.fromkeys(_unused(whole, (), used)):
        if path[0] in fields and dotted(path) and not any(map(is_position, path)):
            yield path


def _leaves(type: Type, path: Path) -> Iterator[Path]:
    """The paths of the values that the type reads whole."""
    if type.kind is Kind.LIST and type.element:
        yield from _leaves(type.element, path)
    elif type.fields and not type.decoding.open:
        for field in type.fields:
            yield from _leaves(field.type, path + field.path)
    else:
        yield path


def _unused(type: Type, path: Path, used: list[Path]) -> Iterator[Path]:
    inside = [each for each in used if each[: len(path)] == path]
    if any(path[: len(each)] == each for each in used):
        return
    if not inside:
        yield path
    elif type.kind is Kind.LIST and type.element:
        yield from _unused(type.element, path, used)
    else:
        for field in type.fields:
            yield from _unused(field.type, path + field.path, used)
