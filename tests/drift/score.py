"""Count the false alarms and the faults caught by `ledger verify`, on the sets that generate.py wrote.

Every pair of honest runs is compared whole, and then again as users' files often are: with no alternatives, as
summed scores, and a few sequences at a time. With no SET, it scores the small sets in labelled/.

It exits with 1 if more than one honest comparison in 200 raises an alarm, if a fault in a dense float32 model is missed,
or if the small sets' table is not the one in README.md. `--write` puts the table on its page.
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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FINEST_FIRST = ["f32", "f16", "bf16"]
HONEST = {"", "eager", "rebatched"}
SIGNATURES = {"temperature": "temperature", "top-k": "renormalised", "window": "long-context"}
MOST_FALSE_ALARMS = 1 / 200
HERE = Path(__file__).resolve().parent
# The page that holds each table.
PAGES = {"test sets": HERE.parents[1] / "docs/explanation/statistics.md", "small sets": HERE / "README.md"}

WHOLE = "Logprobs with 5 alternatives"
BARE = "Logprobs alone"
SUMMED = "One summed score a row"
FEW = "Four sequences at a time"
FALSE_ALARMS = "False alarms"
CAUGHT = {"f32": "Caught in float32", "f16": "In float16", "bf16": "In bfloat16"}
NAMED = "Right first cause"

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


def shard(start: int, length: int) -> Callable[[Rows, str], Rows]:
    return lambda rows, _precision: rows[start : start + length]


@dataclass(frozen=True)
class Case:
    """One comparison. `fault` is empty if both runs are honest."""

    set: str
    view: str
    experts: bool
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
    views = [(WHOLE, shard(0, len(first))), (BARE, without_alternatives)]
    if first[0]["origin"] == "forced":
        views.append((SUMMED, summed))
    if len(first) >= 32:
        views += [(FEW, shard(start, 4)) for start in range(0, 32, 4)]

    experts = "experts" in folder.name
    honest = [run for run in runs if run[1] in HONEST]
    faulty = [(a, b) for a in honest for b in runs if not a[1] and b[1] not in HONEST and a[0] in ("f32", b[0])]
    for number, (view, cut) in enumerate(views):
        paths = {run: scratch / f"{folder.name}-{number}-{index}.jsonl" for index, run in enumerate(runs)}
        for run, rows in runs.items():
            paths[run].write_text("".join(json.dumps(row) + "\n" for row in cut(rows, run[0])))
        for a, b in [*itertools.combinations(honest, 2), *(faulty if view != FEW else [])]:
            precision = max(a[0], b[0], key=FINEST_FIRST.index)
            fault = "" if b[1] in HONEST else b[1]
            yield Case(folder.name, view, experts, paths[a], paths[b], precision, fault)


def verify(ledger: Path, case: Case) -> dict[str, Any]:
    command = [str(ledger), "verify", str(case.a), str(case.b), "--dtype", case.precision, "--format", "json"]
    command += ["--experts"] if case.experts else []
    done = subprocess.run(command, cwd=case.a.parent, stdout=subprocess.PIPE, check=False)
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def marks(case: Case, report: dict[str, Any]) -> dict[str, bool]:
    """The columns of the table that this comparison counts in, and whether it is a hit in each."""
    drift = report["verdict"] == "drift"
    if not case.fault:
        return {FALSE_ALARMS: drift or report["verdict"] == "invalid"}
    found = {CAUGHT[case.precision]: drift}
    if drift and case.view == WHOLE and case.fault in SIGNATURES:
        found[NAMED] = report["causes"][0]["id"] == SIGNATURES[case.fault]
    return found


@dataclass
class Counts:
    """Hits and comparisons, by whether the model has experts, by view and by column."""

    hits: Counter[tuple[bool, str, str]] = field(default_factory=Counter)
    totals: Counter[tuple[bool, str, str]] = field(default_factory=Counter)

    def table(self) -> str:
        columns = [FALSE_ALARMS, *CAUGHT.values(), NAMED]
        lines = [["Model", "What is compared", *columns], ["---"] * (2 + len(columns))]
        for experts, view in itertools.product([False, True], [WHOLE, BARE, SUMMED, FEW]):
            keys = [(experts, view, column) for column in columns]
            cells = [f"{self.hits[key]} of {self.totals[key]}" if self.totals[key] else "" for key in keys]
            if any(cells):
                lines.append(["experts" if experts else "dense", view, *cells])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def faults(self) -> Iterator[str]:
        honest = [key for key in self.totals if key[2] == FALSE_ALARMS]
        if sum(self.hits[key] for key in honest) > MOST_FALSE_ALARMS * sum(self.totals[key] for key in honest):
            yield "there are too many false alarms"
        for (experts, view, column), total in self.totals.items():
            if not experts and column == CAUGHT["f32"] and self.hits[experts, view, column] < total:
                yield f"a fault in float32 was missed: {view}"


def count(ledger: Path, sets: list[Path]) -> Counts:
    counts = Counts()
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for folder in sets for case in cases(folder, Path(scratch))):
            report = verify(ledger, case)
            for column, hit in marks(case, report).items():
                counts.hits[case.experts, case.view, column] += hit
                counts.totals[case.experts, case.view, column] += 1
                if hit and column == FALSE_ALARMS:
                    print(f"false alarm in {case.set}, {case.view}, {case.precision}: {report['reason']}")
    return counts


def with_table(page: str, name: str, table: str) -> str:
    """`page`, with `table` between the marks that have this name."""
    before, start, rest = page.partition(f"<!-- score.py: {name} -->\n")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        sys.exit(f"{PAGES[name]} has no place for the table {name}")
    return f"{before}{start}\n{table}\n{end}{after}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("sets", nargs="*", type=Path, metavar="SET")
    parser.add_argument("--write", action="store_true", help="put the table on its page")
    arguments = parser.parse_args()
    counts = count(arguments.ledger.resolve(), arguments.sets or sorted((HERE / "labelled").iterdir()))
    print(counts.table(), end="")

    faults = list(counts.faults())
    name = "test sets" if arguments.sets else "small sets"
    page = PAGES[name].read_text()
    updated = with_table(page, name, counts.table())
    if arguments.write:
        PAGES[name].write_text(updated)
    elif not arguments.sets and updated != page:
        faults.append(f"{PAGES[name]} has other counts; if the change is meant, give --write")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
