"""Equal digests at the widths of a real model, over thousands of tokens, with plain and with quantised weights."""

from __future__ import annotations

import json
import math
import random
import runpy
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from digests import compare
from harness import TINY, Ledger

MAKE = runpy.run_path(str(TINY / "make.py"))
MXFP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}
SAMPLERS = [
    ["--top-p", "0.95"],
    ["--top-k", "20", "--presence-penalty", "1.5", "--repetition-penalty", "1.1"],
]


@dataclass(frozen=True)
class Scale:
    """A model's options, and the length of its longest sequence."""

    config: dict[str, Any]
    tokens: int


# One period of Qwen3.5-4B's layers, with its whole vocabulary. The two checkpoints take 4 GB.
PERIOD = {"num_hidden_layers": 4, "layer_types": ["linear_attention"] * 3 + ["full_attention"]}
REAL = Scale(MAKE["PRESETS"]["qwen3.5-4b"] | PERIOD, 4500)
SMALL = Scale(MAKE["PRESETS"]["qwen3_5"] | {"hidden_size": 32, "intermediate_size": 64}, 40)


def quantise_mlps(folder: Path, config: dict[str, Any]) -> None:
    """Writes a checkpoint whose MLPs are random MXFP4, as Quark stores it."""
    draw, tensors = random.Random(0), {}
    for name, shape in MAKE["model_shapes"](config).items():
        if ".mlp." in name:
            exponent = 125 - round(math.log2(shape[1]) / 2)
            tensors[name] = "U8", [shape[0], shape[1] // 2], draw.randbytes(math.prod(shape) // 2)
            scales = bytes(draw.choices([exponent, exponent + 1], k=math.prod(shape) // 32))
            tensors[f"{name}_scale"] = "U8", [shape[0], shape[1] // 32], scales
        else:
            tensors[name] = "BF16", list(shape), b"".join(MAKE["tensor_bytes"](name, shape, "BF16"))
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines([struct.pack("<Q", len(text)), text, *(data for _, _, data in tensors.values())])
    quantisation = {"quant_method": "quark", "global_quant_config": {"weight": MXFP4}}
    MAKE["write_json"](folder / "config.json", config | {"quantization_config": quantisation})


def check(ledger: Ledger, scale: Scale) -> None:
    plain, quantised = ledger.folder(), ledger.folder()
    MAKE["write_model"](plain, scale.config)
    quantise_mlps(quantised, scale.config)
    print(f"Equal digests at a hidden size of {scale.config['hidden_size']}, over up to {scale.tokens} tokens:")
    for name, model in [("bfloat16", plain), ("MXFP4", quantised)]:
        scored = ledger.sequences(model, [(scale.tokens - 20, 20), (1, scale.tokens // 8), (3, 2)])
        print(f"  {name:8} score    {compare(ledger, ['score', '--model', str(model), scored], [1, 3])}")
        prompts = ledger.sequences(model, [(scale.tokens // 2, 0), (2, 0), (9, 0)])
        generate = [
            "generate",
            "--model",
            str(model),
            prompts,
            "--ignore-eos",
            f"--max-tokens={2 + scale.tokens // 100}",
        ]
        for sampler in SAMPLERS:
            print(f"  {name:8} generate {compare(ledger, [*generate, *sampler], [3])}")
