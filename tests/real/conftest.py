"""Tests against real engines. They find the binary in $LEDGER, and run it in a project of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: needs vLLM, llama.cpp or Slurm, or takes minutes; tests/real/run-slow runs these"
    )


class Project:
    """A git repository in which `python` is the interpreter that runs these tests."""

    def __init__(self, folder):
        self.root = folder / "project"
        self.root.mkdir()
        self.binary = str(Path(os.environ["LEDGER"]).resolve())
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("GITHUB_", "GIT_"))}
        self.env.update(
            PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            XDG_STATE_HOME=str(folder / "state"),
            LEDGER_PROBE_TIMEOUT="120",
            HF_HUB_DISABLE_TELEMETRY="1",
            VLLM_NO_USAGE_STATS="1",
            DO_NOT_TRACK="1",
        )
        self.git("init", "-q", "-b", "main")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def run(self, *command, code=0, env=None):
        """Runs any command, which must exit with `code` unless that is None."""
        command = [str(word) for word in command]
        env = {**self.env, **(env or {})}
        done = subprocess.run(
            command, check=False, cwd=self.root, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert code in (None, done.returncode), f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def git(self, *arguments):
        return self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments).stdout

    def commit(self, message="work"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def ledger(self, *arguments, code=0, env=None):
        return self.run(self.binary, *arguments, code=code, env=env)

    def report(self, *arguments, code=0, env=None):
        return json.loads(self.ledger(*arguments, "--format", "json", code=code, env=env).stdout)

    def readouts(self, run):
        return [json.loads(line) for line in self.ledger("export", run, "--format", "readouts").stdout.splitlines()]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """One project for a whole file, whose tests share runs that are slow to make."""
    return Project(tmp_path_factory.mktemp("shared"))


def download():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "merges.txt"]
    return Path(snapshot_download(MODEL, allow_patterns=wanted, ignore_patterns="*/*"))


@pytest.fixture(scope="session")
def smollm2():
    """The model's folder in the hub cache."""
    return download()
