"""The public DB-API 2.0 compliance suite."""

import dbapi20
import pytest

import mongosql


class TestCompliance(dbapi20.DatabaseAPI20Test):
    driver = mongosql

    @pytest.fixture(autouse=True)
    def server(self, uri, db):
        self.connect_args = (uri, db.name)

    # The suite leaves these two to each driver.
    def test_nextset(self):
        with self._connect() as con:
            assert not hasattr(con.cursor(), "nextset")

    def test_setoutputsize(self):
        with self._connect() as con:
            cursor = con.cursor()
            cursor.setoutputsize(1)
            assert cursor.execute("SELECT 'whole'").fetchall() == [("whole",)]
