"""Times `record`, `log`, its searches and `gate --base` in a ledger of 10,000 committed runs, beside an empty one.

    python benches/ledger.py target/release/ledger [--runs N]

All the runs have one name. The gate is timed on a branch that adds a run, on one that is behind its base, and on one
that is stale, where it searches as far back as it ever does. It needs only git.
It exits with 1 if `log`, a search or `gate --base` takes a second or more.
"""

from __future__ import annotations

import argparse
import os
import resource
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EVAL = """
import json, os
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row in range(100):
        logprobs = [-0.37 * (1 + (row * 7 + position * 3) % 11) for position in range(50)]
        print(json.dumps({"id": str(row), "token_ids": list(range(50)), "logprobs": logprobs}), file=out)
json.dump({"accuracy": 0.75, "accuracy_stderr": 0.04}, open("summary.json", "w"))
"""
# An inference environment has about this many packages. They make up most of an entry, which a search must read.
PACKAGES = 300
LIMIT_SECONDS = 1.0
# How many recorded runs of a name the gate searches. The rest of the history is imported, which is quicker to make.
SEARCHED = 200


class Cost(NamedTuple):
    """Seconds on the clock, and of processor time."""

    wall: float
    cpu: float


class Project:
    """A repository whose `main` has a baseline and `runs` older runs."""

    def __init__(self, ledger: Path, folder: Path, runs: int) -> None:
        self.ledger, self.folder = str(ledger), folder / "project"
        self.folder.mkdir(parents=True)
        (self.folder / "eval.py").write_text(EVAL)
        self.variables = {**os.environ, "HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
        for index in range(PACKAGES):
            package = folder / "site-packages" / f"package_{index}-1.{index}.0.dist-info"
            package.mkdir(parents=True)
            (package / "METADATA").write_text(f"Name: package-{index}\nVersion: 1.{index}.0\n")
        self.variables["PYTHONPATH"] = str(folder / "site-packages")
        self.run("git", "init", "--initial-branch=main")
        self.record("--name", "original", "--out", str(folder / "run.json"))
        if runs > SEARCHED:
            self.add_history(folder, runs - SEARCHED)
        self.record()
        for _ in range(min(runs, SEARCHED)):
            self.record()
        self.run(self.ledger, "baseline", "eval", "@")
        self.commit()

    def add_history(self, folder: Path, runs: int) -> None:
        """Imports copies of a real run, each with its own id. They share their blobs, so stand-ins fill git's index."""
        copies = folder / "copies"
        copies.mkdir()
        for index in range(runs):
            os.link(folder / "run.json", copies / f"{index}.json")
            (self.folder / "runs" / "blobs" / f"{secrets.token_hex(32)}.zst").touch()
        self.run(self.ledger, "import", "--name", "eval", str(copies))

    def run(self, *command: str, code: int = 0) -> Cost:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        ran = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, check=False)
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        if ran.returncode != code:
            sys.exit(f"{' '.join(command)} failed:\n{ran.stdout.decode()}{ran.stderr.decode()}")
        return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)

    def record(self, *flags: str) -> None:
        self.run(self.ledger, "record", *flags, "--", sys.executable, "eval.py")

    def branch(self, name: str, start: str, path: str, text: str, record: bool) -> None:
        """Commits one edit on a branch from `start`."""
        self.run("git", "checkout", "-B", name, start)
        (self.folder / path).write_text(text)
        if record:
            self.record()
        self.commit()

    def commit(self) -> None:
        self.run("git", "add", "--all")
        settings = ["user.name=bench", "user.email=bench@example.invalid", "gc.auto=0"]
        self.run("git", *(word for setting in settings for word in ("-c", setting)), "commit", "-m", "Record")
        # Git reads every file that is as young as its index, which a checkout that is a second old is spared.
        time.sleep(1.1)
        self.run("git", "status")


def compare(projects: list[Project], title: str, rounds: int, *arguments: str, code: int = 0) -> float:
    """Prints the median cost of a command in each project, and returns the last one's time on the clock."""
    costs = [[project.run(project.ledger, *arguments, code=code) for project in projects] for _ in range(rounds)]
    medians = [Cost(*map(statistics.median, zip(*column))) for column in zip(*costs)]
    cells = "".join(f"{cost.wall * 1e3:10.1f} ({cost.cpu * 1e3:6.1f})" for cost in medians)
    print(f"{title:32}{cells}")
    return medians[-1].wall


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--runs", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        projects = [Project(options.ledger.resolve(), Path(scratch, f"of-{n}"), n) for n in (0, options.runs)]
        print(f"{'milliseconds (processor)':32}{'no older runs':>19}{f'{options.runs:,} runs':>19}")
        times = []
        for project in projects:
            project.branch("change", "main", "eval.py", EVAL + "# changed\n", record=True)
        times.append(compare(projects, "gate --base, a new run", 9, "gate", "--base", "main"))
        for project in projects:
            project.branch("docs", "main", "README.md", "Words\n", record=False)
        times.append(compare(projects, "gate --base, behind the base", 9, "gate", "--base", "change"))
        for project in projects:
            project.branch("stale", "main", "eval.py", EVAL + "# not recorded\n", record=False)
        times.append(compare(projects, "gate --base, stale", 9, "gate", "--base", "main", code=1))
        times.append(compare(projects, "log", 9, "log"))
        searches = {
            "log --where": ["--where", "packages.package-150=1.150.0", "--where", "result.accuracy>0.5"],
            "log --file": ["--file", "../run.json"],
            "log --format csv": ["--format", "csv", "--columns", "id,commit,note,result.*,package-7"],
        }
        for title, flags in searches.items():
            times.append(compare(projects, title, 9, "log", *flags))
        compare(projects, "log --format html", 3, "log", "--name", "eval", "--format", "html")
        compare(projects, "record", 31, "record", "--", sys.executable, "-c", "pass")
    return int(max(times) >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
