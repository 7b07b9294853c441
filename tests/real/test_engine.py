"""The exact engine on a real model, against transformers."""

import json
from pathlib import Path

import pytest
from conftest import MODEL

ROOT = Path(__file__).parents[2]
TEXTS = [
    "Plain English, with it's and 1,234.50 in it.",
    "  leading spaces\n\n\ttabs\r\nand a trailing one ",
    "def f(x):\n    return x  # 2 spaces\n",
    "steps:\n\n1. a  2, [\n    34]",
    "Größe, naïve café; cafe\u0301",
    "Привет, мир! Γειά σου.",
    "你好，世界。こんにちは、안녕하세요",
    "مرحبا بالعالم שלום",
    "नमस्ते दुनिया สวัสดี",
    "👩‍🔬 🇳🇿 <|im_end|> <b>&amp;",
]


def test_token_ids_equal_those_of_transformers(project, smollm2):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    chats.append(
        [{"role": role, "content": text} for role, text in zip(["system", "user", "assistant", "user"], TEXTS)]
    )
    rows = [{"prompt": text} for text in TEXTS] + [{"messages": chat} for chat in chats]
    project.write("in.jsonl", "".join(json.dumps({**row, "token_ids": [0]}) + "\n" for row in rows))
    project.ledger("score", "--model", MODEL, "in.jsonl")
    expected = [tokenizer(text).input_ids for text in TEXTS]
    expected += [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats]
    assert [row["prompt_token_ids"] for row in project.readouts("@")] == expected


@pytest.fixture(scope="module")
def adapted(shared_project, smollm2):
    """Records the script with a fault, and returns the run's name."""
    import torch
    from safetensors.torch import save_file

    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.o_proj.{name}.weight": torch.randn(shape, generator=generator)
        for layer in range(30)
        for name, shape in [("lora_A", (4, 576)), ("lora_B", (576, 4))]
    }
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 0.02, "target_modules": ["o_proj"]}
    shared_project.write("adapter/adapter_config.json", json.dumps(config))
    save_file(tensors, shared_project.root / "adapter/adapter_model.safetensors")
    shared_project.write("adapted.py", (ROOT / "tests/real/scripts/adapted.py").read_text())

    def record(fault):
        command = ["python", "adapted.py", MODEL, "adapter", ROOT / "fixtures/prompts.jsonl", fault]
        shared_project.ledger("record", "--name", fault, "--", *command)
        return fault

    return record


def test_replay_passes_an_honest_bfloat16_run_but_not_without_its_adapter(shared_project, adapted):
    report = shared_project.report("replay", adapted("none"))
    assert report["verdict"] == "consistent"
    assert "on these tokens" in report["limit"]["why"]
    assert any("allow all 384 chosen tokens" in finding["message"] for finding in report["findings"])
    assert shared_project.report("replay", "none", "--no-adapter", code=1)["verdict"] == "drift"


@pytest.mark.parametrize("fault", ["int8", "ignored"])
def test_replay_fails_a_run_that_did_not_compute_what_it_recorded(shared_project, adapted, fault):
    assert shared_project.report("replay", adapted(fault), code=1)["verdict"] == "drift"
