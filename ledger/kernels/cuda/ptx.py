#!/usr/bin/env python3
"""Generate kernels.ptx from the CUDA sources beside it, or check it. Needs no GPU and no driver.

The tools come from NVIDIA's wheels, which `.ci/ptx` installs: run `.ci/ptx --write` after changing a kernel.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PTX = HERE / "kernels.ptx"
# A driver refuses PTX from a toolkit newer than itself. 12.0 writes ISA 8.0, which drivers read from 525 on.
OPTIONS = [
    "--gpu-architecture=compute_60",
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
]
ARCHITECTURES = ["sm_80", "sm_90"]

# An opcode's pattern, why it is refused, and an example with which the rule itself is checked.
RULES = [
    (r"\.(approx|full)\b", "is approximate", "div.full.f32"),
    (r"\.ftz\b", "flushes subnormals", "mul.rn.ftz.f32"),
    (r"^(atom|red|redux)\.", "is atomic or reduces in an order of its own", "red.global.add.f32"),
    (r"^(mma|wmma|wgmma)\.", "uses tensor cores", "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"),
    (r"^(add|sub|mul|mad|fma|div|rcp|sqrt)\.(?!rn\.)(.*\.)?b?f\d+", "lacks .rn, so the driver may fuse it", "add.f32"),
    (r"^(min|max)\.(.*\.)?b?f\d+", "treats NaN and zero unlike a comparison", "max.f32"),
    (r"\.local\b", "keeps an array in slow memory", "st.local.f32"),
]


def generate(tools: Path) -> str:
    """Compile every .cu file into one module."""
    library = tools / "nvidia/cuda_nvrtc/lib"
    # NVRTC opens its built-ins by bare name, which finds a library that is already loaded.
    ctypes.CDLL(str(library / "libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(library / "libnvrtc.so.12"))
    source = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("*.cu")))
    program = ctypes.c_void_p()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None):
        sys.exit("NVRTC could not start")
    options = [option.encode() for option in [*OPTIONS, f"--include-path={HERE}"]]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    if (log := fetch("ProgramLog").strip()) or failed:
        sys.exit(f"NVRTC objects:\n{log}")
    return "".join(line.rstrip() + "\n" for line in fetch("PTX").splitlines() if line.strip())


def stamp(body: str) -> str:
    """A first line that ties the PTX to the sources and options that gave it.

    Two compilations cannot be compared instead: NVRTC orders some instructions by where they lie in its heap.
    """
    sources = [path.read_bytes() for path in sorted(HERE.glob("*.cu*"))]
    digest = hashlib.sha256(repr([OPTIONS, sources, body]).encode()).hexdigest()
    return f"// SHA-256 of the options, the sources and the lines below: {digest}"


def lint(ptx: str) -> list[str]:
    """The instructions that might not give the same bits everywhere."""
    faults = []
    for number, line in enumerate(ptx.splitlines(), start=1):
        for opcode in re.findall(r"\b[a-z]\w*(?:\.[\w:]+)+", line.partition("//")[0]):
            faults += [f"line {number}: {opcode} {why}" for pattern, why, _ in RULES if re.search(pattern, opcode)]
    return faults


def assemble(tools: Path, architecture: str) -> list[str]:
    """Assemble as the driver would, print each kernel's registers, and name the kernels that spill."""
    with tempfile.TemporaryDirectory() as folder:
        command = [f"{tools}/nvidia/cuda_nvcc/bin/ptxas", "-v", f"-arch={architecture}", str(PTX), f"-o={folder}/cubin"]
        done = subprocess.run(command, check=False, capture_output=True, text=True)
    pattern = r"properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    kernels = sorted(re.findall(pattern, done.stderr, re.DOTALL))
    if done.returncode or len(kernels) != PTX.read_text().count(".entry "):
        return [f"ptxas failed for {architecture}:\n{done.stderr}"]
    print(f"{architecture} registers:", ", ".join(f"{name} {registers}" for name, _, registers in kernels))
    return [f"{name} spills {spilt} bytes on {architecture}" for name, spilt, _ in kernels if int(spilt)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder in which NVIDIA's wheels are installed")
    parser.add_argument("--write", action="store_true", help="write kernels.ptx before checking it")
    arguments = parser.parse_args()

    fresh = generate(arguments.tools)
    if arguments.write:
        PTX.write_text(f"{stamp(fresh)}\n{fresh}")
    faults = [f"the lint misses {example}" for _, _, example in RULES if not lint(f"@%p1 {example} %f1, %f2;")]
    shipped = PTX.read_text()
    first_line, _, body = shipped.partition("\n")
    if first_line != stamp(body):
        faults.append("kernels.ptx or a source has changed since it was generated: run .ci/ptx --write")
    faults += lint(shipped)
    for architecture in ARCHITECTURES:
        faults += assemble(arguments.tools, architecture)
    if faults:
        sys.exit("\n".join(faults))
    print("kernels.ptx is current, holds only exact instructions, and assembles with no spills")


if __name__ == "__main__":
    main()
