//! Where a project is, and whether git would share its ledger.

use super::team::Team;
use crate::project::TestProject;

const MOVE: &str = "mkdir proj; git mv eval.py scoring.py prompts.txt ledger.toml proj";
const GATE: &str = "cd proj; ledger gate --base main";

#[test]
fn the_nearest_policy_marks_the_project() {
    let team = Team::without_baseline("[runs.eval]\nrequired = true\nrows = 999\n");
    team.shell(&format!(
        "{MOVE}; ci; cd proj; rec; ledger baseline eval @; ci"
    ));
    assert!(!team.path("runs").exists());
    team.try_shell(GATE).exits(1).says("999 rows");
    team.gate().exits(3).says("proj/");
}

#[test]
fn two_projects_in_one_repository_are_gated_apart() {
    let team = Team::without_baseline("");
    team.shell(&format!("{MOVE}; cp -R proj other; ci; for p in proj other; do (cd $p; rec; ledger baseline eval @); done; ci"));
    team.shell("git checkout -qb work; git checkout -q main; cd other; echo '# note' >> eval.py; rec; ci; git checkout -q work");
    team.shell("echo 'SHIFT = -1.0' > proj/scoring.py; mkdir proj/below");
    team.try_shell("cd other; ledger gate --base main").exits(0);
    team.try_shell(GATE).exits(1).says("scoring.py has changed");
    assert!(team.follow_advice("proj/below")[0].starts_with("(cd .. && "));
    team.follow_advice("proj/below");
    team.try_shell(GATE).exits(0);
}

#[test]
fn a_project_that_moves_keeps_its_baseline_and_its_records() {
    let team = Team::new("");
    team.shell(&format!(
        "{MOVE}; git mv runs proj; git rm -qf proj/ledger.toml; ci"
    ));
    team.try_shell(GATE).exits(0);
    team.shell("cd proj; echo 'SHIFT = -1.0' > scoring.py; rec; ledger baseline eval @");
    team.try_shell(GATE)
        .exits(1)
        .says("without a reason")
        .says("drift");
}

#[test]
fn a_folder_of_other_logs_called_runs_marks_nothing() {
    let team = Team::new("");
    team.write("train/runs/Jan05/events.out.tfevents.1", "")
        .write("train/runs/config.json", "{}");
    team.try_shell("cd train; ledger gate --base main").exits(0);
}

#[test]
fn with_no_repository_a_policy_marks_the_project_but_not_in_the_home_folder() {
    let project = TestProject::new();
    project.write("ledger.toml", "").write("below/file", "");
    std::fs::write(project.home().join("ledger.toml"), "").unwrap();
    std::fs::create_dir(project.home().join("work")).unwrap();
    for (folder, root) in [
        (project.path("below"), project.root()),
        (project.home().join("work"), project.home().join("work")),
    ] {
        let mut record = project.command(crate::project::LEDGER);
        assert!(
            record
                .current_dir(folder)
                .args(["record", "--", "true"])
                .output()
                .unwrap()
                .status
                .success()
        );
        assert!(root.join("runs").is_dir());
    }
}

#[test]
fn a_ledger_that_git_ignores_gets_a_warning() {
    let team = Team::without_baseline("");
    team.shell("echo runs/ >> .gitignore; ci; rec");
    team.run("baseline eval @")
        .exits(0)
        .says("git ignores runs/");
    team.gate().exits(0).says("git ignores runs/");

    team.write(
        ".gitignore",
        "runs/*\n!runs/*.json\n!runs/blobs/\n!runs/baselines/\n",
    );
    assert!(!team.gate().exits(0).stdout.contains("git ignores"));
}

#[test]
fn a_baseline_whose_values_stay_out_of_git_gets_a_warning() {
    let team = Team::without_baseline("[store]\ncommit_limit = 10\n");
    team.record();
    team.run("baseline eval @")
        .exits(0)
        .says("too large for git");
    team.gate().exits(0).says("too large for git");
}

#[test]
fn a_policy_or_baseline_above_the_project_is_named_as_unused() {
    let team = Team::new("[runs.eval]\nrows = 999\n");
    team.shell(
        "mkdir proj; cp eval.py scoring.py prompts.txt proj; touch proj/ledger.toml; cd proj; rec",
    );
    team.try_shell(GATE)
        .exits(0)
        .says("did not use ../runs/baselines/eval.baseline");
    team.shell("rm proj/ledger.toml");
    team.try_shell(GATE)
        .exits(0)
        .says("did not use ../ledger.toml");
}
