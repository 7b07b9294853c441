"""Time `ledger verify` on two large readouts, beside what a careful user would write with orjson and NumPy.

usage: verify.py LEDGER [--tokens N...] [--folders N...] [--runs N] [--peer SCRIPT] [--old LEDGER]

The readouts are made up: bfloat16 logits with honest noise, five alternatives, 1,000 tokens a sequence. A million
tokens take 330 MB of temporary files. The peer runs at the first size only, since it holds everything in memory.
It then times `verify` and `import` on folders of small runs, to show that they grow no faster than the folder.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

OURS = "ledger verify"
LENGTH = 1000
ALTERNATIVES = 5
CANDIDATES = 8
PEER = """
import sys, numpy, orjson
def read(path):
    rows = (orjson.loads(line) for line in open(path, "rb"))
    return {row["id"]: (numpy.asarray(row["logprobs"]), numpy.asarray(row["top_logprobs"])) for row in rows}
scored, listed, candidate = [], [], read(sys.argv[2])
for key, (values, top) in read(sys.argv[1]).items():
    other_values, other_top = candidate[key]
    scored.append(abs(other_values - values))
    listed.append(abs(other_top[:, :, 1] - top[:, :, 1])[other_top[:, :, 0] == top[:, :, 0]])
scored = numpy.concatenate(scored)
print(scored.mean(), numpy.percentile(scored, 99), scored.max(), numpy.concatenate(listed).mean())
"""


def write_readouts(paths: list[Path], tokens: int) -> None:
    chance = np.random.default_rng(0)
    with paths[0].open("wb") as a, paths[1].open("wb") as b:
        for row in range(tokens // LENGTH):
            ids = chance.integers(0, 150_000, (LENGTH, 1)) + np.arange(CANDIDATES)
            logits = 30 - chance.exponential(1.0, (LENGTH, CANDIDATES)).cumsum(1)
            chosen = np.minimum(chance.geometric(0.6, LENGTH) - 1, CANDIDATES - 1)[:, None]
            for file in (a, b):
                rounded = np.round((logits + chance.normal(0, 0.04, logits.shape)) * 8) / 8
                logprobs = (rounded - np.logaddexp.reduce(rounded, 1, keepdims=True)).astype(np.float32)
                order = np.argsort(-logprobs, 1, kind="stable")[:, :ALTERNATIVES]
                best = (np.take_along_axis(column, order, 1).tolist() for column in (ids, logprobs))
                line = {
                    "id": f"row-{row}",
                    "prompt_token_ids": [row, 1, 2, 3],
                    "token_ids": np.take_along_axis(ids, chosen, 1)[:, 0].tolist(),
                    "logprobs": np.take_along_axis(logprobs, chosen, 1)[:, 0].tolist(),
                    "top_logprobs": [list(zip(*position)) for position in zip(*best)],
                }
                file.write(orjson.dumps(line) + b"\n")


@dataclass(frozen=True)
class Cost:
    """What one command took."""

    wall: float
    cpu: float
    megabytes: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s wall, {self.cpu:6.2f} s CPU, {self.megabytes:5.0f} MB"


def measure(command: list[str | Path], folder: str) -> Cost:
    started = time.perf_counter()
    # `import` prints a line for each run, so what a command says is shown only if it fails.
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=said) as process,
    ):
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            sys.exit(f"{command[0]} failed: {output[:500]!r}\n{said.read()[-2000:].decode(errors='replace')}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def fastest(command: list[str | Path], folder: str, runs: int) -> Cost:
    return min((measure(command, folder) for _ in range(runs)), key=lambda cost: cost.wall)


def time_readouts(ledgers: dict[str, Path], peer: list[str | Path], tokens: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "a.jsonl"), Path(folder, "b.jsonl")]
        write_readouts(paths, tokens)
        costs = {}
        for name, ledger in ledgers.items():
            costs[name] = fastest([ledger, "verify", *paths, "--format", "json"], folder, runs)
            report = json.loads(costs[name].output)
            if (report["verdict"], report["numbers"]["compared"]) != ("consistent", tokens // LENGTH * LENGTH):
                sys.exit(f"wrong report: {report['verdict']}, {report['numbers']}")
            print(f"{tokens:>9,} tokens  {name:16} {costs[name]}")
        if peer:
            ours, theirs = costs[OURS], fastest([sys.executable, *peer, *paths], folder, runs)
            print(f"{tokens:>9,} tokens  orjson and NumPy {theirs}")
            print(f"ledger is {theirs.wall / ours.wall:.1f} times as fast ({theirs.cpu / ours.cpu:.1f} in CPU time)")


def write_runs(folder: Path, count: int) -> None:
    """Write result files of one stack, ten for each model."""
    folder.mkdir()
    stack = {"gpu": "NVIDIA H100", "torch_version": "2.9.0", "vllm_version": "0.24.0", "dtype": "bfloat16"}
    for index in range(count):
        rows = [{"id": f"q{row}", "logprobs": [-0.37 - row / 7, -1.91]} for row in range(8)]
        run = {"model": f"example/model-{index // 10}", "seed": index % 10, **stack, "rows": rows}
        (folder / f"run-{index}.json").write_bytes(orjson.dumps(run))


def time_folder(ledgers: dict[str, Path], count: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder, "results"), count)
        for name, ledger in ledgers.items():
            cost = fastest([ledger, "verify", "results"], folder, runs)
            if not cost.output.startswith(b"CONSISTENT"):
                sys.exit(f"wrong report: {cost.output[:200]!r}")
            print(f"{count:>9,} runs    {name:16} {cost}")
        print(f"{count:>9,} runs    {'ledger import':16} {measure([ledgers[OURS], 'import', 'results'], folder)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--tokens", type=int, nargs="*", default=[1_000_000, 6_500_000])
    parser.add_argument("--folders", type=int, nargs="*", default=[1_000, 10_000], help="the runs in each")
    parser.add_argument("--runs", type=int, default=3, help="the fastest of this many counts")
    parser.add_argument("--peer", type=Path, help="another script that takes the two files")
    parser.add_argument("--old", type=Path, help="another build of ledger, to time beside this one")
    arguments = parser.parse_args()
    peer: list[str | Path] = [arguments.peer.resolve()] if arguments.peer else ["-c", PEER]
    ledgers = {OURS: arguments.ledger.resolve()}
    if arguments.old:
        ledgers["the other build"] = arguments.old.resolve()

    for tokens in arguments.tokens:
        time_readouts(ledgers, peer if tokens == arguments.tokens[0] else [], tokens, arguments.runs)
    for count in arguments.folders:
        time_folder(ledgers, count, arguments.runs)


if __name__ == "__main__":
    main()
