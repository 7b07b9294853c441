"""Count the false alarms and the faults caught by `ledger verify`, on the sets that generate.py wrote.

Every pair of honest runs is compared whole, and then again as users' files often are: with no alternatives, as
summed scores, and a few sequences at a time. Exits with 1 if more than one honest comparison in 200 is called drift,
or if a fault in float32 is missed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FINEST_FIRST = ["f32", "f16", "bf16"]
HONEST = {"", "eager", "rebatched"}
SIGNATURES = {"temperature": "temperature", "top-k": "renormalised", "window": "long-context"}
MOST_FALSE_ALARMS = 1 / 200

Rows = list[dict[str, Any]]


def to_bfloat16(value: float) -> float:
    (bits,) = struct.unpack("I", struct.pack("f", value))
    (rounded,) = struct.unpack("f", struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000))
    return float(rounded)


def without_alternatives(rows: Rows, _precision: str) -> Rows:
    return [{key: value for key, value in row.items() if key != "top_logprobs"} for row in rows]


def summed(rows: Rows, precision: str) -> Rows:
    """One score a row, of unstated length. As in lm-evaluation-harness, a bfloat16 run rounds each step."""
    store = to_bfloat16 if precision == "bf16" else float
    return [{"id": row["id"], "logprob_sum": store(sum(map(store, row["logprobs"])))} for row in rows]


def share(start: int, length: int) -> Callable[[Rows, str], Rows]:
    return lambda rows, _precision: rows[start : start + length]


@dataclass(frozen=True)
class Case:
    """One comparison. `fault` is empty if both runs are honest."""

    set: str
    view: str
    a: Path
    b: Path
    precision: str
    fault: str


def cases(folder: Path, scratch: Path) -> Iterator[Case]:
    runs = {}
    for path in sorted(folder.glob("*.jsonl")):
        precision, _, change = path.stem.partition(".")
        runs[precision, change] = [json.loads(line) for line in path.read_text().splitlines()]
    first = runs["f32", ""]
    views = [("whole", share(0, len(first))), ("no alternatives", without_alternatives)]
    if first[0]["origin"] == "forced":
        views.append(("summed", summed))
    if len(first) >= 32:
        views += [("4 sequences", share(start, 4)) for start in range(0, 32, 4)]

    honest = [run for run in runs if run[1] in HONEST]
    faulty = [(a, b) for a in honest for b in runs if not a[1] and b[1] not in HONEST and a[0] in ("f32", b[0])]
    for number, (view, cut) in enumerate(views):
        paths = {run: scratch / f"{folder.name}-{number}-{index}.jsonl" for index, run in enumerate(runs)}
        for run, rows in runs.items():
            paths[run].write_text("".join(json.dumps(row) + "\n" for row in cut(rows, run[0])))
        for a, b in [*itertools.combinations(honest, 2), *(faulty if view != "4 sequences" else [])]:
            precision = max(a[0], b[0], key=FINEST_FIRST.index)
            yield Case(folder.name, view, paths[a], paths[b], precision, "" if b[1] in HONEST else b[1])


def marks(case: Case, report: dict[str, Any]) -> dict[str, bool]:
    drift = report["verdict"] == "drift"
    if not case.fault:
        return {"false alarms": drift or report["verdict"] == "invalid"}
    found = {f"{case.precision} faults caught": drift}
    if drift and case.view == "whole" and case.fault in SIGNATURES:
        found["named"] = report["causes"][0]["id"] == SIGNATURES[case.fault]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET")
    arguments = parser.parse_args()
    hits: Counter[tuple[str, str]] = Counter()
    totals: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for folder in arguments.sets for case in cases(folder, Path(scratch))):
            command = [
                arguments.ledger.resolve(),
                "verify",
                case.a,
                case.b,
                "--dtype",
                case.precision,
                "--format",
                "json",
            ]
            report = json.loads(subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, check=False).stdout)
            for mark, hit in marks(case, report).items():
                for view in (case.view, "all"):
                    hits[view, mark] += hit
                    totals[view, mark] += 1
                if hit and mark == "false alarms":
                    print(f"false alarm in {case.set}, {case.view}, {case.precision}: {report['reason']}")
    for view, mark in sorted(totals):
        print(f"{view:16} {mark:20} {hits[view, mark]:5} of {totals[view, mark]}")
    missed = hits["all", "f32 faults caught"] < totals["all", "f32 faults caught"]
    return missed or hits["all", "false alarms"] > MOST_FALSE_ALARMS * totals["all", "false alarms"]


if __name__ == "__main__":
    sys.exit(main())
