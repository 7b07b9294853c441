"""Resumes an unchanged transformers script that samples, and that knows nothing of `ledger`."""

import pytest
from conftest import Project

SCRIPT = """
import json, os, signal
import torch, transformers

config = transformers.GPT2Config(vocab_size=500, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
with torch.random.fork_rng():
    torch.manual_seed(1)
    model = transformers.GPT2LMHeadModel(config).eval()
done = len(open("samples.jsonl").readlines()) if os.path.exists("samples.jsonl") else 0
for sample in range(done, 9):
    tokens = model.generate(torch.tensor([[5, 6, 7]]), do_sample=True, min_new_tokens=12, max_new_tokens=12)
    with open("samples.jsonl", "a") as out:
        print(json.dumps({"id": sample, "correct": bool(tokens[0, -1] < 250)}), file=out)
    if sample == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if sample == 5:
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_sampled_run_killed_twice_has_no_repeated_sample_and_passes_the_gate(project: Project) -> None:
    project.write("sample.py", SCRIPT)
    project.commit()
    project.git("checkout", "-qb", "work")
    project.ledger("record", "--", "python", "sample.py", code=137)
    project.ledger("record", "--resume", "sample", "--", "python", "sample.py", code=-9)
    project.ledger("record", "--resume", "sample", "--", "python", "sample.py")

    rows = project.readouts("sample")
    assert [row.get("sample", 0) for row in rows] == list(range(9))
    assert len({tuple(row["token_ids"]) for row in rows}) == 9
    project.commit()
    project.ledger("gate", "--base", "main", "--require-scores")
