"""The part of `evaluate.py` that its author is still editing."""


def ask(question):
    return f"{question} Answer briefly."


def prepare(model):
    model.lm_head.weight.data *= 1.0
