"""Plant faults in transformers, and write their readouts, for measuring how often `ledger explain` is wrong.

Nothing here uses the exact engine. A seed draws the text and each fault's parameters, so a new seed gives a set that
nothing was tuned on. Each case is NAME.jsonl, and NAME.json with what was planted. Finished cases are kept.
"""

from __future__ import annotations

import argparse
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch.overrides import TorchFunctionMode
from transformers.activations import ACT2FN
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m",
}
PRECISIONS = {"f32": torch.float32, "bf16": torch.bfloat16}
SEQUENCES, SCORED, ALTERNATIVES = 12, 56, 5

Change = Callable[[torch.Tensor], torch.Tensor]


def unchanged(values: torch.Tensor) -> torch.Tensor:
    return values


@dataclass
class Subject:
    """A loaded model, and the faults in it that are no part of its modules."""

    model: Any
    chance: random.Random
    folder: Path
    scale: float = 1.0
    window: int | None = None
    windowed: list[int] = field(default_factory=list)
    cache: Change = unchanged
    logits: Change = unchanged
    extra_start: list[int] = field(default_factory=list)
    lost_start: int = 0
    adapter: Path | None = None

    @property
    def layers(self) -> Any:
        base = self.model.base_model
        return base.h if hasattr(base, "h") else base.layers

    def between(self, low: float, high: float) -> float:
        """A number with three digits, evenly spread in its logarithm."""
        return float(f"{math.exp(self.chance.uniform(math.log(low), math.log(high))):.3g}")

    def factor(self, low: float, high: float) -> float:
        """Such a number, or its inverse."""
        return float(f"{self.between(low, high) ** self.chance.choice([-1, 1]):.3g}")

    def matrices(self) -> list[torch.Tensor]:
        """The layers' weights, each with a row for each output."""
        found = []
        for module in self.layers.modules():
            if isinstance(module, torch.nn.Linear):
                found.append(module.weight.data)
            elif type(module).__name__ == "Conv1D":
                found.append(module.weight.data.T)
        return found

    def set_rotary(self, **options: Any) -> None:
        config, base = self.model.config, self.model.base_model
        config.rope_parameters = {**config.rope_parameters, **options}
        base.rotary_emb = type(base.rotary_emb)(config)

    def attend(self, module: Any, query: Any, key: Any, value: Any, _mask: Any, **options: Any) -> Any:
        mask = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
        if self.window and module.layer_idx in self.windowed:
            mask = mask.triu(1 - self.window)
        scaling = (options.get("scaling") or query.shape[-1] ** -0.5) * self.scale
        key, value = (self.cache(part.float()).to(part.dtype) for part in (key, value))
        return sdpa_attention_forward(module, query, key, value, mask[None, None], scaling=scaling)


class WideProducts(TorchFunctionMode):
    """Sums matrix products in float32 and rounds once, as bfloat16 units do. Without such units torch takes minutes."""

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function not in (torch.nn.functional.linear, torch.addmm):
            return function(*arguments, **options or {})
        widened = [None if argument is None else argument.float() for argument in arguments]
        return function(*widened).to(arguments[0].dtype)


def quantise(values: torch.Tensor, bits: int, group: int) -> torch.Tensor:
    groups = values.reshape(-1, group)
    step = groups.abs().amax(1, keepdim=True).clamp_min(1e-12) / (2 ** (bits - 1) - 1)
    rounded: torch.Tensor = (groups / step).round() * step
    return rounded.reshape(values.shape)


def rope_base(subject: Subject) -> Any:
    base = round(subject.model.config.rope_parameters["rope_theta"] * subject.factor(1.6, 30))
    subject.set_rotary(rope_theta=base)
    return base


def rope_scaling(subject: Subject) -> Any:
    kind, factor = subject.chance.choice(["linear", "linear", "yarn"]), subject.between(1.08, 4)
    context = {"original_max_position_embeddings": subject.model.config.max_position_embeddings}
    subject.set_rotary(rope_type=kind, factor=factor, **(context if kind == "yarn" else {}))
    return kind, factor


def rope_pairing(subject: Subject) -> Any:
    """Reorders each head's rows, so that the rotation of halves pairs what were neighbours."""
    dim = subject.model.config.head_dim
    for layer in subject.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            heads = projection.weight.data.view(-1, dim // 2, 2, projection.in_features)
            projection.weight.data = heads.transpose(1, 2).reshape(projection.weight.shape)


def norm_epsilon(subject: Subject) -> Any:
    is_exact = subject.model.dtype == torch.float32
    epsilon = subject.between(3e-7, 3e-4) if is_exact else subject.between(1e-3, 1e-2)
    for module in subject.model.modules():
        for name in ("variance_epsilon", "eps"):
            if hasattr(module, name):
                setattr(module, name, epsilon)
    return epsilon


def activation(subject: Subject) -> Any:
    others = {"llama": ["gelu", "gelu_new", "quick_gelu"], "gpt2": ["relu", "silu"], "gpt_neox": ["gelu_new", "relu"]}
    name = subject.chance.choice(others[subject.model.config.model_type])
    for layer in subject.layers:
        setattr(layer.mlp, "act_fn" if hasattr(layer.mlp, "act_fn") else "act", ACT2FN[name])
    return name


def attention_scale(subject: Subject) -> Any:
    subject.scale = subject.factor(1.05, 1.9)
    return subject.scale


def window(subject: Subject) -> Any:
    every = list(range(len(subject.layers)))
    subject.window = subject.chance.randint(19, 47)
    subject.windowed = subject.chance.choice([every, every, every[::2], [subject.chance.choice(every[2:])]])
    return subject.window, subject.windowed


def first_token(subject: Subject) -> Any:
    if subject.chance.random() < 0.5:
        subject.lost_start = 1
        return "lost"
    subject.extra_start = [subject.model.config.bos_token_id]
    return "added"


def weights_quantised(subject: Subject) -> Any:
    bits, group = subject.chance.choice([(8, 0), (7, 0), (6, 64), (5, 32), (4, 32), (4, 64)])
    for weight in subject.matrices():
        weight.copy_(quantise(weight.float(), bits, group or weight.shape[1]))
    return bits, group


def cache_quantised(subject: Subject) -> Any:
    bits = subject.chance.choice([0, 4, 5, 6])
    if bits:
        subject.cache = lambda values: quantise(values, bits, values.shape[-1])
    else:
        subject.cache = lambda values: values.to(torch.float8_e4m3fn).float()
    return bits or "fp8"


def layer(subject: Subject) -> Any:
    index = subject.chance.randrange(2, len(subject.layers) - 1)
    if subject.chance.random() < 0.6:
        subject.layers[index].register_forward_hook(lambda _, inputs, __: inputs[0])
        return index, "whole"
    subject.layers[index].mlp.register_forward_hook(lambda _, __, output: output * 0)
    return index, "mlp"


def temperature(subject: Subject) -> Any:
    value = subject.factor(1.04, 1.6)
    subject.logits = lambda logits: logits / value
    return value


def soft_cap(subject: Subject) -> Any:
    cap = subject.between(22, 70)
    subject.logits = lambda logits: cap * torch.tanh(logits / cap)
    return cap


def adapter(subject: Subject) -> Any:
    """Saves an adapter, and applies it at another scale than it says."""
    rank, factor = 4, subject.chance.choice([0, subject.factor(1.3, 3)])
    tensors = {}
    for name, module in subject.model.named_modules():
        if name.endswith(("v_proj", "down_proj")):
            down, up = torch.randn(rank, module.in_features) * 0.03, torch.randn(module.out_features, rank) * 0.03
            tensors[f"base_model.model.{name}.lora_A.weight"] = down
            tensors[f"base_model.model.{name}.lora_B.weight"] = up
            update = (up @ down * 2 * factor).to(module.weight.dtype)
            module.register_forward_hook(lambda _, inputs, output, update=update: output + inputs[0] @ update.T)
    subject.adapter = subject.folder
    subject.folder.mkdir(exist_ok=True)
    save_file(tensors, subject.folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank}
    (subject.folder / "adapter_config.json").write_text(json.dumps(config))
    return factor


def noisy_weights(subject: Subject) -> Any:
    size = subject.between(0.005, 0.05)
    for weight in subject.matrices():
        weight += torch.randn(weight.shape) * size * weight.float().std()
    return size


def swapped_layers(subject: Subject) -> Any:
    layers, index = subject.layers, subject.chance.randrange(1, len(subject.layers) - 2)
    layers[index], layers[index + 1] = layers[index + 1], layers[index]
    return index


def scaled_embeddings(subject: Subject) -> Any:
    factor = subject.factor(1.1, 1.6)
    subject.model.get_input_embeddings().register_forward_hook(lambda _, __, output: output * factor)
    return factor


def scaled_mlps(subject: Subject) -> Any:
    factor = subject.factor(1.02, 1.1)
    for block in subject.layers:
        block.mlp.register_forward_hook(lambda _, __, output: output * factor)
    return factor


def slow_high_frequencies(subject: Subject) -> Any:
    factor, frequencies = subject.between(1.05, 1.5), subject.model.base_model.rotary_emb.inv_freq
    frequencies[: len(frequencies) // 4] /= factor
    return factor


def pruned_weights(subject: Subject) -> Any:
    size = subject.between(0.05, 0.2)
    for weight in subject.matrices():
        weight[weight.abs() < size * weight.float().std()] = 0
    return size


Fault = Callable[[Subject], Any]
# Each function is named for the id that explains it.
ANYWHERE: list[Fault] = [
    norm_epsilon,
    activation,
    attention_scale,
    window,
    first_token,
    weights_quantised,
    cache_quantised,
    layer,
    temperature,
]
LISTED: dict[str, list[Fault]] = {
    "smollm2": [*ANYWHERE, rope_base, rope_scaling, rope_pairing, soft_cap, adapter],
    "gpt2": ANYWHERE,
    "pythia": [*ANYWHERE, rope_base, rope_scaling],
}
# No hypothesis describes these.
UNLISTED: list[Fault] = [noisy_weights, swapped_layers, scaled_embeddings, scaled_mlps, pruned_weights]
PAIRS: list[list[Fault]] = [[rope_base, temperature], [attention_scale, layer], [rope_base, first_token]]


def all_cases() -> dict[str, list[Fault]]:
    """The faults of each case, by its name: MODEL.PRECISION.FAULTS."""
    cases = {}
    for model, listed in LISTED.items():
        sets: list[list[Fault]] = [[], *([fault] for fault in listed + UNLISTED)]
        if model == "smollm2":
            sets += [[slow_high_frequencies], *PAIRS]
        # Pythia's activations are too large for bfloat16, whose noise in it is a nat or more.
        for precision in ["f32"] if model == "pythia" else PRECISIONS:
            for faults in sets:
                cases[f"{model}.{precision}.{'+'.join(map(fault_id, faults)) or 'honest'}"] = faults
    return cases


def fault_id(fault: Fault) -> str:
    return fault.__name__.replace("_", "-")


def score(subject: Subject, model_id: str) -> list[dict[str, Any]]:
    """Rows cut from Python's reference manual, which every installation has."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    manual = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    rows = []
    for index in range(SEQUENCES):
        start = manual.index(". ", subject.chance.randrange(len(manual) - 40_000)) + 2
        ids = tokenizer(manual[start : start + 2000], add_special_tokens=False).input_ids
        length = subject.chance.randint(6, 14)
        prompt, tokens = ids[:length], ids[length : length + SCORED]
        seen = subject.extra_start + prompt[subject.lost_start :] + tokens[:-1]
        logits = subject.model(torch.tensor([seen]), use_cache=False, logits_to_keep=SCORED).logits[0]
        logprobs = subject.logits(logits.float()).log_softmax(-1)
        top = logprobs.topk(ALTERNATIVES)
        rows.append(
            {
                "id": f"row-{index}",
                "prompt_token_ids": prompt,
                "token_ids": tokens,
                "logprobs": logprobs[range(SCORED), tokens].tolist(),
                "top_logprobs": [list(zip(*pair)) for pair in zip(top.indices.tolist(), top.values.tolist())],
            }
        )
    return rows


@torch.no_grad()
def plant(name: str, faults: list[Fault], seed: int, folder: Path) -> None:
    short, precision, _ = name.split(".")
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[short], dtype=PRECISIONS[precision])
    subject = Subject(model, random.Random(f"{seed} {name}"), folder / f"{name}.adapter")
    transformers.AttentionInterface.register("planted", subject.attend)
    model.config._attn_implementation = "planted"
    parameters = [fault(subject) for fault in faults]
    with WideProducts():
        rows = score(subject, MODELS[short])
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    label = {
        "model": MODELS[short],
        "dtype": str(PRECISIONS[precision]).removeprefix("torch."),
        "faults": [fault_id(fault) for fault in faults],
        "listed": all(fault in LISTED[short] for fault in faults),
        "parameters": parameters,
        "adapter": subject.adapter and subject.adapter.name,
    }
    (folder / f"{name}.json").write_text(json.dumps(label))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="plant only these, such as smollm2.bf16.rope-base")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="plant only this many, drawn by the seed")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = all_cases()
    names = arguments.names or list(cases)
    if arguments.count:
        names = sorted(random.Random(arguments.seed).sample(names, arguments.count))
    for name in names:
        if not (arguments.folder / f"{name}.json").exists():
            plant(name, cases[name], arguments.seed, arguments.folder)
            print(name, flush=True)


if __name__ == "__main__":
    main()
