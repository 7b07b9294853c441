"""Runs the `ledger` binary, on the machine's own driver or on the stand-in."""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "fixtures/tiny"
MODELS = ROOT / "fixtures/models"
STAND_IN_NAME = "PTX stand-in (not a GPU)"


class Failure(Exception):
    """A check did not hold."""


@dataclass(frozen=True)
class Outcome:
    """One call of `ledger`. All that follows its messages is empty if it recorded no run."""

    code: int
    messages: str
    digest: str = ""
    device: str = ""
    device_name: str = ""
    tokens_per_second: float = 0.0
    gpu: int | None = None


@dataclass(frozen=True)
class Ledger:
    """The binary, a folder to work in, and the variables that it is given."""

    binary: Path
    scratch: Path
    variables: dict[str, str] = field(default_factory=dict)

    def given(self, **variables: str) -> Ledger:
        return replace(self, variables={**self.variables, **variables})

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def untested(self) -> Ledger:
        """With an empty cache, so that the self-test runs."""
        return self.given(XDG_CACHE_HOME=str(self.folder()))

    def with_driver(self, library: bytes) -> Ledger:
        """With this file found first, under each name that the driver has."""
        folder = self.folder()
        for name in ["libcuda.so", "libcuda.so.1"]:
            (folder / name).write_bytes(library)
        return self.given(LD_LIBRARY_PATH=str(folder), CUDA_VISIBLE_DEVICES="0")

    def attempt(self, arguments: list[str]) -> Outcome:
        # Each call has a folder of its own, so that none resumes another's work.
        folder = self.folder()
        command = [str(self.binary), *arguments, "--out", "run.json"]
        done = subprocess.run(
            command, check=False, cwd=folder, env={**os.environ, **self.variables}, capture_output=True, text=True
        )
        messages = done.stderr.strip()
        if done.returncode:
            return Outcome(done.returncode, messages)
        run = json.loads((folder / "run.json").read_text())
        if run["readouts"]["non_finite"] or not run["readouts"]["logprobs"]:
            raise Failure(f"{' '.join(arguments)} gave no finite scores to compare")
        facts = run["facts"]
        device, name, rate = facts["settings.device"], facts["host.engine_unit"], facts["measurement.tokens_per_s"]
        return Outcome(0, messages, run["readouts"]["digest"], device, name, rate, facts.get("host.engine_gpu"))

    def run(self, arguments: list[str]) -> Outcome:
        outcome = self.attempt(arguments)
        if outcome.code:
            raise Failure(f"ledger {' '.join(arguments)} exited with {outcome.code}:\n{outcome.messages}")
        return outcome

    def sequences(self, model: Path, lengths: list[tuple[int, int]]) -> str:
        """A file of random token ids, with these lengths of prompt and of completion."""
        config = json.loads((model / "config.json").read_text())
        vocabulary = range(config.get("text_config", config)["vocab_size"])
        draw = random.Random(0).choices
        path = self.folder() / "input.jsonl"
        with path.open("w") as file:
            for index, (prompt, completion) in enumerate(lengths):
                line = {"id": f"s{index}", "prompt_token_ids": draw(vocabulary, k=prompt)}
                if completion:
                    line["token_ids"] = draw(vocabulary, k=completion)
                print(json.dumps(line), file=file)
        return str(path)
