//! What the first release offered, which every later one must keep. `fixtures/release` was written by that release.
//!
//! A later release may add commands, flags and keys. If a test here fails, mend the code and leave the fixture alone.

mod baselines;
mod interface;

use crate::project::{LEDGER, Output, TestProject, fixture};

/// A repository whose `main` holds a copy of the folder `fixtures/release/NAME`.
fn repository(name: &str) -> TestProject {
    let project = TestProject::with_git();
    let source = fixture(&format!("release/{name}/."));
    Output::of(project.command("cp").args(["-R", &source, "."])).exits(0);
    project.commit("Start");
    project
}

/// Runs a line of shell in which `ledger` is the binary under test.
fn shell(project: &TestProject, line: &str) -> Output {
    let script = format!("ledger() {{ \"$LEDGER\" \"$@\"; }}; {line}");
    let mut command = project.command("sh");
    command.env("LEDGER", LEDGER).env("TINY", fixture("tiny"));
    Output::of(command.args(["-c", &script]))
}

#[test]
fn the_stored_fixtures_are_unchanged() {
    let project = TestProject::new();
    let git_tree_of = |path: &str| {
        let script = format!(
            "rm -rf copy; git init -q copy; cp -R '{}' copy; cd copy; git -c core.fileMode=false add -Af; git write-tree",
            fixture(path)
        );
        shell(&project, &script).exits(0).stdout.trim().to_owned()
    };
    assert_eq!(
        git_tree_of("v1"),
        "ee21710263207821072f8767755c602f87e21551"
    );
    assert_eq!(
        git_tree_of("tiny/digests.txt"),
        "107fbf34b632ab2a93fb00ec907dfd90e2762e12"
    );
}
