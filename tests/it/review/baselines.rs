use super::team::Team;

const FILE: &str = "runs/baselines/eval.baseline";

#[test]
fn a_reason_excuses_one_run_and_no_later_drift() {
    let team = Team::new("");
    team.change("-1.0");
    team.run("baseline eval eval --reason intended").exits(0);
    team.change("-1.0  # tidied");
    assert_eq!(team.passes()["runs"][0]["accepted"], "intended");
    team.change("-2.0");
    team.fails(&["drift"]);
}

#[test]
fn the_reason_for_an_earlier_move_does_not_serve_again() {
    let team = Team::new("");
    let accepted = team.change("-1.0");
    team.run("baseline eval @ --reason intended").exits(0);
    team.commit("Accept");
    team.merge("work");
    team.branch("by-hand");
    let drifted = team.change("-2.0");
    team.write(FILE, team.read(FILE).replace(&accepted, &drifted));
    team.fails(&["baseline-moved", "drift"]);
}

#[test]
fn no_reason_excuses_a_broken_or_absent_run() {
    let team = Team::new("");
    let broken = team.change("float('inf')");
    team.run("baseline eval @ --reason trust-me")
        .exits(2)
        .says("cannot be a baseline");
    let point_at = |run: &str| {
        format!(
            r#"{{"format": "ledger-baseline", "version": 1, "run": "{run}", "reason": "trust me"}}"#
        )
    };
    team.write(FILE, point_at(&broken));
    team.change("0.0");
    team.fails(&["invalid", "non-finite"]);
    team.write(FILE, point_at(&"0".repeat(64)));
    team.fails(&["missing"]);
}

#[test]
fn a_baseline_goes_only_once_the_base_has_retired_its_name() {
    let team = Team::new("");
    team.shell(&format!("rm {FILE}"));
    team.change("-1.0");
    team.fails(&["baseline-deleted", "drift"]);

    team.branch("retire");
    team.write("ledger.toml", "[runs.eval]\nretired = true\n")
        .commit("Retire the name");
    team.passes();
    team.merge("retire");
    team.branch("remove");
    team.shell(&format!("git rm -q {FILE}"));
    team.record_as("successor");
    team.passes();
}

#[test]
fn a_branch_that_is_behind_is_held_to_the_bases_new_baseline() {
    let team = Team::new("");
    team.change("0.0  # tidied");
    team.branch("ahead");
    team.change("-1.0");
    team.run("baseline eval @ --reason intended").exits(0);
    team.commit("Accept");
    team.merge("ahead");
    team.shell("git checkout -q work");
    team.fails(&["drift"]);
    team.run("baseline eval @ --reason mine").exits(0);
    team.fails(&["baseline-conflict", "drift"]);
}
