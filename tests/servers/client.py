"""A client for mock.py that prints the status and a digest of each reply's bytes.

usage: client.py [--stream] [--together] [--retry] PROMPT...
"""

import gzip
import hashlib
import http.client
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

URL = urlsplit(os.environ["OPENAI_BASE_URL"])


def ask(prompt):
    if prompt.startswith("{"):
        Path("server.json").write_text(prompt)
        return "the server was changed"
    connection = http.client.HTTPConnection(URL.netloc, timeout=1 if prompt == "stall" else 100)
    body = {"model": "tiny", "messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 24}
    headers = {"Authorization": f"Bearer {os.getenv('CLIENT_KEY')}"}
    if "--stream" in sys.argv:
        body["stream"] = True
    else:
        headers["Accept-Encoding"] = "br, gzip"
    connection.request("POST", URL.path + "/chat/completions", json.dumps(body), headers)
    data, fault = b"", ""
    try:
        reply = connection.getresponse()
        while piece := reply.read1():
            data += piece
            Path("seen").touch()
    except socket.timeout:
        return "timed out"
    except http.client.IncompleteRead:
        fault = " cut"
    finally:
        connection.close()
    if reply.status == 429 and "--retry" in sys.argv:
        return ask(prompt)
    data = gzip.decompress(data) if reply.getheader("Content-Encoding") else data
    return f"{reply.status} {hashlib.sha256(data).hexdigest()}{fault}"


with ThreadPoolExecutor(64 if "--together" in sys.argv else 1) as pool:
    print("\n".join(pool.map(ask, [word for word in sys.argv[1:] if not word.startswith("--")])))
