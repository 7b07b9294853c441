use super::team::Team;

const POLICY: &str =
    "[runs.eval]\nrequired = true\nrows = 8\nclean_tree = true\nsigners = ['*@example.com']\n";

#[test]
fn a_teams_week() {
    let team = Team::without_baseline(POLICY);
    team.write("allowed_signers", team.key("member"))
        .commit("Trust a key");
    let outsider = team.key("outsider");
    let signed = |expression| {
        let id = team.change(expression);
        team.sign(&id, "member");
        team.commit("Sign the run");
        id
    };

    team.branch("no-run");
    team.fails(&["missing-run"]);
    team.gate().says("ledger record --name eval");
    let first = signed("0.0");
    team.run("baseline eval @").exits(0);
    team.commit("Set the baseline");
    team.passes();
    team.merge("no-run");

    team.branch("honest");
    signed("0.0  # tidied");
    assert_eq!(
        team.passes()["runs"][0]["comparison"]["verdict"],
        "identical"
    );
    team.merge("honest");

    team.branch("nan");
    signed("float('nan')");
    team.fails(&["non-finite"]);

    team.branch("stale");
    signed("0.0  # recorded");
    team.shift("-1.0");
    team.commit("Edit after recording");
    team.fails(&["stale"]);
    team.gate()
        .says("scoring.py has changed")
        .says("ledger record --name eval -- python3 -B eval.py");

    team.branch("deleted");
    team.shell(&format!("git rm -q runs/{first}.json; git commit -qm Tidy"));
    team.fails(&["deleted"]);
    team.gate().says("git checkout");

    team.branch("edited");
    let entry = format!("runs/{first}.json");
    team.write(
        &entry,
        team.read(&entry).replace("\"seeded\"", "\"observe\""),
    )
    .commit("Improve a record");
    team.fails(&["rewritten"]);
    team.run("check").exits(1);

    team.branch("loosened");
    team.write("ledger.toml", "[runs.eval]\ntolerance = 5\n");
    signed("-1.0");
    team.fails(&["drift"]);
    team.gate().says("the gate used the base's");

    team.branch("untrusted");
    team.write("allowed_signers", outsider);
    let id = team.change("0.0  # by an outsider");
    team.fails(&["unsigned"]);
    team.sign(&id, "outsider");
    team.fails(&["untrusted-signer"]);

    team.branch("drift");
    let id = signed("-1.0");
    team.fails(&["drift"]);
    team.gate()
        .says(&format!("ledger baseline eval {} --reason", &id[..12]));
    team.run("baseline eval @")
        .exits(0)
        .says("without a reason");
    team.fails(&["baseline-moved", "drift"]);
    team.ledger([
        "baseline",
        "eval",
        "@",
        "--reason",
        "the old scores lacked a term",
    ])
    .exits(0);
    team.commit("Accept the change");
    team.gate().exits(0).says("the old scores lacked a term");
    team.merge("drift");

    for branch in ["left", "right"] {
        team.branch(branch);
        team.write(&format!("{branch}.md"), "notes");
        signed("-1.0");
    }
    team.merge("left");
    team.shell("git checkout -q right");
    team.passes();
    team.merge("right");
    team.run("gate --base main~1").exits(0);
    team.run("check").exits(0);
}
