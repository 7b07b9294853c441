"""`replay` audits a run that transformers sampled in bfloat16, and that kept no logprobs."""

import json
import sys
from pathlib import Path
from typing import Any

import pytest
from conftest import MODEL, Project

pytestmark = pytest.mark.slow

Rows = list[dict[str, Any]]


@pytest.fixture(scope="module")
def sampled(shared_project: Project) -> Rows:
    script = Path(__file__).parent / "scripts/sampled.py"
    lines = shared_project.run(sys.executable, script, MODEL, 32, 112).stdout.splitlines()
    return [json.loads(line) for line in lines]


def replay(project: Project, rows: Rows, claim: dict[str, float], code: int) -> Any:
    """Replays the rows under other recorded settings, and checks that `verify` says the same of the saved pair."""
    claimed = [{**row, "sampling": {**row["sampling"], **claim}} for row in rows]
    project.write("a.jsonl", "".join(json.dumps(row) + "\n" for row in claimed))
    report = project.report("replay", "a.jsonl", "--model", MODEL, "--out", "b.json", code=code)
    assert project.report("verify", "a.jsonl", "b.json", code=code)["reason"] == report["reason"]
    return report


def test_an_honest_run_passes(shared_project: Project, sampled: Rows) -> None:
    assert sum(len(row["token_ids"]) for row in sampled) > 3000
    assert replay(shared_project, sampled, {}, 0)["verdict"] == "consistent"


@pytest.mark.parametrize(
    ("claim", "truth"),
    [
        ({"presence_penalty": 0}, "presence penalty 1.5"),
        ({"temperature": 1.2}, "temperature 1"),
        ({"top_k": 200, "top_p": 1}, "top-k 20 and top-p 0.95"),
    ],
)
def test_a_wrong_record_fails_and_the_true_settings_are_named(
    shared_project: Project, sampled: Rows, claim: dict[str, float], truth: str
) -> None:
    cause = replay(shared_project, sampled, claim, 1)["causes"][0]
    assert cause["id"] == "sampling" and f"fit better with {truth}:" in cause["evidence"], cause
