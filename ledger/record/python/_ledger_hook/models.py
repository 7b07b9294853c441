"""Knows which weights and adapters each transformers model holds, and how it is set up when it is called."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

from . import circumstances, readouts
from .patch import Call, Observation, observe, report
from .readouts import scope
from .sources import Origin, locate


class Contents:
    """What has been loaded into one model."""

    def __init__(self, weights: Origin) -> None:
        self.weights = weights
        self.merged: list[Origin] = []
        self.adapters: dict[str, Origin] = {}
        # The names of merged adapters that were made in this process, and so have no files.
        self.merged_in_process: list[str] = []
        # How its config departed from its file at its first call.
        self.overrides: dict[str, Any] | None = None


_contents: weakref.WeakKeyDictionary[Any, Contents] = weakref.WeakKeyDictionary()
# For copies of a model, which keep its name.
_by_name: dict[str, Origin] = {}


def contents(model: Any) -> Contents:
    """What has been loaded into `model`."""
    if model not in _contents:
        built: Origin = {"id": f"{type(model).__name__} built by the script", "revision": None, "path": None}
        _contents[model] = Contents(_by_name.get(getattr(model, "name_or_path", ""), built))
    return _contents[model]


def inner(model: Any) -> Any:
    """The transformers model that `model` is, or wraps; None if there is none."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return next((module for module in model.modules() if isinstance(module, base)), None)


def is_language_model(kind: type) -> bool:
    """Whether instances of `kind` give logits over a vocabulary."""
    names = [base.__name__ for base in kind.__mro__]
    return "PreTrainedModel" in names and ("GenerationMixin" in names or names[0].endswith("ForCausalLM"))


def use(model: Any, batch_size: int | None) -> str:
    """Reports a call of `model`, and returns the key by which its sequences name it."""
    torch = sys.modules["torch"]
    settings, device = _settings(model), model.device.type
    settings["torch.deterministic"] = torch.are_deterministic_algorithms_enabled()
    # torch refuses these two questions on some devices and after some ways of setting them.
    with contextlib.suppress(RuntimeError, TypeError):
        if torch.is_autocast_enabled(device):
            settings["dtype"] = settings["autocast"] = torch.get_autocast_dtype(device)
    with contextlib.suppress(RuntimeError):
        settings["torch.float32_matmul_precision"] = torch.get_float32_matmul_precision()
    if device == "cpu":
        settings["torch.threads"] = torch.get_num_threads()
    if device == "cuda":
        for name in ("allow_bf16_reduced_precision_reduction", "allow_fp16_reduced_precision_reduction"):
            settings[f"torch.{name}"] = getattr(torch.backends.cuda.matmul, name)
        readouts.fact("cuda.runtime", torch.version.cuda)
    if model.training:
        settings["training"] = True
    if batch_size and not scope.in_trial:
        readouts.fact("settings.batch_size", batch_size)
    readouts.fact("engine", {"name": "transformers", "version": sys.modules["transformers"].__version__})
    held = contents(model)
    return readouts.use(held.weights, [*held.merged, *_active(model).values()], settings, _facts(model))


def _facts(model: Any) -> dict[str, Any]:
    """What makes `model` another than its files describe."""
    held = contents(model)
    if held.overrides is None:
        held.overrides = {}
        try:
            held.overrides = circumstances.config_overrides(model.config, held.weights)
        except Exception as error:
            report(None, error)
    in_process = [*held.merged_in_process, *_made_in_process(model)]
    return {"config_overrides": held.overrides, **({"adapter.in_process": in_process} if in_process else {})}


def _settings(model: Any) -> dict[str, Any]:
    quantization = getattr(model.config, "quantization_config", None)
    settings = {
        "dtype": model.dtype,
        "device": model.device.type,
        "attention": getattr(model.config, "_attn_implementation", None),
        "quantization": quantization.to_dict() if hasattr(quantization, "to_dict") else quantization,  # type: ignore[union-attr]
    }
    return {name: value for name, value in settings.items() if value is not None}


def _active_names(model: Any) -> list[str]:
    known = [*contents(model).adapters, *(getattr(model, "peft_config", None) or ())]
    if not known:
        return []
    tuned = getattr(sys.modules.get("peft.tuners.tuners_utils"), "BaseTunerLayer", ())
    layer = next((module for module in model.modules() if isinstance(module, tuned)), None)
    # Prompt tuning has no layers, and cannot be switched off from within the model.
    if layer is None:
        return list(contents(model).adapters)
    return [] if layer.disable_adapters else list(layer.active_adapters)


def _active(model: Any) -> dict[str, Origin]:
    adapters = contents(model).adapters
    return {name: adapters[name] for name in _active_names(model) if name in adapters}


def _made_in_process(model: Any) -> list[str]:
    return [name for name in _active_names(model) if name not in contents(model).adapters]


def watch_models(module: Any) -> None:
    """Watches weights being loaded."""

    def from_pretrained(call: Call) -> Observation:
        result = yield
        model = result[0] if isinstance(result, tuple) else result
        if call.get(1, "pretrained_model_name_or_path") is not None:
            # The model's own name is that of the base weights, also where the script named an adapter.
            held = contents(model)
            held.weights = _by_name[model.name_or_path] = locate(model.name_or_path, "config.json", call.kwargs)
            _report_loaded(model)

    observe(module.PreTrainedModel, "from_pretrained", "a model's weights", from_pretrained)


def _report_loaded(model: Any) -> None:
    held = contents(model)
    readouts.loaded(held.weights, [*held.merged, *held.adapters.values()], _settings(model))


def _load_adapter(call: Call) -> Observation:
    yield
    model, source = inner(call.args[0]), call.get(1, "model_id", "peft_model_id")
    source = source or getattr(call.kwargs.get("load_config"), "pretrained_model_name_or_path", None)
    if model is not None and source is not None:
        options = {**call.kwargs, **(call.kwargs.get("adapter_kwargs") or {})}
        name = call.get(2, "adapter_name") or "default"
        contents(model).adapters[name] = locate(source, "adapter_config.json", options)
        _report_loaded(model)


def watch_built_in_adapters(module: Any) -> None:
    """Watches the adapters that transformers loads itself."""
    observe(module.PeftAdapterMixin, "load_adapter", "an adapter", _load_adapter)


def watch_peft(module: Any) -> None:
    """Watches the adapters that PEFT loads, which `PeftModel.from_pretrained` does in this way too."""
    observe(module.PeftModel, "load_adapter", "an adapter", _load_adapter)


def watch_merges(module: Any) -> None:
    """Watches adapters being merged into the weights, or dropped. Older releases of PEFT have no common method."""

    def merge_and_unload(call: Call) -> Observation:
        model = inner(call.args[0])
        if model is None:
            return
        loaded, made = _active(model), _made_in_process(model)
        yield from unload(call)
        contents(model).merged.extend(loaded.values())
        contents(model).merged_in_process.extend(made)

    def unload(call: Call) -> Observation:
        model = inner(call.args[0])
        yield
        if model is not None:
            contents(model).adapters.clear()

    for observer in (merge_and_unload, unload):
        if hasattr(module.BaseTuner, observer.__name__):
            observe(module.BaseTuner, observer.__name__, "an adapter", observer)
