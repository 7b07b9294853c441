"""Reports the folders that are listed, since a new file in one would change the run."""

import os
import re
from fnmatch import fnmatchcase

from . import journal

_seen: set[tuple[str, str, bool]] = set()


def report(folder: str, name: str, globs: list[str], by_user: bool) -> None:
    """Reports what `folder` holds, under `name`. `globs` are the absolute patterns that may have led to it."""
    patterns = {pattern for glob in globs for pattern in _next_patterns(glob.split("/"), folder.rstrip("/").split("/"))}
    for pattern in patterns or {"*"}:
        if (name, pattern, by_user) not in _seen:
            _seen.add((name, pattern, by_user))
            journal.write("listed", name, pattern, "user" if by_user else "library", "/".join(_names(folder, pattern)))


def _next_patterns(glob: list[str], folder: list[str]) -> set[str]:
    """What the parts of `glob` ask of the names in `folder`. Only `*` is special in an answer; `*/` means folders."""
    if not glob:
        return set()
    first, rest = glob[0], glob[1:]
    if first == "**":
        below = _next_patterns(glob, folder[1:]) if folder else {"*/" if rest else "*"}
        return below | _next_patterns(rest, folder)
    if folder:
        return _next_patterns(rest, folder[1:]) if first == folder[0] or fnmatchcase(folder[0], first) else set()
    return {"*/" if rest else re.sub(r"(\*|\?|\[.+?\])+", "*", first)}


def _names(folder: str, pattern: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            if pattern == "*/":
                return [entry.name for entry in entries if entry.is_dir()]
            return [entry.name for entry in entries if fnmatchcase(entry.name, pattern)]
    except OSError:
        return []
