"""Captures the forward passes that a script makes itself, to score text or to decode in a loop of its own.

Each row of a pass gives a `score/` sequence, its tokens after the first, and a `next/` sequence, the likeliest token
after its last. A pass that adds one token to the pass before it extends those `next/` sequences instead.
"""

from __future__ import annotations

import itertools
import os
import sys
import threading
from typing import Any, NamedTuple

from . import circumstances, journal, models, prompts, readouts
from .patch import Call, Observation, Uncapturable, observe
from .readouts import scope

_WHAT = "a forward pass"
_numbers = itertools.count()


class Pass(NamedTuple):
    """What the next pass needs in order to continue this one."""

    # The process, and the model's key.
    owner: tuple[int, str]
    # Every token so far, without padding.
    rows: list[list[int]]
    # Each row's last logits, and the number of its `next/` sequence, or None if it has ended.
    logits: Any
    numbers: list[int | None]


class Latest(threading.local):
    """The last pass of each thread."""

    made: Pass | None = None


class Cached:
    """The tokens and mask behind a key-value cache. It is kept on the cache, so as to follow it through copies."""

    def __init__(self, tokens: list[list[int]], masks: list[list[int]]) -> None:
        self.tokens, self.masks = tokens, masks

    def __deepcopy__(self, _: Any) -> Cached:
        return self

    def __reduce__(self) -> Any:
        # A saved cache must load where there is no hook.
        return tuple, ()


_latest = Latest()


def _note_compiled() -> bool:
    if journal.CAPTURE and not scope.in_model and not scope.passes_claimed:
        journal.fail(_WHAT, "it ran inside a compiled function; compile the model or its `forward` instead")
    return True


# torch.compile calls a function with this mark once, while tracing, and leaves it out of the graph.
_note_compiled._dynamo_marked_constant = True  # type: ignore[attr-defined]


def watch_models(module: Any) -> None:
    """Watches each class of language model from its first instance."""
    compiler = module.torch.compiler

    def bypass() -> bool:
        return _note_compiled() if compiler.is_compiling() else scope.in_model

    def construct(call: Call) -> Observation:
        yield
        kind = type(call.args[0])
        if models.is_language_model(kind):
            # `__call__` sees what hooks and compiled forms return; PEFT goes straight to `forward`.
            observe(kind, "__call__", _WHAT, _forward, bypass)
            observe(kind, "forward", _WHAT, _forward, bypass)

    observe(module.PreTrainedModel, "__init__", _WHAT, construct)


def watch_compiled(module: Any) -> None:
    """Watches a compiled model from outside, where the hook cannot disturb the compiler."""
    compiler = sys.modules["torch"].compiler

    def compiled(call: Call) -> Observation:
        model = call.args[0]._orig_mod
        model = model.get_base_model() if hasattr(type(model), "get_base_model") else model
        if models.is_language_model(type(model)):
            yield from _forward(Call((model, *call.args[1:]), call.kwargs))

    observe(module.OptimizedModule, "__call__", _WHAT, compiled, lambda: compiler.is_compiling() or scope.in_model)


def watch_caches(module: Any) -> None:
    """Forgets the tokens behind a cache whose rows are shuffled."""

    def shuffle(call: Call) -> Observation:
        vars(call.args[0]).pop("_ledger_cached", None)
        yield

    for name in ("reorder_cache", "batch_select_indices"):
        if hasattr(module.Cache, name):
            observe(module.Cache, name, _WHAT, shuffle, lambda: scope.in_model)


def _forward(call: Call) -> Observation:
    model, torch = call.args[0], sys.modules["torch"]
    cache = call.get(None, "cache", "past_key_values", "cache_params")
    past = int(cache.get_seq_length()) if hasattr(cache, "get_seq_length") else 0 if cache is None else None
    with scope.claim("in_model"):
        output = yield
    # Training is not inference, and a graph that is being recorded holds no values yet.
    if (model.training and torch.is_grad_enabled()) or torch.jit.is_tracing():
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise Uncapturable("it was recorded into a CUDA graph")
    logits = _logits(call, output)
    if logits.is_meta or type(logits).__name__ in ("FakeTensor", "Proxy"):
        return
    setup = models.use(model, len(logits))
    circumstances.report_media(call.kwargs)
    if not journal.CAPTURE or scope.passes_claimed:
        return
    if model.config.is_encoder_decoder:
        _score_decoder(call, setup, logits, past)
        return
    cached = _tokens(call, past, getattr(cache, "_ledger_cached", None))
    cache = next((value for value in _fields(output) if hasattr(value, "get_seq_length")), cache)
    if cache is not None:
        cache._ledger_cached = cached
    _score(call, setup, logits, cached, past or 0)


def _fields(output: Any) -> Any:
    return output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else ()


def _logits(call: Call, output: Any) -> Any:
    logits = output[call.get(None, "labels") is not None] if isinstance(output, tuple) else output.logits
    if getattr(logits, "ndim", 0) != 3:
        raise Uncapturable("it returned no logits for its tokens")
    return logits


def _ids_and_mask(call: Call) -> tuple[list[list[int]], list[list[int]] | None]:
    ids, mask, positions = call.get(1, "input_ids"), call.get(2, "attention_mask"), call.get(None, "position_ids")
    if ids is None or ids.is_floating_point():
        raise Uncapturable("it was given embeddings or features, not token ids")
    # GPT-2 and its kin take a cache in second place.
    mask = mask if hasattr(mask, "ndim") or isinstance(mask, dict) else call.get(None, "attention_mask")
    packed = mask is None and positions is not None and bool((positions.diff() < 0).any())
    if packed or (mask is not None and getattr(mask, "ndim", 0) != 2):
        raise Uncapturable("it packs several sequences in a row, or has an attention mask of its own making")
    return ids.reshape(-1, ids.shape[-1]).tolist(), None if mask is None else mask.tolist()


def _tokens(call: Call, past: int | None, before: Cached | None) -> Cached:
    """The rows with what the cache held before them."""
    rows, masks = _ids_and_mask(call)
    if past == 0:
        return Cached(rows, masks or [_guess_mask(call.args[0], row, len(rows)) for row in rows])
    if not before or past is None or past > len(before.tokens[0]) or len(rows) % len(before.tokens):
        raise Uncapturable("it continues a cache whose tokens the hook did not see")
    earlier = [index * len(before.tokens) // len(rows) for index in range(len(rows))]
    if masks is None or len(masks[0]) < past + len(rows[0]):
        masks = [before.masks[index][:past] + [1] * len(row) for index, row in zip(earlier, rows)]
    return Cached([before.tokens[index][:past] + row for index, row in zip(earlier, rows)], masks)


def _guess_mask(model: Any, row: list[int], batch_size: int) -> list[int]:
    """Padding on the right needs no mask, so some scripts give none. They pad with the pad token, or with 0."""
    length, pads = len(row), {0, *prompts.pad_tokens, getattr(model.config, "pad_token_id", None)}
    while batch_size > 1 and length > 1 and row[length - 1] in pads and not prompts.encodings.get(tuple(row[:length])):
        length -= 1
    return [1] * length + [0] * (len(row) - length)


def _score(call: Call, setup: str, logits: Any, cached: Cached, past: int) -> None:
    from .tensors import LIKELIEST, score

    width, kept = len(cached.tokens[0]), call.get(None, "logits_to_keep")
    # The place in `logits` of each position that has one.
    if getattr(kept, "ndim", 0) == 1:
        places = {past + position % (width - past): place for place, position in enumerate(kept.tolist())}
    else:
        places = dict(zip(range(width - 1, past - 1, -1), range(logits.shape[1] - 1, -1, -1)))
    rows = [prompts.unpadded(tokens, mask) for tokens, mask in zip(cached.tokens, cached.masks)]
    before, _latest.made = _latest.made, None
    owner = os.getpid(), setup
    if before and before.owner == owner and before.rows == [row[:-1] for row in rows] and width - 1 in places:
        _latest.made = _extend(call.args[0], before, rows, logits.detach()[:, places[width - 1], None].clone())
        return

    wanted: list[tuple[int, int]] = []
    spans, targets = [], []
    for index, (row, mask) in enumerate(zip(rows, cached.masks)):
        positions = [position for position in range(width) if mask[position]]
        scored = [at for at, position in enumerate(positions) if position in places]
        if scored and scored[-1] - scored[0] >= len(scored):
            raise Uncapturable("it keeps the logits of scattered positions")
        spans.append((scored[0] + 1 if scored else 0, len(wanted), len(wanted) + len(scored)))
        wanted += [(index, places[positions[at]]) for at in scored]
        targets += [row[at + 1] if at + 1 < len(row) else LIKELIEST for at in scored]
    if not wanted:
        return
    values = score(logits, wanted, targets)

    numbers: list[int | None] = []
    tokenizer = prompts.tokenizer_of(models.contents(call.args[0]).weights)
    for row, (prompt_length, start, end) in zip(rows, spans):
        has_next = end > start and targets[end - 1] == LIKELIEST
        numbers.append(next(_numbers) if has_next else None)
        name = prompts.encodings.of(tuple(row))
        if end - has_next > start:
            part = values.part(start, end - has_next)
            sequence = {"id": f"score/{name}", "origin": "forced", "meaning": "raw"}
            readouts.write(setup, {**sequence, **prompts.spell(tokenizer, part.tokens)}, row[:prompt_length], part)
        if has_next:
            sequence = {"id": f"next/{name}", "origin": "generated", "meaning": "raw"}
            readouts.write(setup, sequence, row, values.part(end - 1, end), number=numbers[-1])
    last = [wanted[end - 1][1] if end > start else 0 for _, start, end in spans]
    _latest.made = Pass(owner, rows, logits.detach()[list(range(len(rows))), last][:, None], numbers)


def _extend(model: Any, before: Pass, rows: list[list[int]], logits: Any) -> Pass:
    """Puts the token that the script chose in place of each row's likeliest, and adds the likeliest after it."""
    from .tensors import LIKELIEST, score

    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    stops = stops if isinstance(stops, (list, tuple)) else [stops]
    places = [(index, 0) for index in range(len(rows))]
    chosen = score(before.logits, places, [row[-1] for row in rows])
    following = score(logits, places, [LIKELIEST] * len(rows))
    numbers = list(before.numbers)
    for index, number in enumerate(before.numbers):
        if number is not None:
            parts = [chosen.part(index, index + 1)]
            # How long an ended row is carried along depends on the rest of its batch.
            if rows[index][-1] in stops:
                numbers[index] = None
            else:
                parts.append(following.part(index, index + 1))
            readouts.write(None, {}, (), readouts.joined(parts), number=number, continues=True)
    return Pass(before.owner, rows, logits, numbers)


def _score_decoder(call: Call, setup: str, logits: Any, past: int | None) -> None:
    """For an encoder-decoder model the prompt is the encoder's input, and the tokens are the labels."""
    from .tensors import LIKELIEST, score

    if past != 0:
        raise Uncapturable("it continues the cache of an encoder-decoder model")
    rows, masks = _ids_and_mask(call)
    labels = call.get(None, "labels")
    if labels is None:
        labels = [[*row[1:], LIKELIEST] for row in call.get(None, "decoder_input_ids").tolist()]
    else:
        labels = [[label if label >= 0 else None for label in row] for row in labels.tolist()]
    for index, (row, targets) in enumerate(zip(rows, labels)):
        prompt = prompts.unpadded(row, masks[index] if masks else None)
        pad = getattr(call.args[0].config, "pad_token_id", None)
        targets = list(itertools.takewhile(lambda target, pad=pad: target not in (None, pad), targets))  # type: ignore[misc]
        if targets:
            values = score(logits, [(index, position) for position in range(len(targets))], targets)
            name = prompts.encodings.of(tuple(prompt)) + prompts.encodings.of(tuple(targets))
            origin = "generated" if targets[-1] == LIKELIEST else "forced"
            sequence = {"id": f"score/{prompts.digest(name)}", "origin": origin, "meaning": "raw"}
            readouts.write(setup, sequence, prompt, values)
