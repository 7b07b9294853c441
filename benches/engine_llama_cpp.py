#!/usr/bin/env python3
"""The exact engine's speed beside llama.cpp, on each GGUF file that engine_gguf.py wrote into a folder.

Needs gguf, a C compiler, and llama-cpp-python installed with CMAKE_ARGS=-DGGML_NATIVE=ON. Both score 8 sequences of 256
tokens, and decode 256 tokens of one, on all cores. They take turns, and each figure is the best of three, with loading
left out. The engine also normalises each row and finds its top 5; llama.cpp only computes the logits.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import llama_cpp
from engine import limits

SEQUENCES, LENGTH = 8, 256
TOKENS = random.Random(0).sample(range(100, 40_000), LENGTH + 1)


def peer_seconds(model: Path, threads: int) -> list[float]:
    """The time to score, and to decode."""
    peer = llama_cpp.Llama(str(model), n_ctx=512, n_threads=threads, n_threads_batch=threads, verbose=False)

    def feed(position: int, tokens: list[int]) -> None:
        # The public calls also copy the logits into Python.
        if position == 0:
            peer._ctx.kv_cache_clear()
        peer._batch.set_batch(tokens, position, logits_all=True)
        peer._ctx.decode(peer._batch)

    feed(0, TOKENS[:LENGTH])
    start = time.perf_counter()
    for _ in range(SEQUENCES):
        feed(0, TOKENS[:LENGTH])
    scored = time.perf_counter()
    for position in range(LENGTH):
        feed(position, [TOKENS[position]])
    return [scored - start, time.perf_counter() - scored]


def engine_seconds(ledger: Path, model: Path, threads: int, folder: Path) -> list[float]:
    def seconds(rows: list[dict[str, list[int]]], *arguments: str) -> float:
        (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        options = ["--model", str(model), "--device", "cpu", "--threads", str(threads), "--out", "run.json"]
        subprocess.run([str(ledger), *arguments, "in.jsonl", *options], cwd=folder, check=True, capture_output=True)
        return float(json.loads((folder / "run.json").read_text())["facts"]["measurement.seconds"])

    greedy = ["generate", "--temperature", "0", "--ignore-eos", "--max-tokens", str(LENGTH)]
    return [seconds([{"token_ids": TOKENS}] * SEQUENCES, "score"), seconds([{"prompt_token_ids": TOKENS[:1]}], *greedy)]


def used_by_a_token(model: Path) -> tuple[float, float]:
    """The weights that one token is multiplied by, and their bytes."""
    reader = gguf.GGUFReader(model)
    sizes = {name.partition(".")[2]: field for name, field in reader.fields.items()}
    is_tied = all(tensor.name != "output.weight" for tensor in reader.tensors)
    weights = size = 0.0
    for tensor in reader.tensors:
        used = 1.0 if is_tied or tensor.name != "token_embd.weight" else 0.0
        if "_exps" in tensor.name:
            used = sizes["expert_used_count"].contents() / sizes["expert_count"].contents()
        weights, size = weights + used * tensor.n_elements, size + used * tensor.n_bytes
    return weights, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ledger, threads = arguments.ledger.resolve(), len(os.sched_getaffinity(0))
    models = sorted(arguments.folder.resolve().glob("*.gguf")) or sys.exit(f"{arguments.folder} has no GGUF file")

    with tempfile.TemporaryDirectory() as scratch:
        peak, bandwidth = limits(Path(scratch))
        print(f"{threads} cores: {peak / 1e9:.0f} GFLOP/s of FMA, {bandwidth / 1e9:.0f} GB/s of reads")
        print("| File | Tokens a second | ledger | llama.cpp | Ratio | Of the FMA limit | Of the read limit |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        for model in models:
            rounds = [
                engine_seconds(ledger, model, threads, Path(scratch)) + peer_seconds(model, threads)
                for _ in range(arguments.rounds)
            ]
            best, (weights, size) = [min(times) for times in zip(*rounds)], used_by_a_token(model)
            for index, (work, tokens) in enumerate([("scoring", SEQUENCES * LENGTH), ("decoding", LENGTH)]):
                ours, theirs = tokens / best[index], tokens / best[index + 2]
                reads = f"{ours * size / bandwidth:.0%}" if work == "decoding" else ""
                figures = f"{ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {2 * ours * weights / peak:.0%} | {reads}"
                print(f"| {model.stem} | {work} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
