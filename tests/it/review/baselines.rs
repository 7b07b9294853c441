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
    team.shell("echo 'scoring.SHIFT = 0.0' > pin.txt; sed -i.old '/^import scoring/r pin.txt' eval.py; rm pin.txt *.old; rec; ci");
    team.branch("ahead");
    team.change("-1.0");
    team.run("baseline eval @ --reason intended").exits(0);
    team.commit("Accept");
    team.merge("ahead");
    team.shell("git checkout -q work");
    team.fails(&["drift", "stale"]);
    team.follow_advice(".");
    team.fails(&["drift"]);
    team.follow_advice(".");
    team.passes();
}

/// Moves the baseline on a new branch from `main`, to a run with the scores shifted by `shift`.
fn move_on(team: &Team, branch: &str, shift: &str) -> String {
    team.branch(branch);
    let id = team.change(shift);
    team.shell(&format!(
        "ledger baseline eval @ --reason 'for {branch}'; ci"
    ));
    id
}

#[test]
fn keeping_ones_own_side_of_two_moves_needs_a_new_reason() {
    let team = Team::new("");
    let second = move_on(&team, "second", "-2.0");
    move_on(&team, "first", "-1.0");
    team.merge("first");
    team.shell("git checkout -q second");
    team.gate()
        .exits(1)
        .says("both this branch and its base have moved");
    team.shell("git merge -q --no-edit -X ours main");
    team.fails(&["baseline-moved", "drift"]);
    team.shell(&format!(
        "ledger baseline eval {second} --reason 'second is right'"
    ));
    team.gate().exits(0).says("second is right");
}

#[test]
fn a_revert_does_not_bring_back_an_old_reason() {
    let team = Team::new("");
    for (branch, shift) in [("first", "-1.0"), ("second", "-2.0")] {
        move_on(&team, branch, shift);
        team.passes();
        team.merge(branch);
    }
    team.branch("revert");
    team.shell("git checkout -q first -- scoring.py runs/baselines; ci");
    team.fails(&["baseline-moved", "drift"]);
    team.follow_advice(".");
    team.passes();
}

#[test]
fn the_same_move_after_a_rollback_needs_its_own_reason() {
    let team = Team::new("");
    let original = team.json("show eval", 0)["id"].as_str().unwrap().to_owned();
    move_on(&team, "move", "-1.0");
    team.merge("move");
    team.branch("rollback");
    team.shift("0.0");
    team.shell(&format!(
        "ledger baseline eval {original} --reason 'roll back'; ci"
    ));
    team.passes();
    team.merge("rollback");
    team.branch("again");
    team.shell("git checkout -q move -- scoring.py runs/baselines; ci");
    team.fails(&["baseline-moved", "drift"]);
}

#[test]
fn a_branch_may_move_a_baseline_twice_and_be_squashed() {
    let team = Team::new("");
    move_on(&team, "work", "-1.0");
    team.shift("-2.0");
    team.shell("rec; ledger baseline eval @ --reason again; git reset -q --soft main; ci");
    assert_eq!(team.passes()["runs"][0]["accepted"], "again");
}

#[test]
fn a_shallow_clone_does_not_take_an_inherited_reason_for_the_branchs() {
    let team = Team::new("");
    let original = team.json("show eval", 0)["id"].as_str().unwrap().to_owned();
    move_on(&team, "driver", "-1.0");
    team.merge("driver");
    team.branch("late");
    team.change("-1.0  # tidied");
    team.shell(&format!("git checkout -q main; ledger baseline eval {original} --reason 'roll back'; ci; git checkout -q late"));
    team.fails(&["drift"]);
    team.shell("git clone -q --depth 1 -b late file://$PWD ../clone; cd ../clone; git fetch -q --depth 1 origin main");
    team.try_shell("cd ../clone; ledger gate --base FETCH_HEAD")
        .exits(2)
        .says("--unshallow");
}

#[test]
fn a_move_that_the_first_release_wrote_is_held_to_what_it_replaces() {
    let team = Team::new("");
    let as_first_release = "python3 -c \"import json, sys; b = json.load(open(sys.argv[1])); del b['follows']; json.dump(b, open(sys.argv[1], 'w'))\"";
    for (branch, shift) in [("second", "-2.0"), ("first", "-1.0")] {
        move_on(&team, branch, shift);
        team.shell(&format!("{as_first_release} {FILE}; ci"));
        team.passes();
    }
    team.merge("first");
    team.shell("git checkout -q second; git merge -q --no-edit -X ours main");
    team.fails(&["baseline-moved", "drift"]);
}
