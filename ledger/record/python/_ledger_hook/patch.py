"""Wraps a library's functions so that a fault in the hook never reaches the script."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any

from . import journal


class Uncapturable(Exception):
    """Raised by an observer to give the reason why a call is not captured."""


class Call:
    """The arguments of a watched call. An observer may replace them before it yields."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs

    def get(self, position: int | None, *names: str) -> Any:
        """The argument at `position` (where `self` is 0) or under one of `names`; None if it was not given."""
        if position is not None and position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if self.kwargs.get(name) is not None), None)

    def set(self, position: int, name: str, value: Any) -> None:
        """Replaces an argument, however it was given."""
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs[name] = value


# An observer runs up to its one `yield` before the call, and is sent the result. If the call raises, the observer is
# closed instead. If it returns without yielding, it has no interest in this call. What it returns after the call, if
# anything, replaces the result.
Observation = Generator[None, Any, Any]
Observer = Callable[[Call], Observation]


def observe(
    owner: Any, name: str, what: str | None, observer: Observer, bypass: Callable[[], bool] | None = None
) -> None:
    """Has `observer` watch `owner.name`, except while `bypass()` holds.

    `what` names the values that are lost if the observer fails. With None, none are, and its failure is a warning.
    """
    declared = next((vars(base)[name] for base in getattr(owner, "__mro__", ()) if name in vars(base)), None)
    is_class_method = isinstance(declared, classmethod)
    original = getattr(owner, name).__func__ if is_class_method else getattr(owner, name)
    if getattr(original, "_ledger_observer", None) is observer:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if bypass is not None and bypass():
            return original(*args, **kwargs)
        call = Call(args, kwargs)
        observation = observer(call)
        _advance(what, observation, None)
        try:
            result = original(*call.args, **call.kwargs)
        except BaseException as error:
            observation.close()
            # From Python 3.11, this keeps the wrapper out of the script's traceback.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        replacement = _advance(what, observation, result)
        return result if replacement is None else replacement

    wrapper._ledger_observer = observer  # type: ignore[attr-defined]
    setattr(owner, name, classmethod(wrapper) if is_class_method else wrapper)


def _advance(what: str | None, observation: Observation, value: Any) -> Any:
    try:
        observation.send(value)
    except StopIteration as stop:
        return stop.value
    except Exception as error:
        report(what, error)
    return None


def report(what: str | None, error: Exception) -> None:
    """Reports an observer's error: as a capture failure, unless no values were at stake."""
    if what and journal.CAPTURE:
        journal.fail(what, str(error) if isinstance(error, Uncapturable) else error)
    else:
        journal.warn("hook-failed", f"The hook met {error!r}, so some facts may be missing.")
