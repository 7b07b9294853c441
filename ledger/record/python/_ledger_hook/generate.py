"""Captures transformers' `generate`.

Every decoding loop hands each step's raw logits to its logits processors, and the chosen tokens to its stopping
criteria. The hook listens at both places and changes neither, so it needs no second pass and none of the script's
output options.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from . import circumstances, journal, models, prompts, readouts
from .patch import Call, Observation, Uncapturable, observe, report
from .readouts import Values, scope

_WHAT = "`generate`"
# Settings that shape the choice of tokens, each with the value at which it does nothing.
_ALWAYS = {
    "repetition_penalty": 1.0,
    "num_beams": 1,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "guidance_scale": 1.0,
    "bad_words_ids": None,
    "sequence_bias": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}
_WHEN_SAMPLING = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "top_h": None,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
}
# Any other setting that is off its default is taken to shape the choice too, but for these two kinds. The first end a
# generation or change how it is computed, and are only facts. The second have a fact already, or change no value.
_BESIDE_THE_CHOICE = [
    "stop_strings",
    "max_time",
    "use_cache",
    "cache_implementation",
    "cache_config",
    "max_cache_len",
    "prefill_chunk_size",
    "compile_config",
    "disable_compile",
    "low_memory",
    "use_mtp",
    "speculation_type",
    "prompt_lookup_num_tokens",
    "max_matching_ngram_size",
    "num_assistant_tokens",
    "num_assistant_tokens_schedule",
    "assistant_confidence_threshold",
    "assistant_early_exit",
    "assistant_lookbehind",
    "target_lookbehind",
]
_NOT_RECORDED = [
    "temperature",
    "do_sample",
    "max_length",
    "max_new_tokens",
    "num_return_sequences",
    "return_dict_in_generate",
    "pad_token_id",
    "bos_token_id",
    "eos_token_id",
    "decoder_start_token_id",
    "transformers_version",
]


class Current(threading.local):
    """The outermost `generate` of each thread, until its decoding loop starts."""

    call: Call | None = None
    # How many calls of `generate` are running: an assistant model's is the second.
    depth = 0


_current = Current()


def watch_generation(module: Any) -> None:
    """Watches `generate` and the loops that it chooses from."""
    mixin = module.GenerationMixin
    observe(mixin, "generate", _WHAT, _generate)
    for name, listener in (
        ("_sample", RowListener),
        ("_beam_search", PrefixListener),
        ("_assisted_decoding", PrefixListener),
    ):
        if hasattr(mixin, name):
            observe(mixin, name, _WHAT, lambda call, listener=listener: _decode(call, listener))  # type: ignore[misc]
    if hasattr(mixin, "generate_batch"):
        observe(mixin, "generate_batch", "`generate_batch`", _generate_batch)


def _generate(call: Call) -> Observation:
    outermost = not scope.generations_claimed
    if outermost:
        given = call.get(1, "inputs", "input_ids")
        circumstances.report_media({getattr(call.args[0], "main_input_name", ""): given, **call.kwargs})
        cache = call.get(None, "cache", "past_key_values")
        if not call.args[0].config.is_encoder_decoder:
            circumstances.report_cache(cache, given, call.kwargs.get("attention_mask"))
        _current.call = call
    _current.depth += 1
    try:
        with scope.claim("in_model", "generations_claimed"):
            yield
        if outermost and _current.call is call:
            models.use(call.args[0], None)
            if journal.CAPTURE:
                raise Uncapturable("it used a decoding loop other than greedy, sampled, beam or assisted")
    finally:
        _current.depth -= 1
        _current.call = None


def _generate_batch(call: Call) -> Observation:
    yield
    models.use(call.args[0], None)
    if journal.CAPTURE:
        raise Uncapturable("continuous batching does not show its logits")


def _decode(call: Call, kind: type[Listener]) -> Observation:
    outer, _current.call = _current.call, None
    if outer is None:
        return
    model, start, config = call.args[0], call.get(1, "input_ids"), call.kwargs["generation_config"]
    sampling = _sampling(config, outer)
    others = _off_default(config)
    readouts.fact("settings.sampling", {**others, **sampling, **_limits(config, start.shape[1])})
    sampling.update({name: value for name, value in others.items() if name not in _BESIDE_THE_CHOICE})
    if not journal.CAPTURE:
        yield
        models.use(model, len(start))
        return
    beams = config.num_beams or 1
    prompt_rows = _prompts(outer, call, start)[::beams]
    listener = kind(start.shape[1], len(prompt_rows))
    listener.join(call)
    result = yield
    setup = models.use(model, len(start))
    if listener.broken:
        return
    sequences: Any = getattr(result, "sequences", result)
    for index, (values, stopped) in enumerate(listener.results(sequences)):
        prompt = prompt_rows[index * len(prompt_rows) // len(sequences)]
        at_limit = start.shape[1] + len(values.tokens) >= config.max_length
        sequence = {
            "id": prompts.row_id("generate", prompt),
            "origin": "generated",
            "meaning": "raw",
            "sampling": sampling,
            "finish_reason": "stop" if stopped and not at_limit else "length",
            **prompts.decode(prompts.tokenizer_of(models.contents(model).weights), values.tokens),
        }
        readouts.write(setup, sequence, prompt, values)


def _sampling(config: Any, outer: Call) -> dict[str, Any]:
    temperature = 1.0 if config.temperature is None else config.temperature
    sampling = {"temperature": float(temperature) if config.do_sample else 0.0}
    for name, idle in {**_ALWAYS, **(_WHEN_SAMPLING if config.do_sample else {})}.items():
        if getattr(config, name, None) not in (None, idle, []):
            sampling[name] = getattr(config, name)
    own = [*(outer.get(3, "logits_processor") or ()), outer.get(5, "prefix_allowed_tokens_fn")]
    if any(processor is not None for processor in own):
        sampling["logits_processors"] = [processor for processor in own if processor is not None]  # type: ignore[assignment]
    return sampling


def _off_default(config: Any) -> dict[str, Any]:
    """The settings that differ from their default, and that no table above gives a rule for."""
    defaults = _defaults(config.__class__)
    found = {}
    for name, value in vars(config).items():
        is_covered = name in _ALWAYS or name in _WHEN_SAMPLING or name in _NOT_RECORDED
        if not is_covered and not name.startswith(("_", "output_")) and value and value != defaults.get(name):
            found[name] = value
    if config.min_new_tokens is not None:
        # It has been worked out from that, and from the length of the prompt.
        found.pop("min_length", None)
    if getattr(config, "use_cache", None) is False:
        found["use_cache"] = False
    if getattr(config, "length_penalty", None) == 0:
        found["length_penalty"] = 0.0
    return found


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    """From transformers 5, a new config is empty and `generate` fills it in."""
    return {**vars(kind()), **getattr(kind, "_get_default_generation_params", dict)()}


def _limits(config: Any, prompt_length: int) -> dict[str, Any]:
    return {
        "max_tokens": config.max_new_tokens or config.max_length - prompt_length,
        "n": config.num_return_sequences or 1,
    }


def _prompts(outer: Call, call: Call, start: Any) -> list[list[int]]:
    """The prompt of each row of `start`, without padding."""
    source = outer.get(1, "inputs", "input_ids") if call.args[0].config.is_encoder_decoder else None
    mask = call.kwargs.get("attention_mask")
    if source is None or source.is_floating_point():
        source = start
    if not source.shape[1]:
        raise Uncapturable("it was given embeddings, not token ids")
    rows = source.repeat_interleave(len(start) // len(source), 0).tolist()
    if getattr(mask, "shape", None) != (len(rows), len(rows[0])):
        return rows  # type: ignore[no-any-return]
    return [prompts.unpadded(row, kept) for row, kept in zip(rows, mask.tolist())]  # type: ignore[union-attr]


@functools.cache
def _heard_criteria(base: Any) -> Any:
    """Made once: a class is a reference cycle, and one for each call would hold GPU memory until a collection."""

    class HeardCriteria(base):  # type: ignore[misc]
        def __call__(self, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
            done = super().__call__(input_ids, *args, **kwargs)
            self.tell(input_ids, done)
            return done

    return HeardCriteria


class Listener:
    """Hears a decoding loop's logits and choices. After an error of its own it only passes them on."""

    def __init__(self, prompt_length: int, prompt_count: int) -> None:
        from . import tensors

        self.tensors, self.prompt_length, self.prompt_count = tensors, prompt_length, prompt_count
        self.depth, self.broken = _current.depth, False

    def join(self, call: Call) -> None:
        """Puts itself before the loop's processors and after its criteria, in lists of its own."""
        processors, criteria = call.kwargs["logits_processor"], call.kwargs["stopping_criteria"]

        def processor(input_ids: Any, scores: Any) -> Any:
            self._hear(self.on_logits, input_ids, scores)
            return scores

        heard = _heard_criteria(criteria.__class__)(criteria)
        heard.tell = lambda input_ids, done: self._hear(self.on_choice, input_ids, done, criteria)
        call.kwargs.update(logits_processor=type(processors)([processor, *processors]), stopping_criteria=heard)

    def _hear(self, handler: Any, *arguments: Any) -> None:
        # An assistant model is lent the processors for its drafts.
        if not self.broken and _current.depth == self.depth:
            try:
                handler(*arguments)
            except Exception as error:
                self.broken = True
                report(_WHAT, error)

    def on_logits(self, input_ids: Any, logits: Any) -> None:
        raise NotImplementedError

    def on_choice(self, input_ids: Any, done: Any, criteria: Any) -> None:
        raise NotImplementedError

    def results(self, sequences: Any) -> list[tuple[Values, bool]]:
        """The values of each returned sequence, and whether a criterion ended it."""
        raise NotImplementedError


class RowListener(Listener):
    """For greedy and sampled decoding, where each row is one sequence. It does not wait for the GPU between steps."""

    def __init__(self, prompt_length: int, prompt_count: int) -> None:
        super().__init__(prompt_length, prompt_count)
        self.logprobs: Any = None
        self.steps: list[tuple[Any, ...]] = []

    def on_logits(self, input_ids: Any, logits: Any) -> None:
        self.logprobs = self.tensors.log_softmax(logits)

    def on_choice(self, input_ids: Any, done: Any, criteria: Any) -> None:
        # lm_eval's criteria answer for the whole batch, but know which rows have ended.
        for criterion in criteria:
            if any(getattr(criterion, "done_tracker", ())):
                done = done | done.new_tensor(criterion.done_tracker)
        # The token that pads an ended row need not be one that the model has.
        chosen = input_ids[:, -1].clamp(0, self.logprobs.shape[1] - 1)
        self.steps.append((*self.tensors.pick(self.logprobs, chosen), done))

    def results(self, sequences: Any) -> list[tuple[Values, bool]]:
        steps = self.steps[: sequences.shape[1] - self.prompt_length]
        *columns, done = (self.tensors.torch.stack(column, 1) for column in zip(*steps))
        values, results = self.tensors.to_values(*columns), []
        for index, ends in enumerate(done.tolist()):
            start, length = index * len(steps), ends.index(True) + 1 if True in ends else len(steps)
            results.append((values.part(start, start + length), True in ends))
        return results


class PrefixListener(Listener):
    """For beam search and assisted decoding, which try continuations and drop most. It files values by their prefix."""

    def __init__(self, prompt_length: int, prompt_count: int) -> None:
        super().__init__(prompt_length, prompt_count)
        # The logprobs after each prefix, since the last choice.
        self.offered: dict[int, Any] = {}
        # The values of the last token of each prefix, and whether it ended the sequence.
        self.taken: dict[int, tuple[Values, bool]] = {}

    def _paths(self, input_ids: Any) -> list[tuple[int, ...]]:
        """For each row, the number of its prompt and then its generated tokens."""
        rows = input_ids[:, self.prompt_length :].tolist()
        return [(index * self.prompt_count // len(rows), *row) for index, row in enumerate(rows)]

    def on_logits(self, input_ids: Any, logits: Any) -> None:
        self.offered.update(zip(map(hash, self._paths(input_ids)), self.tensors.log_softmax(logits)))

    def on_choice(self, input_ids: Any, done: Any, criteria: Any) -> None:
        wanted = []
        for path, ended in zip(self._paths(input_ids), done.tolist()):
            while hash(path[:-1]) in self.offered:
                wanted.append((path, ended))
                path, ended = path[:-1], False
        # Some releases also ask the criteria about a draft that the model has not seen yet.
        if not wanted:
            return
        logprobs = self.tensors.torch.stack([self.offered[hash(path[:-1])] for path, _ in wanted])
        values = self.tensors.to_values(
            *self.tensors.pick(logprobs, input_ids.new_tensor([path[-1] for path, _ in wanted]))
        )
        self.taken.update((hash(path), (values.part(at, at + 1), ended)) for at, (path, ended) in enumerate(wanted))
        self.offered.clear()

    def results(self, sequences: Any) -> list[tuple[Values, bool]]:
        results = []
        for path in self._paths(sequences):
            parts: list[Values] = []
            ended = False
            while not ended and len(parts) + 1 < len(path):
                if hash(path[: len(parts) + 2]) not in self.taken:
                    raise Uncapturable("this version of transformers does not show every beam that it returns")
                part, ended = self.taken[hash(path[: len(parts) + 2])]
                parts.append(part)
            results.append((readouts.joined(parts), ended))
        return results
