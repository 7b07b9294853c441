"""Each option and file format that the exact engine takes, on tiny random models, against transformers."""

import json
import sys
from pathlib import Path

import pytest

TINY = Path(__file__).parents[2] / "fixtures/tiny"
sys.path.insert(0, str(TINY))
import make

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
VARIANTS = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "dtype": "float32"}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}}),
    "yarn": ("qwen3", {"rope_scaling": YARN, "rope_theta": 300.0, "attention_bias": True}),
    "yarn-untruncated": ("qwen3", {"rope_scaling": {**YARN, "truncate": False, "attention_factor": 1.3}}),
    "no-window": ("mistral", {"sliding_window": None}),
    "later-windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "untied": ("qwen3_5", {"tie_word_embeddings": False, "linear_conv_kernel_dim": 2, "attention_bias": True}),
    "by-layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 20, "activation_function": "gelu"}),
    "unscaled": ("gpt2", {"scale_attn_weights": False}),
}


def scores(project, *model):
    project.ledger("score", "--model", *model, TINY / "input.jsonl")
    return [value for row in project.readouts("@") for value in row["logprobs"]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_option_means_what_it_does_in_transformers(project, variant):
    import reference

    base, options = VARIANTS[variant]
    make.write_model(project.root / "model", make.TINY[base] | options)
    assert scores(project, "model") == pytest.approx(reference.logprobs(project.root / "model"), abs=2e-4)


def test_an_adapters_scales_mean_what_they_do_in_peft(project):
    import reference

    options = {"use_rslora": True, "alpha_pattern": {"layers.1.mlp.up_proj": 1, "[qk]_proj": 0.5}}
    make.write_adapter(project.root / "adapter", make.TINY["qwen2"], rank=3, **options)
    expected = reference.logprobs(TINY / "qwen2", project.root / "adapter")
    assert scores(project, TINY / "qwen2", "--adapter", "adapter") == pytest.approx(expected, abs=2e-4)


def write_gguf(path, folder, kind):
    """Converts the model in `folder` as llama.cpp's converter does, with the tiny Llama's tokenizer."""
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    name, head = config["model_type"], config["head_dim"]
    writer = gguf.GGUFWriter(path, name)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    tokens = list(json.loads((TINY / "llama/tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in make.SPECIAL_TOKENS else 1 for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in make.MERGES])
    writer.add_eos_token_id(1)
    writer.add_chat_template(make.TEMPLATE)

    architecture = next(key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == name)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for tensor, values in load_file(folder / "model.safetensors").items():
        if name == "llama" and ("q_proj" in tensor or "k_proj" in tensor):
            values = values.reshape(-1, 2, head // 2, values.shape[-1]).swapaxes(1, 2).reshape(values.shape)
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(tensor, (".weight", ".bias")), gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_model(project, base, kind):
    # transformers does not read a head's length from the file.
    head = 128 if base == "qwen3" else 8
    sizes = {"hidden_size": 32, "intermediate_size": 64, "head_dim": head, "rope_theta": 1000.0, "dtype": "float32"}
    make.write_model(project.root / "model", make.TINY[base] | sizes | {"rope_parameters": None})
    write_gguf(project.root / "model.gguf", project.root / "model", kind)


@pytest.mark.parametrize(("base", "kind"), [("llama", "Q4_0"), ("llama", "BF16"), ("qwen2", "Q8_0"), ("qwen3", "F16")])
def test_a_gguf_file_means_what_it_does_in_transformers(project, base, kind):
    import reference

    gguf_model(project, base, kind)
    expected = reference.logprobs(project.root, gguf_file="model.gguf")
    assert scores(project, "model.gguf") == pytest.approx(expected, abs=2e-4)


def test_an_unquantised_gguf_file_gives_the_bits_and_text_of_its_source(project):
    gguf_model(project, "llama", "F32")
    make.write_tokenizer(project.root / "model")
    project.write("in.jsonl", json.dumps({"id": "a", "messages": [{"role": "user", "content": "the rain, über 12"}]}))
    for model in ["model", "model.gguf"]:
        project.ledger("generate", "--model", model, "in.jsonl", "--thinking", "off", "--max-tokens", "20")
    assert project.readouts("@") == project.readouts("@~1")
