"""Records what decides a transformers model's values besides its files and the token ids."""

from __future__ import annotations

import json
import logging
import os
import sys
import warnings
from typing import Any

from . import journal, readouts
from .sources import Origin

# The arguments that carry other inputs than text.
_MEDIA = {
    "pixel_values": "images",
    "flattened_patches": "images",
    "image_patches": "images",
    "pixel_values_videos": "video",
    "input_features": "audio",
    "input_values": "audio",
    "audio_values": "audio",
}
# Entries of a config that change no logit, or that have a fact of their own.
_NO_OVERRIDE = (
    "architectures",
    "dtype",
    "gradient_checkpointing",
    "id2label",
    "label2id",
    "model_type",
    "problem_type",
    "quantization_config",
    "return_dict",
    "torch_dtype",
    "transformers_version",
    "use_cache",
)


def report_media(arguments: dict[str, Any]) -> None:
    """Reports a checksum of the images, sound and video in a call. Sums do not depend on how the calls are batched."""
    torch = sys.modules["torch"]
    for name, kind in _MEDIA.items():
        given: Any = arguments.get(name)
        for tensor in given if isinstance(given, (list, tuple)) else [given]:
            if torch.is_tensor(tensor):
                bits = tensor.detach().float().contiguous().view(torch.int32)
                journal.write("checksum", f"input.{kind}", str(int(bits.sum(dtype=torch.int64)) % 2**64))
            elif tensor is not None:
                readouts.fact(f"input.{kind}", True)


def report_cache(cache: Any, ids: Any, mask: Any) -> None:
    """Reports a cache, given to `generate`, that holds tokens which `ids` does not begin with."""
    past = int(cache.get_seq_length()) if hasattr(cache, "get_seq_length") else 0
    if not past or ids is None:
        return
    has_only_new_tokens = past >= ids.shape[1] or (mask is not None and mask.shape[-1] > ids.shape[1])
    seen = getattr(getattr(cache, "_ledger_cached", None), "tokens", None)
    if has_only_new_tokens or (seen and seen[0][:past] != ids[0, : min(past, len(seen[0]))].tolist()):
        readouts.fact("input.past_key_values", True)


def config_overrides(config: Any, weights: Origin) -> dict[str, Any]:
    """The entries in which `config` departs from the file that it was loaded from."""
    path = os.path.join(weights["path"] or "", "config.json")
    if not weights["path"] or not os.path.isfile(path):
        return {}
    with open(path, "rb") as file:
        stored = json.load(file)
    if stored.get("model_type") != config.model_type:
        stored = stored.get("text_config") or stored
    # The script has been told once already whatever there is to say about this file.
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            original = type(config).from_dict(stored)
    finally:
        logging.disable(disabled)
    return _differences(readouts.plain(original.to_dict()), readouts.plain(config.to_dict()))


def _differences(original: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in present.items():
        if name in _NO_OVERRIDE or name.startswith(("_", "output_")) or name.endswith("_token_id"):
            continue
        before = original.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            found.update({f"{name}.{inner}": entry for inner, entry in _differences(before, value).items()})
        elif value != before:
            found[name] = "none" if value is None else value
    return found
