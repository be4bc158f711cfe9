import nbformat
import pytest
from nbclient import NotebookClient
from paths import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

pytestmark = pytest.mark.filterwarnings("ignore")  # Jupyter's own, about sockets and paths.


def outputs(*cells, **options):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True, **options).execute()
    return [str(cell.outputs) for cell in notebook.cells]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.mostly_slow
def test_a_notebook_runs(path):
    notebook = NotebookClient(nbformat.read(path, 4)).execute()
    shown = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in shown if "Error" in output.get("text", "")] == []
    assert any({"text/html", "image/png"} & output.get("data", {}).keys() for output in shown)


def test_the_magic(uri, db):
    db.t.insert_one({"s": "<b>{x}$y"})
    endless = "SELECT count(*) FROM t, range(1000000000000) WHERE hash(range) = 1"
    _, selected, drawn, wrong, interrupted, written, jupysql = outputs(
        f"%load_ext mongosql\nuri = {uri.replace('/?', f'/{db.name}?')!r}\n%sql uri\ny = '<b>{{x}}$y'",
        "%sql rows << SELECT len(s) AS n FROM t WHERE s = :y AND s = '<b>{x}$y'\nrows.n.tolist()",
        "%%sql\nEXPLAIN FROM t WHERE s = :y",
        "%sql SELECT z FROM t",
        "import signal, threading\n"
        "threading.Timer(1.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()\n"
        f"%sql {endless}",
        "%sql DELETE FROM t WHERE s = 'none'",
        "%load_ext sql\nimport sqlalchemy\n"
        "engine = sqlalchemy.create_engine(uri.replace('mongodb', 'mongosql', 1))\n"
        "%sql engine\nresult = %sql SELECT count(*) + 41 AS n FROM t\nresult.DataFrame().n.tolist()",
    )
    assert "[8]" in selected
    assert "MongoDB: " in drawn
    assert "&lt;b&gt;{x}$y" in drawn
    assert 'ProgrammingError: There is no column "z"' in wrong
    assert "KeyboardInterrupt" in interrupted
    assert "display_data" in interrupted  # The progress bar, emptied.
    assert "0 rows" in written
    assert "[42]" in jupysql


def test_a_kept_result_is_a_table_unless_it_would_hide_one(uri, db):
    db.t.insert_many([{"_id": 1, "n": 5}, {"_id": 2, "n": 6}])
    *_, joined, said, whole = outputs(
        f"%load_ext mongosql\n%sql {uri.replace('/?', f'/{db.name}?')}",
        "%%sql top <<\nSELECT _id, n * 100 AS m FROM t",
        "%%sql top <<\nFROM top ORDER BY m DESC LIMIT 1",
        "%sql both << SELECT n + m AS x FROM top JOIN t USING (_id)\nboth.x.tolist()",
        "%%sql t <<\nFROM t LIMIT 1",
        "%sql c << SELECT count(*) + 40 AS c FROM t\nc.c.tolist(), len(t)",
    )
    assert "[606]" in joined
    assert "still means the table" in said
    assert "([42], 1)" in whole
