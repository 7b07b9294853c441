use super::team::Team;

fn with_signers(required: &str) -> Team {
    let team = Team::without_baseline(&format!("[runs.eval]\nsigners = {required}\n"));
    team.write("allowed_signers", team.key("one") + &team.key("two"))
        .commit("Trust two keys");
    team.branch("work");
    team
}

#[test]
fn every_required_signer_must_sign() {
    let team = with_signers("['one@example.com', 'two@*']");
    team.record();
    team.sign("@", "one");
    team.fails(&["untrusted-signer"]);
    team.shell("git config gpg.format ssh; git config user.signingkey '~/two.pub'");
    team.run("sign @").exits(0);
    team.run("sign @").exits(0);
    assert_eq!(team.shell("ls runs/signatures").lines().count(), 2);
    team.passes();
}

#[test]
fn a_signature_serves_for_one_run_and_one_purpose() {
    let team = with_signers("['*']");
    let signed = team.record();
    team.sign(&signed, "one");
    team.shell(&format!("printf {signed} | ssh-keygen -Y verify -n inference-ledger -f allowed_signers -I one@example.com -s runs/signatures/*"));
    let other = team.record();
    team.shell(&format!("cd runs/signatures; cp {signed}.* {other}.copy.sig; printf {other} | ssh-keygen -Y sign -n git -f ~/one > {other}.git.sig"));
    team.fails(&["untrusted-signer"]);
}

#[test]
fn signing_without_a_key_says_how_to_give_one() {
    let team = Team::new("");
    team.run("sign @").exits(2).says("--key");
    team.run("sign @ --key prompts.txt")
        .exits(2)
        .says("prompts.txt");
}

#[test]
fn the_provenance_statement_names_what_went_in_and_came_out() {
    let team = Team::new("");
    let statement = team.run("export eval --format in-toto").exits(0).json();
    team.write(
        "../readouts.jsonl",
        team.run("export eval --format readouts").stdout,
    );
    let sha256 = |path| {
        team.shell(&format!(
            "python3 -c 'import hashlib; print(hashlib.sha256(open(\"{path}\", \"rb\").read()).hexdigest())'"
        ))
    };
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(
        statement["subject"][0]["digest"]["sha256"],
        sha256("../readouts.jsonl")
    );
    let used = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
        .as_array()
        .unwrap();
    assert_eq!(
        used[0]["digest"]["gitCommit"],
        team.git(["rev-parse", "main~1"])
    );
    assert!(used.contains(
        &serde_json::json!({"name": "input.files.prompts.txt", "digest": {"sha256": sha256("prompts.txt")}})
    ));

    team.run("record -- true").exits(0);
    assert_eq!(
        team.run("export @ --format in-toto").exits(0).json()["subject"][0]["name"],
        "run.json"
    );
}
