"""Notices inference that the hook cannot capture: other engines, and calls to a server that go round the proxy."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import urlsplit

from . import files, journal
from .patch import Call, Observation, observe

# The ends of the paths that run a model. Gemini's, Bedrock's and Cohere's follow those that the proxy can read.
_ROUTES = (
    "/completions",
    "/completion",
    "/responses",
    "/generate",
    "/generate_stream",
    "/api/chat",
    "/v1/messages",
    ":generateContent",
    ":streamGenerateContent",
    "/converse",
    "/converse-stream",
    "/v2/chat",
)
_PROXY = urlsplit(os.environ.get("LEDGER_ENDPOINT", "")).netloc


def engine(module: Any) -> None:
    """Reports an engine whose values are lost, unless the hook later says that it has `seen` them."""
    journal.unseen("engine", module.__name__)


def request(host: str, path: str) -> None:
    """Reports a POST, if it runs a model. A server that the command starts may call itself, and has no user's code."""
    if host != _PROXY and path.partition("?")[0].endswith(_ROUTES) and files.has_run_own_code():
        journal.unseen("server", host)


def _url(method: Any, url: Any) -> None:
    if str(method).upper() == "POST":
        parts = urlsplit(str(url))
        request(parts.netloc.rpartition("@")[2], parts.path)


def watch_httpx(module: Any) -> None:
    """Watches the library on which the clients of OpenAI, Anthropic, Ollama and the hub are built."""

    def send(call: Call) -> Observation:
        sent = call.get(1, "request")
        _url(sent.method, sent.url)
        yield

    observe(module.Client, "send", None, send)
    observe(module.AsyncClient, "send", None, send)


def watch_aiohttp(module: Any) -> None:
    """Watches aiohttp. `requests` and `urllib` show in Python's audit events."""

    def send(call: Call) -> Observation:
        _url(call.get(1, "method"), call.get(2, "str_or_url"))
        yield

    observe(module.ClientSession, "_request", None, send)
