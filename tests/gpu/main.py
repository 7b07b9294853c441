"""Compare the CPU's and CUDA's digests for every architecture, scoring and generating.

Uses a real GPU if there is one, and then also compares real sizes, and times it beside PyTorch. Otherwise uses the
stand-in driver, unless --require-gpu is given.
Given built files, it needs no network and no Rust toolchain.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import digests
import real_sizes
import speed
from harness import ROOT, STAND_IN_NAME, TINY, Failure, Ledger

STAND_IN_FILE = "libcuda_stand_in.so"


def built(given: Path | None, name: str, package: str, profile: str) -> Path | None:
    """The file given; else cargo's, brought up to date if there is a cargo."""
    if given:
        if not given.is_file():
            raise Failure(f"{given} is not a file")
        return given.resolve()
    if shutil.which("cargo"):
        options = ["--release"] if profile == "release" else []
        subprocess.run(["cargo", "build", "--quiet", "--package", package, *options], check=True, cwd=ROOT)
    path = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / profile / name
    return path if path.is_file() else None


def find_gpu(ledger: Ledger, required: bool) -> str | None:
    """The GPU's name. One that is present but cannot be used is a failure, and no reason to use the stand-in."""
    outcome = ledger.attempt([*digests.workloads(ledger, TINY / "llama")["score"], "--device", "cuda"])
    if outcome.code == 0:
        return outcome.device_name
    if not required and ("no NVIDIA driver" in outcome.messages or "sees no GPU" in outcome.messages):
        return None
    raise Failure(outcome.messages)


def check(arguments: argparse.Namespace, scratch: Path) -> str:
    """Runs everything, and gives the name of the device."""
    binary = built(arguments.ledger, "ledger", "inference-ledger", "release")
    if not binary:
        raise Failure("there is no ledger binary, and no cargo to build one: pass --ledger")
    ledger = Ledger(binary, scratch).untested()
    gpu = find_gpu(ledger, arguments.require_gpu)
    if gpu and STAND_IN_NAME in gpu:
        raise Failure("the stand-in is on the library path, where it would pass for a GPU: name it with --stand-in")
    library = built(arguments.stand_in, STAND_IN_FILE, "cuda-stand-in", "debug")
    stand_in = ledger.with_driver(library.read_bytes()) if library else None
    device = ledger if gpu else stand_in
    if not device:
        raise Failure(f"there is no GPU, no {STAND_IN_FILE}, and no cargo to build it: pass --stand-in")

    print(f"Device: {gpu or 'no GPU was found, so this is the stand-in driver, which interprets PTX on the CPU'}")
    digests.check_architectures(device)
    digests.check_pinned(device)
    real_sizes.check(device, real_sizes.REAL if gpu else real_sizes.SMALL)
    if stand_in:
        digests.check_planted_faults(stand_in)
        digests.check_unusable_gpus(stand_in)
        digests.check_small_gpus(stand_in)
    else:
        print("Not run, for want of --stand-in: the planted faults and the unusable GPUs.")
    if gpu and not arguments.no_speed:
        print("Speed, on a random model of Qwen3.5-4B's dimensions:")
        large = speed.make_large_model(scratch / "4b")
        whole = ["score", "--model", str(large), ledger.sequences(large, [(200, 100), (3, 5)])]
        print(f"  Its digest on both devices: {digests.compare(ledger, whole, [2])}")
        report = speed.measure(ledger, large, speed.Load(64, 1024, 256), "cuda")
        print("\n".join(f"  {line}" for line in report))
    elif not arguments.no_speed:
        speed.measure(device, TINY / "qwen3_5", speed.Load(4, 64, 16), "cpu")
        print("The timing code ran on a tiny model. Its figures say nothing of a GPU, and are not shown.")
    return gpu or "the stand-in, not on a GPU"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    parser.add_argument("--ledger", type=Path, default=os.environ.get("LEDGER"), help="the binary; default $LEDGER")
    parser.add_argument("--stand-in", type=Path, help=f"a built {STAND_IN_FILE}")
    parser.add_argument("--require-gpu", action="store_true", help="fail if there is no real GPU")
    parser.add_argument("--no-speed", action="store_true", help="time nothing (timing a GPU takes 9 GB in $TMPDIR)")
    arguments, start = parser.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="ledger-gpu-") as scratch:
        try:
            device = check(arguments, Path(scratch))
        except (Failure, subprocess.CalledProcessError) as failure:
            sys.exit(f"FAILED: {failure}")
    print(f"Passed on {device}, in {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
