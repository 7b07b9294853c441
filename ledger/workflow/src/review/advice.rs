//! The commands that the gate advises. Each stands between backticks, and can be pasted where the gate was run.

use std::path::Path;

use ledger_schemas::{
    Class, Digest, FactKey, Facts, Group, Mode, PRODUCER_ENGINE, Recipe, Relation, Run,
};
use serde_json::Value;

use super::paths;
use super::wording::word;
use crate::Project;

/// How `record` stores a secret that came from a variable.
const REDACTED: &str = "<redacted:";

/// Where the user stands.
pub(super) struct Advisor {
    /// The project's root on this machine.
    root: String,
    /// The working folder, from the project's root.
    folder: String,
    /// The base, as it can be given to `git merge`.
    base: Option<String>,
}

impl Advisor {
    pub fn new(project: &Project, base: Option<String>) -> Self {
        let folder = project
            .folder()
            .strip_prefix(project.root())
            .unwrap_or("".as_ref());
        Self {
            root: project.root().to_string_lossy().into_owned(),
            folder: folder.to_string_lossy().into_owned(),
            base,
        }
    }

    /// A path from the project's root, as the user would type it.
    pub fn path(&self, from_root: &str) -> String {
        if from_root.starts_with('/') {
            return word(from_root);
        }
        match paths::relative(&self.folder, from_root).as_str() {
            "" => ".".to_owned(),
            path if path.starts_with('-') => word(&format!("./{path}")),
            path => word(path),
        }
    }

    /// The base, as a word of a command.
    pub fn base(&self) -> String {
        word(self.base.as_deref().unwrap_or("BASE"))
    }

    /// The command that brings the base into the branch.
    pub fn merge(&self) -> String {
        format!("`git merge {}`", self.base())
    }

    /// The command that records a run named `name` as `like` was recorded.
    pub fn record(&self, name: &str, like: Option<&Run>) -> String {
        let name = option("--name", name);
        let Some((run, recipe)) = like.and_then(|run| Some((run, run.manifest.recipe.as_ref()?)))
        else {
            let on_engine = like
                .filter(|run| run.manifest.producer == PRODUCER_ENGINE)
                .and_then(|run| self.engine_command(&run.manifest.facts));
            return match (on_engine, like) {
                (Some(command), _) => format!("`{command} {name}`"),
                (None, Some(run)) if run.manifest.imported => {
                    format!("`ledger import FILE {name}`")
                }
                (None, _) => format!("`ledger record {name} -- COMMAND`"),
            };
        };
        let mut words = self.variables(recipe);
        words.extend(["ledger record".to_owned(), name]);
        words.extend(self.flags(run, recipe));
        words.push("--".to_owned());
        words.extend(
            recipe
                .command
                .iter()
                .map(|argument| self.argument(recipe, argument)),
        );
        let command = words.join(" ");
        if recipe.folder == self.folder {
            format!("`{command}`")
        } else {
            format!("`(cd {} && {command})`", self.path(&recipe.folder))
        }
    }

    /// The `score` or `generate` that gave a run with `facts`, unless it read its input from a pipe.
    fn engine_command(&self, facts: &Facts) -> Option<String> {
        let (input, _) = facts.under(Group::InputFiles).next()?;
        let is_generation = facts.value(FactKey::MaxTokens).is_some();
        let mut words = vec![
            format!(
                "ledger {}",
                if is_generation { "generate" } else { "score" }
            ),
            self.path(input),
        ];
        for (flag, id, place) in [
            ("--model", FactKey::ModelId, FactKey::ModelPath),
            ("--adapter", FactKey::AdapterId, FactKey::AdapterPath),
        ] {
            let Some(id) = facts.text(id) else {
                continue;
            };
            let is_local = facts
                .text(place)
                .is_some_and(|place| Path::new(place).ends_with(id));
            words.push(if is_local {
                format!("{flag} {}", self.path(id))
            } else {
                option(flag, id)
            });
        }
        words.extend(
            facts
                .text(FactKey::ModelRevision)
                .map(|revision| option("--revision", revision)),
        );
        words.extend(
            facts
                .value(Group::EngineArguments.key("logprobs"))
                .map(|count| option("--logprobs", &count.to_string())),
        );
        for (name, value) in facts.under(Group::EngineArguments.key("template")) {
            words.push(option("--template-arg", &format!("{name}={value}")));
        }
        for (name, value) in facts.under(Group::Sampling) {
            words.push(match (name, value) {
                // The list already holds the model's own end tokens, if they were in use.
                ("stop_token_ids", Value::Array(ids)) => {
                    ids.iter().fold("--ignore-eos".to_owned(), |flags, id| {
                        format!("{flags} {}", option("--stop-id", &id.to_string()))
                    })
                }
                ("n", count) => option("--samples", &count.to_string()),
                (name, Value::String(text)) => option(&word(&format!("--{name}")), text),
                (name, number) => option(
                    &word(&format!("--{}", name.replace('_', "-"))),
                    &number.to_string(),
                ),
            });
        }
        Some(words.join(" "))
    }

    /// The recorded variables that decide what runs. Those that pick a device or a library belong to the machine.
    fn variables(&self, recipe: &Recipe) -> Vec<String> {
        let mut assignments = Vec::new();
        for (name, value) in &recipe.variables {
            let is_setting = Group::Variables.key(name).class() == Class::Settings;
            let is_plain = name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if (is_setting || name == "PYTHONPATH") && is_plain && !value.contains(REDACTED) {
                assignments.push(format!("{name}={}", self.argument(recipe, value)));
            }
        }
        assignments
    }

    fn flags(&self, run: &Run, recipe: &Recipe) -> Vec<String> {
        let mut flags = Vec::new();
        if recipe.seed.0 != 0 {
            flags.push(format!("--seed {}", recipe.seed.0));
        }
        match recipe.mode {
            Mode::Observe => flags.push("--observe".to_owned()),
            Mode::Deterministic => flags.push("--deterministic".to_owned()),
            Mode::Seeded => {}
        }
        if !recipe.capture {
            flags.push("--no-capture".to_owned());
        }
        flags.extend(recipe.logprobs.map(|count| format!("--logprobs {count}")));
        let repeats = run
            .manifest
            .links
            .iter()
            .filter(|link| link.relation == Relation::Repeats)
            .count();
        if repeats > 0 {
            flags.push(format!("--repeat {}", repeats + 1));
        }
        let valued = [
            ("--endpoint", recipe.endpoint.as_slice()),
            ("--input", &recipe.inputs),
            ("--output", &recipe.outputs),
            ("--readout", &recipe.readouts),
        ];
        for (flag, values) in valued {
            for value in values {
                let separator = if value.starts_with('-') { '=' } else { ' ' };
                flags.push(format!("{flag}{separator}{}", self.argument(recipe, value)));
            }
        }
        flags
    }

    /// A recorded argument, with this machine's root for the recorded one and a variable in place of each secret.
    fn argument(&self, recipe: &Recipe, argument: &str) -> String {
        let moved = match recipe.root.trim_end_matches('/') {
            "" => argument.to_owned(),
            root if argument == root => self.root.clone(),
            root => argument.replace(&format!("{root}/"), &format!("{}/", self.root)),
        };
        let mut quoted = String::new();
        let mut rest = moved.as_str();
        while let Some((before, after)) = rest.split_once(REDACTED)
            && let Some((name, after)) = after.split_once('>')
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            if !before.is_empty() {
                quoted += &word(before);
            }
            quoted += &format!("\"${{{name}}}\"");
            rest = after;
        }
        if quoted.is_empty() || !rest.is_empty() {
            quoted += &word(rest);
        }
        quoted
    }
}

/// `flag` with `value`, joined so that the value cannot be taken for another flag.
fn option(flag: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("{flag}{separator}{}", word(value))
}

/// The command that makes `run` the baseline of `name`, with a reason or as the first.
pub(super) fn baseline_command(name: &str, run: Option<&Digest>, with_reason: bool) -> String {
    let reason = if with_reason { " --reason \"why\"" } else { "" };
    let run = run.map_or("RUN", Digest::short);
    if name.starts_with('-') {
        format!("`ledger baseline{reason} -- {} {run}`", word(name))
    } else {
        format!("`ledger baseline {} {run}{reason}`", word(name))
    }
}
