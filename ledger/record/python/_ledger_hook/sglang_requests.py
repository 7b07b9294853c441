"""Captures the requests of SGLang's offline `Engine`, each as it finishes.

`generate`, `async_generate` and `score` all go through the `generate_request` of the engine's tokenizer manager.
"""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from . import journal, prompts, readouts
from .patch import Call, Observation, Uncapturable, observe, report
from .readouts import Values, scope
from .sources import locate

_WHAT = "SGLang's requests"
# Credentials, addresses, and places that the model's own facts cover.
_NOT_SETTINGS = ("model_path", "tokenizer_path", "api_key", "admin_api_key", "download_dir", "server_args", "port")
# What the engine resolved that changes kernels or batch shapes. One that a release lacks is left out.
_RESOLVED = (
    "tp_size pp_size dp_size ep_size page_size chunked_prefill_size max_running_requests disable_radix_cache "
    "disable_cuda_graph disable_overlap_schedule enable_deterministic_inference sampling_backend "
    "speculative_algorithm speculative_num_steps json_model_override_args"
)
# Parameters that end a generation or shape its text, and do not choose its tokens.
_LIMITS = (
    "max_new_tokens n stop stop_token_ids stop_regex ignore_eos skip_special_tokens spaces_between_special_tokens "
    "no_stop_trim stream_interval"
)
# Parameters that act on the logits before SGLang takes their logprobs, each with the value at which it does nothing.
_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "logit_bias": {}}
_IDLE = {"top_k": -1, "top_p": 1, "min_p": 0, "min_new_tokens": 0, **_PENALTIES}
_MEDIA = {"image_data": "images", "audio_data": "audio", "video_data": "video"}

# The managers of offline engines. A server has one too, and its calls are the proxy's to record.
_managers: weakref.WeakSet[Any] = weakref.WeakSet()


class Prompt(NamedTuple):
    """What is known of one prompt until its outputs come."""

    setup: str
    text: str | None
    tokens: list[int] | None
    sampling: dict[str, Any]
    samples: int


def watch_engine(module: Any) -> None:
    """Watches `Engine` being made."""

    def construct(call: Call) -> Observation:
        readouts.fact("settings.engine", {key: value for key, value in call.kwargs.items() if key not in _NOT_SETTINGS})
        yield
        manager = call.args[0].tokenizer_manager
        # The other nodes of a job take no requests.
        if manager is not None:
            _describe(manager)
            _managers.add(manager)
            observe(type(manager), "generate_request", _WHAT, _generate_request)
        journal.once("seen", "sglang")

    observe(module.Engine, "__init__", _WHAT, construct)


def _describe(manager: Any) -> None:
    readouts.fact("engine", {"name": "sglang", "version": getattr(sys.modules["sglang"], "__version__", None)})
    for name in _RESOLVED.split():
        value = getattr(manager.server_args, name, None)
        if value not in (None, "{}"):
            readouts.fact(f"settings.resolved.{name}", value)
    overrides = getattr(manager.server_args, "json_model_override_args", None)
    if overrides not in (None, "{}"):
        readouts.fact("model.config_overrides", overrides)
    readouts.loaded(_weights(manager), [], _settings(manager))


def _weights(manager: Any) -> Any:
    arguments = manager.server_args
    options = {"revision": getattr(arguments, "revision", None), "cache_dir": getattr(arguments, "download_dir", None)}
    return locate(manager.model_path, "config.json", options)


def _settings(manager: Any) -> dict[str, Any]:
    arguments, dtype = manager.server_args, manager.model_config.dtype
    cache = getattr(arguments, "kv_cache_dtype", "auto")
    settings = {
        "dtype": dtype,
        "kv_cache_dtype": dtype if cache == "auto" else cache,
        "quantization": getattr(manager.model_config, "quantization", None),
        "attention": getattr(arguments, "attention_backend", None),
        "device": getattr(arguments, "device", None),
    }
    return {name: value for name, value in settings.items() if value is not None}


def _generate_request(call: Call) -> Observation:
    manager, request = call.args[0], call.get(1, "obj")
    if manager not in _managers:
        return
    if not hasattr(request, "return_logprob"):
        raise Uncapturable("they ask for embeddings or pooled scores, not tokens")
    if getattr(request, "input_embeds", None) is not None:
        raise Uncapturable("they were given embeddings, not token ids")
    asked = _prompts(manager, request)
    for name, kind in _MEDIA.items():
        if getattr(request, name, None) is not None:
            readouts.fact(f"input.{kind}", True)
    if getattr(request, "session_params", None):
        readouts.fact("input.past_key_values", True)
    if not journal.CAPTURE or scope.generations_claimed:
        return
    hidden = _ask_for_more(request)
    outputs = yield
    return _heard(outputs, asked, hidden, time.time_ns())


def _prompts(manager: Any, request: Any) -> list[Prompt]:
    """Each field of a request is one value, or a list with a value for each prompt."""
    if request.text is not None:
        sources = [request.text] if isinstance(request.text, str) else list(request.text)
    else:
        ids = request.input_ids
        sources = [list(row) for row in ids] if hasattr(ids[0], "__len__") else [list(ids)]
    weights, settings, asked = _weights(manager), _settings(manager), []
    for index, source in enumerate(sources):
        params, lora = (
            field[index] if isinstance(field, list) else field
            for field in (request.sampling_params, getattr(request, "lora_path", None))
        )
        given = {**(getattr(manager, "preferred_sampling_params", None) or {}), **(params or {})}
        if (given.get("beam_width") or 1) > 1:
            raise Uncapturable("they ask for a beam search")
        setup = readouts.use(weights, [_adapter(manager, lora)] if lora else [], settings)
        text, tokens = (source, None) if isinstance(source, str) else (None, source)
        asked.append(Prompt(setup, text, tokens, _sampling(given), given.get("n") or 1))
    return asked


def _adapter(manager: Any, name: str) -> Any:
    """A request names an adapter as the engine's arguments did."""
    known = getattr(manager.server_args, "lora_paths", None) or ()
    paths = [entry.lora_path for entry in known if getattr(entry, "lora_name", None) == name]
    return locate(paths[0] if paths else name, "adapter_config.json", {})


def _sampling(given: dict[str, Any]) -> dict[str, Any]:
    """The settings that choose the tokens. All of `given` become facts."""
    in_use = {name: value for name, value in given.items() if value is not None and value != _IDLE.get(name)}
    in_use["temperature"] = float(in_use.get("temperature", 1.0))
    if "sampling_seed" in in_use:
        in_use["seed"] = str(in_use.pop("sampling_seed") % 2**64)
    names = {"max_new_tokens": "max_tokens"}
    readouts.fact("settings.sampling", {names.get(name, name): value for name, value in in_use.items()})
    return {name: value for name, value in in_use.items() if name not in _LIMITS.split()}


def _ask_for_more(request: Any) -> set[str]:
    """Adds to `request` what the record needs, and says what the script must not see of the answer."""
    hidden = set()
    if getattr(request, "return_prompt_token_ids", None) is False:
        request.return_prompt_token_ids = True
        hidden.add("prompt")
    if not request.return_logprob and journal.LOGPROBS is not None:
        request.return_logprob, request.top_logprobs_num = True, journal.LOGPROBS
        hidden.add("logprobs")
    elif not request.return_logprob:
        message = "The script asked SGLang for no logprobs, so only its tokens were captured."
        journal.once("note", "sglang-no-logprobs", message, "Record with --logprobs 5 to see smaller changes.")
    return hidden


async def _heard(answers: Any, asked: list[Prompt], hidden: set[str], when: int) -> AsyncIterator[Any]:
    """Passes on each answer: one output, a list of them with each prompt's samples together, or a stream's piece."""
    try:
        async for answer in answers:
            for place, output in enumerate(answer if isinstance(answer, list) else [answer]):
                _hear(output, place, asked, hidden, when)
            yield answer
    finally:
        # SGLang holds a lock until its own generator is closed.
        await answers.aclose()


def _hear(output: dict[str, Any], place: int, asked: list[Prompt], hidden: set[str], when: int) -> None:
    try:
        index = output.get("index", place)
        if output["meta_info"].get("finish_reason"):
            _write(asked[index // asked[0].samples], output, when + index)
        _hide(output, hidden)
    except Exception as error:
        report(_WHAT, error)


def _hide(output: dict[str, Any], hidden: set[str]) -> None:
    if "prompt" in hidden:
        output.pop("prompt_token_ids", None)
    if "logprobs" in hidden:
        output["meta_info"] = {key: value for key, value in output["meta_info"].items() if "_logprobs" not in key}


def _write(prompt: Prompt, output: dict[str, Any], when: int) -> None:
    info = output["meta_info"]
    ids = output.get("prompt_token_ids") or prompt.tokens or []
    common: dict[str, Any] = {} if ids else {"prompt": prompts.digest(prompt.text or "")}

    # The first position that is returned has no value, since nothing before it was scored.
    scored, kind = _values(info, "input", skip=1)
    if scored.tokens:
        sequence = {"id": prompts.row_id("score", ids, prompt.text), "origin": "forced", "meaning": "raw", **common}
        context = ids[: len(ids) - len(scored.tokens)]
        readouts.write(prompt.setup, {**sequence, "alternatives": kind}, context, scored, asked=when, spare=True)

    values, kind = _values(info, "output", skip=0)
    count, tokens = info["completion_tokens"], output.get("output_ids") or []
    if not values.tokens:
        # Some releases put the end of the prompt before the output's ids.
        values = Values(tokens[max(0, len(tokens) - count) :])
    if values.tokens and len(values.tokens) < count:
        raise Uncapturable("they are streamed in pieces")
    finish = info["finish_reason"]["type"]
    sequence = {
        "id": prompts.row_id("generate", ids, prompt.text),
        "origin": "generated",
        "meaning": _meaning(prompt.sampling),
        "sampling": prompt.sampling,
        "alternatives": kind,
        "text": output.get("text"),
        "finish_reason": finish,
        "error": "SGLang did not finish the request" if finish == "abort" else None,
        **common,
    }
    if not count and info.get("output_token_ids_logprobs"):
        # `score` generates nothing, and asks only about some tokens that could come next.
        named = info["output_token_ids_logprobs"][0]
        values = Values((), (), [len(named)], [entry[1] for entry in named], [entry[0] for entry in named])
        sequence["alternatives"] = "named"
    if count or values.counts or finish == "abort":
        readouts.write(prompt.setup, sequence, ids, values, asked=when, spare=True)


def _values(info: dict[str, Any], side: str, skip: int) -> tuple[Values, str | None]:
    """The values of the input or the output, and the kind of their alternatives. An entry is (logprob, id, text)."""
    chosen = (info.get(f"{side}_token_logprobs") or [])[skip:]
    named = (info.get(f"{side}_token_ids_logprobs") or [])[skip:]
    others = named if any(named) else (info.get(f"{side}_top_logprobs") or [])[skip:]
    rows = [row or () for row in others[: len(chosen)]]
    values = Values(
        [entry[1] for entry in chosen],
        [entry[0] for entry in chosen],
        [len(row) for row in rows],
        [entry[1] for row in rows for entry in row],
        [entry[0] for row in rows for entry in row],
    )
    return values, "named" if any(named) else None


def _meaning(sampling: dict[str, Any]) -> str:
    """SGLang takes its logprobs after penalties and, unless it is told otherwise, after the temperature."""
    is_original = os.environ.get("SGLANG_RETURN_ORIGINAL_LOGPROB", "").lower() in ("1", "true")
    is_scaled = sampling["temperature"] not in (0.0, 1.0) and not is_original
    return "processed" if is_scaled or any(name in sampling for name in _PENALTIES) else "raw"
