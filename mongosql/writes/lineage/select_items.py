"""The columns that an item of a select list gives. A star or an `unnest` may give several."""

from collections.abc import Iterator

from mongosql.schema import Kind
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.writes.lineage.expressions import UNNEST, ExpressionTracer
from mongosql.writes.lineage.groups import own_expressions
from mongosql.writes.lineage.origins import Lineage, Moved, Operation, combined, matched, member
from mongosql.writes.lineage.relations import Column, Relation, Scope, lineage_of

_NAME_TESTS = {"~~", "~~*", "~~~", "!~~", "!~~*", "regexp_full_match"}  # As in `* LIKE 'a%'`.


def columns_of(item: Syntax, scope: Scope, tracer: ExpressionTracer) -> list[Column]:
    if item["type"] == "STAR" and not item.get("expr"):
        return _starred(item, scope, tracer)
    if item.get("function_name", "").lower() in UNNEST:
        return _unnested(item, tracer)
    if not any(node["type"] == "STAR" for node in own_expressions(item)):
        return [Column(_name(item), tracer.trace(item))]
    if not _picks_columns(item):
        return [Column(_name(item), matched([tracer.trace(item)]), is_open=True)]
    lineages = [tracer.starred(column.lineage) for column in scope.columns]
    names = [fold(column.name) for column in scope.columns]
    if item.get("alias") or not scope.is_known or len(set(names) - {""}) < len(names):
        return [Column(_name(item), matched(lineages), is_open=True)]
    return [Column("", combined(Operation.STRUCT, [None, *lineages], names=names), is_open=True)]


def _name(item: Syntax) -> str:
    name: str = item.get("alias") or item.get("column_names", [""])[-1]
    return name


def _picks_columns(item: Syntax) -> bool:
    """Whether the item selects some columns of FROM by a test of their names."""
    if item["type"] == "OPERATOR_NOT":
        [item] = item["children"]
    elif item["type"] == "STAR":
        return True
    if item.get("function_name") not in _NAME_TESTS:
        return False
    star = item["arguments"][0]["expression"]
    is_changed = any(map(star.get, ("columns", "replace_list", "rename_list", "relation_name")))
    return star["type"] == "STAR" and not is_changed


def _members(struct: Lineage, is_recursive: bool = False) -> Iterator[Column]:
    if not (isinstance(struct, Moved) and struct.type.kind is Kind.STRUCT):
        yield Column("", matched([struct]), is_open=True)
        return
    for field in struct.type.fields:
        if is_recursive and field.type.kind is Kind.STRUCT:
            yield from _members(member(struct, field.name), is_recursive)
        else:
            yield Column(field.name, member(struct, field.name))


def _unnested(call: Syntax, tracer: ExpressionTracer) -> list[Column]:
    first, *options = call["arguments"]
    is_recursive = list(map(_option, options)) == [("recursive", "true")]
    value = tracer.trace(first["expression"])
    if isinstance(value, Moved) and (is_recursive or not options):
        if value.type.kind is Kind.STRUCT:
            return list(_members(value, is_recursive))
        item = tracer.trace(call | {"arguments": [first]})
        if isinstance(item, Moved) and is_recursive and item.type.kind is Kind.STRUCT:
            return list(_members(item, is_recursive))
        if isinstance(item, Moved) and not (is_recursive and item.type.kind is Kind.LIST):
            return [Column(_name(call), item)]
    return [Column(_name(call), matched([value]), is_open=True)]


def _option(argument: Syntax) -> tuple[str, str | None]:
    return fold(argument["name"]), argument["expression"].get("literal", {}).get("text")


def _starred(star: Syntax, scope: Scope, tracer: ExpressionTracer) -> list[Column]:
    columns = scope.columns
    if name := star.get("relation_name"):
        owner = next(iter(scope.named(name)), None) or scope.resolve([name])
        columns = owner.columns if isinstance(owner, Relation) else [*_members(lineage_of(owner))]
    excluded = set(map(fold, star.get("exclude_list", ())))
    columns = [column for column in columns if fold(column.name) not in excluded]
    for each in star.get("qualified_exclude_list", ()):
        owned = {id(c) for relation in scope.named(each["table"]) for c in relation.columns}
        columns = [c for c in columns if id(c) not in owned or fold(c.name) != fold(each["column"])]
    replaced = {fold(e["key"]): tracer.trace(e["value"]) for e in star.get("replace_list", ())}
    renamed = {fold(e["key"]["column"]): e["value"] for e in star.get("rename_list", ())}
    columns = [column._replace(lineage=tracer.starred(column.lineage)) for column in columns]
    return [
        Column(renamed.get(fold(name), name), replaced.get(fold(name), lineage), is_open)
        for name, lineage, is_open in columns
    ]
