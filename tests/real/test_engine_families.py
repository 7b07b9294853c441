"""Each family's options, adapters and layouts on disk, against transformers in float64; and real weights."""

import importlib.util
import json
import random
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONFIGS = {path.parent.name: json.loads(path.read_text()) for path in ROOT.glob("fixtures/models/*/config.json")}
FAMILIES = sorted(name for name, config in CONFIGS.items() if config["model_type"] == name)
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.3], "long_factor": [2.0, 9.0]}


@pytest.fixture
def make():
    """The script that writes the fixtures."""
    import torch

    # fixtures/tiny has a script of the same name, which other tests import.
    sys.path.insert(0, str(ROOT / "fixtures/models"))
    spec = importlib.util.spec_from_file_location("make_models", ROOT / "fixtures/models/make.py")
    make = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(make)

    torch.manual_seed(1)
    with torch.no_grad():
        yield make
    sys.path.pop(0)


def assert_agrees(project, make, model, *options):
    project.ledger("score", "--model", "model", *options, make.INPUT)
    rows = {row["id"]: row["logprobs"] for row in project.readouts("@")}
    ours = [value for name in ["short", "medium", "other", "long"] for value in rows[name]]
    assert ours == pytest.approx(make.logprobs(model), abs=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_an_adapter(project, make, family):
    model = make.write_family(family, project.root / "model", tie_word_embeddings=False)
    assert_agrees(project, make, make.write_adapter(model, project.root / "adapter"), "--adapter", "adapter")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_moe", {"target_modules": "all-linear"}),
        ("mixtral", {"target_modules": ["w1", "w2", "w3", "gate"]}),
        ("gpt_oss", {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"], "use_rslora": True}),
        ("deepseek_v3", {"target_parameters": ["experts.down_proj"], "alpha_pattern": {"down_proj": 3}}),
    ],
)
def test_an_adapter_reaches_stacked_experts(project, make, family, options):
    from safetensors.torch import load_file

    model = make.write_family(family, project.root / "model")
    adapted = make.write_adapter(model, project.root / "adapter", **options)
    assert any(".experts.lora_A" in name for name in load_file(project.root / "adapter/adapter_model.safetensors"))
    assert_agrees(project, make, adapted, "--adapter", "adapter")


@pytest.mark.parametrize("seed", range(6))
def test_deepseek_v3_with_random_options(project, make, seed):
    draw = random.Random(seed)
    groups = draw.randint(2, 4)
    options = {
        "hidden_size": draw.choice([24, 272]),
        "num_hidden_layers": 3,
        "first_k_dense_replace": draw.randint(0, 2),
        "n_group": groups,
        "topk_group": draw.randint(1, groups),
        "n_routed_experts": groups * draw.randint(2, 4),
        "n_shared_experts": draw.randint(1, 2),
        "norm_topk_prob": seed % 2 == 0,
        "q_lora_rank": [None, 20][seed % 2],
        "rope_interleave": seed % 3 != 0,
        "attention_bias": seed > 3,
        "qk_nope_head_dim": draw.choice([4, 32]),
        "v_head_dim": draw.choice([6, 48]),
    }
    if seed < 2:
        options["rope_parameters"] = {"rope_type": "default", "rope_theta": 500.0}
    assert_agrees(project, make, make.write_family("deepseek_v3", project.root / "model", **options))


@pytest.mark.parametrize(
    ("family", "options", "removed"),
    [
        ("gpt_neox", {"use_parallel_residual": False, "rotary_pct": 0.75, "rotary_emb_base": 300}, ["rope_parameters"]),
        ("gemma2", {}, ["layer_types", "attn_logit_softcapping", "final_logit_softcapping", "tie_word_embeddings"]),
        ("gemma2", {"attn_logit_softcapping": None, "hidden_act": "gelu"}, []),
        (
            "gemma3_text",
            {
                "sliding_window_pattern": 2,
                "rope_theta": 5e4,
                "rope_local_base_freq": 90.0,
                "rope_scaling": {"rope_type": "linear", "factor": 3.0},
                "final_logit_softcapping": 4.0,
            },
            ["layer_types", "rope_parameters", "_sliding_window_pattern"],
        ),
        ("gpt_oss", {"swiglu_limit": 0.8}, ["layer_types", "rope_parameters", "attention_bias"]),
        ("mixtral", {"sliding_window": 5}, ["rope_parameters"]),
        ("olmo2", {"rope_scaling": {}, "rope_parameters": {"rope_type": "default", "rope_theta": 70.0}}, []),
        ("qwen3_moe", {"norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 6}, []),
        (
            "phi3",
            {"rope_scaling": LONGROPE, "partial_rotary_factor": 1.0, "original_max_position_embeddings": 300},
            ["rope_parameters"],
        ),
    ],
)
def test_published_spellings_and_defaults(project, make, family, options, removed):
    folder = project.root / "model"
    make.write_family(family, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: config[key] for key in config.keys() - removed} | options))
    assert_agrees(project, make, make.load(folder))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "qwen3_5_moe_text"])
@pytest.mark.parametrize("stacked", [False, True])
def test_experts_are_read_apart_or_stacked(project, make, family, stacked):
    model = make.random_model(family, make.FAMILIES[family])
    make.save(model, project.root / "model", save_original_format=not stacked)
    assert_agrees(project, make, model)


def test_a_multimodal_gemma_gives_its_text_model(project, make):
    import transformers

    text = make.random_model("gemma3_text", make.FAMILIES["gemma3_text"])
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision)
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    make.save(whole, project.root / "model")
    assert_agrees(project, make, text)


@pytest.mark.parametrize(
    ("model", "legacy"), [("tiny/llama", False), ("tiny/llama", True), ("tiny/mistral", False), ("models/phi3", False)]
)
def test_an_old_llama_tokenizer_splits_as_in_transformers(project, model, legacy):
    from transformers import AutoTokenizer

    folder = shutil.copytree(ROOT / "fixtures" / model, project.root / "model")
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "<", ">"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    spaces = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    file = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": tokens[index], **flags} for index in range(3)],
        "normalizer": {"type": "Sequence", "normalizers": spaces},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": [["▁", "a"]]},
    }
    listed = {str(index): {"content": token, **flags} for index, token in [*enumerate(tokens[:3]), (9, "<b>")]}
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "added_tokens_decoder": listed}
    (folder / "tokenizer.json").write_text(json.dumps(file))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))

    texts = ["<s>a b</s>a", "a<b>a", " a  b"]
    project.write("in.jsonl", "".join(json.dumps({"prompt": text, "token_ids": [0]}) + "\n" for text in texts))
    project.ledger("score", "--model", "model", "in.jsonl")
    expected = AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False).input_ids
    assert 9 in expected[1]
    assert [row["prompt_token_ids"] for row in project.readouts("@")] == expected


@pytest.mark.parametrize("model", ["EleutherAI/pythia-70m", "distilbert/distilgpt2"])
def test_a_recorded_run_on_real_weights_replays_as_consistent(project, model):
    script = """
import sys, torch, transformers
name = sys.argv[1]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
for text in ["The capital of France is", "def fibonacci(n):", "In 1905, Einstein", "Once upon a time"]:
    model.generate(**tokenizer(text, return_tensors="pt"), do_sample=False, max_new_tokens=32)
"""
    project.write("eval.py", script)
    project.ledger("record", "--name", "real", "--", "python", "eval.py", model)
    report = project.report("replay", "real")
    assert (report["verdict"], report["numbers"]["compared"]) == ("consistent", 128)
