"""Random assignments to an element of an array, and what the documents must be after them.

DuckDB has no such statement. It computes the position and the value, and Python puts them in place.
"""

import bson
from differential.queries import Query
from differential.writes import as_sql_value, fields

# An array, what follows its subscript, the kind of value there, and a column that fits unchanged.
TARGETS = [
    ("ns", "", "int", "n"),
    ("tags", "", "text", "s"),
    ("items", ".k", "int", "st.p"),
    ("items", ".v", "text", "w"),
    ("links.ids", "", "id", "o"),
]
SUBSCRIPTS = ["1", "2", "-1", "-2", "a.n", "a._id % 3 + 1", "len({})", "-len({})"]


class ElementWrite(Query):
    """`source` selects each row's `_id` as `id`, the subscript as `pos` and the value as `val`."""

    is_update = is_merge = False
    table = "t"
    columns = ("pos", "val")

    def shapes(self, may_delete):
        return [self.update, self.update, self.merge]

    def _draw(self):
        self.array, self.member, kind, column = self.pick(TARGETS)
        array = f"a.{self.array}"
        subscript = self.pick(SUBSCRIPTS).format(array)
        moved = [f"a.{column}", f"{array}[1]{self.member}"]
        value = self.one_of(
            lambda: self.pick(moved), lambda: self.value(kind, ["a."]), lambda: self.constant(kind)
        )
        self.moved_from = value.removeprefix("a.") if value in moved else None
        tests = f"({self.test(['a.'], 0)}) AND " if self.chance.random() < 0.5 else ""
        tests += "a.n % 1 = 0 AND " if subscript == "a.n" else ""  # An odd one has a fraction.
        where = f"{tests}abs({subscript}) BETWEEN 1 AND len({array})"
        self._parts = subscript, value, f"FROM t a WHERE {where}"
        self.source = f"SELECT a._id AS id, {subscript} AS pos, {value} AS val {self._parts[2]}"
        return f"{self.array}[src.pos]{self.member} = src.val", where

    def update(self):
        assignment, where = self._draw()
        self.template = f"UPDATE t SET {assignment} FROM {{}} WHERE t._id = src.id"
        subscript, value, _ = self._parts
        return f"UPDATE t AS a SET {self.array}[{subscript}]{self.member} = {value} WHERE {where}"

    def merge(self):
        assignment, _ = self._draw()
        action = f"WHEN MATCHED THEN UPDATE SET {assignment}"
        self.template = f"MERGE INTO t USING {{}} ON t._id = src.id {action}"
        return self.template.format(f"({self.source}) AS src")

    def oracle(self, declared):
        subscript, value, rest = self._parts
        if declared:
            value = f"cast_to_type({value}, a.{self.array}[1]{self.member})"
        return f"SELECT a._id, {subscript}, {value} {rest}"


def _at(document, name):
    """The stored value that a name such as `items[1].k` reads, or None."""
    for key in name.replace("[1]", ".0").split("."):
        if isinstance(document, list):
            document = document[0] if document else None
        elif document is not None:
            document = document.get(key)
    return document


def faults(write, expected, before, after, is_alike, keeps_moved):
    """`expected` has DuckDB's rows of `write.oracle`."""
    changed = {id: (int(subscript), value) for id, subscript, value in expected}
    if after.keys() != before.keys():
        yield "the ids differ"
        return
    for id, document in after.items():
        wanted = bson.decode(before[id].raw)
        if id in changed:
            subscript, value = changed[id]
            at = subscript - 1 if subscript > 0 else subscript
            key = write.member[1:]
            found = _at(bson.decode(document.raw), write.array)[at]
            found = (found or {}).get(key) if key else found
            if not is_alike(as_sql_value(found), value):
                yield f"element {subscript} of {id} has {found!r} in place of {value!r}"
            new = _at(wanted, write.moved_from) if write.moved_from and keeps_moved else found
            items = _at(wanted, write.array)
            items[at] = {**(items[at] or {}), key: new} if key else new
            if key and new is None and key not in (_at(document, write.array)[at] or {}):
                del items[at][key]  # A missing field has been moved there.
        own, right = fields(bson.decode(document.raw)), fields(wanted)
        if differing := [key for key in own | right if own.get(key) != right.get(key)]:
            yield f"{id} has {[(key, document.get(key), wanted.get(key)) for key in differing]}"
