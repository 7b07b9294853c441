"""The many ways in which scripts use a transformers model, on tiny random ones."""

import json
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"
USES = ["python", SCRIPTS / "tiny_uses.py"]


@pytest.fixture(scope="module")
def printed(shared_project, smollm2):
    """What the script printed while it was recorded as ../batched.json."""
    shared_project.env["HF_HUB_OFFLINE"] = "1"
    return shared_project.ledger("record", "--out", "../batched.json", "--", *USES, 3).stdout


def test_every_use_is_captured_once_with_its_raw_logprobs(shared_project, printed):
    rows = shared_project.readouts("../batched.json")
    assert len({(row["id"], row.get("sample")) for row in rows}) == len(rows)
    for expected in json.loads(printed)["rows"]:
        key = expected["prompt"], expected["tokens"], expected["model"]
        found = [row for row in rows if (row["prompt_token_ids"], row["token_ids"], row.get("model")) == key]
        assert found, expected["case"]
        rows.remove(found[0])
        assert found[0]["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-4), expected["case"]
        for pairs, values in zip(found[0]["top_logprobs"], expected["top"], strict=True):
            assert [value for _, value in pairs] == pytest.approx(values, abs=1e-4), expected["case"]
    assert rows == []

    run = json.loads((shared_project.root / "../batched.json").read_text())
    assert "capture_failures" not in run
    assert run["facts"]["models.2.adapter.id"] == "adapter"
    assert run["facts"]["model.tokenizer.id"] == "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_capture_changes_no_result_and_no_random_stream(shared_project, printed):
    assert shared_project.run(*USES, 3).stdout == printed


def test_rows_join_across_batch_size_and_order(shared_project, printed):
    shared_project.ledger("record", "--out", "../single.json", "--", *USES, 1, "reversed")
    batched, single = (
        sorted((row["id"], row.get("sample", 0), row["token_ids"]) for row in shared_project.readouts(run))
        for run in ("../batched.json", "../single.json")
    )
    assert batched == single
    assert shared_project.report("verify", "../batched.json", "../single.json")["verdict"] == "consistent"


def test_what_cannot_be_captured_is_said_and_never_passes(project):
    script = SCRIPTS / "tiny_limits.py"
    done = project.ledger("record", "--deterministic", "--seed", 9, "--out", "a.json", "--", "python", script)
    total, settings = done.stdout.splitlines()
    assert settings == "True 9"
    failures = json.loads((project.root / "a.json").read_text())["capture_failures"]
    for reason, failure in zip(("embeddings", "packs", "decoding loop", "compiled function"), failures, strict=True):
        assert reason in failure
    [row] = project.readouts("a.json")
    assert (row["prompt_token_ids"], row["token_ids"]) == ([5, 6, 7], [8, 9])
    assert sum(row["logprobs"]) == pytest.approx(float(total), abs=1e-4)
    assert project.report("verify", "a.json", "a.json", code=3)["verdict"] == "inconclusive"


def test_what_else_decides_the_values_is_a_fact_and_an_unseen_head_is_a_gap(project):
    project.ledger("record", "--out", "a.json", "--", "python", SCRIPTS / "tiny_circumstances.py")
    run = json.loads((project.root / "a.json").read_text())
    facts = run["facts"]
    assert {path: value for path, value in facts.items() if "overrides" in path} == {
        "model.config_overrides.rms_norm_eps": 0.5
    }
    assert (facts["model.adapter.in_process"], facts["input.past_key_values"]) == (["default"], True)
    assert facts["input.images"].startswith("checksum")
    sampling = {path.rpartition(".")[2] for path in facts if path.startswith("settings.sampling.")}
    assert sampling == {"temperature", "n", "max_tokens", "exponential_decay_length_penalty", "max_time"}
    [generated] = [row for row in project.readouts("a.json") if row["id"].startswith("generate/")]
    assert generated["sampling"] == {"temperature": 0, "exponential_decay_length_penalty": [1, 1.5]}
    body, head = run["capture_failures"]
    assert "LlamaModel without its output layer" in body
    assert "LlamaForSequenceClassification" in head
