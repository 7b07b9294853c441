"""Run `ledger explain` on what plant.py wrote, and count what it named. Fails on any false claim."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any


def explain(ledger: Path, label_file: Path, label: dict[str, Any]) -> dict[str, Any]:
    command: list[str | Path] = [ledger, "explain", label_file.with_suffix(".jsonl"), "--model", label["model"]]
    command += ["--dtype", label["dtype"], "--format", "json"]
    if label["adapter"]:
        command += ["--adapter", label_file.with_name(label["adapter"])]
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(command, cwd=empty, check=False, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"{label_file}: {done.stderr}")
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def outcome(label: dict[str, Any], report: dict[str, Any]) -> str:
    planted = sorted(label["faults"])
    claims = [(sorted(found["id"].split("+")), found["status"]) for found in report["explanations"]]
    # To name one of two faults is no false claim, if the other is lost in the noise.
    if any(status == "reproduces" and not set(ids) <= set(planted) for ids, status in claims):
        return "FALSE CLAIM"
    if not planted:
        return "honest, quiet" if report["verdict"] == "consistent" and not claims else "FALSE ALARM"
    if not label["listed"]:
        return "unlisted, partly" if claims else "unlisted, no claim"
    if claims and claims[0][0] == planted:
        return f"named first, {claims[0][1]}"
    return "missed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("labels", type=Path, nargs="+", help="the cases' .json files")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for label_file in arguments.labels:
        label, start = json.loads(label_file.read_text()), time.monotonic()
        report = explain(arguments.ledger.resolve(), label_file.resolve(), label)
        result = outcome(label, report)
        counts[result] += 1
        found = [(each["id"], each["status"], each["parameters"]) for each in report["explanations"]]
        size, seconds = report["numbers"]["mean_abs_delta"], time.monotonic() - start
        print(
            f"{result:24} {label_file.stem} {label['parameters']} {size:.2g} nats, {seconds:.0f} s: {found}", flush=True
        )
    for result, count in sorted(counts.items()):
        print(f"{count:4} {result}")
    return int(any(result.isupper() for result in counts))


if __name__ == "__main__":
    sys.exit(main())
