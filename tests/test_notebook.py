"""The tutorial runs from top to bottom, and finds the source wherever it says that it does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from support import ROOT

DEFAULT_SOURCE = 'SOURCE = "show-attend-tell"'


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)


@pytest.fixture
def clone():
    """The files of a clone that the notebook itself uses."""
    folder = Path("show-attend-tell")
    (folder / "benchmarks").mkdir(parents=True)
    for name in ("setup.cfg", "benchmarks/gpu_check.py"):
        shutil.copy(ROOT / name, folder / name)
    return folder


def test_the_notebook_runs_the_commands_draws_maps_and_checks_the_gpu(notebook, clone, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))  # our commands, and no Java
    monkeypatch.setenv("SHELL", "/bin/sh")  # IPython would look for it on that PATH
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (extraction,) = [cell for cell in notebook.cells if "--limit 150" in cell.source]
    extraction.source = extraction.source.replace("--limit 150", "--limit 6")
    nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": os.curdir}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert "decoding:beam3" in str(outputs)
    assert "nothing to check" in str(outputs[-2:])


@pytest.mark.parametrize("kind", ["zip", "gztar", "git"])
def test_the_source_may_be_an_archive_or_a_git_url(notebook, clone, kind):
    if kind == "git":
        git = ["git", "-C", clone, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "Start"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        source = clone.resolve().as_uri()
    else:
        source = shutil.make_archive("upload", kind, base_dir=clone)
    (install,) = [cell.source for cell in notebook.cells if DEFAULT_SOURCE in cell.source]
    variables = {}
    exec(
        TransformerManager().transform_cell(
            install.replace(DEFAULT_SOURCE, f"SOURCE = {source!r}")
        ),
        variables,
    )
    assert (variables["checkout"] / "benchmarks/gpu_check.py").is_file()
