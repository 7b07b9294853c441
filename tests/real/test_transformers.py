"""Records an unchanged transformers script with SmolLM2, changes one thing at a time, and verifies."""

import json
import shutil
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"
TEMPLATE = "{% for message in messages %}Q: {{ message.content }}\n{% endfor %}A:"


def install(project, version):
    """Installs a package that has only a name, in a folder outside the project."""
    site = project.root.parent / "site"
    shutil.rmtree(site, ignore_errors=True)
    (site / f"scorer-{version}.dist-info").mkdir(parents=True)
    (site / f"scorer-{version}.dist-info/METADATA").write_text(f"Name: scorer\nVersion: {version}\n")
    project.env["PYTHONPATH"] = str(site)


def record(project, name, *options):
    project.ledger("record", "--out", f"../{name}.json", "--", "python", "evaluate.py", *options)
    return f"../{name}.json"


def changes(report):
    return {change["path"]: change for change in report["changes"]}


@pytest.fixture(scope="module")
def recorded(shared_project, smollm2):
    """A project with a first run in ../base.json. `wording.py` is untracked."""
    project = shared_project
    project.env["HF_HUB_OFFLINE"] = "1"
    shutil.copy(SCRIPTS / "evaluate.py", project.root)
    shutil.copytree(SCRIPTS / "tasks", project.root / "tasks")
    project.write("requirements.lock", "scorer==1.0\n")
    project.write(".gitignore", "__pycache__\n")
    project.commit()
    shutil.copy(SCRIPTS / "wording.py", project.root)
    install(project, "1.0")
    record(project, "base")
    shutil.copy(project.root / "results.json", project.root.parent)
    return project


def test_the_scripts_own_scores_and_answers_are_captured(recorded, smollm2):
    rows = recorded.readouts("../base.json")
    results = json.loads((recorded.root.parent / "results.json").read_text())
    scored = [sum(row["logprobs"]) for row in rows if row["id"].startswith("score/")]
    answers = [row["text"].removesuffix("<|im_end|>") for row in rows if row["id"].startswith("generate/")]
    assert scored == pytest.approx([result["logprob"] for result in results], rel=1e-6)
    assert answers == [result["answer"] for result in results]
    assert all("Answer briefly." in "".join(row["tokens"]) for row in rows if row["id"].startswith("score/"))

    summary = recorded.report("show", "../base.json")["summary"]
    assert (summary["model"], summary["revision"]) == ("HuggingFaceTB/SmolLM2-135M-Instruct", smollm2.name)
    recorded.ledger("gate", "--require-scores", "../base.json")


def test_a_repeat_is_identical(recorded):
    report = recorded.report("verify", "--strict", "../base.json", record(recorded, "repeat"))
    assert (report["verdict"], report["changes"]) == ("identical", [])
    assert report["numbers"]["compared"] > 100


def test_bfloat16_and_a_package_off_its_lock_are_each_named(recorded):
    install(recorded, "2.0")
    run = record(recorded, "bfloat16", "--dtype", "bfloat16")
    install(recorded, "1.0")
    report = recorded.report("verify", "../base.json", run, code=1)
    assert (report["verdict"], report["causes"][0]["id"]) == ("drift", "precision")
    changed = changes(report)
    assert (changed["settings.dtype"]["a"], changed["settings.dtype"]["b"]) == ("float32", "bfloat16")
    assert "scorer" in str(changed["locks.requirements.lock.mismatches"]["b"])


def test_another_chat_template_is_drift_and_is_named(recorded):
    recorded.write("plain.jinja", TEMPLATE)
    run = record(recorded, "template", "--template", "plain.jinja", "--batch-size", "3")
    report = recorded.report("verify", "../base.json", run, code=1)
    assert report["verdict"] == "drift"
    assert "model.chat_template" in changes(report)
    assert {row["id"] for row in recorded.readouts(run)} == {row["id"] for row in recorded.readouts("../base.json")}


def test_an_edited_untracked_module_is_named_and_reruns_after_the_edit_is_gone(recorded):
    original = (SCRIPTS / "wording.py").read_text()
    recorded.write("wording.py", original.replace("*= 1.0", "*= 1.05"))
    run = record(recorded, "edited")
    recorded.write("wording.py", original)
    report = recorded.report("verify", "../base.json", run, code=1)
    assert report["verdict"] == "drift"
    assert "code.files.wording.py" in changes(report)

    assert recorded.report("rerun", run, "--yes")["verdict"] == "identical"
    assert (recorded.root / "wording.py").read_text() == original


def test_injected_nan_fails_the_gate(recorded):
    run = record(recorded, "nan", "--break-a-weight")
    printed = recorded.ledger("gate", run, code=1).stdout
    assert "NaN" in printed
    assert recorded.readouts(run)[0]["id"] in printed
    assert recorded.report("verify", "../base.json", run, code=1)["verdict"] == "invalid"
