"""What the statements on polymorphic events and those on time zones have in common."""

import operator
from datetime import datetime

RANGES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class NoAnswer(Exception):
    """The rules leave the outcome of a drawn statement open."""


class Case:
    """A statement with its right answers. `spellings.spelled` takes `source` and `template`."""

    def __init__(self, chance):
        self.chance = chance
        self.pick = chance.choice
        self.takes_parameters = chance.random() < 0.3
        self.parameters = []
        self.sql = self.source = self.template = ""
        self.check = ""  # For a write: the query that shows its effect before it is rolled back.
        self.is_ordered = False
        self.answers = []  # Any of them is right. They leave out the rows with mismatches.
        self.in_other_forms = []  # For a scan that does not meet every kind of a returned field.
        self.has_mismatch = False
        self.excuse = ""  # Why it may raise without a mismatch.

    def constant(self, value):
        if self.takes_parameters and self.chance.random() < 0.7:
            self.parameters.append(value)
            return f"${len(self.parameters)}"
        if isinstance(value, datetime):
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value}'"
        return f"'{value}'" if isinstance(value, str) else str(value)
