//! The gate judges what the merge would give, wherever the branch stands.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::team::{Team, findings};

/// Makes `main` read a setting that the branch `work` has just given a value. Neither changes a score alone.
fn changes_that_meet() -> Team {
    let team = Team::new("");
    team.change("0.0; PENALTY = 9");
    team.branch("other");
    let edited = team.read("eval.py").replace(
        "scoring.SHIFT",
        "scoring.SHIFT - getattr(scoring, 'PENALTY', 0)",
    );
    team.write("eval.py", edited)
        .git(["commit", "-qam", "Read the penalty"]);
    team.shell("rec; ci");
    team.passes();
    team.merge("other");
    team.shell("git checkout -q work");
    team
}

#[test]
fn a_run_is_stale_if_the_base_has_changed_what_it_hashed() {
    let team = changes_that_meet();
    team.fails(&["stale"]);
    team.gate().says("eval.py has changed");
    assert_eq!(team.follow_advice(".")[0], "git merge main");
    team.fails(&["drift"]);
}

#[test]
fn the_trial_merge_takes_in_uncommitted_edits_and_leaves_no_trace() {
    let team = Team::new("");
    team.branch("other");
    team.shell("(echo '# top'; cat eval.py) > ../new; cp ../new eval.py; rec; ci");
    team.merge("other");
    team.shell("git checkout -q work; echo '# bottom' >> eval.py; rec");
    team.shell("git status");
    let before = team.shell("git count-objects; cksum < .git/index");
    team.fails(&["stale"]);
    assert_eq!(team.shell("git count-objects; cksum < .git/index"), before);

    // A run of the very file that the merge gives is fresh, though the branch is still behind.
    team.shell("(echo '# top'; cat eval.py) > ../new; cp eval.py ../own; cp ../new eval.py; rec; cp ../own eval.py");
    team.passes();
}

#[test]
fn an_edit_follows_a_file_that_the_branch_renamed() {
    let team = Team::new("");
    team.shell("git mv prompts.txt questions.txt; sed s/prompts/questions/ eval.py > ../new; cp ../new eval.py; rec; ci");
    team.passes();
    team.shell("git checkout -q main; echo >> prompts.txt; rec; ci; git checkout -q work");
    team.gate().exits(1).says("questions.txt has changed");
}

#[test]
fn a_conflict_in_a_watched_file_fails_and_one_elsewhere_warns() {
    let team = Team::new("");
    team.shell("echo ours > README.md; ci; git checkout -q main; echo theirs > README.md; ci; git checkout -q work");
    assert!(findings(&team.passes()).any(|finding| finding["id"] == "conflict"));
    team.change("0.0  # ours");
    team.shell("git checkout -q main");
    team.change("0.0  # theirs");
    team.shell("git checkout -q work");
    team.gate().exits(1).says("only a merge can tell");
}

#[test]
fn a_file_that_the_base_adds_to_a_declared_folder_makes_a_run_stale() {
    let team = Team::without_baseline("");
    team.shell("mkdir tasks; touch tasks/a; ci; git checkout -qb work; ledger record --input tasks -- python3 -B eval.py; ci");
    team.shell("git checkout -q main; touch tasks/b; ci; git checkout -q work");
    team.gate()
        .exits(1)
        .says("tasks/b is new")
        .says("git merge main");
}

#[test]
fn two_passing_merges_leave_main_green() {
    let team = Team::new("");
    let fresh = team.change("0.0  # tidied");
    team.branch("newer");
    team.shell("rec; ci");
    team.merge("newer");
    team.shell("git checkout -q work");
    team.passes();
    team.merge("work");
    team.branch("docs");
    team.write("README.md", "words").commit("Document");
    assert_eq!(team.passes()["runs"][0]["run"]["id"], fresh.as_str());
}

#[test]
fn a_branch_of_docs_passes_after_the_base_has_moved_on() {
    let team = Team::new("");
    team.write("README.md", "words").commit("Document");
    team.shell("git checkout -q main");
    team.change("-1.0");
    team.shell("ledger baseline eval @ --reason intended; ci");
    let later = team.change("-1.0  # tidied");
    team.shell("git checkout -q work");
    assert_eq!(team.passes()["runs"][0]["run"]["id"], later.as_str());
}

#[test]
fn undoing_a_change_brings_back_the_run_that_fits() {
    let team = Team::new("");
    let drifted = team.change("-1.0");
    team.fails(&["drift"]);
    team.shift("0.0");
    assert_eq!(
        team.passes()["runs"][0]["superseded"][0]["id"],
        drifted.as_str()
    );
}

#[test]
fn a_rerun_of_the_old_tree_supersedes_nothing() {
    let team = Team::new("");
    let own = team.change("0.0  # tidied");
    team.run("rerun eval --yes").exits(0);
    assert_eq!(team.passes()["runs"][0]["run"]["id"], own.as_str());
}

#[test]
fn a_replay_neither_fails_a_fresh_name_nor_speaks_for_its_code() {
    let team = Team::empty();
    team.write("../server.json", "{}");
    let servers = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers");
    let mut mock = team.command("python3");
    mock.arg(format!("{servers}/mock.py"))
        .current_dir(team.path(".."));
    // The server ends when its stdin is closed.
    let mut server = mock
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let port = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let endpoint = format!("--endpoint http://127.0.0.1:{port}/v1");

    team.shell(&format!("cp '{servers}/client.py' ask.py; ci; ledger record --name eval {endpoint} --logprobs 2 -- python3 -B ask.py hello"));
    team.shell("ledger baseline eval @; ci; echo '# note' >> ask.py");
    assert!(team.follow_advice(".")[0].contains(&endpoint));
    team.shell(&format!(
        "git checkout -qb work; ledger replay @ {endpoint}; ci"
    ));
    drop(server.stdin.take());
    server.wait().unwrap();
    assert_eq!(team.json("log", 0)["runs"][0]["name"], "eval");
    team.passes();

    team.shell("ledger baseline eval @ --reason why; ci");
    team.passes();
    team.merge("work");
    team.branch("later");
    team.write("ask.py", "raise SystemExit(1)");
    team.fails(&["stale"]);
}

#[test]
fn a_shallow_clone_passes_only_what_it_can_tell() {
    let team = Team::new("");
    let gate_clone = |branch: &str| {
        team.try_shell(&format!(
            "rm -rf ../clone; git clone -q --depth 1 -b {branch} file://$PWD ../clone; cd ../clone
            git fetch -q --depth 1 origin main; ledger gate --base FETCH_HEAD"
        ))
    };
    team.shell("echo '# note' >> eval.py; rec; ci");
    gate_clone("work").exits(0);
    team.shell("ci");
    gate_clone("work").exits(2).says("git fetch --unshallow");
    team.branch("docs");
    team.shell("echo words > README.md; ci; ci");
    gate_clone("docs").exits(0);
}

#[test]
fn a_run_that_only_the_base_has_can_be_accepted_after_a_merge() {
    let team = Team::new("");
    team.shift("-1.0");
    team.commit("Edit");
    team.branch("other");
    team.change("-1.0");
    team.change("0.0");
    team.merge("other");
    team.shell("git checkout -q work");
    team.fails(&["drift"]);
    assert_eq!(team.follow_advice(".")[0], "git merge main");
    team.passes();
}
