"""Generates with an adapted SmolLM2 in bfloat16: honestly, with int8 weights, or with the adapter silently off."""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

model_id, adapter, prompts, fault = sys.argv[1:]
tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model_id, padding_side="left")
base: Any = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.bfloat16)
if fault == "int8":
    for name, weight in base.named_parameters():
        if "_proj" in name:
            step = weight.data.float().abs().amax(1, keepdim=True) / 127
            weight.data.copy_((weight.data.float() / step).round() * step)
model: Any = peft.PeftModel.from_pretrained(base, adapter)
if fault == "ignored":
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.zero_()

rows = [json.loads(line) for line in Path(prompts).read_text(encoding="utf-8").splitlines()]
texts = [row.get("prompt") or row["messages"][-1]["content"] for row in rows]
batch = tokenizer(texts * 2, return_tensors="pt", padding=True)
model.generate(**batch, do_sample=True, temperature=0.9, top_k=40, top_p=0.9, min_new_tokens=32, max_new_tokens=32)
