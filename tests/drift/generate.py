"""Write labelled readouts from real models, for measuring how often `ledger verify` is wrong.

Each set is a folder of readout files named PRECISION[.CHANGE].jsonl. A change is either honest (other kernels, other
batches) or a planted fault, so every label follows from how the file was made. Finished files are kept.
"""

from __future__ import annotations

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
DISTIL = "distilbert/distilgpt2"
T5 = "google/flan-t5-small"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PRECISIONS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
ALTERNATIVES = 5
WINDOW = 512

Row = tuple[list[int], list[int]]
"""A prompt, and the tokens to score after it."""


@dataclass(frozen=True)
class Set:
    """One model on one shape of input."""

    model: str
    sequences: int
    prompt: tuple[int, int]
    scored: tuple[int, int]
    passes: str
    batch: int = 16
    greedy: bool = False
    wrong_answers: bool = False
    quiz: bool = False


HONEST = "f32 f32.eager bf16 bf16.eager bf16.rebatched f16"
FAULTS = "f32.int8 bf16.int8 bf16.int4 bf16.adapter bf16.one-prompt"
EVERY = f"{HONEST} {FAULTS}"
LONG = "f32 f32.eager bf16 bf16.eager bf16.int8 bf16.window"
# T5 has one attention kernel, and overflows in float16.
FEWER = f"f32 f32.rebatched bf16 bf16.rebatched {FAULTS}"
QUIZ = "f32 bf16 bf16.eager bf16.rebatched bf16.int4"
SMALL = "f32 f32.eager bf16 bf16.eager f32.int8 bf16.int4 bf16.one-prompt"
GREEDY = "f32 f32.eager bf16 bf16.eager bf16.rebatched f32.int8 bf16.int4 bf16.adapter"

# The limit's constants were chosen on the `tune` sets. The `test` sets were first scored afterwards.
SETS = {
    "tune-short-smollm2": Set(SMOL, 240, (6, 18), (1, 4), EVERY, wrong_answers=True),
    "tune-prose-gpt2": Set(GPT2, 32, (8, 24), (24, 56), EVERY),
    "tune-long-smollm2": Set(SMOL, 2, (16, 32), (2000, 2040), LONG, batch=1),
    "tune-greedy-gpt2": Set(GPT2, 32, (8, 24), (32, 32), GREEDY, greedy=True),
    "tune-quiz-smollm2": Set(SMOL, 96, (4, 8), (1, 1), QUIZ, quiz=True),
    "tune-prose-t5": Set(T5, 64, (24, 48), (8, 24), FEWER),
    "test-quiz-gpt2": Set(GPT2, 96, (4, 8), (1, 1), QUIZ, quiz=True),
    "test-short-gpt2": Set(GPT2, 240, (6, 18), (1, 4), EVERY, wrong_answers=True),
    "test-prose-smollm2": Set(SMOL, 32, (8, 40), (24, 56), EVERY),
    "test-short-t5": Set(T5, 160, (12, 24), (1, 4), FEWER, wrong_answers=True),
    "test-prose-distilgpt2": Set(DISTIL, 48, (8, 40), (8, 40), EVERY),
    "test-greedy-smollm2": Set(SMOL, 32, (8, 24), (32, 32), GREEDY, greedy=True),
    "test-long-distilgpt2": Set(DISTIL, 3, (8, 16), (960, 1000), LONG, batch=1),
    # score.py gives --experts for a set with that word in its name.
    "test-experts-granite": Set(GRANITE, 32, (8, 24), (16, 40), f"{SMALL} bf16.rebatched"),
    # These are kept in labelled/.
    "small-prose-distilgpt2": Set(DISTIL, 8, (8, 16), (8, 16), f"{SMALL} f16"),
    "small-experts-granite": Set(GRANITE, 8, (8, 16), (8, 16), SMALL),
}


def draw_rows(name: str, spec: Set) -> list[Row]:
    """Cut rows from Python's reference manual, which every installation has and which mixes prose with code."""
    chance = random.Random(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(spec.model)
    manual = " ".join(" ".join(topics[key] for key in sorted(topics)).split())

    def cut(length: int) -> list[int]:
        start = manual.index(". ", chance.randrange(len(manual) - 40_000)) + 2
        return encode(manual[start : start + 12 * length])[:length]

    def encode(text: str) -> list[int]:
        ids: list[int] = tokenizer(text, add_special_tokens=False).input_ids
        return ids

    rows = []
    for index in range(spec.sequences):
        prompt, scored = chance.randint(*spec.prompt), chance.randint(*spec.scored)
        ids = cut(prompt + scored)
        if spec.quiz:
            # One template and one answer token, so that rounding errors recur and do not average out.
            rows.append((encode("Quote:") + ids[:prompt] + encode("\nA. true\nB. false\nAnswer:"), encode(" A")))
            continue
        # Most choices of a multiple-choice question are wrong, and so improbable.
        rows.append((ids[:prompt], cut(scored) if spec.wrong_answers and index % 2 else ids[prompt:]))
    return rows


def quantise(weight: torch.Tensor, bits: int, group: int) -> torch.Tensor:
    groups = weight.reshape(-1, group)
    step = groups.abs().amax(1, keepdim=True).clamp_min(1e-12) / (2 ** (bits - 1) - 1)
    rounded: torch.Tensor = (groups / step).round() * step
    return rounded.reshape(weight.shape)


def add_adapter(weight: torch.Tensor) -> torch.Tensor:
    update = torch.randn(weight.shape[0], 8) @ torch.randn(8, weight.shape[1])
    adapted: torch.Tensor = weight + update * 0.03 * weight.norm() / update.norm()
    return adapted


WEIGHT_FAULTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "int8": lambda weight: quantise(weight, 8, weight.shape[1]),
    "int4": lambda weight: quantise(weight, 4, 32),
    "adapter": add_adapter,
}


def load(spec: Set, precision: str, change: str) -> Any:
    loader: Any = transformers.AutoModelForSeq2SeqLM if spec.model == T5 else transformers.AutoModelForCausalLM
    attention = "eager" if change == "eager" or spec.model == T5 else "sdpa"
    model = loader.from_pretrained(spec.model, dtype=PRECISIONS[precision], attn_implementation=attention)
    torch.manual_seed(0)
    for layer in model.modules():
        transposed = type(layer).__name__ == "Conv1D"
        if not transposed and not isinstance(layer, torch.nn.Linear):
            continue
        if change in WEIGHT_FAULTS and layer is not model.lm_head:
            weight = WEIGHT_FAULTS[change]((layer.weight.T if transposed else layer.weight).float().contiguous())
            layer.weight.data = (weight.T if transposed else weight).to(layer.weight.dtype).contiguous()
        if precision == "f16":
            accumulate_in_float32(layer, transposed)
    return model


def accumulate_in_float32(layer: Any, transposed: bool) -> None:
    """Multiply float16 matrices as a GPU does. Few CPUs have a float16 kernel of usable speed."""
    weight = (layer.weight.T if transposed else layer.weight).float()
    bias = None if layer.bias is None else layer.bias.float()
    layer.forward = lambda x: torch.nn.functional.linear(x.float(), weight, bias).half()


def pad(rows: list[list[int]], left: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    width = max(map(len, rows))

    def fill(row: list[int]) -> list[int]:
        return [0] * (width - len(row)) + row if left else row + [0] * (width - len(row))

    return torch.tensor([fill(row) for row in rows]), torch.tensor([fill([1] * len(row)) for row in rows])


def score(model: Any, rows: list[Row], window: bool) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield each row's tokens, and the logits that predict them."""
    if model.config.is_encoder_decoder:
        ids, mask = pad([prompt for prompt, _ in rows])
        starts, _ = pad([[0, *tokens[:-1]] for _, tokens in rows])
        logits = model(ids, attention_mask=mask, decoder_input_ids=starts).logits
        yield from ((tokens, logits[row, : len(tokens)]) for row, (_, tokens) in enumerate(rows))
        return
    ids, mask = pad([prompt + tokens[:-1] for prompt, tokens in rows])
    if window:
        mask = torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).tril().triu(1 - WINDOW)[None, None]
    hidden = model.base_model(ids, attention_mask=mask, use_cache=False).last_hidden_state
    wanted = [hidden[row, len(prompt) - 1 :][: len(tokens)] for row, (prompt, tokens) in enumerate(rows)]
    scaled = model.lm_head(torch.cat(wanted)) / getattr(model.config, "logits_scaling", 1)
    logits = scaled.split([len(tokens) for _, tokens in rows])
    yield from zip((tokens for _, tokens in rows), logits)


def decode(model: Any, rows: list[Row]) -> Iterator[tuple[list[int], torch.Tensor]]:
    ids, mask = pad([prompt for prompt, _ in rows], left=True)
    length = len(rows[0][1])
    settings = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0, "max_new_tokens": length}
    out = model.generate(ids, attention_mask=mask, output_logits=True, return_dict_in_generate=True, **settings)
    yield from zip(out.sequences[:, ids.shape[1] :].tolist(), torch.stack(out.logits, 1))


def keep_top_40(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    kept = (logits >= logits.topk(40).values[:, -1:]).scatter(1, tokens, True)
    return logits.masked_fill(~kept, -torch.inf)


# Faults in what an engine reports. They are cut from the plain pass, so they cost no pass of their own.
REPORT_FAULTS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "temperature": lambda logits, _: logits / 0.95,
    "top-k": keep_top_40,
}


def readout(index: int, prompt: list[int], tokens: list[int], logits: torch.Tensor, origin: str) -> str:
    logprobs = logits.log_softmax(-1)
    best, ids = logprobs.topk(ALTERNATIVES)
    line = {
        "id": f"row-{index}",
        "origin": origin,
        "prompt_token_ids": prompt,
        "token_ids": tokens,
        "logprobs": logprobs[range(len(tokens)), tokens].tolist(),
        "top_logprobs": [list(zip(*position)) for position in zip(ids.tolist(), best.tolist())],
    }
    return json.dumps(line, separators=(",", ":")) + "\n"


def run(spec: Set, rows: list[Row], name: str) -> dict[str, list[str]]:
    """Return the lines of each file that the pass `name` gives."""
    precision, _, change = name.partition(".")
    model = load(spec, precision, change)
    fed = list(rows)
    if change == "one-prompt":
        fed[2] = (rows[3][0], rows[2][1])
    batch = 5 if change == "rebatched" else spec.batch
    faults = {} if change or spec.greedy else REPORT_FAULTS
    files: dict[str, list[str]] = {name: [], **{f"{name}.{fault}": [] for fault in faults}}
    origin = "generated" if spec.greedy else "forced"
    for start in range(0, len(fed), batch):
        chunk = fed[start : start + batch]
        results = decode(model, chunk) if spec.greedy else score(model, chunk, change == "window")
        for index, (tokens, logits) in enumerate(results, start):
            files[name].append(readout(index, rows[index][0], tokens, logits.float(), origin))
            for fault, spoil in faults.items():
                spoilt = spoil(logits.float(), torch.tensor(tokens)[:, None])
                files[f"{name}.{fault}"].append(readout(index, rows[index][0], tokens, spoilt, origin))
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of {', '.join(SETS)} (default: all)")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    for set_name in arguments.sets or SETS:
        spec, folder = SETS[set_name], arguments.folder / set_name
        folder.mkdir(parents=True, exist_ok=True)
        rows = draw_rows(set_name, spec)
        for name in spec.passes.split():
            if not (folder / f"{name}.jsonl").exists():
                started = time.process_time()
                for file, lines in run(spec, rows, name).items():
                    (folder / f"{file}.jsonl").write_text("".join(lines))
                print(f"{set_name}/{name}: {time.process_time() - started:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
