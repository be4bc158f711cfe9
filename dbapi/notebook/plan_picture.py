"""EXPLAIN's rows drawn for a notebook: MongoDB's scans above, and DuckDB below."""

import json
from collections.abc import Sequence
from html import escape

_MONGODB, _DUCKDB = "#1a8754", "#b7791f"
_CODE = "font:12px/1.4 monospace;white-space:pre-wrap;overflow-wrap:anywhere;text-align:left"
STAGE_CHARACTERS = 300


class PlanPicture:
    """The rows of EXPLAIN, which a notebook draws as a box for each scan above DuckDB's box."""

    def __init__(self, rows: Sequence[tuple[str, str]]) -> None:
        self.rows = rows

    def __repr__(self) -> str:
        return "\n\n".join(f"{key}\n{value}" for key, value in self.rows)

    def _repr_html_(self) -> str:
        *scans, (_, duckdb) = self.rows
        arrow = f'<div style="text-align:center;font-size:20px;color:{_MONGODB}">&#x2193;</div>'
        boxes = "".join(
            '<div style="flex:1;min-width:260px;display:flex;flex-direction:column">'
            f"{_box('MongoDB: ' + key.removeprefix('scan '), _MONGODB, _scan(text))}{arrow}</div>"
            for key, text in scans
        )
        last = _box("DuckDB", _DUCKDB, _code(duckdb))
        return f'<div style="display:flex;flex-wrap:wrap;gap:12px">{boxes}</div>{last}'


def _box(title: str, colour: str, body: str) -> str:
    return (
        f'<div style="flex:1;border:2px solid {colour};border-radius:6px;overflow:hidden">'
        f'<div style="background:{colour};color:#fff;padding:3px 8px"><b>{escape(title)}</b></div>'
        f'<div style="padding:6px 8px">{body}</div></div>'
    )


def _code(text: str, style: str = "") -> str:
    return f'<div style="{_CODE};{style}">{escape(text)}</div>'


def _scan(text: str) -> str:
    parts = []
    for line in text.split("\n"):
        kind, _, rest = line.partition(": ")
        if kind == "pipeline":
            stages = [json.dumps(stage, ensure_ascii=False)[1:-1] for stage in json.loads(rest)]
            parts += [
                _code(
                    stage if len(stage) <= STAGE_CHARACTERS else stage[:STAGE_CHARACTERS] + " ...",
                    f"background:{_MONGODB}22;margin:3px 0;padding:3px",
                )
                for stage in stages or ["every document"]
            ]
        elif kind == "filter":
            colour = _MONGODB if " -> exact, tested by" in rest else _DUCKDB
            parts.append(
                _code(rest, f"border-left:4px solid {colour};margin:3px 0;padding-left:5px")
            )
        else:
            parts.append(f'<div style="font-size:12px;opacity:.75">{escape(line)}</div>')
    return "".join(parts)
