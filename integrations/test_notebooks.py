"""The notebooks run from top to bottom, and print what their text says. One of them trains a real model."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
PRINTS = {
    "add_nodes": [
        r"3 actions and a reply took 2 model calls",
        r"already shipped.*\nrefund: Not run: an earlier call failed",
        r"tried status.*A1042.*\n(.*\n)*.*chosen path:\nstatus: B2317 is shipped\.\n$",
    ],
    "train_from_logs": [
        r"80 model calls\. Chunks could save 20",
        r"model call: \n +restock.*57.*\n +refund.*57.* paid C49\nmodel call: \n +notify.*C49.*\n.*Done\.\n$",
    ],
    "evolve_policy": [r"def choose", r"full-grid: 36\.0 attempts.*\npolicy\.py: 1?\d\.\d attempts"],
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_is_saved_clean_and_its_links_lead_somewhere(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert notebook.metadata.keys() == {"kernelspec", "language_info"}
    assert notebook.metadata.language_info == {"name": "python"}
    for cell in notebook.cells:
        assert not (cell.get("outputs") or cell.get("execution_count") or cell.metadata)
        links = re.findall(r"\]\(([^)#]+)", cell.source) if cell.cell_type == "markdown" else []
        assert [link for link in links if not (path.parent / link).exists()] == []


@each_notebook
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    kernel = AsyncKernelManager(ip="127.0.0.1")
    # With no folders to search, the kernel is this interpreter, and never one that the user has registered.
    kernel.kernel_spec_manager.kernel_dirs = []
    NotebookClient(notebook, km=kernel, timeout=900).execute(cwd=str(tmp_path), cleanup_kc=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    print(printed)
    assert [pattern for pattern in PRINTS[path.stem] if not re.search(pattern, printed)] == []
