"""Captures the requests of vLLM's offline engine, each as it finishes.

`LLM.generate`, `chat` and the rest all go through the engine's `add_request` and `step`, which are public and have
kept their shape across releases.
"""

from __future__ import annotations

import copy
import functools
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
# Any other parameter that is off its default is taken to shape the choice too, but for these, which shape the output.
_OF_THE_OUTPUT = [
    "temperature",
    "logprobs",
    "prompt_logprobs",
    "prompt_logprob_token_ids",
    "prompt_logprob_start",
    "logprob_token_ids",
    "flat_logprobs",
    "detokenize",
    "skip_special_tokens",
    "spaces_between_special_tokens",
    "include_stop_str_in_output",
    "output_kind",
    "stream_interval",
    "skip_clone",
    "output_text_buffer_length",
    "skip_reading_prefix_cache",
    "routed_experts_prompt_start",
]
_MEDIA = {"image": "images", "audio": "audio", "video": "video"}
_MEANINGS = {"raw_logprobs": "raw", "processed_logprobs": "processed"}


class Request(NamedTuple):
    """What is known of a request until it finishes."""

    setup: str
    asked: int
    sampling: dict[str, Any]
    named_alternatives: bool
    # The hook asked for logprobs, and the script must not see them.
    hide_logprobs: bool
    # The ids whose logprobs are wanted at each position of the prompt, if any are.
    targets: Any
    # The completions that have ended, by index. Unless it is asked for final outputs only, vLLM gives each alone.
    completions: dict[int, Any]
    # What came with the first output only.
    scores: dict[str, Any]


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
    # vLLM may run a transformers model inside.
    with scope.claim("passes_claimed"):
        yield
    _engines[call.args[0]] = Engine(call.args[0])


def _in_use(params: Any, idle: dict[str, Any]) -> dict[str, Any]:
    values = {name: getattr(params, name, None) for name in idle}
    return {name: value for name, value in values.items() if value not in (None, [], -1, idle[name])}


@functools.cache
def _other_defaults(kind: Any) -> dict[str, Any]:
    """The default of each parameter that no table above names."""
    names = getattr(kind, "__struct_fields__", None) or getattr(kind, "__dataclass_fields__", ())
    default, listed = kind(), {*_SAMPLING, *_LIMITS, *_OF_THE_OUTPUT}
    return {name: getattr(default, name) for name in names if name not in listed and not name.startswith("_")}


def _report_media(prompt: Any) -> None:
    """A prompt names its media in one of several ways, according to how far it has been processed."""
    fields = prompt if isinstance(prompt, dict) else {}
    kinds = [*(fields.get("multi_modal_data") or fields.get("mm_placeholders") or ())]
    kinds += [feature.modality for feature in getattr(prompt, "mm_features", None) or ()]
    for kind in kinds:
        readouts.fact(f"input.{_MEDIA.get(kind, 'images')}", True)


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
    kind: Any = type(params)
    sampling.update(_in_use(params, _other_defaults(kind)))
    _report_media(prompt)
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
    targets = getattr(params, "prompt_logprob_token_ids", None)
    unasked = params.logprobs is None and not named
    if unasked and journal.LOGPROBS is not None:
        params = copy.copy(params)
        most = engine.model.max_logprobs
        params.logprobs = journal.LOGPROBS if most < 0 else min(journal.LOGPROBS, most)
        call.set(3, "params", params)
    elif unasked and params.prompt_logprobs is None and targets is None:
        message = "The script asked vLLM for no logprobs, so only its tokens were captured."
        journal.once("note", "vllm-no-logprobs", message, "Record with --logprobs 5 to see smaller changes.")
    hide = unasked and journal.LOGPROBS is not None
    engine.requests[call.get(1, "request_id")] = Request(setup, time.time_ns(), sampling, named, hide, targets, {}, {})
    yield


def _step(call: Call) -> Observation:
    engine = _engines.get(call.args[0])
    if engine is None:
        return
    if not engine.order_reported:
        engine.order_reported = True
        readouts.fact("settings.request_order", [engine.count, engine.order])
    with scope.claim("passes_claimed"):
        outputs = yield
    for output in outputs:
        request = engine.requests.get(output.request_id)
        if request is None:
            continue
        for completion in output.outputs:
            if output.finished or completion.finish_reason is not None:
                request.completions[completion.index] = copy.copy(completion)
        for name in ("prompt_logprobs", "prompt_token_id_logprobs"):
            if getattr(output, name, None) is not None:
                request.scores[name] = getattr(output, name)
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


def _write_scores(request: Request, output: Any) -> None:
    """Writes the prompt's own logprobs, and those of the tokens that were named for its positions."""
    prompt, common = output.prompt_token_ids, {"origin": "forced", "meaning": "raw"}
    positions = list(request.scores.get("prompt_logprobs") or ())
    # The first position has no value, nor has any before `prompt_logprob_start`.
    start = next((at for at, entries in enumerate(positions) if at and entries), None)
    if start:
        sequence = {"id": prompts.row_id("score", prompt, output.prompt), **common}
        values = _values(prompt[start:], positions[start:])
        readouts.write(request.setup, sequence, prompt[:start], values, asked=request.asked)
    if request.targets is None:
        return
    if "prompt_token_id_logprobs" not in request.scores:
        raise Uncapturable("this version of vLLM does not show the logprobs of `prompt_logprob_token_ids`")
    # The rows end with the prompt, and are padded with the id -1.
    matrix = readouts.plain(request.scores["prompt_token_id_logprobs"])
    rows = [
        [(int(token), float(value)) for token, value in zip(tokens, row) if token >= 0]
        for tokens, row in zip(request.targets, matrix)
    ]
    start, named = len(prompt) - len(rows), [entry for row in rows for entry in row]
    values = Values(
        prompt[start:], (), [len(row) for row in rows], [one[0] for one in named], [one[1] for one in named]
    )
    sequence = {"id": prompts.row_id("targets", prompt, output.prompt), "alternatives": "named", **common}
    readouts.write(request.setup, sequence, prompt[:start], values, asked=request.asked)


def _write(engine: Engine, request: Request, output: Any) -> None:
    prompt, mode = output.prompt_token_ids, getattr(engine.model, "logprobs_mode", "raw_logprobs")
    meaning = _MEANINGS.get(getattr(mode, "value", mode))
    if meaning is None:
        journal.fail("vLLM's logprobs", f"with logprobs_mode={mode} they are logits")
    else:
        _write_scores(request, output)
    sequence: dict[str, Any]
    for _, completion in sorted(request.completions.items()):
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
