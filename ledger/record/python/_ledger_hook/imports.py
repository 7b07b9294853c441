"""Calls the hook just after the script imports a library, so that the hook never imports one itself."""

import sys

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import ModuleType
    from typing import Any

_watchers: "dict[str, list[tuple[str, str]]]" = {}
_finding: "set[str]" = set()
# The top-level modules that were looked for, found or not. A new file of such a name could take their place.
asked: "set[str]" = set()


def watch(rows: "Iterable[tuple[str, str, str]]") -> None:
    """Takes rows of a library's module, the hook's module, and the function in it to call."""
    for name, part, function in rows:
        _watchers.setdefault(name, []).append((part, function))
    sys.meta_path.insert(0, Finder())
    for name in _watchers:
        if name in sys.modules:
            _announce(name)


def _announce(name: str) -> None:
    for part, function in _watchers[name]:
        try:
            getattr(__import__(f"{__package__}.{part}", fromlist=[function]), function)(sys.modules[name])
        except Exception as error:
            if part in ("seeds", "sources", "unseen") or not journal.CAPTURE:
                journal.warn("hook-failed", f"The hook could not set up {name}: {error!r}.")
            else:
                journal.fail(name, f"this version of it is not understood ({error!r})")


class Finder:
    """Lets the other finders find a watched module, and stands in for its loader."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if path is None:
            asked.add(name)
        if name not in _watchers or name in _finding or target is not None:
            return None
        _finding.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _finding.discard(name)


class Loader:
    """Puts the real loader back before the module can see it."""

    def __init__(self, spec: "Any") -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        # A script may have a `random.py` of its own.
        if self._spec.name != "random" or hasattr(module, "SystemRandom"):
            _announce(self._spec.name)
