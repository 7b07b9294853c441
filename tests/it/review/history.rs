use super::team::{Team, findings};
use crate::project::{LEDGER, Output};

#[test]
fn runs_survive_squash_rebase_and_cherry_pick() {
    let team = Team::new("");
    team.record();
    team.commit("First");
    team.record();
    team.commit("Second");
    team.branch("other");
    team.record();
    team.commit("Meanwhile");
    team.merge("other");
    for script in [
        "git merge -q --squash work; git commit -qm Squash",
        "git cherry-pick work",
        "git reset -q --hard work; git rebase -q main",
    ] {
        team.branch("trial");
        team.shell(script);
        team.passes();
        team.run("check").exits(0);
    }
}

#[test]
fn only_the_newest_run_is_judged_but_every_added_one_must_be_whole() {
    let team = Team::new("");
    let broken = team.change("float('nan')");
    team.change("0.0");
    assert_eq!(
        team.passes()["runs"][0]["superseded"][0]["id"],
        broken.as_str()
    );
    let entry = format!("runs/{broken}.json");
    team.write(
        &entry,
        team.read(&entry)
            .replace("\"name\": \"eval\"", "\"name\": \"other\""),
    );
    team.fails(&["altered"]);
    team.shell(&format!("git rm -qf {entry}; git commit -qm Withdraw"));
    assert!(findings(&team.passes()).any(|finding| finding["id"] == "withdrawn"));
}

#[test]
fn neither_a_share_nor_a_lucky_repeat_supersedes_a_broken_run() {
    let team = Team::without_baseline("");
    team.shift("float('nan' if __import__('os').environ['RANK'] == '0' else 0)");
    team.shell(&format!(
        "for rank in 0 1; do RANK=$rank WORLD_SIZE=2 '{LEDGER}' record -- python3 -B eval.py; done"
    ));
    team.fails(&["unmerged"]);

    team.branch("flaky");
    team.write(
        "scoring.py",
        "import os\nSHIFT = float(0 if os.path.exists('../warm') else 'nan')\nopen('../warm', 'w')\n",
    );
    team.run("record --repeat 2 -- python3 -B eval.py");
    team.fails(&["non-finite"]);
}

#[test]
fn a_named_run_does_not_hide_an_added_one() {
    let team = Team::new("");
    team.change("float('nan')");
    team.shift("0.0");
    team.run("gate eval --base main").exits(1);
}

#[test]
fn a_formatter_alters_no_record_but_a_touched_blob_does() {
    let team = Team::new("");
    team.shell("for f in runs/*.json; do python3 -m json.tool --sort-keys $f ../pretty; cp ../pretty $f; done");
    team.passes();
    team.shell("for f in runs/blobs/*.zst; do echo > $f; done");
    team.fails(&["rewritten"]);
    team.shell("rm runs/blobs/*.zst");
    team.fails(&["deleted"]);
}

#[test]
fn a_run_whose_values_were_not_committed_does_not_pass() {
    let team = Team::new("");
    team.change("-1.0");
    team.shell("git rm -q $(git diff --name-only main -- runs/blobs)");
    team.gate().exits(1).says("is missing");

    team.branch("private");
    team.write("ledger.toml", "[store]\nprivate = true\n");
    team.change("-1.0");
    team.shell("rm -r runs/.local");
    team.gate().exits(3).says("withheld");
}

#[test]
fn a_sparse_checkout_hides_no_added_run() {
    let team = Team::new("");
    team.change("float('nan')");
    team.shift("0.0");
    team.commit("Undo the edit");
    team.shell("git sparse-checkout set elsewhere");
    team.gate().exits(1);
}

#[test]
fn a_shallow_clone_is_told_what_to_fetch() {
    let team = Team::new("");
    team.change("0.0  # tidied");
    team.shell("git clone -q --depth 1 --branch work file://$PWD ../clone");
    let gate = || {
        Output::of(
            team.command(LEDGER)
                .current_dir(team.path("../clone"))
                .args(["gate", "--base", "origin/main"]),
        )
    };
    let fetch = "git fetch origin main:refs/remotes/origin/main";
    gate().exits(2).says(fetch);
    team.shell(&format!("cd ../clone; {fetch}"));
    gate().exits(0);

    team.branch("other");
    team.change("0.0");
    team.merge("other");
    team.shell(&format!("cd ../clone; {fetch}"));
    gate().exits(2).says("--unshallow");
    team.shell("cd ../clone; git fetch -q --unshallow");
    gate().exits(0);
}

#[test]
fn a_gate_with_nothing_to_judge_does_not_pass() {
    Team::without_baseline("")
        .gate()
        .exits(3)
        .says("adds no run");
}
