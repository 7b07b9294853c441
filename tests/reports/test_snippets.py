"""The snippets of docs/how-to/gate-a-pull-request.md: linted, then run on local repositories."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/how-to/gate-a-pull-request.md"
ACTION = ROOT / "ledger/action"
CHANGES = {"honest": [-0.11, -1.37, -2.93], "drift": [-0.91, -2.37, -0.43], "nan": [-0.11, float("nan"), -2.93]}


def snippet(file_name):
    return re.search(rf"```yaml\n# {re.escape(file_name)}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.fixture
def shell(environment):
    def run(folder, script, *, check=True, **variables):
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def pull_request(tmp_path, shell):
    """Makes a branch that adds a run to a ledger with a baseline. Returns a one-commit clone of it, and the base."""
    origin = tmp_path / "origin"
    origin.mkdir()

    def record(change):
        rows = [json.dumps({"id": f"q{row}", "token_ids": [1, 2, 3], "logprobs": CHANGES[change]}) for row in range(20)]
        (tmp_path / "scores.jsonl").write_text("\n".join(rows) + "\n")
        shell(origin, "ledger record --name eval -- sh eval.sh")

    def make(change):
        (origin / "eval.sh").write_text('cat ../scores.jsonl >>"$LEDGER_READOUTS"\n')
        shell(origin, "git init -qb main && git add . && git commit -qm start")
        record("honest")
        shell(origin, "ledger baseline eval @ && git add . && git commit -qm baseline && git switch -qc topic")
        record(change)
        shell(origin, "git add . && git commit -qm change")
        shell(tmp_path, f"git clone -q --depth 1 --branch topic {origin.as_uri()} clone")
        return tmp_path / "clone", shell(origin, "git rev-parse main").stdout.strip()

    return make


@pytest.fixture
def run_action(tmp_path, shell):
    """Runs the action's shell steps as a runner would, as if its cache held the binary."""

    def run(workspace, **inputs):
        action = yaml.safe_load((ACTION / "action.yml").read_text())
        temporary, summary, outputs = tmp_path / "runner", tmp_path / "summary.md", tmp_path / "outputs"
        (temporary / "ledger-install/bin").mkdir(parents=True)
        (temporary / "ledger-install/bin/ledger").symlink_to(shell(tmp_path, "command -v ledger").stdout.strip())
        runner = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ACTION),
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
        }
        runner |= {"RUNNER_TEMP": str(temporary), "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(outputs)}
        inputs = {name: spec["default"] for name, spec in action["inputs"].items()} | inputs

        def expand(text):
            return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: inputs[match[1]], text)

        for step in action["runs"]["steps"]:
            if "run" in step and "cache-hit != 'true'" not in step.get("if", ""):
                assert "${{" not in step["run"], "inputs reach a script only through its variables"
                variables = {name: expand(value) for name, value in step.get("env", {}).items()}
                folder = workspace / expand(step.get("working-directory", "."))
                done = shell(folder, step["run"], check=step["id"] != "gate", **runner, **variables)
        return done, dict(line.split("=", 1) for line in outputs.read_text().splitlines()), summary

    return run


def test_the_workflow_action_and_job_are_valid(tmp_path, shell):
    shutil.copytree(ACTION, tmp_path / "tools/ledger/ledger/action")
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/ledger.yml").write_text(snippet(".github/workflows/ledger.yml"))
    (tmp_path / ".gitlab-ci.yml").write_text(snippet(".gitlab-ci.yml"))
    shell(tmp_path, "git init -q && actionlint && shellcheck tools/ledger/ledger/action/*.sh")
    shell(tmp_path, "check-jsonschema --builtin-schema vendor.github-actions tools/ledger/ledger/action/action.yml")
    shell(tmp_path, "check-jsonschema --builtin-schema vendor.gitlab-ci .gitlab-ci.yml")


@pytest.mark.parametrize("change", CHANGES)
def test_the_action_passes_only_an_honest_change(pull_request, run_action, change):
    clone, base = pull_request(change)
    done, outputs, summary = run_action(clone, base=base)
    code, decision = (0, "pass") if change == "honest" else (1, "fail")
    assert (done.returncode, outputs["decision"]) == (code, decision), done.stdout + done.stderr
    assert ("::error title=ledger FAIL" in done.stderr) == (decision == "fail")
    assert len(re.findall(rf"^## . {decision.upper()}$", summary.read_text(), re.MULTILINE)) == 1
    reports = Path(outputs["reports"])
    assert {file.suffix for file in reports.iterdir() if file.stat().st_size} == {".html", ".md", ".xml", ".json"}
    assert json.loads((reports / "report.json").read_text())["decision"] == decision


@pytest.mark.parametrize(
    ("base", "decision"), [("main", "fail"), ("origin/main", "fail"), ("f" * 40, "error"), ("$(exit 0); x", "error")]
)
def test_the_action_fetches_a_named_base_or_stops(pull_request, run_action, base, decision):
    done, outputs, _ = run_action(pull_request("drift")[0], base=base)
    assert done.returncode != 0 and outputs["decision"] == decision, done.stdout + done.stderr


def test_without_a_base_the_action_still_checks_scores_and_warns(pull_request, run_action):
    done, outputs, _ = run_action(pull_request("nan")[0], base="0" * 40)
    assert outputs["decision"] == "fail" and "::warning" in done.stdout


@pytest.mark.parametrize("change", ["honest", "drift"])
def test_the_gitlab_job_passes_only_an_honest_change(pull_request, shell, change):
    clone, _ = pull_request(change)
    job = yaml.safe_load(snippet(".gitlab-ci.yml"))["ledger"]
    assert job["variables"]["GIT_DEPTH"] == "0"
    shell(clone, "git fetch -q --unshallow")
    done = shell(clone, "\n".join(job["script"]), check=False, CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main")
    assert done.returncode == (change == "drift"), done.stdout + done.stderr
    assert ("<failure" in (clone / job["artifacts"]["reports"]["junit"]).read_text()) == (change == "drift")
    assert "</html>" in (clone / job["artifacts"]["paths"][0]).read_text()


@pytest.mark.parametrize("source", ["page", "repository"])
def test_the_hook_refuses_an_edited_record(tmp_path, pull_request, shell, source):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    shell(hooks, "git init -q && git add . && git commit -qm hooks && git tag REF")
    clone, _ = pull_request("honest")
    config = snippet(".pre-commit-config.yaml")
    if source == "repository":
        config = yaml.safe_dump({"repos": [{"repo": str(hooks), "rev": "REF", "hooks": [{"id": "ledger-check"}]}]})
    (clone / ".pre-commit-config.yaml").write_text(config)
    shell(clone, "pre-commit install && git add . && git commit -m hook")

    record = next(file for file in (clone / "runs").rglob("*.json") if '"succeeded"' in file.read_text())
    record.write_text(record.read_text().replace('"succeeded"', '"failed"'))
    done = shell(clone, "git commit -am edit", check=False)
    assert done.returncode != 0 and record.stem[:12] in done.stdout + done.stderr
