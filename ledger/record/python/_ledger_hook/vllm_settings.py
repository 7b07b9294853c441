"""Records the arguments of vLLM's offline engine, as given and as it resolved them, and advises on them."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from . import journal, readouts
from .patch import Call, Observation, observe
from .sources import Origin, locate

# Credentials, and places that the model's own facts cover.
_NOT_SETTINGS = ("model", "tokenizer", "hf_token", "api_key", "download_dir", "chat_template")

# Facts with a common name, and where vLLM's configuration has them.
_COMMON = {
    "dtype": "model_config.dtype",
    "quantization": "model_config.quantization",
    "kv_cache_dtype": "cache_config.cache_dtype",
    "attention": "attention_config.backend",
    "device": "device_config.device_type",
}
# What else changes kernels, batch shapes or readouts. One that a release lacks is left out.
_RESOLVED = {
    "model_config": "seed max_model_len enforce_eager logprobs_mode disable_cascade_attn model_impl generation_config",
    "cache_config": "block_size num_gpu_blocks enable_prefix_caching mamba_cache_mode mamba_ssm_cache_dtype",
    "scheduler_config": "max_num_seqs max_num_batched_tokens enable_chunked_prefill async_scheduling policy",
    "parallel_config": "tensor_parallel_size pipeline_parallel_size data_parallel_size enable_expert_parallel "
    "disable_custom_all_reduce",
    "compilation_config": "mode cudagraph_mode cudagraph_capture_sizes max_cudagraph_capture_size",
    "speculative_config": "method model num_speculative_tokens",
    "lora_config": "max_loras max_lora_rank lora_dtype",
}
# A resolved setting that lets equal requests give different numbers, what it does, and how to switch it off.
_UNREPEATABLE = (
    ("scheduler_config.async_scheduling", "schedules asynchronously", "async_scheduling=False"),
    (
        "cache_config.enable_prefix_caching",
        "reuses the cached prefixes of earlier requests",
        "enable_prefix_caching=False",
    ),
    ("speculative_config", "decodes speculatively", "speculative_config=None"),
)


def watch_llm(module: Any) -> None:
    """Watches `LLM` being made."""

    def construct(call: Call) -> Observation:
        given = {name: value for name, value in call.kwargs.items() if name not in _NOT_SETTINGS}
        readouts.fact("settings.engine", given)
        yield

    observe(module.LLM, "__init__", None, construct)


def _read(config: Any, path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), config)


def describe(config: Any) -> tuple[Origin, dict[str, Any]]:
    """Reports what an engine resolved, and returns its weights and their settings."""
    readouts.fact("engine", {"name": "vllm", "version": getattr(sys.modules["vllm"], "__version__", None)})
    for section, names in _RESOLVED.items():
        for name in names.split():
            value = _read(config, f"{section}.{name}")
            if value is not None:
                readouts.fact(f"settings.resolved.{section.removesuffix('_config')}.{name}", value)
    _advise(config)

    settings = {name: _read(config, path) for name, path in _COMMON.items()}
    # The layers are here, with the back end that they chose, only if the engine runs in this process.
    layers = (_read(config, "compilation_config.static_forward_context") or {}).values()
    backends = {layer.attn_backend.get_name() for layer in layers if hasattr(_read(layer, "attn_backend"), "get_name")}
    settings["attention"] = "+".join(sorted(backends)) or settings["attention"]
    if settings["kv_cache_dtype"] == "auto":
        settings["kv_cache_dtype"] = settings["dtype"]
    model = config.model_config
    options = {"revision": _read(model, "revision"), "cache_dir": _read(config, "load_config.download_dir")}
    settings = {name: value for name, value in settings.items() if value is not None}
    return locate(model.model, "config.json", options), settings


def _advise(config: Any) -> None:
    if os.environ.get("VLLM_BATCH_INVARIANT") == "1":
        return
    found = [(does, cure) for path, does, cure in _UNREPEATABLE if _read(config, path)]
    if os.environ.get("VLLM_ENABLE_V1_MULTIPROCESSING") != "0":
        found.append(("schedules in another process", "VLLM_ENABLE_V1_MULTIPROCESSING=0"))
    if found:
        message = f"vLLM {' and '.join(does for does, _ in found)}, so a repeat may differ in its last digits."
        journal.once(
            "note", "vllm-unrepeatable", message, f"For equal bits, set {', '.join(cure for _, cure in found)}."
        )
