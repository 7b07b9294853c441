//! `vouch` and `redact`.

use super::team::{Team, findings};

#[test]
fn a_vouch_covers_exactly_the_present_files_and_shows_its_reason() {
    let team = Team::new("");
    team.run("vouch eval --reason early")
        .exits(0)
        .says("nothing to vouch for");
    team.shift("0.0  # a comment");
    team.shell("echo '# another' >> eval.py");
    team.gate().exits(1).says("ledger vouch");
    team.run("vouch eval").exits(2);
    team.ledger(["vouch", "eval", "--reason", " "])
        .exits(2)
        .says("empty");
    team.ledger(["vouch", "eval", "--reason", "only comments"])
        .exits(0)
        .says("scoring.py has changed");
    team.commit("Comment");
    assert_eq!(team.passes()["runs"][0]["vouched"], "only comments");
    for format in ["text", "markdown", "html"] {
        team.run(&format!("gate --base main --format {format}"))
            .exits(0)
            .says("only comments");
    }
    // An editor on Windows changes its bytes, but not what it says.
    let path = team.shell("ls runs/vouches/*");
    team.write(
        &path,
        format!("\u{feff}{}", team.read(&path).replace('\n', "\r\n")),
    );
    team.run("check").exits(0);
    team.passes();

    for edit in [
        "echo '# later' >> scoring.py",
        "echo >> prompts.txt",
        "git checkout -q main eval.py",
    ] {
        team.shell(&format!("git reset -q --hard; {edit}"));
        team.fails(&["stale"]);
    }
}

#[test]
fn a_merged_vouch_serves_a_branch_that_is_behind() {
    let team = Team::new("");
    team.shell("git checkout -q main; echo '# note' >> eval.py; ledger vouch eval --reason comment; ci; git checkout -q work");
    assert_eq!(team.passes()["runs"][0]["vouched"], "comment");
}

#[test]
fn a_vouch_excuses_staleness_and_nothing_else() {
    let team = Team::new("");
    team.change("-1.0");
    team.run("vouch eval --reason harmless").exits(0);
    team.fails(&["drift"]);
    team.shift("-1.0  # a comment");
    team.run("vouch @ --reason harmless").exits(0);
    team.fails(&["drift"]);
}

#[test]
fn the_bases_policy_can_forbid_a_vouch() {
    let team = Team::new("[runs.eval]\nvouch = false\n");
    team.shift("0.0  # a comment");
    team.run("vouch eval --reason comment")
        .exits(2)
        .says("does not let anyone vouch");
    team.write("ledger.toml", "")
        .run("vouch eval --reason comment")
        .exits(0);
    team.fails(&["stale"]);
    assert!(!team.gate().stdout.contains("ledger vouch"));
}

#[test]
fn a_vouch_is_a_record_like_any_other() {
    let team = Team::new("");
    team.shell("echo '# note' >> eval.py; ledger vouch eval --reason comment; ci");
    team.merge("work");
    team.branch("edited");
    team.shell("for f in runs/vouches/*; do sed s/comment/other/ $f > ../new; cp ../new $f; done");
    team.fails(&["altered", "stale"]);
    team.run("check").exits(1);
    team.shell("rm runs/vouches/*");
    team.fails(&["deleted"]);
}

#[test]
fn a_redacted_run_keeps_its_values_and_loses_its_source() {
    let team = Team::new("");
    team.shift("0.0  # the launch is on Tuesday");
    let id = team.record();
    team.commit("Record");
    team.merge("work");
    let differences = || team.run(&format!("verify eval {id} --all")).exits(0).stdout;
    assert!(differences().contains("Tuesday"));

    team.branch("redact");
    team.run(&format!("redact {id} --reason private"))
        .exits(0)
        .says("git's history still holds them");
    assert!(!differences().contains("Tuesday"));
    team.run("check").exits(0).says("redacted");
    let report = team.passes();
    assert!(findings(&report).any(|finding| finding["id"] == "redacted"));
    assert!(!report.to_string().contains("Tuesday"));

    // Neither a second call nor an old copy of the run brings anything back.
    team.shell(&format!("ci; git checkout -q main; ledger export {id} --format run > ../copy.json; git checkout -q redact"));
    team.shell(&format!(
        "ledger redact {id} --reason again; ledger import ../copy.json"
    ));
    assert_eq!(team.git(["status", "--short"]), "");
    team.shell("git checkout -q main -- runs");
    team.run("check").exits(0).says("are back");
}

#[test]
fn a_redaction_does_not_excuse_the_loss_of_values() {
    let team = Team::new("");
    team.shell("ledger redact eval --reason private; rm runs/blobs/*.zst");
    team.fails(&["deleted"]);
    team.run("check").exits(1).says("is missing");
}
