"""Times the kernels and a whole model on a GPU, beside PyTorch in float32."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import TINY, Failure, Ledger

TARGET = 0.7


@dataclass(frozen=True)
class Load:
    """The sequences that are scored, their length, and the tokens that one sequence generates."""

    sequences: int
    length: int
    generated: int


def make_large_model(folder: Path) -> Path:
    """A random checkpoint of Qwen3.5-4B's dimensions, about 9 GB."""
    subprocess.run([sys.executable, TINY / "make.py", "--preset", "qwen3.5-4b", "--out", folder], check=True)
    return folder


def measure(ledger: Ledger, model: Path, load: Load, torch_device: str) -> list[str]:
    """The lines of the report."""

    def score(sequences: int) -> list[str]:
        tokens = ledger.sequences(model, [(1, load.length)] * sequences)
        return ["score", "--model", str(model), tokens, "--device", "cuda"]

    limits = ["--max-tokens", str(load.generated), "--ignore-eos"]
    generate = ["generate", "--model", str(model), ledger.sequences(model, [(1, 0)]), *limits, "--device", "cuda"]

    times = ledger.folder() / "times"
    ledger.given(LEDGER_CUDA_TIMES=str(times)).run(score(max(1, load.sequences // 8)))
    kernels = [
        (float(total), name, int(count)) for name, count, total in map(str.split, times.read_text().splitlines())
    ]
    report = ["kernel           launches   total ms   ms each"]
    report += [f"{name:16} {n:8} {1e3 * s:10.1f} {1e3 * s / n:9.3f}" for s, name, n in sorted(kernels, reverse=True)]

    # A run's own rate leaves out the loading of the model.
    work = {"score": score(load.sequences), "generate": generate}
    ours = {verb: ledger.run(arguments).tokens_per_second for verb, arguments in work.items()}
    theirs = torch_rates(model, load, torch_device)
    for verb, rate in ours.items():
        beside = f"PyTorch float32 {theirs[verb]:.0f}, ratio {rate / theirs[verb]:.2f}" if theirs else "no PyTorch here"
        report.append(f"{verb}: {rate:.0f} tokens/s; {beside}")
    return [*report, f"The target for scoring is a ratio of {TARGET}."]


def torch_rates(model: Path, load: Load, device: str) -> dict[str, float] | None:
    """PyTorch's tokens a second, from a process of its own, if it and transformers are installed."""
    if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
        return None
    script = Path(__file__).with_name("torch_speed.py")
    sizes = [str(size) for size in [load.sequences // 4, load.length, load.generated // 2]]
    done = subprocess.run([sys.executable, script, model, device, *sizes], check=False, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"PyTorch could not be timed:\n{done.stderr}")
    rates: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return rates
