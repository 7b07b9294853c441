"""The number that people publish: edits that move it and no logprob, on lm_eval and on a transformers script."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import MODEL, Project

SCRIPTS = Path(__file__).parent / "scripts"
HARNESS = f"lm_eval --model_args pretrained={MODEL},dtype=float32 --device cpu --batch_size 4 --include_path ."
COMMANDS = {"lm_eval": f"{HARNESS} --tasks graded --log_samples --output_path out", "transformers": "python graded.py"}
FILTERS = {"lm_eval": "graded.yaml", "transformers": "grading.py"}


def record(project):
    project.ledger("record", "--name", "eval", "--", *COMMANDS[project.kind].split())
    project.commit()


@pytest.fixture(scope="module", params=["transformers", pytest.param("lm_eval", marks=pytest.mark.slow)])
def with_baseline(request, tmp_path_factory, smollm2):
    """A project whose main branch has a baseline, with a copy of what that run wrote in ../out."""
    project = Project(tmp_path_factory.mktemp("graded"))
    project.kind = request.param
    project.env.update(HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=str(project.root.parent / "datasets"))
    # An edit within a second of the last may otherwise run from stale bytecode.
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    shutil.copytree(SCRIPTS / "graded", project.root, dirs_exist_ok=True)
    shutil.copy(SCRIPTS / "tasks/quiz.jsonl", project.root)
    project.write(".gitignore", "out\n")
    project.commit()
    record(project)
    project.ledger("baseline", "eval", "@")
    project.commit()
    shutil.copytree(project.root / "out", project.root.parent / "out")
    return project


@pytest.fixture
def branch(with_baseline):
    with_baseline.git("checkout", "-q", "-B", "change", "main")
    return with_baseline


def test_a_plain_repeat_passes_the_strictest_check(branch):
    record(branch)
    report = branch.report("verify", "eval", "@", "--strict", "--exact")
    assert report["verdict"] == "identical"
    assert report["numbers"]["compared"] > 0
    assert any(metric.get("n") == 4 and metric["a"] > 0 for metric in report["metrics"]), report["metrics"]
    branch.ledger("gate", "--base", "main")


@pytest.mark.parametrize("edit", ["grader", "filter", "mean"])
def test_an_edit_to_the_scoring_fails_the_gate(branch, edit):
    file, old, new = {
        "grader": ("grading.py", "in answer.lower()", "== answer"),
        "filter": (FILTERS[branch.kind], '"(.+)"', '"(.)"'),
        "mean": ("grading.py", "/ len(values)", "/ (len(values) - 1)"),
    }[edit]
    branch.write(file, (branch.root / file).read_text().replace(old, new))
    branch.commit()
    record(branch)
    report = branch.report("verify", "eval", "@", code=1)
    assert (report["verdict"], report["numbers"]["max_abs_delta"]) == ("drift", 0)
    assert report["causes"][0]["id"] == "scoring"
    assert any(path.endswith(file) for path in report["causes"][0]["facts"])
    assert '"scoring"' in json.dumps(branch.report("gate", "--base", "main", code=1))


def test_a_run_does_not_drift_from_its_own_output_folder(branch):
    report = branch.report("verify", "eval", "../out", code=None)
    assert report["verdict"] in ("identical", "consistent", "inconclusive"), report
    assert not [metric for metric in report["metrics"] if metric["finding"] == "moved"]
