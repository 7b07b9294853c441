"""Measures what `ledger record` costs, each time beside a peer in the same run.

    python benches/record.py target/release/ledger [wrapper] [evaluation] [hashing]

Run it with a Python that has in-toto, torch, transformers and lm-eval. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPTS = Path(__file__).resolve().parent.parent / "tests" / "real" / "scripts"
WEIGHTS_BYTES = 2**30


class Bench:
    """A small git project in which commands are timed."""

    def __init__(self, ledger: Path, folder: Path) -> None:
        self.record = [str(ledger), "record"]
        self.folder, self.project = folder, folder / "project"
        shutil.copytree(SCRIPTS, self.project, ignore=shutil.ignore_patterns("__pycache__"))
        # The models stay where they are; the digests that ledger caches start empty.
        models = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        self.variables = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": models}
        self.variables["HF_HUB_DISABLE_TELEMETRY"] = "1"
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
            self.time(["git", *arguments])

    def time(self, command: Sequence[str]) -> float:
        """Seconds on the clock."""
        start = time.perf_counter()
        ran = subprocess.run(command, cwd=self.project, env=self.variables, capture_output=True, check=False)
        if ran.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{ran.stderr.decode()}")
        return time.perf_counter() - start

    def side_by_side(self, rounds: int, *commands: Sequence[str]) -> list[list[float]]:
        """Runs the commands at once, each on one core, and rotates the cores. The first round warms up.

        A virtual machine's speed wanders by a tenth from one minute to the next, and this lets that fall on all alike.
        """
        cores = sorted(os.sched_getaffinity(0))[: len(commands)]
        costs = []
        with ThreadPoolExecutor(len(commands)) as pool:
            for _ in range(rounds + 1):
                cores.append(cores.pop(0))
                pins = (["env", "OMP_NUM_THREADS=1", "taskset", "--cpu-list", str(core)] for core in cores)
                costs.append(list(pool.map(self.time, ([*pin, *words] for pin, words in zip(pins, commands)))))
        return costs[1:]

    def medians(
        self, rounds: int, *commands: Sequence[str], between: Callable[[], object] = lambda: None
    ) -> list[float]:
        """Takes the commands in turn, so that a change in the machine's load falls on all. The first round warms up."""
        costs = []
        for _ in range(rounds + 1):
            between()
            costs.append([self.time(command) for command in commands])
        return [statistics.median(column) for column in zip(*costs[1:])]


def verdict(line: str, met: bool) -> bool:
    print(f"{line}: {'met' if met else 'MISSED'}", flush=True)
    return met


def wrapper(bench: Bench, rounds: int) -> bool:
    """Wrapping `python -c pass` adds at most a fifth of what in-toto-run adds."""
    key, python = str(bench.folder / "key.pem"), [sys.executable, "-c", "pass"]
    bench.time(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key])
    in_toto = [str(Path(sys.executable).with_name("in-toto-run")), "-n", "step", "--signing-key", key]
    in_toto += ["-m", ".", "-p", ".", "--exclude", "runs", ".git", "*.link", "--", *python]
    plain, ours, theirs = bench.medians(rounds * 10, python, [*bench.record, "--", *python], in_toto)
    added, peer = ours - plain, theirs - plain
    print(f"python -c pass: {plain * 1e3:.1f} ms; ledger adds {added * 1e3:.1f} ms, in-toto-run {peer * 1e3:.1f} ms")
    return verdict(f"  {added / peer:.3f} of in-toto-run's, against at most 0.2", added <= peer / 5)


def evaluation(bench: Bench, rounds: int) -> bool:
    """Recording a real evaluation, with capture on, adds at most 5%."""
    with (bench.project / "tasks" / "quiz.jsonl").open("w") as quiz:
        for apples in range(48):
            question = f"A crate holds {apples} apples and {apples * 7 % 23} pears. How many apples does it hold?"
            choices = [f"It holds {count} apples." for count in (apples, apples + 1, apples * 7)]
            print(json.dumps({"question": question, "choices": choices, "answer": 0}), file=quiz)
    harness = [sys.executable, "-m", "lm_eval", "--model_args", f"pretrained={MODEL},dtype=float32", "--device", "cpu"]
    harness += ["--include_path", "tasks", "--tasks", "choice", "--batch_size", "8"]
    met = True
    for name, command in (("transformers", [sys.executable, "evaluate.py", "--batch-size", "8"]), ("lm_eval", harness)):
        pairs = bench.side_by_side(rounds, command, [*bench.record, "--", *command])
        added = sorted(ours / plain - 1 for plain, ours in pairs)
        print(f"{name}, 48 questions on one core: {statistics.median(plain for plain, _ in pairs):.1f} s plain")
        middle = statistics.median(added)
        met &= verdict(f"  {middle:+.1%} ({added[0]:+.1%} to {added[-1]:+.1%}), against at most 5%", middle <= 0.05)
    return met


def hashing(bench: Bench, rounds: int) -> bool:
    """Weights are hashed as fast as openssl hashes them, and only once."""
    weights = bench.folder / "model" / "model.safetensors"
    weights.parent.mkdir()
    weights.with_name("config.json").write_text("{}")
    with weights.open("wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(WEIGHTS_BYTES // 2**20))
        os.fsync(file.fileno())
    # The digest of a file that has only just changed is not cached.
    time.sleep(3)
    record = [*bench.record, "--input", str(weights), "--", "true"]
    first, again, idle, openssl = bench.medians(
        rounds,
        record,
        record,
        [*bench.record, "--", "true"],
        ["openssl", "dgst", "-sha256", str(weights)],
        between=lambda: shutil.rmtree(bench.folder / "cache", ignore_errors=True),
    )
    ours, cached = first - idle, again - idle
    speeds = [WEIGHTS_BYTES / 1e6 / seconds for seconds in (ours, openssl)]
    print(f"1 GiB of weights: ledger {speeds[0]:.0f} MB/s, openssl {speeds[1]:.0f} MB/s; again {cached * 1e3:.1f} ms")
    fast = verdict(f"  {ours / openssl:.2f} of openssl's time, against at most 1", ours <= openssl)
    return verdict("  hashed only once", cached < ours / 20) and fast


def main() -> int:
    parts = {part.__name__: part for part in (wrapper, evaluation, hashing)}
    parser = argparse.ArgumentParser(description="Measures what `ledger record` costs.")
    parser.add_argument("ledger", type=Path, help="the release binary")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--rounds", type=int, default=4, help="timed runs of each slow command")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    met = True
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            met &= parts[name](Bench(options.ledger.resolve(), Path(folder)), options.rounds)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
