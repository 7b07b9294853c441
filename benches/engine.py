#!/usr/bin/env python3
"""The exact engine's speed on SmolLM2-135M, beside transformers in float32 and this CPU's limits.

Both score 8 sequences of 256 tokens with the top 5, and decode 64 tokens greedily after 8. Each figure is the best of
three, with loading left out.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HIDDEN, WEIGHTS = 30, 576, 134_479_872
SEQUENCES, LENGTH, PROMPT, DECODED = 8, 256, 8, 64
ROUNDS = 3


def best_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def torch_rates(rows: list[list[int]]) -> tuple[float, float]:
    import torch
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.tensor(rows)

    def score() -> None:
        for pair in torch.split(ids, 2):
            table = model(pair[:, :-1], use_cache=False).logits.log_softmax(-1)
            table.take_along_dim(pair[:, 1:, None], -1)
            table.topk(5)

    def decode() -> None:
        model.generate(ids[:1, :PROMPT], do_sample=False, min_new_tokens=DECODED, max_new_tokens=DECODED)

    with torch.inference_mode():
        return SEQUENCES * LENGTH / best_time(score), DECODED / best_time(decode)


def script_rates(script: Path) -> tuple[float, float]:
    rates = json.loads(subprocess.check_output([sys.executable, script]))
    return rates["score_tokens_per_s"], rates["decode_tokens_per_s"]


def engine_seconds(ledger: Path, folder: Path, rows: list[dict[str, list[int]]], *arguments: str) -> float:
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command: list[str | Path] = [
        ledger,
        *arguments,
        "in.jsonl",
        "--model",
        MODEL,
        "--device",
        "cpu",
        "--out",
        "run.json",
    ]
    times = []
    for _ in range(ROUNDS):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        run = json.loads((folder / "run.json").read_text())
        times.append(float(run.get("run", run)["facts"]["measurement.seconds"]))
    return min(times)


def limits(folder: Path) -> tuple[float, float]:
    """Floating-point operations and bytes read, each second, on all cores."""
    source = Path(__file__).with_name("engine_limits.c")
    subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", folder / "limits"], check=True)
    flops, bandwidth = subprocess.check_output([folder / "limits"]).split()
    return float(flops), float(bandwidth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--peer", type=Path, help="a script that times the same work, and prints its rates as JSON")
    arguments = parser.parse_args()
    ledger = arguments.ledger.resolve()
    generator = random.Random(0)
    rows = [[generator.randrange(100, 40_000) for _ in range(LENGTH + 1)] for _ in range(SEQUENCES)]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A virtual machine's share of its cores varies, so the limits are the best seen between the other timings.
        seen = [limits(folder)]
        score = SEQUENCES * LENGTH / engine_seconds(ledger, folder, [{"token_ids": row} for row in rows], "score")
        seen.append(limits(folder))
        greedy = ["generate", "--temperature", "0", "--ignore-eos", "--max-tokens", str(DECODED)]
        prompts = [{"prompt_token_ids": row[:PROMPT]} for row in rows]
        decode = DECODED / engine_seconds(ledger, folder, prompts[:1], *greedy)
        batched = SEQUENCES * DECODED / engine_seconds(ledger, folder, prompts, *greedy)
        seen.append(limits(folder))
        peer_score, peer_decode = script_rates(arguments.peer) if arguments.peer else torch_rates(rows)
        seen.append(limits(folder))
    peak, bandwidth = map(max, zip(*seen))

    flops = score * (2 * WEIGHTS + 2 * LAYERS * HIDDEN * LENGTH)
    traffic = decode * 2 * WEIGHTS
    print(f"{len(os.sched_getaffinity(0))} cores: {peak / 1e9:.0f} GFLOP/s of FMA, {bandwidth / 1e9:.0f} GB/s of reads")
    print("| Tokens a second | ledger | transformers | Ratio | Share of the limit |")
    print("| --- | --- | --- | --- | --- |")
    print(f"| Scoring | {score:.0f} | {peer_score:.0f} | {score / peer_score:.2f} | {flops / peak:.0%} of FMA |")
    print(
        f"| Decoding | {decode:.0f} | {peer_decode:.0f} | {decode / peer_decode:.2f} | {traffic / bandwidth:.0%} of reads |"
    )
    print(f"| Decoding {SEQUENCES} at once | {batched:.0f} | | | |")


if __name__ == "__main__":
    main()
