"""Captures llama-cpp-python's `Llama`.

Completions, chats and a script's own loops all choose each token in `sample`, where the raw logits are at hand. So the
script need not ask for logprobs, nor keep all logits.
"""

from __future__ import annotations

import atexit
import inspect
import json
import sys
import weakref
from collections.abc import Generator, Sequence
from typing import Any

from . import journal, prompts, readouts
from .patch import Call, Observation, observe, report
from .readouts import ALTERNATIVES, Values, scope
from .sources import locate

_WHAT = "llama-cpp-python's calls"
_NOT_SETTINGS = ("model_path", "lora_path", "verbose")
_RESOLVED = ("n_batch", "n_threads", "n_threads_batch", "chat_format")
# Arguments that change what the model's file says.
_OVERRIDES = ("kv_overrides", "rope_freq_base", "rope_freq_scale", "rope_scaling_type", "yarn_orig_ctx")
# ggml's numbers for the types that are not quantised: of a whole file, and of the key-value cache.
_FILE_TYPES = {0: "float32", 1: "float16", 32: "bfloat16"}
_CACHE_TYPES = {0: "float32", 1: "float16", 30: "bfloat16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0"}
# The arguments of `sample` that do nothing at these values; the second table counts only when it draws at random.
_ALWAYS = {
    "repeat_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "logits_processor": [],
    "grammar": None,
}
_WHEN_SAMPLING = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "typical_p": 1.0, "mirostat_mode": 0}
# With this seed, llama.cpp takes one from the system.
_NO_SEED = 0xFFFFFFFF


class Model:
    """One `Llama`, and the generation that it is in."""

    def __init__(self, llama: Any) -> None:
        self.llama = weakref.proxy(llama)
        self.weights = locate(llama.model_path, "", {})
        self.adapters = [locate(llama.lora_path, "", {})] if llama.lora_path else []
        self.settings = _settings(llama)
        self.facts: dict[str, Any] = {}
        # Where the next prompt came from: a chat's messages, then a completion's text.
        self.chat: str | None = None
        self.name: str | None = None
        # Whether the next completion also asks for its prompt's logprobs.
        self.echo = False
        self.in_generate = False
        self.sequence: dict[str, Any] = {}
        self.prompt: list[int] = []
        self.steps: list[Values] = []

    def write(self, sequence: dict[str, Any], prompt: Sequence[int], values: Values) -> None:
        setup = readouts.use(self.weights, self.adapters, self.settings, self.facts)
        readouts.write(setup, {**sequence, "meaning": "raw"}, prompt, values, spare=True)

    def is_continued_at(self, length: int) -> bool:
        """Whether the first `length` tokens of the context are this generation's."""
        if not self.steps or length != len(self.prompt) + len(self.steps):
            return False
        return bool(self.llama.input_ids[length - 1] == self.steps[-1].tokens[0])

    def finish(self) -> None:
        """Writes the generation so far, if there is one."""
        steps, self.steps = self.steps, []
        if steps:
            values = readouts.joined(steps)
            pieces = self.sequence.pop("pieces")
            texts = [piece.decode(errors="replace") for piece in pieces]
            text = b"".join(pieces).decode(errors="replace")
            self.write({**self.sequence, "text": text, "tokens": texts}, self.prompt, values)

    def score(self, tokens: list[int], start: int, name: str) -> None:
        """Writes the values of `tokens` from `start` on, from the logits that `Llama` keeps under `logits_all`."""
        steps = [_pick(_log_softmax(self.llama.scores[at - 1]), tokens[at]) for at in range(start, len(tokens))]
        if steps:
            self.write({"id": f"score/{name}", "origin": "forced"}, tokens[:start], readouts.joined(steps))


_models: weakref.WeakKeyDictionary[Any, Model] = weakref.WeakKeyDictionary()
# Those with a generation that has not been written. A script's own loop does not say where it ends.
_unfinished: set[Model] = set()


def watch_llama(module: Any) -> None:
    """Watches `Llama`."""
    observe(module.Llama, "__init__", _WHAT, _construct)
    observe(module.Llama, "_create_completion", _WHAT, _complete)
    observe(module.Llama, "sample", _WHAT, _sample, lambda: scope.generations_claimed)
    if journal.CAPTURE:
        observe(module.Llama, "create_chat_completion", _WHAT, _chat)
        observe(module.Llama, "generate", _WHAT, _generate)
        observe(module.Llama, "eval", _WHAT, _eval, lambda: scope.passes_claimed)
        observe(module.Llama, "embed", _WHAT, _embed)
        atexit.register(_finish_all)


def _construct(call: Call) -> Observation:
    given = {name: value for name, value in call.kwargs.items() if name not in _NOT_SETTINGS}
    yield
    llama = call.args[0]
    journal.once("seen", "llama_cpp")
    if given.get("vocab_only"):
        return
    model = _models[llama] = Model(llama)
    model.facts["config_overrides"] = {name: given[name] for name in _OVERRIDES if given.get(name) not in (None, 0, -1)}
    experts = int(llama.metadata.get(f"{llama.metadata.get('general.architecture')}.expert_count", 0))
    if experts > 1:
        model.facts["experts"] = experts
    readouts.fact("engine", {"name": "llama-cpp-python", "version": sys.modules["llama_cpp"].__version__})
    readouts.fact("settings.engine", given)
    readouts.fact("settings.resolved", {name: getattr(llama, name, None) for name in _RESOLVED})
    readouts.loaded(model.weights, model.adapters, model.settings)


def _settings(llama: Any) -> dict[str, Any]:
    cache = llama.context_params.type_k
    settings = {"kv_cache_dtype": _CACHE_TYPES.get(cache, f"ggml type {cache}")}
    file_type = int(llama.metadata.get("general.file_type", -1))
    if file_type in _FILE_TYPES:
        settings["dtype"] = _FILE_TYPES[file_type]
    for name, number in vars(sys.modules["llama_cpp"]).items():
        if name.startswith("LLAMA_FTYPE_MOSTLY_") and number == file_type and file_type not in _FILE_TYPES:
            settings["quantization"] = name.removeprefix("LLAMA_FTYPE_MOSTLY_")
    return settings


def _chat(call: Call) -> Observation:
    messages = call.get(1, "messages")
    _models[call.args[0]].chat = prompts.digest(json.dumps(readouts.plain(messages)))
    if any(isinstance(part, dict) and "image_url" in part for one in messages for part in one.get("content") or ()):
        readouts.fact("input.images", True)
    yield


def _complete(call: Call) -> Observation:
    model, prompt = _models[call.args[0]], call.get(1, "prompt")
    model.name, model.chat = model.chat or (prompts.texts.of(prompt) if isinstance(prompt, str) else None), None
    model.echo = bool(call.kwargs.get("echo")) and call.kwargs.get("logprobs") is not None
    limits = {name: call.kwargs[name] for name in ("max_tokens", "stop", "logit_bias") if call.kwargs.get(name)}
    readouts.fact("settings.sampling", limits)
    yield


def _generate(call: Call) -> Observation:
    model = _models[call.args[0]]
    tokens = yield
    return _delimited(model, tokens)


def _delimited(model: Model, tokens: Generator[int, Any, None]) -> Generator[int, Any, None]:
    """Passes on `tokens`, which are one sequence. The caller ends it by dropping this generator."""
    _finish(model)
    model.in_generate = True
    try:
        yield from tokens
    finally:
        model.in_generate = False
        _finish(model)


def _finish(model: Model) -> None:
    _unfinished.discard(model)
    try:
        model.finish()
    except Exception as error:
        report(_WHAT, error)


def _finish_all() -> None:
    for model in list(_unfinished):
        _finish(model)


def _sample(call: Call) -> Observation:
    llama = call.args[0]
    model, index = _models[llama], call.kwargs.get("idx")
    length = llama.n_tokens if index is None else index + 1
    if not journal.CAPTURE:
        _sampling(call)
        return
    if not model.is_continued_at(length):
        _begin(model, llama.input_ids[:length].tolist(), _sampling(call))
    logprobs = _log_softmax(_logits(llama, length - 1 - llama.n_tokens))
    token = yield
    model.sequence["pieces"].append(llama.detokenize([token]))
    model.steps.append(_pick(logprobs, token))


def _begin(model: Model, prompt: list[int], sampling: dict[str, Any]) -> None:
    _finish(model)
    name, model.name = model.name or prompts.encodings.of(tuple(prompt)), None
    if model.echo:
        model.echo = False
        model.score(prompt, 1, name)
    model.prompt = prompt
    model.sequence = {"id": f"generate/{name}", "origin": "generated", "sampling": sampling, "pieces": []}
    _unfinished.add(model)


def _sampling(call: Call) -> dict[str, Any]:
    """The settings of a call of `sample`, which also become facts."""
    llama = call.args[0]
    bound = inspect.signature(type(llama).sample).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    given = bound.arguments
    # Below zero, it draws from the logits as they are.
    temperature = 1.0 if given["temp"] < 0 else float(given["temp"])
    sampling: dict[str, Any] = {"temperature": temperature}
    for name, idle in {**_ALWAYS, **(_WHEN_SAMPLING if given["temp"] > 0 else {})}.items():
        if given.get(name) not in (None, idle) and not (name == "top_k" and given[name] < 0):
            sampling[name] = given[name]
    readouts.fact("settings.sampling", sampling)
    if temperature:
        # Other samplers apply the temperature before they truncate, and this one after.
        sampling["temperature_last"] = True
        if llama._seed % 2**32 != _NO_SEED:
            sampling["seed"] = str(llama._seed % 2**32)
    return sampling


def _eval(call: Call) -> Observation:
    """A script that calls `eval` itself may then read the logits."""
    llama = call.args[0]
    model, past = _models[llama], llama.n_tokens
    if model.in_generate:
        return
    yield
    if model.is_continued_at(llama.n_tokens):
        return
    tokens = llama.input_ids[: llama.n_tokens].tolist()
    name = prompts.encodings.of(tuple(tokens))
    if getattr(llama, "_logits_all", False) or getattr(llama.context_params, "logits_all", False):
        model.score(tokens, past + 1, name)
    logprobs = _log_softmax(_logits(llama, -1))
    model.write({"id": f"next/{name}", "origin": "generated"}, tokens, _pick(logprobs, int(logprobs.argmax())))


def _embed(_: Call) -> Observation:
    yield
    journal.unseen("head", "Llama.embed")


def _logits(llama: Any, place: int) -> Any:
    """The logits at `place` of the last batch, counted from its end."""
    return sys.modules["numpy"].ctypeslib.as_array(llama._ctx.get_logits_ith(place), shape=(llama.n_vocab(),))


def _log_softmax(logits: Any) -> Any:
    numpy = sys.modules["numpy"]
    with numpy.errstate(all="ignore"):
        shifted = logits - logits.max()
        return shifted - numpy.float32(numpy.log(numpy.exp(shifted).sum(dtype=numpy.float64)))


def _pick(logprobs: Any, token: int) -> Values:
    count = min(ALTERNATIVES, len(logprobs))
    best = logprobs.argpartition(-count)[-count:].tolist() if count else []
    best.sort(key=lambda other: (-logprobs[other], other))
    return Values([token], [float(logprobs[token])], [count], best, logprobs[best].tolist())
