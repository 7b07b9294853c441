"""Finds where on disk a model, adapter, tokenizer or data set came from."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, TypedDict

from . import files
from .patch import Call, Observation, observe


class Origin(TypedDict):
    """The name that the script gave, the hub commit, and the folder or file."""

    id: str
    revision: str | None
    path: str | None


_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([^/]+)")
# The last file that transformers fetched from each hub repository.
_fetched: dict[str, str] = {}


def watch_hub(hub: Any) -> None:
    """Notes which snapshot transformers resolves a name to: `main` may have moved by the time the run ends."""

    def cached_file(call: Call) -> Observation:
        path = yield
        if isinstance(path, str):
            _fetched[str(call.get(0, "path_or_repo_id"))] = path

    observe(hub, "cached_file", None, cached_file)


def watch_datasets(data_files: Any) -> None:
    """Counts the files of a `datasets` data set as read. Arrow reads them natively, or a cache stands in for them."""

    def resolve_pattern(_: Call) -> Observation:
        for path in (yield):
            if "://" not in str(path):
                files.read(path)

    observe(data_files, "resolve_pattern", None, resolve_pattern)


def locate(name: Any, marker: str, options: dict[str, Any]) -> Origin:
    """Locates `name`, just loaded with `options`. `marker` is a file that a hub snapshot of its kind has."""
    name, subfolder, revision = str(name), options.get("subfolder") or "", options.get("revision")
    is_local = os.path.exists(name)
    found = name if is_local else _fetched.get(name) or _in_cache(name, os.path.join(subfolder, marker), options)
    if not found:
        return {"id": name, "revision": revision and str(revision), "path": None}
    folder, revision = os.path.abspath(found), None
    snapshot = _SNAPSHOT.match(folder)
    if snapshot and (not is_local or snapshot[0] == folder):
        # When offline, vLLM replaces a hub id with its snapshot's path. It is the same model.
        folder, name, revision = snapshot[0], snapshot[1].replace("--", "/"), snapshot[2]
    path = os.path.normpath(os.path.join(folder, subfolder, options.get("gguf_file") or ""))
    return {"id": name, "revision": revision, "path": path}


def _in_cache(name: str, file: str, options: dict[str, Any]) -> str:
    try:
        found = sys.modules["huggingface_hub"].try_to_load_from_cache(
            name, file, cache_dir=options.get("cache_dir"), revision=options.get("revision")
        )
    except (KeyError, ValueError):
        return ""
    return found if isinstance(found, str) else ""
