"""Names a prompt by its source: the messages before the chat template, or the text before the tokenizer.

A name then survives any batch size and order. It also survives a new template or tokenizer, which shows as one name
with other tokens, not as one row lost and another gained.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import hashlib
import json
import weakref
from collections.abc import Sequence
from typing import Any

from . import journal, sources
from .patch import Call, Observation, observe

# About 200 MB. A script that tokenizes more than this has its later prompts named by their tokens.
_MOST_NAMES = 1_000_000
# A token's text takes as much memory as all its values, so a large run has ids alone after this many.
_MOST_SPELT = 200_000
_spelt = 0


def digest(text: str) -> str:
    """64 bits, so that a million prompts are unlikely to collide. Those that do still get distinct samples."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


class Names:
    """The names of texts or of token lists, by which one that joins several of them can be named too."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._lengths: list[int] = []
        # Three items of each, which rule out most prefixes without hashing them.
        self._outlines: set[int] = set()

    def add(self, items: str | tuple[int, ...], name: str) -> None:
        if items and len(self._names) < _MOST_NAMES:
            length = len(items)
            self._names[hash(items)] = name
            self._outlines.add(hash((length, items[length // 2], items[-1])))
            at = bisect.bisect_left(self._lengths, length)
            if self._lengths[at : at + 1] != [length]:
                self._lengths.insert(at, length)

    def get(self, items: str | tuple[int, ...]) -> str | None:
        return self._names.get(hash(items))

    def of(self, items: str | tuple[int, ...]) -> str:
        parts = []
        while items:
            name, length = self._longest_prefix(items) or (digest(repr(items)), len(items))
            parts.append(name)
            items = items[length:]
        return parts[0] if len(parts) == 1 else digest(" ".join(parts))

    def _longest_prefix(self, items: str | tuple[int, ...]) -> tuple[str, int] | None:
        for length in reversed(self._lengths[: bisect.bisect_right(self._lengths, len(items))]):
            if hash((length, items[length // 2], items[length - 1])) in self._outlines:
                name = self.get(items[:length])
                if name:
                    return name, length
        return None


texts = Names()
encodings = Names()
# The ids that a harness has for the coming generations from each named prompt.
reserved: dict[str, list[str]] = {}
# The tokens with which the script's tokenizers pad.
pad_tokens: set[int] = set()
_tokenizers: weakref.WeakValueDictionary[str | None, Any] = weakref.WeakValueDictionary()


def row_id(kind: str, tokens: Sequence[int], text: str | None = None) -> str:
    """The id of the next sequence with this prompt."""
    name = texts.of(text) if text else encodings.of(tuple(tokens))
    return reserved[name].pop(0) if reserved.get(name) else f"{kind}/{name}"


def tokenizer_of(weights: sources.Origin) -> Any:
    """The tokenizer that goes with `weights`, or None if that is not clear."""
    loaded = dict(_tokenizers)
    return next(iter(loaded.values())) if len(loaded) == 1 else loaded.get(weights["path"])


def decode(tokenizer: Any, tokens: Sequence[int]) -> dict[str, Any]:
    """A sequence's `text` and `tokens`."""
    # They only help to read a report, and only a native tokenizer is sure to give them quickly and in silence.
    with contextlib.suppress(Exception):
        text_of = functools.partial(tokenizer.backend_tokenizer.decode, skip_special_tokens=False)
        return {"text": text_of(list(tokens)), "tokens": [text_of([token]) for token in tokens]}
    return {}


def spell(tokenizer: Any, tokens: Sequence[int]) -> dict[str, Any]:
    """The `tokens` of a sequence that was scored, for the first few of a process."""
    global _spelt
    _spelt += len(tokens)
    texts = decode(tokenizer, tokens).get("tokens") if _spelt <= _MOST_SPELT else None
    return {"tokens": texts} if texts else {}


def watch_tokenizers(module: Any) -> None:
    """Watches every transformers tokenizer."""
    base = module.PreTrainedTokenizerBase
    observe(base, "from_pretrained", None, _load)
    observe(base, "apply_chat_template", None, _apply_chat_template)
    if journal.CAPTURE:
        observe(base, "__call__", None, _encode)
        observe(base, "encode", None, _encode)


def _load(call: Call) -> Observation:
    tokenizer = yield
    origin = sources.locate(call.get(1, "pretrained_model_name_or_path"), "tokenizer_config.json", call.kwargs)
    _tokenizers[origin["path"]] = tokenizer
    journal.once("tokenizer", json.dumps(origin))


def _encode(call: Call) -> Observation:
    encoded = yield
    text, pair = call.get(1, "text"), call.get(2, "text_pair")
    if isinstance(text, str):
        text, pair = [text], [pair]
    if not isinstance(text, (list, tuple)):
        return
    rows = _rows(encoded)
    # Words given one by one, and overflowing windows, do not come back a row for each text.
    if len(rows) == len(text) and all(isinstance(one, str) for one in text):
        for row, first, second in zip(rows, text, [None] * len(text) if pair is None else pair):
            encodings.add(row, texts.of(first if second is None else f"{first}\0{second}"))
    if len(rows) > 1 and call.kwargs.get("padding"):
        pad_tokens.add(call.args[0].pad_token_id)


def _rows(encoded: Any) -> list[tuple[int, ...]]:
    """The token lists in a tokenizer's result, without padding."""

    def lists(values: Any) -> Any:
        values = values.tolist() if hasattr(values, "tolist") else values
        return values if values and hasattr(values[0], "__len__") else [values]

    fields = encoded if hasattr(encoded, "keys") else {"input_ids": encoded}
    rows = lists(fields.get("input_ids", []))
    if fields.get("attention_mask") is None:
        return [tuple(row) for row in rows]
    return [tuple(unpadded(row, mask)) for row, mask in zip(rows, lists(fields["attention_mask"]))]


def unpadded(tokens: list[int], mask: list[int] | None) -> list[int]:
    """The tokens that `mask` keeps."""
    return tokens if mask is None or all(mask) else [token for token, kept in zip(tokens, mask) if kept]


def _apply_chat_template(call: Call) -> Observation:
    rendered = yield
    template = call.args[0].get_chat_template(call.get(4, "chat_template"), call.get(2, "tools"))
    journal.once("template", template)
    journal.once("fact", "model.chat_template", f'"{hashlib.sha256(template.encode()).hexdigest()}"')
    if not journal.CAPTURE:
        return
    chats = call.get(1, "conversation")
    chats = chats if isinstance(chats[0], (list, tuple)) else [chats]
    names = [digest(json.dumps([_plain(message) for message in chat], default=_kind)) for chat in chats]
    rendered = [rendered] if isinstance(rendered, str) else rendered
    if isinstance(rendered, list) and rendered and isinstance(rendered[0], str):
        for text, name in zip(rendered, names):
            texts.add(text, name)
    else:
        for row, name in zip(_rows(rendered), names):
            encodings.add(row, name)


def _plain(message: Any) -> Any:
    """vLLM gives a message's text whole or in parts, as the template requires. The name must not depend on that."""
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return {**message, "content": "\n".join(part["text"] for part in content)}
    return message


def _kind(value: Any) -> str:
    return type(value).__name__
