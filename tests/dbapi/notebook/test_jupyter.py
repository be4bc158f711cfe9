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
