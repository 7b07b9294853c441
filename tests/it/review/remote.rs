//! `push`, `pull`, `gc` and fetching on demand, with a folder as the object store.

use std::fs;
use std::path::{Path, PathBuf};

use super::team::Team;

/// A team whose blobs all stay out of git, and whose store is the folder `store` in its home.
fn team_with_a_store() -> Team {
    let team = Team::without_baseline("");
    let url = format!("file://{}/store", team.home().display());
    team.write(
        "ledger.toml",
        format!("[store]\ncommit_limit = 10\nremote = {url:?}\n"),
    );
    team.shell("ci; rec; ledger baseline eval @; ci");
    team.branch("work");
    team
}

/// Leaves the tree as a fresh clone has it, and keeps what was ignored in `~/local`.
fn forget(team: &Team) {
    team.shell("rm -rf ~/local; mv runs/.local ~/local");
}

fn remember(team: &Team) {
    team.shell("rm -rf runs/.local; mv ~/local runs/.local");
}

/// The path of the blob `name` of the latest run, below the store or the ignored folder.
fn blob(team: &Team, name: &str) -> String {
    let log = team.json("log", 0);
    let entry = team.read(&format!(
        "runs/{}.json",
        log["runs"][0]["id"].as_str().unwrap()
    ));
    let entry: serde_json::Value = serde_json::from_str(&entry).unwrap();
    format!(
        "blobs/{}.zst",
        entry["blobs"][name]["blake3"].as_str().unwrap()
    )
}

fn in_store(team: &Team, name: &str) -> PathBuf {
    team.home().join("store").join(blob(team, name))
}

fn here(team: &Team, name: &str) -> PathBuf {
    team.path("runs/.local").join(blob(team, name))
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn the_gate_fetches_what_was_pushed_and_judges_it() {
    let team = team_with_a_store();
    team.shift("1e-7");
    team.try_shell("ci; rec; ci")
        .says("too large for git")
        .says("ledger push");
    team.run("push").exits(0).says("pushed 4 blobs");
    team.run("push").exits(0).says("pushed nothing");
    forget(&team);
    let report = team.passes();
    assert_eq!(report["runs"][0]["comparison"]["numbers"]["compared"], 128);
    assert_eq!(report["findings"], serde_json::json!([]));

    team.change("-1.0");
    team.run("push").exits(0);
    forget(&team);
    team.fails(&["drift"]);
    forget(&team);
    team.run("verify @").exits(1).says("DRIFT");
}

#[test]
fn the_gate_tells_an_unpushed_run_from_a_store_that_is_not_there() {
    let team = team_with_a_store();
    team.run("push").exits(0);
    team.change("1e-7");
    forget(&team);
    team.gate().exits(3).says("have not been pushed");
    team.run("pull")
        .exits(1)
        .says("neither here nor in the store");
    team.run("push")
        .exits(0)
        .says("neither here nor in the store");
    team.run("push @").exits(1);

    team.shell("mv ~/store ~/unmounted");
    team.gate().exits(3).says("there is no such folder");
    team.run("pull").exits(2).says("there is no such folder");
}

#[test]
fn an_altered_blob_fails_the_gate_is_never_kept_and_is_mended_by_a_push() {
    let team = team_with_a_store();
    team.run("push").exits(0);
    let of_baseline = in_store(&team, "readouts");
    team.change("1e-7");
    team.run("push").exits(0);
    let object = in_store(&team, "readouts");
    let sound = fs::read(&object).unwrap();
    let damages = [
        Vec::new(),
        sound[..sound.len() - 1].to_vec(),
        [&sound[..], b"more"].concat(),
        fs::read(&of_baseline).unwrap(),
    ];
    for damaged in damages {
        fs::write(&object, damaged).unwrap();
        forget(&team);
        team.gate().exits(1).says("was altered").says("ledger push");
        team.run("verify @").exits(2).says("was altered");
        team.run("pull").exits(1).says("was altered");
        assert!(!here(&team, "readouts").exists());
        remember(&team);
        team.run("push").exits(0).says("were replaced");
    }
    flip_a_bit(&of_baseline);
    forget(&team);
    team.fails(&["altered"]);
}

#[test]
fn a_damaged_copy_here_is_not_pushed_and_is_mended_by_a_pull() {
    let team = team_with_a_store();
    team.shell("cp -r runs/.local ~/local");
    flip_a_bit(&here(&team, "readouts"));
    team.run("push").exits(1).says("were not sent");
    assert!(!in_store(&team, "readouts").exists());
    remember(&team);
    team.run("push").exits(0);
    flip_a_bit(&here(&team, "readouts"));
    team.run("check").exits(1);
    team.run("pull eval").exits(0).says("pulled 1 blob");
    team.run("check").exits(0);
}

#[test]
fn a_baseline_that_only_the_base_has_is_fetched_too() {
    let team = team_with_a_store();
    team.change("-1.0");
    team.shell("ledger baseline eval @ --reason meant; ci; ledger push");
    team.merge("work");
    team.shell("git checkout -qb docs main~3; echo words > README; ci");
    forget(&team);
    team.passes();
}

#[test]
fn a_branch_may_name_the_first_store_but_not_replace_the_bases() {
    let team = Team::new("");
    let policy = |folder: &str| {
        let url = format!("file://{}/{folder}", team.home().display());
        format!("[store]\nprivate = true\nremote = {url:?}\n")
    };
    team.run("push").exits(2).says("no object store is named");
    team.write("ledger.toml", policy("first"));
    team.change("1e-7");
    team.run("push").exits(0);
    forget(&team);
    team.passes();

    team.merge("work");
    team.branch("other");
    team.write("ledger.toml", policy("second"));
    team.change("2e-7");
    team.run("push").exits(0);
    forget(&team);
    team.gate().exits(3).says("have not been pushed");
}

#[test]
fn gc_removes_only_what_the_store_gives_back_sound() {
    let team = team_with_a_store();
    let readouts = here(&team, "readouts");
    fs::create_dir(team.home().join("store")).unwrap();
    team.run("gc").exits(0).says("kept 2 blobs");
    team.run("push").exits(0);
    team.run("gc --dry-run")
        .exits(0)
        .says("would remove 2 blobs");
    team.shell("mv ~/store ~/unmounted");
    team.run("gc").exits(2).says("there is no such folder");
    team.shell("mv ~/unmounted ~/store");
    flip_a_bit(&in_store(&team, "readouts"));
    team.run("gc").exits(0).says("altered in the object store");
    assert!(readouts.exists());

    team.shell("ledger push @; ledger gc");
    assert!(!readouts.exists());
    team.run("export @ --format readouts").exits(0);
    team.shell("rm -r ~/store/blobs; ledger gc --force");
    assert!(!readouts.exists());
}

#[test]
fn gc_keeps_the_blobs_of_other_branches_and_stashes_and_drops_those_of_no_run() {
    let team = Team::new("[store]\nprivate = true\n");
    team.change("1.0");
    let on_a_branch = here(&team, "readouts");
    team.shell("cp $(git diff --name-only main -- 'runs/*.json') a-copy.json; git add -A; git commit -q --amend --no-edit");
    team.shell("git reflog expire --expire=now --all");
    team.branch("next");
    team.shift("2.0");
    team.record();
    let stashed = here(&team, "readouts");
    team.shell("git stash -qu; echo x > other; git stash -qu");
    team.shift("3.0");
    let id = team.record();
    let discarded = here(&team, "readouts");
    fs::remove_file(team.path(&format!("runs/{id}.json"))).unwrap();

    team.run("gc").exits(0).says("that no run names");
    assert!(on_a_branch.exists() && stashed.exists() && !discarded.exists());

    // A damaged entry may name anything.
    team.shell("for entry in runs/*.json; do echo '{' > $entry; done");
    team.run("gc").exits(2).says("is not valid JSON");
}

#[test]
fn gc_drops_a_discarded_runs_blobs_but_nothing_that_git_holds() {
    let team = Team::new("");
    team.shell(&format!("touch runs/blobs/{}.zst; ci", "0".repeat(64)));
    team.shift("1.0");
    let id = team.record();
    team.shell(&format!("rm runs/{id}.json; git checkout -q scoring.py"));
    team.run("gc").exits(0).says("removed 2 blobs");
    assert_eq!(team.git(["status", "--short"]), "");
}

#[test]
fn the_ledgers_own_folder_is_no_second_copy() {
    let team = team_with_a_store();
    team.shell("ln -s $PWD/runs/.local ~/store");
    team.run("gc")
        .exits(2)
        .says("inside the ledger's own folder");
    assert!(here(&team, "readouts").exists());
}

#[test]
fn a_redacted_source_leaves_the_store_and_does_not_come_back() {
    let team = team_with_a_store();
    team.run("push").exits(0);
    team.shell("ledger redact @ --reason leaked; ci");
    team.run("pull").exits(0);
    team.run("show @").exits(0);
    assert!(!here(&team, "texts").exists() && in_store(&team, "texts").exists());
    team.run("push").exits(0).says("being redacted");
    assert!(!in_store(&team, "texts").exists() && in_store(&team, "readouts").exists());
}
