"""What the proxy of `record --endpoint` adds to a call, beside the same calls made directly.

usage: proxy.py LEDGER

A server on loopback answers at once with a 4 KB reply. One client alternates between the two routes.
It also reads the recorder's memory as the calls go on, where /proc has it, and its peak once the run is saved.
"""

import http.client
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

CALLS = 3000
STEPS = [{"token": "a", "logprob": -0.25 - step / 7} for step in range(80)]
CHOICE = {"message": {"content": "a" * 80}, "finish_reason": "length", "logprobs": {"content": STEPS}}
REPLY = json.dumps({"object": "chat.completion", "choices": [CHOICE]}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(REPLY), REPLY))

    def log_message(self, format: str, *args: object) -> None:
        pass


def tell_memory(calls: int) -> None:
    status = Path(f"/proc/{os.getppid()}/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        print(f"after {calls} calls the recorder has used {int(peak[1]) / 1024:.0f} MiB")


def client(server: str) -> None:
    routes = {"direct": server, "proxy": urlsplit(os.environ["OPENAI_BASE_URL"]).netloc}
    connections = {route: http.client.HTTPConnection(address) for route, address in routes.items()}
    times: dict[str, list[float]] = {route: [] for route in routes}
    for call in range(CALLS):
        body = json.dumps({"messages": [{"role": "user", "content": f"question {call}"}]}).encode()
        for route, connection in connections.items():
            start = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body)
            if connection.getresponse().read() != REPLY:
                sys.exit(f"the {route} reply was changed")
            times[route].append((time.perf_counter() - start) * 1e3)
        if call + 1 in (CALLS // 10, CALLS):
            tell_memory(call + 1)
    for route, spans in times.items():
        print(
            f"{route:7} median {statistics.median(spans):.3f} ms, p99 {statistics.quantiles(spans, n=100)[98]:.3f} ms"
        )
    print(
        f"the proxy adds {statistics.median(times['proxy']) - statistics.median(times['direct']):.3f} ms at the median"
    )


def main(ledger: str) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        command = [sys.executable, os.path.abspath(__file__), "--client", address]
        record = [os.path.abspath(ledger), "record", "--endpoint", f"http://{address}/v1", "--"]
        subprocess.run([*record, *command], cwd=folder, check=True)
        server.shutdown()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"with every call read into the run, its peak is {peak / 2**20:.0f} MiB")


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--client":
        client(sys.argv[2])
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
