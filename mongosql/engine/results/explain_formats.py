"""EXPLAIN's sections as rows of text, or as one JSON document."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from mongosql.engine.results.result import Result, text_result

_COLUMNS = ("explain_key", "explain_value")
_REPEATED = {"pipeline": "pipelines", "filter": "filters", "keys": "keys", "note": "notes"}
_REPEATED |= {"advice": "advice"}


class Line(NamedTuple):
    """One fact of a plan. `data` has its fields for JSON, if it has more than its text."""

    text: str  # It has the form `label: value`, unless there is `data`.
    data: dict[str, Any] | None = None


class Section(NamedTuple):
    """One row of EXPLAIN: a write, a scan or DuckDB's part."""

    title: str
    lines: Sequence[Line | str]


def as_text(sections: Sequence[Section]) -> Result:
    rows = [(title, "\n".join(_line(each).text for each in lines)) for title, lines in sections]
    return text_result(_COLUMNS, rows)


def as_json(write: Section | None, scans: Sequence[Section], duckdb: Section | None) -> Result:
    plan: dict[str, Any] = {"write": {"statement": write.title, **_fields(write)}} if write else {}
    plan["scans"] = [{"table": s.title.removeprefix("scan "), **_fields(s)} for s in scans]
    if duckdb:
        plan["duckdb"] = _fields(duckdb)
    return text_result(_COLUMNS, [("plan", json.dumps(plan, ensure_ascii=False, indent=2))])


def _line(line: Line | str) -> Line:
    return Line(line) if isinstance(line, str) else line


def _fields(section: Section) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for line in map(_line, section.lines):
        data = _parsed(line.text) if line.data is None else line.data
        for label, value in data.items():
            if label in _REPEATED:
                fields.setdefault(_REPEATED[label], []).append(value)
            else:
                fields[label.replace(" ", "_")] = value
    return fields


def _parsed(text: str) -> dict[str, Any]:
    """A value that is JSON, as a pipeline is, becomes part of the document."""
    label, colon, value = text.partition(": ")
    if not colon:
        return {"note": text}
    try:
        return {label: json.loads(value) if value.startswith(("[", "{")) else value}
    except ValueError:
        return {label: value}
