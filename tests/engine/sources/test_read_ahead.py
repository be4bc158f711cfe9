"""How a scan is divided into cursors and batches."""

import time

import pytest
from odd_documents import outcome
from services import Service

from mongosql.pushdown.cost import index_ranges


def test_an_open_cursor_reads_ahead_in_proportion_to_buffer_size(connect, db):
    db.t.insert_many({"_id": n, "s": "x" * 1000} for n in range(40_000))
    for megabytes in (1, 4):
        con = connect(buffer_size=f"{megabytes}MB", appName=f"ahead {megabytes}")
        con.execute("DESCRIBE t")
        cursor = con.execute("SELECT _id, upper(s) FROM t")
        time.sleep(0.5)  # For the readers to fill their queues.
        stages = [{"$currentOp": {"idleCursors": True}}, {"$match": {"ns": db.t.full_name}}]
        read = sum(op["cursor"]["nDocsReturned"] for op in db.client.admin.aggregate(stages))
        assert megabytes < read / 1000 < 3 * megabytes + 8
        assert len(cursor.fetchall()) == 40_000


@pytest.mark.parametrize("odd", [None, "700", 700.5, [700]], ids=repr)
def test_the_parts_of_an_index_range_give_each_document_once(behind, db, monkeypatch, odd):
    monkeypatch.setattr(index_ranges, "SECONDS_PER_PART", 1e-4)
    db.t.insert_many({"_id": n, "k": n * 337 % 20_000, "g": n % 10} for n in range(20_000))
    db.t.create_index("k")
    proxy, con = behind(Service)
    sql = "SELECT _id FROM t WHERE k >= 500 AND k < 2500 AND g = 0"
    con.execute(sql)
    db.t.update_one({"_id": 700}, {"$set": {"k": odd}})
    proxy.commands.clear()
    if isinstance(odd, list | str):
        with pytest.raises(con.DataError, match="_id 700"):
            con.execute(sql)
        return
    expected = [(n,) for n in range(0, 20_000, 10) if 500 <= n * 337 % 20_000 < 2500]
    expected = sorted([*expected, *[(700,)] * bool(odd)])
    assert sorted(outcome(con, sql)[0]) == expected
    assert any("'$not': {'$lt'" in str(command) for command in proxy.sent("aggregate"))
