"""SQLAlchemy's suite. The tests skipped here have no requirement of their own to close."""

import pytest
from sqlalchemy.testing import suite
from sqlalchemy.testing.suite import *  # noqa: F403

SKIPPED = {
    "A MongoDB view is a pipeline, and cannot hold SQL": [
        "ComponentReflectionTest.test_get_view_names",
        "TableViaSelectTest.test_without_metadata",
    ],
    "A BSON string has no declared length": [
        "ComponentReflectionTestExtra.test_string_length_reflection",
    ],
    "BSON has one null, so JSON's is read as SQL's": [
        "JSONTest.test_eval_none_flag_orm",
        "JSONTest.test_round_trip_json_null_as_json_null",
        "JSONTest.test_round_trip_none_as_json_null",
    ],
    "It expects an order without ORDER BY": [
        "WindowFunctionTest.test_window_range",
        "WindowFunctionTest.test_window_range_numeric",
    ],
}

for reason, tests in SKIPPED.items():
    for owner, name in (test.split(".") for test in tests):
        setattr(getattr(suite, owner), name, lambda _, why=reason: pytest.skip(why))


class HasTableTest(suite.HasTableTest):
    @classmethod
    def define_views(cls, metadata):
        """The suite calls this although the requirement is closed."""
