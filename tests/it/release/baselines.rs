//! Baselines that the first release recorded, on a machine that need not be like this one.

use super::{repository, shell};

/// Each name in the fixture, and the command that made its baseline.
const BASELINES: [(&str, &str); 4] = [
    ("python", "ledger record --name python -- python3 eval.py"),
    ("shell", "ledger record --name shell -- sh eval.sh"),
    (
        "readout",
        "ledger record --name readout --readout out/rows.jsonl -- python3 grade.py",
    ),
    ("imported", "ledger import results.json --name imported"),
];

#[test]
fn an_old_ledger_stays_green_with_no_new_run() {
    let project = repository("project");
    project.run("check").exits(0);
    project.git(["checkout", "-qb", "docs"]);
    project.write("README.md", "words").commit("Document");
    let report = project.json("gate --base main", 0);
    assert_eq!(report["runs"].as_array().unwrap().len(), BASELINES.len());

    project.write("scoring.py", "");
    project
        .run("gate --base main")
        .exits(1)
        .says("scoring.py has changed");
}

#[test]
fn an_old_baseline_passes_against_a_new_run() {
    let project = repository("project");
    project.git(["checkout", "-qb", "work"]);
    for (_, command) in BASELINES {
        shell(&project, command).exits(0);
    }
    project.commit("Record again");
    let report = project.json("gate --base main", 0);
    for (name, _) in BASELINES {
        let runs = report["runs"].as_array().unwrap();
        let gated = runs.iter().find(|gated| gated["run"]["name"] == name);
        let comparison = &gated.unwrap()["comparison"];
        assert_eq!(comparison["verdict"], "identical", "{name}: {comparison:#}");
    }
}

#[test]
fn an_old_baseline_still_catches_drift() {
    let edits = [
        "s/-1.1 /-9.6 / scoring.py",
        "s/-0.51/-9.91/ eval.sh",
        "s/-0.37/-9.47/ grade.py",
        "s/-2.93/-9.93/ results.json",
    ];
    let project = repository("project");
    project.git(["checkout", "-qb", "work"]);
    for ((_, command), edit) in BASELINES.into_iter().zip(edits) {
        let (expression, file) = edit.rsplit_once(' ').unwrap();
        let script =
            format!("sed '{expression}' {file} > ../edited && mv ../edited {file} && {command}");
        shell(&project, &script).exits(0);
    }
    let report = project.json("gate --base main", 1);
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), BASELINES.len());
    for gated in runs {
        assert_eq!(gated["comparison"]["verdict"], "drift", "{gated:#}");
    }
}
