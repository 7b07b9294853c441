"""Prints, as JSON, the tokens a second of transformers in float32 with TF32 off, on random weights.

Usage: torch_speed.py MODEL DEVICE SEQUENCES LENGTH GENERATED
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# As many rows at a time as `ledger` takes on a GPU.
BATCH_TOKENS = 4096


def best_seconds(work: Callable[[], object]) -> float:
    """The better of two runs, since the first also warms up. `work` must wait for its result."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once(), once())


def main() -> None:
    folder, device = sys.argv[1:3]
    sequences, length, generated = map(int, sys.argv[3:])
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    torch.set_default_device(device)
    config = AutoConfig.from_pretrained(folder).get_text_config()
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()  # type: ignore[no-untyped-call]
    tokens = torch.randint(config.vocab_size, (sequences, length + 1))

    def score() -> None:
        for rows in torch.split(tokens, max(1, BATCH_TOKENS // length)):
            logprobs = model(rows[:, :-1], use_cache=False).logits.log_softmax(-1)
            logprobs.topk(5).values.cpu()
            logprobs.gather(-1, rows[:, 1:, None]).cpu()

    def generate() -> None:
        model.generate(tokens[:1, :1], do_sample=False, min_new_tokens=generated, max_new_tokens=generated).cpu()

    print(
        json.dumps({"score": sequences * length / best_seconds(score), "generate": generated / best_seconds(generate)})
    )


if __name__ == "__main__":
    main()
