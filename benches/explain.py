#!/usr/bin/env python3
"""The time that `ledger explain` takes on SmolLM2-135M, beside one `ledger replay` of the same run.

It takes a folder of cases from tests/explain/plant.py. The first case is also repeated to many times its length.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

REPEATS = (30, 1500)


def seconds(ledger: Path, command: str, readout: Path, label: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        flags = ["--model", label["model"], "--dtype", label["dtype"], "--device", "cpu"]
        done = subprocess.run([str(ledger), command, str(readout), *flags], cwd=empty, check=False, capture_output=True)
        if done.returncode not in (0, 1):
            raise SystemExit(done.stderr.decode())
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("labels", type=Path, nargs="+", help="the cases' .json files")
    arguments = parser.parse_args()
    ledger = arguments.ledger.resolve()
    cases = [(file.resolve().with_suffix(".jsonl"), json.loads(file.read_text())) for file in arguments.labels]

    print("| Run | Scored tokens | `replay` | `explain` |\n| --- | --- | --- | --- |")
    for readout, label in cases:
        tokens = sum(len(json.loads(line)["token_ids"]) for line in readout.read_text().splitlines())
        replay, explain = (seconds(ledger, command, readout, label) for command in ("replay", "explain"))
        print(f"| {readout.stem} | {tokens:,} | {replay:.1f} s | {explain:.1f} s |", flush=True)

    readout, label = cases[0]
    rows = [json.loads(line) for line in readout.read_text().splitlines()]
    for repeats in REPEATS:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as long:
            for index, row in enumerate(rows * repeats):
                long.write(json.dumps({**row, "id": f"row-{index}"}) + "\n")
            long.flush()
            tokens = repeats * sum(len(row["token_ids"]) for row in rows)
            print(f"| {readout.stem} | {tokens:,} | | {seconds(ledger, 'explain', Path(long.name), label):.1f} s |")


if __name__ == "__main__":
    main()
