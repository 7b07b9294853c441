"""Equal digests for every architecture, and the faults that must break them."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MODELS, TINY, Failure, Ledger

BATCH_SIZES = [1, 2, 5]
# One sequence is scored past the first block of 256 keys, and one is generated across it.
SCORED = [(1, 1), (3, 5), (9, 31), (20, 50), (200, 70)]
PROMPTS = [(1, 0), (4, 0), (17, 0), (33, 0), (253, 0)]
SAMPLING = ["--seed", "7", "--temperature", "0.9", "--top-k", "20", "--max-tokens", "6", "--ignore-eos"]


def workloads(ledger: Ledger, model: Path, adapter: Path | None = None) -> dict[str, list[str]]:
    chosen = ["--model", str(model), *(["--adapter", str(adapter)] if adapter else [])]
    return {
        "score": ["score", *chosen, ledger.sequences(model, SCORED)],
        "generate": ["generate", *chosen, ledger.sequences(model, PROMPTS), *SAMPLING],
    }


def compare(ledger: Ledger, workload: list[str], batch_sizes: list[int]) -> str:
    """The digest that the CPU gives, and CUDA at every batch size."""
    on_cpu = ledger.run([*workload, "--device", "cpu"])
    for size in batch_sizes:
        on_cuda = ledger.run([*workload, "--device", "cuda", "--batch-size", str(size)])
        if (on_cpu.device, on_cuda.device) != ("cpu", "cuda"):
            raise Failure(f"the runs were made on {on_cpu.device} and {on_cuda.device}")
        if on_cuda.digest != on_cpu.digest:
            raise Failure(f"digests differ at batch size {size}: CPU {on_cpu.digest}, CUDA {on_cuda.digest}")
    return on_cpu.digest


def check_architectures(ledger: Ledger) -> None:
    models = {path.parent.name: workloads(ledger, path.parent) for path in TINY.glob("*/config.json")}
    models["qwen3_5_lora"] = workloads(ledger, TINY / "qwen3_5", TINY / "qwen3_5_lora")
    cases = {f"{name:13} {verb:9}": work for name in sorted(models) for verb, work in models[name].items()}

    def check(case: str) -> str:
        try:
            return f"  {case} {compare(ledger, cases[case], BATCH_SIZES)}"
        except Failure as failure:
            raise Failure(f"{' '.join(case.split())}: {failure}") from None

    print(f"Equal digests on the CPU, and on CUDA at batch sizes {BATCH_SIZES}:")
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for line in pool.map(check, cases):
            print(line)


def check_pinned(ledger: Ledger) -> None:
    """Every other family and each quantised format, against the digest that is pinned for the CPU."""

    def check(line: str) -> None:
        pinned, *words = line.split()
        arguments = [str(MODELS.parent / word) if word.startswith("models/") else word for word in words]
        found = ledger.run([*arguments, str(TINY / "input.jsonl"), "--device", "cuda"]).digest
        if found != pinned:
            raise Failure(f"{' '.join(words)}: CUDA gives {found}, not the pinned {pinned}")

    lines = (MODELS / "digests.txt").read_text().splitlines()
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        list(pool.map(check, lines))
    print(f"The {len(lines)} digests of fixtures/models hold on CUDA.")


def check_small_gpus(stand_in: Ledger) -> None:
    """A GPU that the work does not fit at once still does it, and each rank takes its own."""
    work = workloads(stand_in, TINY / "llama")
    prompt = stand_in.sequences(TINY / "llama", [(250, 0)])
    long = ["generate", "--model", str(TINY / "llama"), prompt, "--max-tokens", "3", "--ignore-eos"]
    print("Small GPUs, on the stand-in:")
    for what, workload, memory, words in [
        ("one layer at a time", work["score"], 620_000, "one layer at a time"),
        ("sequences admitted by memory", work["generate"], 1_000_000, ""),
        ("a long prompt in small trips", long, 900_000, ""),
    ]:
        outcome = stand_in.given(CUDA_STAND_IN_MEMORY=str(memory)).run([*workload, "--device", "cuda"])
        if outcome.digest != stand_in.run([*workload, "--device", "cpu"]).digest or words not in outcome.messages:
            raise Failure(f"{what}: {outcome}")
        print(f"  {what}: the CPU's digest")
    # Another process may take memory after the plan is made.
    for memory, device, words in [(260_000, "cuda", "half the batch"), (150_000, "cpu", "going on with the CPU")]:
        crowded = stand_in.given(CUDA_STAND_IN_MEMORY=str(memory), CUDA_STAND_IN_OVERSTATED=str(1 << 30))
        outcome, on_cpu = crowded.run(work["score"]), stand_in.run([*work["score"], "--device", "cpu"])
        if outcome.digest != on_cpu.digest or device not in outcome.device or words not in outcome.messages:
            raise Failure(f"memory that runs out halfway: {outcome}")
        print(f"  {words}: the CPU's digest")
    ranked = stand_in.given(CUDA_STAND_IN_DEVICES="2", LOCAL_RANK="3", CUDA_STAND_IN_UUID="0").run(long)
    if ranked.gpu != 1:
        raise Failure(f"local rank 3 of a machine with two GPUs used GPU {ranked.gpu}")


def check_planted_faults(stand_in: Ledger) -> None:
    """The comparison itself must catch them, so the self-test is passed first, with sound kernels."""
    workload = workloads(stand_in, TINY / "llama")["score"]
    stand_in.run([*workload, "--device", "cuda"])
    print("Planted faults, on the stand-in:")
    for fault, sign in [
        ("missing-barrier:linear_tiles", "race:"),
        ("missing-barrier:attend", "race:"),
        ("summation-order:linear", "digests differ"),
        ("summation-order:attend", "digests differ"),
    ]:
        try:
            compare(stand_in.given(CUDA_STAND_IN_PLANT=fault), workload, [1])
        except Failure as failure:
            if sign not in str(failure):
                raise Failure(f"{fault} failed for another reason: {failure}") from None
            print(f"  {fault:29} caught: {sign.rstrip(':')}")
        else:
            raise Failure(f"{fault} went unnoticed")


def check_unusable_gpus(stand_in: Ledger) -> None:
    """Each is an error under `--device cuda`. `--device auto` uses the CPU, and says why unless there is no GPU."""
    workload = workloads(stand_in, TINY / "llama")["score"]
    on_cpu, usable = stand_in.run([*workload, "--device", "cpu"]), stand_in.run(workload)
    if usable.device != "cuda":
        raise Failure(f"--device auto left the GPU unused, and ran on {usable.device}")
    print("Unusable GPUs, on the stand-in (--device cuda exits 2; --device auto gives the CPU's digest):")
    for ledger, words, warns in [
        (stand_in.with_driver(b""), "no NVIDIA driver", False),
        (stand_in.given(CUDA_VISIBLE_DEVICES=""), "sees no GPU", False),
        (stand_in.given(CUDA_STAND_IN_VERSION="11080"), "driver 525 or newer", True),
        (stand_in.given(CUDA_STAND_IN_MEMORY="4096"), "too little memory", True),
        (stand_in.given(CUDA_STAND_IN_STUB="1"), "toolkit's stub", True),
        (stand_in.untested().given(CUDA_STAND_IN_PLANT="summation-order:linear"), "failed the self-test", True),
    ]:
        forced, automatic = ledger.attempt([*workload, "--device", "cuda"]), ledger.run(workload)
        if forced.code != 2 or words not in forced.messages:
            raise Failure(f"--device cuda should exit 2 with '{words}', but gave {forced}")
        if (automatic.digest, automatic.device, words in automatic.messages) != (on_cpu.digest, "cpu", warns):
            raise Failure(f"--device auto should use the CPU where --device cuda says '{words}', but gave {automatic}")
        print(f"  {forced.messages.splitlines()[-1]}")
