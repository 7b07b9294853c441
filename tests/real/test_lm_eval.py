"""Records lm-evaluation-harness on small local tasks, one for each kind of request."""

import json
import shutil
from pathlib import Path

import pytest

MODEL = "pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,dtype=float32,max_length=32"


@pytest.fixture(scope="module")
def recorded(shared_project, smollm2):
    project = shared_project
    project.env.update(HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=str(project.root / "datasets"))
    shutil.copytree(Path(__file__).parent / "scripts/tasks", project.root / "tasks")
    project.write(".gitignore", "datasets\nout\n")
    project.commit()
    options = f"--model_args {MODEL} --device cpu --batch_size auto --max_batch_size 16 --include_path tasks --log_samples --output_path out"
    project.ledger(
        "record", "--out", "a.json", "--", "lm_eval", *options.split(), "--tasks", "choice,answer,perplexity"
    )
    return project


def answers(project, task):
    """lm_eval's own answers, by the id that the hook gives each request."""
    lines = min(project.root.glob(f"out/*/samples_{task}_*.jsonl")).read_text().splitlines()
    samples = [json.loads(line) for line in lines]
    return {
        f"{task}/{one['doc_id']}/{index}": answer[0] for one in samples for index, answer in enumerate(one["resps"])
    }


def captured(project, task):
    rows = [row for row in project.readouts("a.json") if row["id"].startswith(f"{task}/")]
    assert all(len(row["logprobs"]) == len(row["token_ids"]) and "sample" not in row for row in rows)
    return {row["id"]: row for row in rows}


def test_log_likelihoods_equal_lm_evals_own(recorded):
    rows, own = captured(recorded, "choice"), answers(recorded, "choice")
    assert len(own) == 12
    assert {name: row["logprob_sum"] for name, row in rows.items()} == {name: float(own[name][0]) for name in own}
    for row in rows.values():
        assert sum(row["logprobs"]) == pytest.approx(row["logprob_sum"], rel=1e-6)
        assert len(row["tokens"]) == len(row["token_ids"])


def test_the_windows_of_a_long_text_add_up_to_lm_evals_own(recorded):
    rows, own = captured(recorded, "perplexity"), answers(recorded, "perplexity")
    assert len(rows) > len(own)
    for document, total in own.items():
        assert sum(row["logprob_sum"] for name, row in rows.items() if name.startswith(f"{document}/")) == float(total)


def test_generations_are_lm_evals_own(recorded):
    rows = captured(recorded, "answer")
    assert {name: row["text"].partition(".")[0] for name, row in rows.items()} == answers(recorded, "answer")


def test_the_batch_size_is_that_of_a_real_batch_and_not_of_a_trial(recorded):
    facts = json.loads((recorded.root / "a.json").read_text())["facts"]
    # The twelve choices take fewer passes, since the two equal questions share one.
    assert 4 <= facts["settings.batch_size"] <= 12
    assert not [path for path in facts if "config_overrides" in path]


def test_it_does_not_drift_from_its_own_output_folder(recorded):
    assert recorded.report("verify", "a.json", "out", code=None)["verdict"] not in ("drift", "invalid")


def test_it_passes_the_gate_and_reruns_identically_from_the_data_sets_cache(recorded):
    recorded.ledger("gate", "--require-scores", "a.json")
    report = recorded.report("rerun", "a.json", "--yes", "--out", "b.json")
    assert report["verdict"] == "identical"
    assert [change for change in report["changes"] if change["class"] not in ("result", "minor")] == []
    assert "input.files.tasks/quiz.jsonl" in json.loads((recorded.root / "b.json").read_text())["facts"]
