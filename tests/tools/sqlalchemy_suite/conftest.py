"""SQLAlchemy's plugin takes over pytest, so test_sqlalchemy.py runs this folder apart."""

import pytest

pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403
