"""Records an unchanged script on real vLLM, with the Python in $VLLM_PYTHON, and replays it on the exact engine."""

import json
import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ON_A_CPU = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


@pytest.fixture(scope="module")
def recorded(shared_project, smollm2):
    shutil.copy(Path(__file__).parent / "scripts/offline_vllm.py", shared_project.root)
    shared_project.commit()
    python = os.path.abspath(os.environ["VLLM_PYTHON"])
    shared_project.ledger("record", "--logprobs", 5, "--out", "a.json", "--", python, "offline_vllm.py", env=ON_A_CPU)
    return shared_project


def test_every_output_is_captured_and_the_script_sees_only_the_logprobs_that_it_asked_for(recorded):
    own = json.loads((recorded.root / "outputs.json").read_text())
    generated = [row for row in recorded.readouts("a.json") if row["origin"] == "generated"]
    rows, beams = generated[: len(own["rows"])], generated[len(own["rows"]) :]
    assert [(row["prompt_token_ids"], row["token_ids"]) for row in rows] == [
        (row["prompt"], row["tokens"]) for row in own["rows"]
    ]
    assert [row["prompt_token_ids"] + row["token_ids"] for row in beams] == own["beams"]
    assert all(len(row["logprobs"]) == len(row["token_ids"]) for row in generated)
    assert [row["sum"] for row in own["rows"]] == [None] * 4 + [pytest.approx(sum(rows[-1]["logprobs"]))]
    recorded.ledger("gate", "--require-scores", "a.json")


def test_arguments_are_recorded_as_given_and_as_resolved(recorded, smollm2):
    facts = json.loads((recorded.root / "a.json").read_text())["facts"]
    assert (facts["engine.name"], facts["model.revision"]) == ("vllm", smollm2.name)
    assert (facts["settings.engine.max_model_len"], facts["settings.dtype"]) == (512, "float32")
    assert facts["settings.resolved.model.logprobs_mode"] == "raw_logprobs"
    assert facts["settings.resolved.cache.num_gpu_blocks"] > 0
    assert facts["settings.attention"]


def test_the_exact_engine_finds_it_consistent(recorded):
    report = recorded.report("replay", "a.json")
    print(report["numbers"])
    assert report["verdict"] == "consistent"
    assert report["numbers"]["compared"] == sum(len(row["token_ids"]) for row in recorded.readouts("a.json"))
