//! A repository whose `main` has an evaluation and its baseline.

use std::ops::Deref;

use serde_json::Value;

use crate::project::{Output, TestProject};

const EVAL: &str = r#"
import json, os
import scoring

with open(os.environ["LEDGER_READOUTS"], "a") as out:
    for row, prompt in enumerate(open("prompts.txt").read().split()):
        logprobs = [scoring.SHIFT - 0.37 * (1 + (row * 7 + position * 3) % 11) for position in range(16)]
        print(json.dumps({"id": prompt, "token_ids": list(range(16)), "logprobs": logprobs}), file=out)
"#;

pub struct Team(TestProject);

impl Deref for Team {
    type Target = TestProject;

    fn deref(&self) -> &TestProject {
        &self.0
    }
}

impl Team {
    /// Leaves the tree on a new branch.
    pub fn new(policy: &str) -> Self {
        let team = Self::without_baseline(policy);
        team.record();
        team.run("baseline eval @").exits(0);
        team.commit("Set the baseline");
        team.branch("work");
        team
    }

    /// Leaves the tree on `main`, with no run.
    pub fn without_baseline(policy: &str) -> Self {
        let team = Self(TestProject::with_git());
        team.write("eval.py", EVAL)
            .write("prompts.txt", "a b c d e f g h")
            .write("ledger.toml", policy);
        team.write(".gitignore", "__pycache__/\n");
        team.shift("0.0");
        team.commit("Add the evaluation");
        team
    }

    /// Starts a branch from `main`, whatever the tree holds.
    pub fn branch(&self, name: &str) {
        self.shell(&format!("git checkout -qf -B {name} main; git clean -qfd"));
    }

    /// Edits the code so that every score moves by `expression`.
    pub fn shift(&self, expression: &str) {
        self.write("scoring.py", format!("SHIFT = {expression}\n"));
    }

    /// Records the evaluation, and returns the run's id.
    pub fn record(&self) -> String {
        self.record_as("eval")
    }

    pub fn record_as(&self, name: &str) -> String {
        self.run(&format!("record --name {name} -- python3 -B eval.py"))
            .exits(0);
        self.json("log", 0)["runs"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Edits the code, records it and commits both.
    pub fn change(&self, expression: &str) -> String {
        self.shift(expression);
        self.commit("Change the scoring");
        let id = self.record();
        self.commit("Record the change");
        id
    }

    pub fn merge(&self, branch: &str) {
        self.shell(&format!(
            "git checkout -q main; git merge -q --no-edit {branch}"
        ));
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        Output::of(self.command("sh").args(["-ec", script]))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// Makes the key `name`, and returns its line for the allowed signers.
    pub fn key(&self, name: &str) -> String {
        let public = self.shell(&format!(
            "ssh-keygen -q -t ed25519 -N '' -C '' -f ~/{name}; cat ~/{name}.pub"
        ));
        format!("{name}@example.com {public}\n")
    }

    pub fn sign(&self, run: &str, key: &str) {
        self.run(&format!(
            "sign {run} --key {}",
            self.home().join(key).display()
        ))
        .exits(0);
    }

    pub fn gate(&self) -> Output {
        self.run("gate --base main")
    }

    #[track_caller]
    pub fn passes(&self) -> Value {
        self.json("gate --base main", 0)
    }

    /// Asserts that the gate fails by exactly the rules `ids`, and that each failure says what to do.
    #[track_caller]
    pub fn fails(&self, ids: &[&str]) {
        let report = self.json("gate --base main", 1);
        let failures: Vec<_> = findings(&report)
            .filter(|finding| finding["level"] == "failure")
            .collect();
        let mut found: Vec<_> = failures
            .iter()
            .map(|finding| finding["id"].as_str().unwrap())
            .collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, ids, "{failures:#?}");
        assert!(
            failures.iter().all(|finding| finding["advice"].is_string()),
            "{failures:#?}"
        );
    }
}

/// The findings of a gate's report, and those of its runs.
pub fn findings(report: &Value) -> impl Iterator<Item = &Value> {
    let parts = report["runs"].as_array().unwrap().iter().chain([report]);
    parts.flat_map(|part| part["findings"].as_array().unwrap())
}
