"""Statements about the catalog and settings. Each reads on from its opening words."""

from mongosql.engine.call import Call
from mongosql.engine.result import Result, text_result
from mongosql.errors import ProgrammingError
from mongosql.inference.mapping import parse_mapping
from mongosql.sqltext import fold


def show_tables(call: Call) -> Result:
    words, catalog = call.words, call.context.catalog
    database = words.name("a database") if words.take("FROM", "IN") else catalog.require_database()
    words.end()
    return text_result(["name"], [(name,) for name in catalog.table_kinds(database)])


def analyze(call: Call) -> Result:
    words, catalog, control = call.words, call.context.catalog, call.execution.control
    if words.done:
        names = [(name,) for name in catalog.table_kinds(catalog.require_database())]
    else:
        words.take("TABLE")
        names = [tuple(words.dotted_name("a table"))]  # type: ignore[list-item]
        words.end()
    for name in names:
        catalog.forget(catalog.table(name, control) or catalog.missing(name))
        table = catalog.table(name, control) or catalog.missing(name)
        if learned := catalog.learned(table):
            learned.analyze(catalog.channel(table, control))
            learned.keep()
    return Result()


def create_mapping(call: Call) -> Result:
    words, catalog = call.words, call.context.catalog
    if_absent = words.take("IF NOT EXISTS")
    mapping = parse_mapping(words, call.context.duck.parse_type)
    if fold(mapping.name) in catalog.mappings and "REPLACE" not in call.opening:
        if if_absent:
            return Result()
        raise ProgrammingError(
            f'The mapping "{mapping.name}" exists; write CREATE OR REPLACE to change it.'
        )
    catalog.mapped(mapping, call.execution.control)
    catalog.define(mapping)
    return Result()


def configure(call: Call) -> Result:
    setting = None
    if call.opening in ("SET", "RESET"):
        call.words.take("GLOBAL", "SESSION", "LOCAL")
        setting = call.words.name("a setting")
    call.context.duck.configure(call.statement.sql, setting)
    return Result()
