"""Records a script that uses the real llama-cpp-python, which $LLAMA_PYTHON must have."""

import json
import os
from pathlib import Path

import pytest
from test_servers import write_f16_gguf

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parent / "scripts/offline_llama.py"


def test_its_tokens_and_logprobs_are_captured_and_the_script_sees_no_change(project, smollm2, tmp_path):
    write_f16_gguf(smollm2, tmp_path / "smol.gguf")
    command = [os.environ["LLAMA_PYTHON"], SCRIPT, tmp_path / "smol.gguf"]
    printed = project.ledger("record", "--out", "a.json", "--", *command).stdout
    assert project.run(*command).stdout == printed

    own, rows = json.loads(printed), project.readouts("a.json")
    assert [row["id"].partition("/")[0] for row in rows] == ["score", *["generate"] * 3, "score", "next"]
    assert [row["text"] for row in rows[1:4]] == own["texts"]
    captured = rows[0]["logprobs"] + rows[1]["logprobs"]
    assert captured[:7] == pytest.approx(own["logprobs"], abs=1e-4)
    assert rows[5]["logprobs"] == pytest.approx([own["next"]], abs=1e-4)
    assert (rows[2]["sampling"]["seed"], rows[2]["sampling"]["temperature"]) == ("3", 0.2)

    facts = json.loads((project.root / "a.json").read_text())["facts"]
    assert (facts["engine.name"], facts["settings.engine.n_ctx"]) == ("llama-cpp-python", 128)
    assert "model.files.smol.gguf" in facts
    project.ledger("record", "--out", "b.json", "--", *command)
    project.ledger("verify", "a.json", "b.json", "--strict", "--exact")
