//! A repository whose `main` has an evaluation and its baseline.

use std::ops::Deref;

use serde_json::Value;

use crate::project::{LEDGER, Output, TestProject};

const SHORTHANDS: &str = r#"
ledger() { "$LEDGER" "$@"; }
ci() { git add -A; git commit -qm Commit --allow-empty; }
rec() { ledger record --name eval -- python3 -B eval.py; }
"#;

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
    /// An empty folder.
    pub fn without_git() -> Self {
        Self(TestProject::new())
    }

    /// An empty repository.
    pub fn empty() -> Self {
        Self(TestProject::with_git())
    }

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
        let team = Self::empty();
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
        self.try_shell(script).exits(0).stdout.trim_end().to_owned()
    }

    /// Runs `script` until a command fails. In it, `ledger` is the binary under test, and `ci` commits everything.
    pub fn try_shell(&self, script: &str) -> Output {
        let script = format!("{SHORTHANDS}\n{script}");
        let ledger = std::env::var("LEDGER_UNDER_TEST").unwrap_or_else(|_| LEDGER.to_owned());
        Output::of(
            self.command("sh")
                .env("LEDGER", ledger)
                .args(["-ec", &script]),
        )
    }

    /// Does what the gate's first complaint says, in `folder`, and returns the commands.
    #[track_caller]
    pub fn follow_advice(&self, folder: &str) -> Vec<String> {
        let report = self
            .try_shell(&format!(
                "cd {folder}; ledger gate --base main --format json"
            ))
            .json();
        let commands = advised_commands(&report);
        assert!(!commands.is_empty(), "no command in {report:#}");
        for command in &commands {
            self.shell(&format!("cd {folder}; {command}; ci"));
        }
        commands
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

/// The commands in the advice of the report's first complaint. An honest user does not vouch blindly.
pub fn advised_commands(report: &Value) -> Vec<String> {
    let of_ledger = report["findings"].as_array().unwrap().iter();
    let all: Vec<&Value> = of_ledger.chain(findings(report)).collect();
    let advice_at = |level: &str| {
        let mut advice = all
            .iter()
            .filter(|finding| finding["level"] == level)
            .filter_map(|finding| finding["advice"].as_str());
        advice.find(|advice| advice.contains('`'))
    };
    let advice = advice_at("failure")
        .or(advice_at("warning"))
        .unwrap_or_default();
    let spans = advice.split('`').skip(1).step_by(2);
    spans
        .filter(|command| !command.starts_with("ledger vouch"))
        .map(str::to_owned)
        .collect()
}
