"""Notices the passes of a transformers model that give no logits, so that the run does not look complete."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from . import journal, models
from .patch import Call, Observation, observe
from .readouts import scope

# The models inside a language model. A script that calls one applies the output layer itself.
_bodies: weakref.WeakSet[Any] = weakref.WeakSet()


def watch_models(module: Any) -> None:
    """Watches each class of model that is no language model, from its first instance."""
    compiler = module.torch.compiler

    def bypass() -> bool:
        return bool(compiler.is_compiling() or scope.in_model or scope.passes_claimed or scope.in_other_head)

    def post_init(call: Call) -> Observation:
        yield
        model = call.args[0]
        if not models.is_language_model(type(model)):
            observe(type(model), "__call__", None, _call, bypass)
            return
        for part in model.modules():
            if isinstance(part, module.PreTrainedModel) and not models.is_language_model(type(part)):
                _bodies.add(part)
                observe(type(part), "forward", None, _call, bypass)

    if journal.CAPTURE:
        observe(module.PreTrainedModel, "post_init", None, post_init)


def _call(call: Call) -> Observation:
    model, written = call.args[0], scope.written
    with scope.claim("in_other_head"):
        yield
    is_training = model.training and sys.modules["torch"].is_grad_enabled()
    # A wrapper around a language model has been captured from within.
    if not is_training and scope.written == written:
        journal.unseen("body" if model in _bodies else "head", type(model).__name__)
