from collections import Counter

import pytest
import simulation

from mongosql.cli import export_parts
from mongosql.leases import worker


@pytest.mark.parametrize("schedules", [250, pytest.param(1000, marks=pytest.mark.slow)])
def test_no_range_is_lost_and_no_stale_write_accepted(monkeypatch, caplog, schedules):
    monkeypatch.setattr(export_parts, "write_parquet", simulation.write_cells)
    monkeypatch.setattr(worker, "MAX_FAILURES", 100)  # Such bad luck would rightly fail a job.
    caplog.set_level("ERROR", "mongosql.leases")
    events = Counter()
    for seed in range(schedules):
        world = simulation.World(seed)
        role = simulation.exports if seed % 4 else simulation.streams
        for _ in range(world.chance.randint(1, 4)):
            simulation.Process(world, role).start(world.chance.uniform(0, 5))
        world.run()
        assert world.table.items["job#job"]["state"] == {"S": "done"}, seed
        assert len(world.plans - {None}) == 1, seed
        if role is simulation.exports:
            parts = [cells for name, cells in world.folder.files.items() if name[0] != "_"]
            assert sorted(cell for part in parts for cell in part) == [*range(world.cells)], seed
        else:
            assert sorted(world.delivered) == [*range(world.cells)], seed
        events += world.events
    assert len(events) == 11
    assert min(events.values()) > schedules / 25, events
