import re
import subprocess
import sys


def test_the_demo_runs_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    shown = subprocess.run(
        [sys.executable, "-m", "mongosql", "demo"], capture_output=True, text=True, check=True
    ).stdout
    assert "The decoder is the compiled one" in shown
    assert "Lisbon" in shown
    assert 'pipeline: [{"$match": {"$or": [{"placed":' in shown
    assert re.search(r"never stale.*lost +100 ", shown, re.DOTALL)
    assert list(tmp_path.iterdir()) == []
