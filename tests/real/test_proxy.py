"""The official client, through the proxy, to the stand-in server over HTTPS."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_https_is_verified_and_a_retry_by_the_client_is_no_missing_row(project):
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key.pem -out cert.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    project.run("openssl", *request.split(), *extensions)
    shutil.copy(HERE / "scripts/ask.py", project.root)
    project.write("server.json", '{"fault": "busy"}')
    command = [sys.executable, HERE.parent / "servers/mock.py", "cert.pem", "key.pem"]
    with subprocess.Popen(command, cwd=project.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"https://127.0.0.1:{int(server.stdout.readline())}"
        record = ["record", "--endpoint", url, "--logprobs", 0, "--", "python", "ask.py", "tiny", "--stream"]
        assert "certificate" in project.ledger(*record, code=1).stderr
        done = project.ledger(*record, env={"SSL_CERT_FILE": str(project.root / "cert.pem")})

    assert "6 call(s) failed and were tried again" in done.stderr
    assert [repr(row["text"]) for row in project.readouts("@")] == done.stdout.splitlines()
    project.ledger("gate", "--require-scores", "@")
