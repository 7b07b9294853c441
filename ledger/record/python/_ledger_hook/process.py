"""Follows what a process takes from its environment, and how it ends."""

import builtins
import os
import sys

from . import files, journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def watch_variables() -> None:
    """Reports each inherited variable that the user's own code looks up.

    `os.environ` passes every name through two functions of its own. Replacing those leaves its tracebacks as they are.
    """
    environ: Any = os.environ
    encode, decode = environ.encodekey, environ.decodekey
    # The names that came from a walk over all variables, as in a copy. Looking those up shows no interest in them.
    walked: dict[str, str] = {}
    settled: set[str] = set()

    def decodekey(key: bytes) -> str:
        name: str = decode(key)
        walked[name] = name
        return name

    def encodekey(name: str) -> bytes:
        key: bytes = encode(name)
        if name not in settled and walked.get(name) is not name:
            if sys._getframe(1).f_code.co_name != "__getitem__":
                settled.add(name)
            elif files.is_called_by_user():
                settled.add(name)
                journal.write("variable", key, *([environ._data[key]] if key in environ._data else []))
        return key

    environ.encodekey, environ.decodekey = encodekey, decodekey


def watch_ending() -> None:
    """Reports the start, and prepares to report an exit code that a pipe would hide from the shell."""
    try:
        output = os.fstat(1)
        is_piped = output.st_mode & 0o170000 == 0o010000 and str(output.st_ino) not in journal.OWN_STREAMS
    except OSError:
        is_piped = False
    journal.write("start", " ".join(journal.ARGUMENTS), "piped" if is_piped else "")
    if is_piped:
        _watch_exit_code()


def _watch_exit_code() -> None:
    """Python tells no hook its exit code, but reads it from the exception, with no caller on the stack."""
    original: Any = builtins.SystemExit
    exit_at_once = os._exit

    def report(code: "Any") -> None:
        if code not in (None, 0):
            journal.write("crash", f"exited with code {code if isinstance(code, int) else 1}")

    def get_code(error: "Any") -> "Any":
        code = original.code.__get__(error)
        if sys._getframe().f_back is None:
            report(code)
        return code

    watched = type(
        "SystemExit", (original,), {"__module__": "builtins", "code": property(get_code, original.code.__set__)}
    )

    def exit(status: "Any" = None, /) -> "NoReturn":
        raise watched() if status is None else watched(status)

    def _exit(status: int) -> "NoReturn":
        report(status)
        journal.write("end")
        exit_at_once(status)

    builtins.SystemExit, sys.exit, os._exit = watched, exit, _exit  # type: ignore[misc, assignment]
