"""The run's settings, and the file in which this process reports to `ledger`.

An event is a line `KIND NANOSECONDS LENGTH...` and then that many bytes for each field. Each is written when it
happens, so a process that is killed loses nothing that it had finished.
"""

import os
import sys
import time

HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

with open(HOME + "/settings", "rb") as _file:
    ROOT, SEED, MODE, _capture, _logprobs, _streams = os.fsdecode(_file.read()).split("\0")
CAPTURE = _capture == "true"
LOGPROBS = int(_logprobs) if _logprobs else None
# The inodes of `ledger`'s own output and error.
OWN_STREAMS = _streams.split()
ARGUMENTS = list(getattr(sys, "argv", []))
RANK = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK") or "0"

# How this process descends from the command, in terms that are the same in every run; empty for the command itself.
lineage = "" if RANK == "0" else f"rank {RANK}"
_forks = 0
_path = ""
_said: "set[tuple[str, ...]]" = set()


def write(kind: str, *fields: "str | bytes") -> None:
    """Appends one event."""
    try:
        parts = [os.fsencode(field) for field in fields]
        head = " ".join([kind, str(time.time_ns()), *[str(len(part)) for part in parts]])
        event = b"".join([head.encode(), b"\n", *parts])
        # No descriptor is kept: a script that closes them all would reuse its number for a file of its own.
        descriptor = os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if os.write(descriptor, event) < len(event):
                raise OSError("short write")
        finally:
            os.close(descriptor)
    except (OSError, UnicodeError):
        try:
            # Removing a file is the one signal that a full disk still takes.
            os.unlink(HOME + "/nothing-lost")
        except OSError:
            pass


def once(kind: str, *fields: str) -> None:
    """Appends an event, unless this process has already."""
    if (kind, *fields) not in _said:
        _said.add((kind, *fields))
        write(kind, *fields)


def fail(what: str, reason: "str | Exception") -> None:
    """Reports values that the run computed and the hook did not capture."""
    because = reason if isinstance(reason, str) else f"the hook met {type(reason).__name__}: {reason}"
    once("failure", f"{what}: not captured, because {because}".encode(errors="replace").decode())


def unseen(kind: str, name: str) -> None:
    """Reports inference that the hook cannot capture. Whether that is a loss depends on what else the run gives."""
    if CAPTURE:
        once("unseen", kind, name)


def warn(rule: str, message: str, advice: str = "") -> None:
    """Reports something that the user should know and that loses no value."""
    once("warning", rule, message, advice)


def _begin() -> None:
    global _path
    _path = f"{HOME}/journals/{time.time_ns()}-{os.getpid()}"


def _count_fork() -> None:
    global _forks
    _forks += 1


def _begin_child() -> None:
    global lineage
    lineage += f" fork {_forks}"
    _begin()


_begin()
os.register_at_fork(before=_count_fork, after_in_child=_begin_child)
