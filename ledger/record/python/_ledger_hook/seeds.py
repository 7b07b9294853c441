"""Seeds the global random generators as their libraries are imported.

Processes that would have drawn different numbers still do: each rank, worker and repeat of one command line gets a
seed of its own, derived from the run's.
"""

from __future__ import annotations

import os
import sys

from . import journal, report_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEEDING = journal.MODE != "observe"
_command = repr(getattr(sys, "orig_argv", None) or journal.ARGUMENTS)
_repeats: dict[str, int] = {}


def _number(text: str) -> int:
    """FNV-1a. Python's own hash varies between runs, and hashlib is slow to import."""
    value = 0xCBF29CE484222325
    for byte in os.fsencode(text):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def _repeat() -> int:
    """How many earlier processes had this one's command line and lineage."""
    if journal.lineage not in _repeats:
        claim, count = f"{journal.HOME}/claims/{_number(_command + journal.lineage)}", 0
        while True:
            try:
                os.mkdir(f"{claim}-{count}")
                break
            except FileExistsError:
                count += 1
        _repeats[journal.lineage] = count
    return _repeats[journal.lineage]


def _seed() -> int:
    repeat = _repeat()
    return _number(f"{journal.SEED} {journal.lineage} {repeat}") if journal.lineage or repeat else int(journal.SEED)


def _report(name: str, value: str) -> None:
    journal.once("fact", f"settings.set.{name}", value)


def seed_random(random: Any) -> None:
    """Seeds `random`, and again in a forked child, where it reseeds itself from the system."""
    if _SEEDING:
        seed = _seed()
        random.seed(seed)
        os.register_at_fork(after_in_child=lambda: random.seed(_number(f"{seed} {journal.lineage}")))
        _report("random.seed", f'"{journal.SEED}"')


def seed_numpy(random: Any) -> None:
    """Seeds NumPy's legacy generator, which takes 32 bits at a time."""
    if _SEEDING:
        high, low = divmod(_seed(), 2**32)
        random.seed([low, high] if high else low)
        _report("numpy.random.seed", f'"{journal.SEED}"')


def seed_torch(torch: Any) -> None:
    """Seeds torch on every device, and makes the strict settings."""
    report_process()
    if _SEEDING:
        torch.manual_seed(_seed())
        _report("torch.manual_seed", f'"{journal.SEED}"')
    if journal.MODE == "deterministic":
        # An operation with no deterministic form then warns; raising would break a script that works.
        torch.use_deterministic_algorithms(True, warn_only=True)
        _report("torch.use_deterministic_algorithms", "true")
        torch.backends.cudnn.deterministic = True
        _report("torch.backends.cudnn.deterministic", "true")
        torch.backends.cudnn.benchmark = False
        _report("torch.backends.cudnn.benchmark", "false")


def watch_spawn(spawn: Any) -> None:
    """Seeds a spawned worker by its name, which arrives just before any of the script's code runs in it."""
    if "--multiprocessing-fork" not in journal.ARGUMENTS:
        return
    from .patch import Call, Observation, observe

    def prepare(call: Call) -> Observation:
        global _command
        # The command line holds descriptor numbers, which vary.
        _command = ""
        journal.lineage += f" spawn {call.get(0, 'data').get('name')}"
        for name, seed in (("random", seed_random), ("numpy.random", seed_numpy), ("torch", seed_torch)):
            if name in sys.modules:
                seed(sys.modules[name])
        yield

    observe(spawn, "prepare", None, prepare)


def watch_fork_server(server: Any) -> None:
    """Tells the workers of a fork server from those that the script forks itself."""
    from .patch import Call, Observation, observe

    def main(_: Call) -> Observation:
        journal.lineage += " server"
        yield

    observe(server, "main", None, main)
