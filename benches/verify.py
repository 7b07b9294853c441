"""Time `ledger verify` on two large readouts, beside what a careful user would write with orjson and NumPy.

usage: verify.py LEDGER [--tokens N...] [--runs N] [--peer SCRIPT]

The readouts are made up: bfloat16 logits with honest noise, five alternatives, 1,000 tokens a sequence. A million
tokens take 330 MB of temporary files. The peer runs at the first size only, since it holds everything in memory.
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
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed: {output[:500]!r}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1_000_000, 6_500_000])
    parser.add_argument("--runs", type=int, default=3, help="the fastest of this many counts")
    parser.add_argument("--peer", type=Path, help="another script that takes the two files")
    arguments = parser.parse_args()
    peer: list[str | Path] = [arguments.peer.resolve()] if arguments.peer else ["-c", PEER]

    for tokens in arguments.tokens:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, "a.jsonl"), Path(folder, "b.jsonl")]
            write_readouts(paths, tokens)

            def fastest(*command: str | Path, folder: str = folder) -> Cost:
                return min((measure(list(command), folder) for _ in range(arguments.runs)), key=lambda cost: cost.wall)

            ours = fastest(arguments.ledger.resolve(), "verify", *paths, "--format", "json")
            report = json.loads(ours.output)
            if (report["verdict"], report["numbers"]["compared"]) != ("consistent", tokens // LENGTH * LENGTH):
                sys.exit(f"wrong report: {report['verdict']}, {report['numbers']}")
            print(f"{tokens:>9,} tokens  ledger verify    {ours}")
            if tokens == arguments.tokens[0]:
                theirs = fastest(sys.executable, *peer, *paths)
                print(f"{tokens:>9,} tokens  orjson and NumPy {theirs}")
                print(
                    f"ledger is {theirs.wall / ours.wall:.1f} times as fast ({theirs.cpu / ours.cpu:.1f} in CPU time)"
                )


if __name__ == "__main__":
    main()
