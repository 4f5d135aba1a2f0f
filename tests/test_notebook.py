import nbclient
import nbformat
from support import ROOT


def test_the_notebook_runs_from_install_to_pictures(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    (extraction,) = [cell for cell in notebook.cells if "limit=150" in cell.source]
    extraction.source = extraction.source.replace("limit=150", "limit=6")
    client = nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": tmp_path}}
    )
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert "decoding:beam3" in str(outputs)
