"""Turns logits into logprobs and alternatives. Nothing here writes to the script's tensors or draws a random number."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .readouts import ALTERNATIVES, Values

torch: Any = sys.modules["torch"]

# How many logits to widen at once: few enough for a CPU's cache, and for the spare memory of a GPU.
_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**24
_BLOCK = 128
# As a target: whichever token is likeliest.
LIKELIEST = -1


def log_softmax(logits: Any) -> Any:
    """In float32, or float64 if the logits are."""
    return logits.detach().log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


def likeliest(logprobs: Any) -> tuple[Any, Any]:
    """The values and ids of the alternatives in each row; at least one."""
    rows, width = logprobs.shape
    count, blocks = min(max(ALTERNATIVES, 1), width), width // _BLOCK
    if logprobs.device.type != "cpu" or blocks < 8 * count:
        values, ids = logprobs.topk(count)
        return values, ids
    # On a CPU `topk` is not vectorised and `amax` is. The best values lie in the blocks with the best maxima.
    best = logprobs[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(-1).topk(count).indices
    inside = (best[:, :, None] * _BLOCK + torch.arange(_BLOCK, device="cpu")).flatten(1)
    ids = torch.cat([inside, torch.arange(blocks * _BLOCK, width, device="cpu").expand(rows, -1)], 1)
    values, places = logprobs.gather(1, ids).topk(count)
    return values, ids.gather(1, places)


def pick(logprobs: Any, targets: Any) -> tuple[Any, Any, Any, Any]:
    """For each row: its target, the target's logprob, and the ids and values of the alternatives."""
    values, ids = likeliest(logprobs)
    targets = torch.where(targets == LIKELIEST, ids[:, 0], targets)
    return targets, logprobs.gather(1, targets[:, None])[:, 0], ids[:, :ALTERNATIVES], values[:, :ALTERNATIVES]


def to_values(tokens: Any, logprobs: Any, top_tokens: Any, top_logprobs: Any) -> Values:
    """Brings the results of `pick` to the host."""
    counts = [top_tokens.shape[-1]] * tokens.numel()
    flat = [column.flatten().tolist() for column in (tokens, logprobs, top_tokens, top_logprobs)]
    return Values(flat[0], flat[1], counts, flat[2], flat[3])


def score(logits: Any, places: Sequence[tuple[int, int]], targets: Sequence[int], normalised: bool = False) -> Values:
    """Scores each target at its (row, position) of `logits`, which are logprobs already if `normalised`."""
    logits = logits.detach()
    size = max(1, (_CPU_CHUNK if logits.device.type == "cpu" else _GPU_CHUNK) // logits.shape[-1])
    table = torch.tensor([(*place, target) for place, target in zip(places, targets)], device=logits.device)
    # Fresh memory for each chunk would cost more in page faults than the arithmetic does.
    shape, dtype = (min(size, len(places)), logits.shape[-1]), torch.promote_types(logits.dtype, torch.float32)
    widened, logprobs = (torch.empty(shape, dtype=dtype, device=logits.device) for _ in range(2))
    picked = []
    for start in range(0, len(places), size):
        chunk = table[start : start + size]
        row, first = places[start]
        in_a_run = list(places[start : start + size]) == [(row, first + offset) for offset in range(len(chunk))]
        rows = logits[row, first : first + len(chunk)] if in_a_run else logits[chunk[:, 0], chunk[:, 1]]
        if not normalised:
            rows = rows if rows.dtype == dtype else widened[: len(rows)].copy_(rows)
            rows = torch.log_softmax(rows, -1, out=logprobs[: len(rows)])
        picked.append(pick(rows, chunk[:, 2]))
    return to_values(*(torch.cat(column) for column in zip(*picked)))
