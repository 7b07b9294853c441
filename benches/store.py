"""Pushes a large run from one clone, and judges it by `gate --base` in another.

    python benches/store.py target/release/ledger [--tokens N] [--remote URL]

The baseline and the branch's two runs each have N tokens with five alternatives, as in verify.py, which take 330 MB of
temporary files a million. The store is a temporary folder, unless --remote names one whose credentials and endpoint
are in the environment. It exits with 1 if the gate fails or needs a gigabyte.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from verify import measure, write_readouts

LIMIT_MEGABYTES = 1e9 / 2**20


def git(folder: Path, *arguments: str) -> None:
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder: Path) -> None:
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Record")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("--tokens", type=int, default=6_500_000)
    parser.add_argument("--remote")
    options = parser.parse_args()

    def ledger(folder: Path, *arguments: str) -> float:
        cost = measure([options.ledger.resolve(), *arguments], str(folder))
        print(f"{folder.name:8}{arguments[0]:10}{cost}", flush=True)
        if arguments[0] == "gate":
            print(cost.output.decode())
        return cost.megabytes

    with tempfile.TemporaryDirectory() as scratch:
        author, ci, store, a, b = (Path(scratch, name) for name in ("author", "ci", "store", "a.jsonl", "b.jsonl"))
        write_readouts([a, b], options.tokens)
        git(Path(scratch), "init", "--initial-branch=main", str(author))
        policy = f'[store]\nremote = "{options.remote or store.as_uri()}"\n[runs.eval]\ndtype = "bfloat16"\n'
        (author / "ledger.toml").write_text(policy)
        ledger(author, "import", str(a), "--name", "eval")
        ledger(author, "baseline", "eval", "@")
        commit(author)
        git(author, "checkout", "-b", "change")
        # An earlier run on the branch, as a killed part is, must not cost the gate a third run's memory.
        for _ in range(2):
            ledger(author, "import", str(b), "--name", "eval")
        commit(author)
        ledger(author, "push")

        git(Path(scratch), "clone", str(author), str(ci))
        megabytes = ledger(ci, "gate", "--base", "origin/main")
        ledger(ci, "gc")
    return int(megabytes >= LIMIT_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
