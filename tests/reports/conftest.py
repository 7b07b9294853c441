"""Reports as real parsers, a real browser and CI steps meet them. `$LEDGER` is the binary."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = (
    "::error::x <script>document.title='run'</script> <img src=x onerror=alert(1)> </svg></td> | a \\| b `c` ``` "
    "**d** _e_ [f](http://localhost/) ![g](h) www.example.com @someone #1 &amp; ]]> \x1b[2J\r\n# i\n##[error]\u202e\x00"
)


@pytest.fixture
def environment(tmp_path):
    """No variable of the CI system that runs these tests, and no git configuration of its user."""
    home = tmp_path / "home"
    home.mkdir()
    identity = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
    }
    binaries = Path(os.environ["LEDGER"]).resolve().parent
    return {"HOME": str(home), "PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}", **identity}


@pytest.fixture
def ledger(tmp_path, environment):
    def run(*arguments, code):
        done = subprocess.run(
            ["ledger", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == code, done.stderr
        return done.stdout

    return run


@pytest.fixture
def readouts(tmp_path):
    """Writes generations whose logprobs are multiplied by `scale`, and returns the file's name."""

    def write(name, *, scale=1.0, sequences=12, length=24, text="word", last="end", facts=None):
        draw = random.Random(0)
        with (tmp_path / name).open("w") as file:
            for index in range(sequences):
                tokens = [f" {text}{position % 7}" for position in range(length - 1)] + [last]
                logprobs = [-scale * draw.expovariate(1.0) for _ in tokens]
                row = {"id": f"{text}{index}", "origin": "generated", "tokens": tokens, "logprobs": logprobs}
                print(json.dumps(row | {"text": "".join(tokens)}), file=file)
        if facts:
            (tmp_path / f"{name}.meta.json").write_text(json.dumps(facts))
        return name

    return write


@pytest.fixture
def graded(tmp_path):
    """Writes 200 graded rows, of which the first `broken` are wrong, and returns the file's name."""

    def write(name, *, broken=0, text="word"):
        rows = [
            {
                "id": f"{text}{index}",
                "output": f"{text} is {'wrong' if index < broken else 'right'}",
                "correct": broken <= index < 150,
            }
            for index in range(200)
        ]
        accuracy = sum(row["correct"] for row in rows) / len(rows)
        summary = {"temperature": 0.7, "results": {text: accuracy}, "rows": rows}
        (tmp_path / name).write_text(json.dumps(summary))
        return name

    return write


@pytest.fixture(params=["comparison", "gate", "group", "results"])
def hostile(request, readouts, graded):
    """The arguments of a command that fails, on runs whose ids, tokens and facts all hold `HOSTILE`."""

    def run(name, scale):
        facts = {"model": HOSTILE, "packages": {"torch": f"{scale}{HOSTILE}"}, HOSTILE: f"{HOSTILE}\n{scale}"}
        return readouts(name, scale=scale, text=HOSTILE, last=f"{scale}{HOSTILE}", facts=facts)

    if request.param == "results":
        return ["verify", graded("a.json", text=HOSTILE), graded("b.json", broken=50, text=HOSTILE)]
    if request.param == "gate":
        return ["gate", run("a.jsonl", 1.0), run("nan.jsonl", float("nan"))]
    others = [run("c.jsonl", 1.0)] if request.param == "group" else []
    return ["verify", run("a.jsonl", 1.0), run("b.jsonl", 1.5), *others]


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and fails the test if it requests anything else or the browser complains of it."""
    context = browser.new_context(offline=True)
    file = tmp_path / "report.html"
    surprises = []

    def open_page(html):
        file.write_text(html)
        page = context.new_page()
        page.on("request", lambda request: request.url == file.as_uri() or surprises.append(request.url))
        page.on("console", lambda message: surprises.append(message.text))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert surprises == []
