"""Captures the requests of vLLM's offline engine, each as it finishes.

`LLM.generate`, `chat` and the rest all go through the engine's `add_request` and `step`, which are public and have
kept their shape across releases.
"""

from __future__ import annotations

import copy
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import journal, prompts, readouts, vllm_settings
from .patch import Call, Observation, Uncapturable, observe, report
from .readouts import Values, scope
from .sources import locate

_WHAT = "vLLM's requests"
# Parameters that shape the choice of tokens, each with the value at which it does nothing.
_SAMPLING = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "repetition_penalty": 1.0,
    "min_tokens": 0,
    "seed": None,
    "logit_bias": None,
    "allowed_token_ids": None,
    "bad_words": None,
    "structured_outputs": None,
    "guided_decoding": None,
}
_LIMITS = {"max_tokens": None, "n": 0, "stop": None, "stop_token_ids": None, "ignore_eos": False}
_MEANINGS = {"raw_logprobs": "raw", "processed_logprobs": "processed"}


class Request(NamedTuple):
    """What is known of a request until it finishes."""

    setup: str
    asked: int
    sampling: dict[str, Any]
    named_alternatives: bool
    # The hook asked for logprobs, and the script must not see them.
    hide_logprobs: bool


class Engine:
    """One engine's model and unfinished requests."""

    def __init__(self, engine: Any) -> None:
        self.model = engine.vllm_config.model_config
        self.weights, self.settings = vllm_settings.describe(engine.vllm_config)
        self.setups: dict[str | None, str] = {}
        self.requests: dict[str, Request] = {}
        # Batches, and so the last digits, depend on the order of the requests.
        self.count, self.order, self.order_reported = 0, "", True
        readouts.loaded(self.weights, [], self.settings)

    def setup(self, lora: Any) -> str:
        path = lora and lora.lora_path
        if path not in self.setups:
            adapters = [locate(path, "adapter_config.json", {})] if path else []
            self.setups[path] = readouts.use(self.weights, adapters, self.settings)
        scope.setup = self.setups[path]
        return self.setups[path]


_engines: weakref.WeakKeyDictionary[Any, Engine] = weakref.WeakKeyDictionary()


def watch_engine(module: Any) -> None:
    """Watches the synchronous engine."""
    observe(module.LLMEngine, "__init__", _WHAT, _construct)
    observe(module.LLMEngine, "add_request", _WHAT, _add_request)
    observe(module.LLMEngine, "step", _WHAT, _step)


def watch_llm(module: Any) -> None:
    """Makes sure that what `LLM` returns went through an engine that the hook knows."""

    def generate(_: Call) -> Observation:
        written = scope.written
        outputs = yield
        if outputs and scope.written == written and not scope.generations_claimed:
            raise Uncapturable("this version of vLLM does not send them through an engine that the hook understands")

    if journal.CAPTURE:
        observe(module.LLM, "generate", _WHAT, generate)
        observe(module.LLM, "chat", _WHAT, generate)
        if hasattr(module.LLM, "beam_search"):
            observe(module.LLM, "beam_search", _WHAT, _beam_search)


def watch_async_engine(module: Any) -> None:
    """Says that the asynchronous engine's requests are not captured."""

    def construct(call: Call) -> Observation:
        yield
        Engine(call.args[0])
        if journal.CAPTURE:
            raise Uncapturable("the engine is asynchronous; record a server's client with --endpoint")

    observe(module.AsyncLLM, "__init__", _WHAT, construct)


def _construct(call: Call) -> Observation:
    yield
    _engines[call.args[0]] = Engine(call.args[0])


def _in_use(params: Any, idle: dict[str, Any]) -> dict[str, Any]:
    values = {name: getattr(params, name, None) for name in idle}
    return {name: value for name, value in values.items() if value not in (None, [], -1, idle[name])}


def _add_request(call: Call) -> Observation:
    engine, prompt, params = _engines.get(call.args[0]), call.get(2, "prompt"), call.get(3, "params")
    if engine is None:
        return
    setup = engine.setup(call.get(5, "lora_request"))
    if scope.generations_claimed:
        return
    if not hasattr(params, "temperature"):
        raise Uncapturable("they ask for embeddings or pooled scores, not tokens")
    sampling = {"temperature": float(params.temperature), **_in_use(params, _SAMPLING)}
    if "seed" in sampling:
        sampling["seed"] = str(sampling["seed"] % 2**64)
    readouts.fact("settings.sampling", {**sampling, **_in_use(params, _LIMITS)})
    source = (prompt.get("prompt") or prompt.get("prompt_token_ids")) if isinstance(prompt, dict) else None
    source = source or getattr(prompt, "prompt_token_ids", prompt)
    engine.count, engine.order_reported = engine.count + 1, False
    engine.order = prompts.digest(engine.order + repr(source if isinstance(source, (str, list)) else None))
    if not journal.CAPTURE:
        return
    if getattr(getattr(params, "output_kind", None), "name", "") == "DELTA":
        raise Uncapturable("they are streamed in pieces")
    if isinstance(prompt, dict) and prompt.get("prompt_embeds") is not None:
        raise Uncapturable("they were given embeddings, not token ids")

    named = bool(getattr(params, "logprob_token_ids", None))
    unasked = params.logprobs is None and not named
    if unasked and journal.LOGPROBS is not None:
        params = copy.copy(params)
        most = engine.model.max_logprobs
        params.logprobs = journal.LOGPROBS if most < 0 else min(journal.LOGPROBS, most)
        call.set(3, "params", params)
    elif unasked and params.prompt_logprobs is None:
        message = "The script asked vLLM for no logprobs, so only its tokens were captured."
        journal.once("note", "vllm-no-logprobs", message, "Record with --logprobs 5 to see smaller changes.")
    hide = unasked and journal.LOGPROBS is not None
    engine.requests[call.get(1, "request_id")] = Request(setup, time.time_ns(), sampling, named, hide)
    yield


def _step(call: Call) -> Observation:
    engine = _engines.get(call.args[0])
    if engine is None:
        return
    if not engine.order_reported:
        engine.order_reported = True
        readouts.fact("settings.request_order", [engine.count, engine.order])
    for output in (yield):
        request = engine.requests.get(output.request_id)
        if request is None:
            continue
        if output.finished:
            del engine.requests[output.request_id]
            try:
                _write(engine, request, output)
            except Exception as error:
                report(_WHAT, error)
        for completion in output.outputs if request.hide_logprobs else ():
            completion.logprobs = completion.cumulative_logprob = None


def _values(tokens: Sequence[int], positions: Any) -> Values:
    if not positions:
        return Values(tokens)
    logprobs, counts, top_tokens, top_logprobs = [], [], [], []
    for token, entries in zip(tokens, positions):
        logprobs.append(entries[token].logprob)
        ranked = sorted(entries.items(), key=lambda entry: -entry[1].logprob)
        counts.append(len(ranked))
        top_tokens += [other for other, _ in ranked]
        top_logprobs += [entry.logprob for _, entry in ranked]
    return Values(tokens, logprobs, counts, top_tokens, top_logprobs)


def _write(engine: Engine, request: Request, output: Any) -> None:
    prompt, mode = output.prompt_token_ids, getattr(engine.model, "logprobs_mode", "raw_logprobs")
    meaning = _MEANINGS.get(getattr(mode, "value", mode))
    if meaning is None:
        journal.fail("vLLM's logprobs", f"with logprobs_mode={mode} they are logits")
    sequence: dict[str, Any]
    if output.prompt_logprobs and len(prompt) > 1 and meaning:
        sequence = {"id": prompts.row_id("score", prompt, output.prompt), "origin": "forced", "meaning": "raw"}
        values = _values(prompt[1:], list(output.prompt_logprobs)[1:])
        readouts.write(request.setup, sequence, prompt[:1], values, asked=request.asked)
    for completion in sorted(output.outputs, key=lambda completion: completion.index):
        sequence = {
            "id": prompts.row_id("generate", prompt, output.prompt),
            "origin": "generated",
            "meaning": meaning,
            "sampling": request.sampling,
            "alternatives": "named" if request.named_alternatives else None,
            "text": completion.text,
            "finish_reason": completion.finish_reason,
            "error": "vLLM did not finish the request" if completion.finish_reason in ("abort", "error") else None,
        }
        texts = [
            getattr(entries[token], "decoded_token", None)
            for token, entries in zip(completion.token_ids, completion.logprobs or ())
        ]
        sequence["tokens"] = texts if texts and None not in texts else None
        values = _values(completion.token_ids, meaning and completion.logprobs)
        readouts.write(request.setup, sequence, prompt, values, asked=request.asked)


def _beam_search(call: Call) -> Observation:
    """Captures the beams that it returns, not the requests for one token with which it explores."""
    with scope.claim("generations_claimed"):
        outputs = yield
    params = call.get(2, "params")
    sampling = {"temperature": float(params.temperature), "num_beams": params.beam_width}
    readouts.fact("settings.sampling", {**sampling, "max_tokens": params.max_tokens})
    for beam in (beam for output in outputs for beam in output.sequences):
        start = len(beam.tokens) - len(beam.logprobs)
        prompt = beam.tokens[:start]
        sequence = {"id": prompts.row_id("generate", prompt), "origin": "generated", "sampling": sampling}
        readouts.write(scope.setup, sequence, prompt, _values(beam.tokens[start:], beam.logprobs))
