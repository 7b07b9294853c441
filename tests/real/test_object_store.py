"""`push`, `pull` and the gate against SeaweedFS's S3 server on loopback. `weed` is on PATH, or where .ci/tools puts it.

Every command gets the test's own key and endpoint, so that no client looks for others.
"""

import base64
import contextlib
import json
import random
import shutil
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from conftest import Project

KEY, SECRET = "ledger-test", "not-a-real-secret"
# Enough for three parts of a transfer.
BLOB_BYTES = 11 << 20
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Seaweed:
    """The server's ports. Its filer reaches the objects without S3's signatures."""

    def __init__(self, s3, filer):
        self.s3, self.filer = s3, filer

    def file(self, path, content=None):
        method = "GET" if content is None else "PUT"
        request = urllib.request.Request(f"http://127.0.0.1:{self.filer}/buckets/{path}", content, method=method)
        request.add_header("Content-Type", "application/octet-stream")
        with HTTP.open(request, timeout=60) as answer:
            return answer.read()

    def has(self, path):
        try:
            return bool(self.file(path))
        except urllib.error.HTTPError as error:
            assert error.code == 404
            return False


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    weed = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[2] / "target/ci/s3/bin")
    assert weed, "weed is not installed: run .ci/tools"
    folder = tmp_path_factory.mktemp("seaweed")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=1s"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=30", "-volume.minFreeSpace=0"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3", "-filer.localSocket=filer"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    server = Seaweed(ports["s3.port"], ports["filer.port"])
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                socket.create_connection(("127.0.0.1", server.s3)).close()
                # The bucket is a folder, which its first file makes. That file needs a volume.
                server.file("ledger/ready", bytes(4096))
                break
            except OSError:
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


@contextlib.contextmanager
def cutting(port, *, direction, cuts):
    """A relay to `port` that breaks the first `cuts` connections to carry 200 kB "up" or "down". Yields its port."""
    made = []

    def carry(source, target, is_cut):
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                carried += len(data)
                if is_cut and carried > 200_000 and len(made) < cuts:
                    made.append(carried)
                    break
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server, direction == "up"), (server, client, direction == "down")):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
    assert made, "no transfer was cut"


def at(port):
    return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


def connect(project, seaweed):
    inherited = ("AWS_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    project.env = {name: value for name, value in project.env.items() if not name.upper().startswith(inherited)}
    project.env.update(at(seaweed.s3), AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, seaweed):
    """A repository with one run, a baseline, whose readouts are too large for git."""
    project = Project(tmp_path_factory.mktemp("recorded"))
    connect(project, seaweed)
    draw = random.Random(0)
    rows = project.root.parent / "rows.jsonl"
    with rows.open("w") as file:
        for index in range(16):
            text = base64.b64encode(draw.randbytes(BLOB_BYTES // 16)).decode()
            logprobs = [-draw.expovariate(1.0) for _ in range(32)]
            print(json.dumps({"id": f"q{index}", "text": text, "logprobs": logprobs}), file=file)
    project.commit()
    project.git("checkout", "-qb", "work")
    assert "too large for git" in project.ledger("import", rows, "--name", "eval").stderr
    project.ledger("baseline", "eval", "@")
    project.commit()
    return project


class Clones:
    """Clones of the recorded repository that share a prefix of the bucket, new for each test."""

    def __init__(self, recorded, seaweed, folder):
        self.recorded, self.seaweed, self.folder = recorded, seaweed, folder
        (blob,) = (recorded.root / "runs/.local/blobs").iterdir()
        self.blob = f"runs/.local/blobs/{blob.name}"
        self.object = f"ledger/{folder.name}/blobs/{blob.name}"
        self.content = blob.read_bytes()

    def new(self, name, *, has_blob=False):
        (self.folder / name).mkdir()
        clone = Project(self.folder / name)
        connect(clone, self.seaweed)
        clone.git("fetch", "-q", self.recorded.root, "main:base", "work:work")
        clone.git("checkout", "-q", "work")
        clone.write("ledger.toml", f'[store]\nremote = "s3://ledger/{self.folder.name}"\n')
        if has_blob:
            shutil.copytree(self.recorded.root / "runs/.local", clone.root / "runs/.local")
        return clone


@pytest.fixture
def clones(recorded, seaweed, tmp_path):
    return Clones(recorded, seaweed, tmp_path)


def gate(clone, *, code, env=None):
    return " ".join(clone.ledger("gate", "--base", "base", code=code, env=env).stdout.split())


def test_another_clone_judges_a_pushed_run_and_says_why_when_it_cannot(clones, seaweed):
    author, ci = clones.new("author", has_blob=True), clones.new("ci")
    assert "have not been pushed" in gate(ci, code=3)
    assert "pushed 1 blob" in author.ledger("push").stderr
    assert "pushed nothing" in author.ledger("push").stderr

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Connection refused" in gate(ci, code=3, env=at(deaf.getsockname()[1]))
    refusal = gate(ci, code=3, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    assert "SignatureDoesNotMatch" in refusal and "wrong-secret" not in refusal

    altered = bytearray(clones.content)
    altered[-1000] ^= 1
    seaweed.file(clones.object, bytes(altered))
    assert "was altered" in gate(ci, code=1)
    assert not (ci.root / clones.blob).exists()
    assert "altered in the object store" in author.ledger("gc").stderr
    assert "were replaced" in author.ledger("push").stderr

    assert "512 scores checked" in gate(ci, code=0)
    assert "removed 1 blob" in author.ledger("gc").stderr


def test_a_missing_bucket_is_not_taken_for_an_unpushed_run(clones):
    ci = clones.new("ci")
    ci.write("ledger.toml", '[store]\nremote = "s3://misspelt"\n')
    assert "NoSuchBucket" in gate(ci, code=3)


def test_a_cut_push_leaves_no_object_and_a_brief_cut_is_outlasted(clones, seaweed):
    author = clones.new("author", has_blob=True)
    with cutting(seaweed.s3, direction="up", cuts=1000) as port:
        assert "cannot be used" in author.ledger("push", code=2, env=at(port)).stderr
    assert not seaweed.has(clones.object)
    assert "kept 1 blob" in author.ledger("gc").stderr
    with cutting(seaweed.s3, direction="up", cuts=2) as port:
        author.ledger("push", env=at(port))
    assert seaweed.file(clones.object) == clones.content


def test_a_cut_pull_leaves_no_file_is_not_called_tampering_and_a_brief_cut_is_outlasted(clones, seaweed):
    seaweed.file(clones.object, clones.content)
    ci = clones.new("ci")
    with cutting(seaweed.s3, direction="down", cuts=1000) as port:
        said = ci.ledger("pull", code=2, env=at(port)).stderr
    assert "cannot be used" in said and "altered" not in said
    assert [path.name for path in (ci.root / "runs/.local").iterdir()] == [".gitignore"]
    with cutting(seaweed.s3, direction="down", cuts=3) as port:
        ci.ledger("pull", env=at(port))
    assert (ci.root / clones.blob).read_bytes() == clones.content


def test_two_pushers_at_once_leave_one_sound_object(clones, seaweed):
    authors = [clones.new(name, has_blob=True) for name in ("ada", "grace")]
    pushes = [subprocess.Popen([author.binary, "push"], cwd=author.root, env=author.env) for author in authors]
    assert [push.wait() for push in pushes] == [0, 0]
    assert seaweed.file(clones.object) == clones.content
