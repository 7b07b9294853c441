//! `fixtures/v1` is a project as the first release stored it. If a test here fails, a format has changed: add a version,
//! and leave the fixture alone.

use crate::project::{Output, TestProject, fixture};

const SIGNED: &str = "8ba4812c6bb90f9b01cac0bb9ea23cd0c7f26d78348327bab34f89f0e681879a";
const SIGNED_ROWS: &str =
    "{\"id\":\"q1\",\"prompt_token_ids\":[5,6],\"token_ids\":[7,8],\"logprobs\":[-0.5,-1.25003]}\n";

fn stored() -> TestProject {
    let project = TestProject::with_git();
    Output::of(project.command("cp").args(["-R", &fixture("v1/."), "."])).exits(0);
    project.commit("A ledger of version 1");
    project
}

#[test]
fn a_ledger_keeps_its_ids_values_and_texts() {
    let project = stored();
    project.run("check").exits(0).says("sound: 5 runs");
    assert_eq!(
        project.run("export odd --format readouts").exits(0).stdout,
        project.read("odd.jsonl")
    );
    assert_eq!(
        project.run("export eval --format readouts").exits(0).stdout,
        SIGNED_ROWS
    );
    let shown = project.json("show eval", 0);
    assert_eq!(
        (&shown["id"], &shown["recipe"]["seed"]),
        (&SIGNED.into(), &"18446744073709551615".into())
    );
    project
        .write("eval.sh", "true\n")
        .run("record --name other -- sh eval.sh")
        .exits(0);
    project
        .run("verify eval other --all")
        .exits(3)
        .says("An edit that was not committed");
}

#[test]
fn a_portable_file_keeps_its_id_and_its_repeats() {
    let project = TestProject::new();
    let portable = fixture("v1/portable.json");
    assert_eq!(
        project.ledger(["import", &portable]).exits(0).stdout.trim(),
        SIGNED
    );
    assert_eq!(
        project.run("export @ --format readouts").exits(0).stdout,
        SIGNED_ROWS
    );
    project.write("other.jsonl", SIGNED_ROWS.replace("25003", "25004"));
    assert_eq!(
        project.json("verify @ other.jsonl", 0)["limit"]["kind"],
        "measured"
    );
}

#[test]
fn a_baseline_a_policy_and_a_signature_still_hold() {
    let project = stored();
    project.run("gate eval").exits(0);
    project
        .write("allowed_signers", "")
        .run("gate eval")
        .exits(1)
        .says("sign");
}

#[test]
fn a_run_of_the_engine_replays_with_the_same_bits() {
    let replayed = stored().ledger([
        "replay",
        "engine",
        "--model",
        &fixture("tiny/qwen3_5"),
        "--format",
        "json",
    ]);
    assert_eq!(replayed.exits(0).json()["verdict"], "identical");
}
