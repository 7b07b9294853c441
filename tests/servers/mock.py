"""A stand-in for an inference server, on loopback. It prints its port, and ends when its stdin closes.

usage: mock.py [CERTIFICATE KEY]

A token is a character, and its logprob is a hash of the tokens so far. `server.json` in the working folder is read
for each request, and a prompt's first word can ask for a fault. Every request is appended to `requests.jsonl`.
"""

import collections
import gzip
import json
import ssl
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOCK = threading.Lock()
TRIES = collections.Counter()
CROWD = threading.Barrier(64)
in_flight = 0


def settings():
    path = Path("server.json")
    return {"engine": "vllm", "version": "1.0", "shift": 0.0, **(json.loads(path.read_text()) if path.exists() else {})}


def routes(engine, version):
    listed = {"/v1/models": {"data": [{"id": "tiny", "root": "org/tiny"}, {"id": "unused"}]}}
    sglang = {"version": version, "tp_size": 2, "dtype": "half", "model_path": "org/tiny", "api_key": "a-server-secret"}
    props = {"default_generation_settings": {"n_ctx": 512}, "build_info": version, "chat_template": "{{ messages }}"}
    tags = {"models": [{"name": "tiny:latest", "digest": "d1", "details": {"quantization_level": "Q4_0"}}]}
    return {
        "vllm": {**listed, "/version": {"version": version}},
        "sglang": {"/get_server_info": sglang},
        "llama.cpp": {**listed, "/props": props},
        "ollama": {"/api/version": {"version": version}, "/api/tags": tags},
        "tgi": {"/info": {"model_id": "org/tiny", "model_sha": "abc", "version": version, "max_total_tokens": 9}},
    }[engine]


def logprob(tokens):
    return -0.5 - zlib.crc32(bytes(tokens)) % 4096 / 1021 + settings()["shift"]


def generate(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(97 + zlib.crc32(bytes(tokens)) % 26)
        yield tokens[-1], logprob(tokens)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=()):
        data, headers = json.dumps(body).encode(), dict(headers)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def is_let_in(self, body):
        key = self.headers.get("Authorization")
        entry = {"path": self.path, "key": key, "body": body, "time": time.monotonic(), "in_flight": in_flight}
        with LOCK, open("requests.jsonl", "a") as log:
            print(json.dumps(entry), file=log)
        if "key" in settings() and key != f"Bearer {settings()['key']}":
            self.reply({"error": {"message": f"wrong key: {key}"}}, 401)
            return False
        return True

    def do_GET(self):
        if self.is_let_in(None):
            found = routes(settings()["engine"], settings()["version"]).get(self.path)
            self.reply(found or {"detail": "Not Found"}, 200 if found else 404)

    def do_POST(self):
        global in_flight
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with LOCK:
            in_flight += 1
        is_let_in = self.is_let_in(body)
        time.sleep(settings().get("delay", 0))
        with LOCK:
            in_flight -= 1
            TRIES[json.dumps(body)] += 1
        text = body["messages"][-1]["content"] if "messages" in body else ""
        fault = settings().get("fault") or text.partition(" ")[0]
        if not is_let_in:
            return
        if fault == "busy" and TRIES[json.dumps(body)] == 1:
            self.reply({"error": {"message": "slow down"}}, 429, {"Retry-After": "1"})
        elif fault == "broken":
            self.reply({"error": {"message": "out of memory"}}, 500, {"Retry-After": "0"})
        elif fault == "stall":
            self.rfile.read()
        elif settings()["engine"] == "llama.cpp" and all(body.get(key) for key in ("logprobs", "tools", "stream")):
            self.reply({"error": {"message": "logprobs is not supported with tools + stream"}}, 400)
        elif self.path.endswith(("/embeddings", "/tokenize")):
            self.reply({"data": []})
        elif self.path == "/":
            self.reply([{"generated_text": body["inputs"].upper()}])
        elif "messages" in body:
            self.chat(body, list(text.encode()), fault)
        else:
            self.score(body.get("prompt") or body["input_ids"])

    def score(self, ids):
        scores = [logprob(ids[: at + 1]) for at in range(1, len(ids))]
        if self.path == "/generate":
            triples = [[score, token, None] for score, token in zip([None, *scores], ids)]
            meta = {"finish_reason": {"type": "length"}, "input_token_logprobs": triples, "output_token_logprobs": []}
            return self.reply({"text": "", "output_ids": [], "meta_info": meta})
        scored = [None] + [{token: {"logprob": score, "rank": 1}} for token, score in zip(ids[1:], scores)]
        choice = {
            "index": 0,
            "text": "a",
            "finish_reason": "length",
            "prompt_token_ids": ids,
            "prompt_logprobs": scored,
        }
        self.reply({"object": "text_completion", "model": "tiny", "choices": [choice]})

    def chat(self, body, prompt, fault):
        def message(kind, steps, finish):
            choice = {"index": 0, kind: {"content": "".join(chr(token) for token, _ in steps)}, "finish_reason": finish}
            if body.get("logprobs"):
                choice["logprobs"] = {"content": [{"token": chr(token), "logprob": score} for token, score in steps]}
            whole = {"id": "c", "object": "chat.completion", "model": "tiny", "choices": [choice]}
            if body.get("return_token_ids"):
                choice["token_ids"] = [token for token, _ in steps]
                whole["prompt_token_ids"] = prompt if kind == "message" or not steps else None
            return whole

        def send(event):
            data = f"data: {event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        steps = list(generate(prompt, body.get("max_tokens", 8)))
        if not body.get("stream"):
            return self.reply(message("message", steps, "length"))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        send(json.dumps(message("delta", [], None)))
        for at, step in enumerate(steps):
            send(json.dumps(message("delta", [step], "length" if at == len(steps) - 1 else None)))
            if at == 1 and fault == "drop":
                self.close_connection = True
                return
            if at == 1 and fault == "crowd":
                CROWD.wait(timeout=100)
            while at == 1 and fault == "wait" and not Path("seen").exists():
                time.sleep(0.005)
        send("[DONE]")
        self.wfile.write(b"0\r\n\r\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(*_)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    if sys.argv[1:]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[1:])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
