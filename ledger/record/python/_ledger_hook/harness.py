"""Captures lm-evaluation-harness's requests, under its own names for them: `TASK/DOCUMENT/CHOICE`.

Its forward passes alone would not do: they leave out each continuation's last token, and one pass answers several
choices. With its transformers back end, each token's value is the very number that it sums. With any other, the
answers are captured as it returns them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from . import journal, prompts, readouts
from .patch import Call, Observation, observe, report
from .readouts import Values, scope

_WHAT = "lm_eval's requests"


class Batch:
    """One call for log-likelihoods. A request's key is its pair of texts or, for a window of a long text, its tokens."""

    def __init__(self, backend: Any, ids: list[str]) -> None:
        self.backend = backend
        # The documents whose windows have not been cut yet.
        self.documents = iter(ids)
        # The ids that have no sequence yet.
        self.waiting: dict[Any, list[str]] = {}
        self.tokens: dict[Any, tuple[list[int], list[int]]] = {}
        # The keys of the present run of batches that had their tokens' values.
        self.heard: set[Any] = set()
        self.in_windows = False

    def write(self, key: Any, total: float, values: Values | None = None) -> None:
        """Writes the answer to a request, unless it has been written."""
        if not self.waiting.get(key):
            return
        context, continuation = self.tokens.get(key, ([], []))
        sequence = {"id": self.waiting[key].pop(0), "origin": "forced", "meaning": "raw", "logprob_sum": total}
        if not context:
            sequence["prompt"] = prompts.digest(repr(key))
        elif values is not None:
            # As the transformers back end cuts what is too long.
            spare = 0 if self.backend.backend == "seq2seq" else 1 - len(continuation)
            context = context[-(self.backend.max_length + spare) :]
        values = values or Values(continuation)
        sequence.update(prompts.spell(getattr(self.backend, "tokenizer", None), values.tokens))
        readouts.write(scope.setup, sequence, context, values)


class Current(threading.local):
    """The call that each thread is in."""

    batch: Batch | None = None


_current = Current()


def watch_backends(module: Any) -> None:
    """Watches each class of back end from its first instance."""

    def construct(call: Call) -> Observation:
        yield
        kind = type(call.args[0])
        # Whatever engine or server is behind it, its answers are captured.
        journal.once("seen", "*")
        for name, observer in (
            ("loglikelihood", _loglikelihood),
            ("loglikelihood_rolling", _loglikelihood),
            ("_loglikelihood_tokens", _loglikelihood_tokens),
            ("generate_until", _generate_until),
        ):
            if hasattr(kind, name):
                observe(kind, name, _WHAT, observer)

    def construct_cache(_: Call) -> Observation:
        yield
        message = "lm_eval answers from its cache, and what it finds there is neither computed nor captured."
        journal.warn("lm-eval-cache", message, "Leave out --use_cache.")

    observe(module.LM, "__init__", _WHAT, construct)
    observe(module.CachingLM, "__init__", _WHAT, construct_cache)


def _id(request: Any) -> str:
    if request.task_name is None or request.doc_id is None:
        return f"lm_eval/{prompts.digest(repr(readouts.plain(request.args)))}"
    return f"{request.task_name}/{request.doc_id}/{request.idx}"


def _key(request: Any) -> tuple[str, ...]:
    return tuple(text for text in request.args if isinstance(text, str))


def _loglikelihood(call: Call) -> Observation:
    if _current.batch or not journal.CAPTURE:
        return
    requests = call.get(1, "requests")
    batch = _current.batch = Batch(call.args[0], [_id(request) for request in requests])
    # To keep ranks in step, lm_eval sends the last request again.
    for request in {id(request): request for request in requests}.values():
        batch.waiting.setdefault(_key(request), []).append(_id(request))
    scope.setup = None
    try:
        with scope.claim("passes_claimed", "generations_claimed"):
            answers = yield
    finally:
        _current.batch = None
    for request, answer in zip(requests, answers):
        if isinstance(answer, (tuple, list)):
            batch.write(_key(request), float(answer[0]))
        elif not (batch.in_windows and batch.tokens):
            batch.write(_key(request), float(answer))


def _loglikelihood_tokens(call: Call) -> Observation:
    batch = _current.batch
    if batch is None:
        return
    keys = []
    for texts, context, continuation in call.get(1, "requests"):
        keys.append(tuple(texts or (*context, *continuation)))
        batch.tokens[keys[-1]] = context, continuation
    answers = yield
    for key, answer in zip(keys, answers):
        if key not in batch.heard:
            batch.write(key, float(answer[0]))
    batch.heard.clear()


def watch_trials(module: Any) -> None:
    """Marks the passes by which `--batch_size auto` finds what fits, whose size is not that of any real batch."""

    def detect(_: Call) -> Observation:
        with scope.claim("in_trial"):
            yield

    if hasattr(module.HFLM, "_detect_batch_size"):
        observe(module.HFLM, "_detect_batch_size", None, detect)


def watch_windows(module: Any) -> None:
    """Names the windows into which a long text is cut: `TASK/DOCUMENT/0/WINDOW`."""

    def windows(_: Call) -> Observation:
        cut = yield
        batch = _current.batch
        return batch and named(batch, next(batch.documents), cut)

    def named(batch: Batch, document: str, cut: Iterator[Any]) -> Iterator[Any]:
        batch.in_windows = True
        for number, (inputs, targets) in enumerate(cut):
            # The inputs end one token before the targets do.
            batch.waiting.setdefault((*inputs, *targets[-1:]), []).append(f"{document}/{number}")
            yield inputs, targets

    observe(module, "get_rolling_token_windows", _WHAT, windows)


def watch_batches(module: Any) -> None:
    """Listens where the transformers back end hands each request its logprobs."""

    def get_cache(call: Call) -> Observation:
        shares = yield
        batch = _current.batch
        stem = [*call.get(2, "cxt_toks"), *call.get(3, "cont_toks")[:-1]]
        return batch and heard(batch, stem, shares)

    def heard(batch: Batch, stem: list[int], shares: Iterator[Any]) -> Iterator[Any]:
        for share in shares:
            try:
                _write_share(batch, stem, *share)
            except Exception as error:
                report(_WHAT, error)
            yield share

    if hasattr(module.Collator, "get_cache"):
        observe(module.Collator, "get_cache", _WHAT, get_cache)


def _write_share(batch: Batch, stem: list[int], texts: Any, continuation: list[int], logprobs: Any) -> None:
    from .tensors import score

    values = score(logprobs, [(0, position) for position in range(len(continuation))], continuation, normalised=True)
    # Summed as lm_eval sums, in the same precision and on the same device.
    total = float(logprobs.new_tensor([values.logprobs]).sum())
    key = tuple(texts or (*stem, continuation[-1]))
    batch.heard.add(key)
    batch.write(key, total, values)


def _generate_until(call: Call) -> Observation:
    if not journal.CAPTURE:
        return
    requests, written = call.get(1, "requests"), scope.written
    for request in requests:
        if isinstance(request.args[0], str):
            prompts.reserved.setdefault(prompts.texts.of(request.args[0]), []).append(_id(request))
    try:
        # Its only forward passes are trials of the batch size.
        with scope.claim("passes_claimed"):
            texts = yield
    finally:
        prompts.reserved.clear()
    if scope.written == written:
        for request, text in zip(requests, texts):
            sequence = {
                "id": _id(request),
                "origin": "generated",
                "prompt": prompts.digest(repr(_key(request))),
                "text": text,
            }
            readouts.write(None, sequence, (), Values())
