"""Writes captured sequences, and the models that made them, to the journal."""

from __future__ import annotations

import json
import math
import os
import sys
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import journal, report_process
from .prompts import digest
from .sources import Origin

ALTERNATIVES = 5 if journal.LOGPROBS is None else journal.LOGPROBS


class Scope(threading.local):
    """What the calls around the present one have claimed, so that no value is captured twice."""

    # Inside a model's `forward` or `generate`, where further passes are its own business.
    in_model = False
    # An outer call captures the values of forward passes, or of generations, in its own way.
    passes_claimed = False
    generations_claimed = False
    # Inside a model that gives no logits, such as a classifier.
    in_other_head = False
    # The passes only try whether a batch fits in memory.
    in_trial = False
    # How many sequences this thread has written.
    written = 0
    # The key of the model that it used last.
    setup: str | None = None

    @contextmanager
    def claim(self, *flags: str) -> Iterator[None]:
        """Raises some of the flags above for a while."""
        before = {flag: getattr(self, flag) for flag in flags}
        vars(self).update(dict.fromkeys(flags, True))
        try:
            yield
        finally:
            vars(self).update(before)


scope = Scope()
_keys: set[str] = set()


class Values(NamedTuple):
    """A sequence's values. The alternatives of all positions follow each other; `counts` divides them."""

    tokens: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    counts: Sequence[int] = ()
    top_tokens: Sequence[int] = ()
    top_logprobs: Sequence[float] = ()

    def part(self, start: int, end: int) -> Values:
        """The positions from `start` to `end`, where all have equally many alternatives."""
        width = self.counts[0] if self.counts else 0
        own, top = slice(start, end), slice(start * width, end * width)
        return Values(
            self.tokens[own], self.logprobs[own], self.counts[own], self.top_tokens[top], self.top_logprobs[top]
        )


def joined(parts: Iterable[Values]) -> Values:
    """The positions of `parts`, one after another."""
    return Values(*([item for column in columns for item in column] for columns in zip(*parts)))


def use(weights: Origin, adapters: list[Origin], settings: dict[str, Any], facts: dict[str, Any] | None = None) -> str:
    """Reports that a model was called, and returns the key by which its sequences name it. `facts` go below `model`."""
    setup = json.dumps(
        {"weights": weights, "adapters": adapters, "settings": plain(settings), "facts": plain(facts or {})}
    )
    key = scope.setup = digest(setup)
    if key not in _keys:
        _keys.add(key)
        journal.write("use", key, setup)
        report_process()
        _report_devices()
    return key


def _report_devices() -> None:
    """Reports the GPUs as this process sees them: the script, or a launcher, may have chosen among the machine's."""
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if name in os.environ:
            journal.once("devices", name, os.environ[name])
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        for index in range(cuda.device_count()):
            if cuda.memory_reserved(index):
                fact("gpu.used", cuda.get_device_name(index))


def loaded(weights: Origin, adapters: list[Origin], settings: dict[str, Any]) -> None:
    """Reports that a model was loaded, in case it is never called."""
    journal.once("model", json.dumps({"weights": weights, "adapters": adapters, "settings": plain(settings)}))


def fact(path: str, value: Any) -> None:
    """Reports a fact; for a dictionary, one for each entry."""
    journal.once("fact", path, json.dumps(plain(value)))


def plain(value: Any, depth: int = 6) -> Any:
    """`value` as strict JSON, with no address or other accident of this run in it."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or type(value) in (bool, int, float):
        return value
    if depth and isinstance(value, dict):
        return {str(name): plain(entry, depth - 1) for name, entry in value.items()}
    if depth and isinstance(value, (list, tuple, set, frozenset)):
        items = [plain(item, depth - 1) for item in value]
        return items if isinstance(value, (list, tuple)) else sorted(items, key=repr)
    if hasattr(value, "__fspath__") or type(value).__name__ == "dtype":
        return str(value).replace("torch.", "")
    if hasattr(value, "_name_"):
        return value._name_
    if depth and hasattr(value, "tolist"):
        return plain(value.tolist(), depth - 1)
    if depth and hasattr(type(value), "__dataclass_fields__"):
        names = [name for name in value.__dataclass_fields__ if not name.startswith("_")]
        return plain({name: entry for name in names if (entry := getattr(value, name, None)) is not None}, depth)
    return getattr(value, "__qualname__", type(value).__qualname__)


def write(setup: str | None, sequence: dict[str, Any], prompt: Sequence[int], values: Values, **head: Any) -> None:
    """Writes one sequence. `sequence` has the keys of a readout line; `head` is described in `sequences.rs`."""
    head.update(setup=setup, lineage=journal.lineage, sequence=plain(sequence))
    columns = (array(code, column).tobytes() for code, column in zip("IIdIId", (prompt, *values)))
    journal.write("sequence", json.dumps(head), *columns)
    scope.written += 1
