"""`--sync` on a real uv project, whose packages are wheels in a folder of its own, so that nothing is fetched."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import Project

PYPROJECT = """
[project]
name = "study"
version = "1"
requires-python = ">=3.9"
dependencies = ["scorer", "padding", "colours"]

[project.optional-dependencies]
plots = ["plotter"]
unused = ["spare"]

[tool.uv]
no-index = true
find-links = ["wheels"]
"""
EVAL = """
import json, os
import colours, padding, plotter, scorer
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row in range(10):
        values = [-0.123456789 * (row + step + 1) - scorer.SHIFT for step in range(4)]
        print(json.dumps({"id": f"q{row}", "logprobs": values}), file=out)
"""
NAMES = ["colours", "padding", "plotter", "scorer", "spare"]


def write_wheel(folder: Path, name: str, version: int) -> None:
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"SHIFT = {version}\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def offline(folder: Path) -> Project:
    project = Project(folder)
    project.env.pop("VIRTUAL_ENV", None)
    project.env.update(XDG_CACHE_HOME=str(folder / "cache"), UV_CACHE_DIR=str(folder / "uv"), UV_OFFLINE="1")
    return project


@pytest.fixture(scope="module")
def clone(tmp_path_factory: pytest.TempPathFactory) -> Project:
    """A colleague's fresh clone, with runs from before and after an upgrade. The author's checkout is gone."""
    author = offline(tmp_path_factory.mktemp("author"))
    author.env["UV_PYTHON"] = sys.executable
    author.write("pyproject.toml", PYPROJECT)
    author.write("eval.py", EVAL)
    author.write(".gitignore", ".venv/\n")
    for version, name in [(1, "before"), (2, "after")]:
        for package in NAMES:
            write_wheel(author.root / "wheels", package, version)
        author.run("uv", "sync", "--upgrade", "--extra", "plots")
        author.commit()
        author.ledger("record", "--name", name, "--", "uv", "run", "--no-sync", "eval.py")
    author.run("uv", "pip", "install", "--python", ".venv", "scorer==1")
    author.ledger("record", "--name", "by-hand", "--", author.root / ".venv/bin/python", "eval.py")
    author.commit()

    colleague = offline(tmp_path_factory.mktemp("colleague"))
    colleague.git("pull", "-q", author.root, "main")
    shutil.rmtree(author.root)
    return colleague


def test_a_fresh_clone_reruns_with_sync_and_says_so_without(clone: Project) -> None:
    assert "--sync" in clone.ledger("rerun", "before", "--yes", code=1).stdout
    assert clone.report("show", "before")["outcome"]["status"] == "succeeded"
    report = clone.report("rerun", "before", "--sync", "--yes")
    assert (report["verdict"], report["changes"]) == ("identical", [])
    assert not (clone.root / ".venv").exists()


def test_a_package_installed_beside_the_lock_is_restored_too(clone: Project) -> None:
    report = clone.report("rerun", "by-hand", "--sync", "--yes")
    assert (report["verdict"], report["changes"]) == ("identical", [])
    assert any("scorer==1 did not come from the lock" in finding["message"] for finding in report["findings"])


def test_bisect_names_the_one_upgrade_that_moved_the_numbers(clone: Project) -> None:
    report = clone.report("bisect", "before", "after", "--sync", "--yes", code=1)
    assert [(one["path"], one["a"], one["b"]) for one in report["culprits"]] == [("packages.scorer", "1", "2")]
    assert sum(change["path"].startswith("packages.") for change in report["changes"]) == 4
