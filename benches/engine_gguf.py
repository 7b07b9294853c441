#!/usr/bin/env python3
"""Writes the files that engine_llama_cpp.py times: SmolLM2-135M in F16, Q8_0 and Q4_0, and a random mixture of experts.

Needs gguf, huggingface_hub and llama-cpp-python, and 1.1 GB of disk.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# About 950M weights, of which a token uses 190M.
MIXTURE = {
    "num_hidden_layers": 16,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}
EXPERTS, CHOSEN, HEAD = 32, 4, 64


def hub_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))


def start(path: Path, architecture: str, config: dict[str, Any]) -> gguf.GGUFWriter:
    """A file with these sizes and SmolLM2's tokenizer."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = hub_json("tokenizer.json")["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["merges"]])
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_smollm2(folder: Path) -> None:
    config, half = hub_json("config.json"), folder / "f16.gguf"
    writer, names = start(half, "llama", config), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    file = Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes()
    data = 8 + int.from_bytes(file[:8], "little")
    for name, entry in json.loads(file[8:data]).items():
        if name == "__metadata__":
            continue
        bfloat16 = np.frombuffer(file, "<u2", math.prod(entry["shape"]), data + entry["data_offsets"][0])
        values: Any = (bfloat16.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp interleaves the two halves of each head.
            values = values.reshape(-1, 2, HEAD // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(np.float16) if values.ndim == 2 else values
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), stored)
    finish(writer)
    for kind in ["q8_0", "q4_0"]:
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
        if llama_cpp.llama_model_quantize(bytes(half), bytes(folder / f"{kind}.gguf"), options):
            raise SystemExit(f"llama.cpp could not write {kind}")


def write_mixture(folder: Path) -> None:
    config, draw = hub_json("config.json") | MIXTURE, np.random.default_rng(0)
    writer = start(folder / "experts_q4_0.gguf", "qwen3moe", config)
    hidden, inner, keys = config["hidden_size"], config["intermediate_size"], config["num_key_value_heads"] * HEAD
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(CHOSEN)
    writer.add_expert_feed_forward_length(inner)

    def add_matrix(name: str, *shape: int, scale: float = 0.002) -> None:
        blocks = draw.integers(256, size=(math.prod(shape) // 32, 18), dtype=np.uint8)
        # Scales of both signs keep the weights' mean at zero, so that tokens go to different experts.
        blocks[:, :2] = draw.choice([-scale, scale], (len(blocks), 1)).astype(np.float16).view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(*shape[:-1], -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    def add_norm(name: str, size: int) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))

    add_matrix("token_embd", config["vocab_size"], hidden, scale=0.2)
    add_matrix("output", config["vocab_size"], hidden)
    add_norm("output_norm", hidden)
    for layer in range(config["num_hidden_layers"]):
        for name, outputs in [("q", hidden), ("k", keys), ("v", keys), ("output", hidden)]:
            add_matrix(f"blk.{layer}.attn_{name}", outputs, hidden)
        for name, shape in [("gate", (inner, hidden)), ("up", (inner, hidden)), ("down", (hidden, inner))]:
            add_matrix(f"blk.{layer}.ffn_{name}_exps", EXPERTS, *shape)
        for name, size in [("attn_norm", hidden), ("ffn_norm", hidden), ("attn_q_norm", HEAD), ("attn_k_norm", HEAD)]:
            add_norm(f"blk.{layer}.{name}", size)
        router = draw.normal(0, 0.03, (EXPERTS, hidden)).astype(np.float32)
        writer.add_tensor(f"blk.{layer}.ffn_gate_inp.weight", router)
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write_smollm2(folder)
    write_mixture(folder)


if __name__ == "__main__":
    main()
