"""Shards of one run under real Slurm and torchrun, with two nodes on this machine.

Slurm listens on every address, so tests/real/run-slow runs these in a network namespace that has only loopback.
"""

import json
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

NODES = {"n1": 6821, "n2": 6822}
RANK_SCRIPT = """
import json, os
rank, ranks = int(os.getenv("SLURM_PROCID", 0)), int(os.getenv("SLURM_NTASKS", 1))
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row in range(rank, 10, ranks):
        print(json.dumps({"id": str(row), "logprobs": [-1 - row / 7]}), file=out)
"""


def wait_until(is_done):
    deadline = time.monotonic() + 300
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm(shared_project):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through tests/real/run-slow"
    with tempfile.TemporaryDirectory() as state:
        Path(state).chmod(0o755)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={state}/munge",
            "StateSaveLocation": state,
            "SlurmdSpoolDir": f"{state}/%n",
            "SlurmctldPidFile": f"{state}/controller.pid",
            "SlurmdPidFile": f"{state}/%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [f"NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs=2" for node, port in NODES.items()]
        Path(state, "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES\n"]))
        shared_project.env["SLURM_CONF"] = f"{state}/slurm.conf"
        shared_project.run("mungekey", "--create", f"--keyfile={state}/key")
        munge = [
            f"--{file}={state}/{name}"
            for file, name in [
                ("key-file", "key"),
                ("socket", "munge"),
                ("pid-file", "munge.pid"),
                ("seed-file", "seed"),
            ]
        ]
        daemons = []

        def start(*command):
            daemons.append(subprocess.Popen(command, cwd=state, env=shared_project.env, stderr=subprocess.DEVNULL))

        try:
            start("munged", "--foreground", *munge)
            wait_until(Path(state, "munge").exists)
            start("slurmctld", "-D", "-c")
            for node in NODES:
                Path(state, node).mkdir()
                start("slurmd", "-D", "-N", node)
            wait_until(lambda: shared_project.run("sinfo", "-h", "-o", "%D %t", code=None).stdout.strip() == "2 idle")
            yield shared_project
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.fixture(scope="module")
def score(shared_project, smollm2):
    """The command that scores 24 sequences of unequal length; `single.json` is its run on one machine."""
    draw = random.Random(0)
    ids = lambda count: [draw.randrange(100, 40000) for _ in range(count)]
    for name, count, longest in [("input", 24, 60), ("long", 48, 400)]:
        rows = [
            {"id": f"q{row}", "prompt_token_ids": ids(4), "token_ids": ids(draw.randrange(4, longest))}
            for row in range(count)
        ]
        shared_project.write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    command = [shared_project.binary, "score", "--model", str(smollm2), "--threads", "1"]
    shared_project.run(*command, "input.jsonl", "--out", "single.json")
    return command


def digest(project, run):
    return project.report("show", run)["readouts"]["digest"]


def merged_digest(project, prefix, count):
    project.ledger("merge", *(f"{prefix}-{index}.json" for index in range(count)), "--out", f"{prefix}.json")
    return digest(project, f"{prefix}.json")


def test_srun(slurm, score):
    slurm.run("srun", "-N", 2, "-n", 4, *score, "input.jsonl", "--shard", "auto", "--out", "srun-{shard}.json")
    assert merged_digest(slurm, "srun", 4) == digest(slurm, "single.json")
    assert {slurm.report("show", f"srun-{index}.json")["facts"]["job.node"] for index in range(4)} == set(NODES)


def test_an_array_job_of_replays(slurm, score):
    replay = f"{slurm.binary} replay single.json --threads 1 --shard auto --out 'array-{{shard}}.json'"
    slurm.run("sbatch", "--array=1-3", "--wait", "--wrap", replay)
    assert merged_digest(slurm, "array", 3) == digest(slurm, "single.json")


def test_recorded_ranks_merge_and_an_odd_node_is_named(slurm):
    slurm.write("rank.py", RANK_SCRIPT)
    slurm.write("odd.sh", '[ "$SLURM_PROCID" != 3 ] || export MKL_CBWR=AVX2\nexec "$@"\n')
    slurm.ledger("record", "--out", "alone.json", "--", "python", "rank.py")
    slurm.run("srun", "-N", 2, "-n", 4, "sh", "odd.sh", slurm.binary, "record", "--", "python", "rank.py")
    assert "node n2" in slurm.ledger("merge", "rank").stderr
    assert digest(slurm, "@") == digest(slurm, "alone.json")


def test_scancel_leaves_a_record_and_the_engine_resumes(slurm, score):
    def cancel_when(is_under_way, *command):
        job = slurm.run("sbatch", "--parsable", "-o", "job.log", "--wrap", " ".join(["exec", *command])).stdout.strip()
        wait_until(is_under_way)
        slurm.run("scancel", job)
        wait_until(lambda: not slurm.run("squeue", "-h").stdout)
        return slurm.report("show", "@")

    script = "sh -c 'touch began; sleep 600'"
    assert (
        cancel_when((slurm.root / "began").exists, slurm.binary, "record", "--", script)["outcome"]["status"]
        == "cancelled"
    )

    shard = [*score, "long.jsonl", "--batch-size", "1", "--shard", "0/2", "--out", "resumed-0.json"]
    cut = cancel_when(lambda: "tokens" in (slurm.root / "job.log").read_text(), *shard)
    assert cut["outcome"]["status"] == "cancelled"
    assert 0 < cut["summary"]["sequences"] < cut["expected_sequences"]
    slurm.run(*score, "long.jsonl", "--shard", "1/2", "--out", "resumed-1.json")
    slurm.ledger("merge", "resumed-0.json", "resumed-1.json", code=1)

    assert "resum" in slurm.run("srun", *shard).stderr
    slurm.run(*score, "long.jsonl", "--out", "long.json")
    assert merged_digest(slurm, "resumed", 2) == digest(slurm, "long.json")


def test_torchrun(shared_project, score):
    def node(rank):
        launcher = f"torchrun --nnodes 2 --nproc-per-node 2 --node-rank {rank} --master-addr 127.0.0.1 --no-python"
        command = [*launcher.split(), *score, "input.jsonl", "--shard", "auto", "--out", "torchrun-{shard}.json"]
        return subprocess.Popen(command, cwd=shared_project.root, env=shared_project.env)

    assert [launcher.wait() for launcher in [node(0), node(1)]] == [0, 0]
    assert merged_digest(shared_project, "torchrun", 4) == digest(shared_project, "single.json")
