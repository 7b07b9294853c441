#!/usr/bin/env python3
"""The exact engine's peak memory: against the size of a Qwen3.5-4B, and against the length of the context.

The weights are random. The first part needs 9 GB of disk under $TMPDIR, and 10 GB of memory. With --model,
that checkpoint is measured instead: with no cap, and under a cap of a third of its size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MAKE = Path(__file__).resolve().parents[1] / "fixtures/tiny/make.py"
# With this vocabulary, the logits of 32,768 tokens would take 6.4 GB.
SMALL = {
    "model_type": "llama",
    "vocab_size": 49_152,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}


def peak_bytes(ledger: Path, folder: Path, tokens: int, *options: str) -> int:
    """Scores one sequence on the model in `folder`."""
    (folder / "in.jsonl").write_text(json.dumps({"token_ids": [n * 7919 % 40_000 for n in range(tokens)]}))
    command: list[str | Path] = [ledger, "score", "--model", "model", "in.jsonl", "--device", "cpu", *options]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status or "failure" in (folder / "log").read_text():
        sys.exit((folder / "log").read_text())
    return usage.ru_maxrss * 1024


def compare_with_cap(ledger: Path, folder: Path, model: Path) -> None:
    files = [model] if model.is_file() else list(model.glob("*.safetensors"))
    size = sum(file.stat().st_size for file in files)
    (folder / "model").symlink_to(model)
    peak = peak_bytes(ledger, folder, 1024)
    digest = (folder / "log").read_text().split("the digest ")[1][:64]
    print(f"{model.name}, 1,024 tokens: {peak / 1e6:.0f} MB, {peak / size:.2f} times its {size / 1e6:.0f} MB file")
    peak = peak_bytes(ledger, folder, 1024, "--max-memory", str(size // 3))
    if digest not in (folder / "log").read_text():
        sys.exit("the digest differs under the cap")
    print(
        f"under a cap of {size / 3e6:.0f} MB: the same digest in {peak / 1e6:.0f} MB, {3 * peak / size:.2f} of the cap"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--only", choices=["size", "context"])
    parser.add_argument("--model", type=Path, help="a folder or GGUF file")
    arguments = parser.parse_args()
    ledger = arguments.ledger.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.model:
            compare_with_cap(ledger, folder, arguments.model.resolve())
            return
        if arguments.only != "context":
            subprocess.run([sys.executable, MAKE, "--preset", "qwen3.5-4b", "--out", folder / "model"], check=True)
            size, peak = (folder / "model/model.safetensors").stat().st_size, peak_bytes(ledger, folder, 400)
            print(f"Qwen3.5-4B, 400 tokens: {peak / 1e9:.2f} GB, {peak / size:.2f} times its {size / 1e9:.2f} GB file")
        if arguments.only != "size":
            (folder / "small.json").write_text(json.dumps(SMALL))
            subprocess.run([sys.executable, MAKE, "--config", "small.json", "--out", "model"], cwd=folder, check=True)
            for tokens in [4096, 8192, 16_384, 32_768]:
                print(f"a small Llama, {tokens} tokens: {peak_bytes(ledger, folder, tokens) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
