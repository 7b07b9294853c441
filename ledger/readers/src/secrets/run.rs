//! Masks every part of a run, each as closely as its purpose allows.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ledger_schemas::{Class, Extra, FactKey, Facts, Finding, Group, Readouts, Run, Sequence};
use serde_json::Value;

use super::Redactor;
use super::masker::{Depth, Masker};
use super::names::{Secrecy, is_placeholder, secrecy};
use crate::phrase;

/// The id of the warning that says what was masked.
const MASKED: &str = "secrets-masked";

impl Redactor {
    /// Masks the secrets in `run`. If there were any, it adds a warning to the run's notes, and returns it.
    ///
    /// Prompts and outputs lose only the values of secret variables: two that differ must not become equal.
    pub fn run(&self, run: &mut Run) -> Option<Finding> {
        let mut pass = Pass {
            masker: Masker::new(self),
            places: BTreeSet::new(),
        };
        pass.run(run);
        if pass.places.is_empty() {
            return None;
        }
        let places: Vec<String> = pass.places.into_iter().collect();
        let names = pass.masker.names();
        let message = format!(
            "what looks like a secret was masked in {}",
            phrase::list(&places)
        );
        let advice = format!(
            "read keys from the environment; where `ledger rerun` needs a masked text, it takes it from {}",
            phrase::list(&names)
        );
        let warning = Finding::warning(MASKED, message).advise(advice);
        run.manifest.notes.push(warning.clone());
        Some(warning)
    }
}

/// One pass over a run, in which one secret gets one name.
struct Pass<'a> {
    masker: Masker<'a>,
    /// Where something was masked, in words.
    places: BTreeSet<String>,
}

impl Pass<'_> {
    /// The command and the facts go first, so that the names in them do not depend on what the source holds.
    fn run(&mut self, run: &mut Run) {
        let manifest = &mut run.manifest;
        if let Some(recipe) = &mut manifest.recipe {
            recipe.command = self.masker.arguments(&recipe.command, Depth::Randomness);
            self.note("the command");
            for (name, value) in &mut recipe.variables {
                self.mask(value, name, Depth::Randomness);
            }
            for endpoint in recipe.endpoint.iter_mut() {
                self.mask(endpoint, "", Depth::Randomness);
            }
            self.note("the variables and addresses");
        }
        self.facts(&mut manifest.facts);
        self.fields(&mut manifest.extra, Depth::Randomness);

        let notes = manifest.notes.iter_mut();
        let messages = notes.flat_map(|note| note.advice.iter_mut().chain([&mut note.message]));
        let failures = manifest.capture_failures.iter_mut();
        for message in messages.chain(failures).chain(&mut manifest.outcome.detail) {
            self.mask(message, "", Depth::Randomness);
        }
        self.note("the messages");
        if let Some(note) = &mut manifest.note {
            self.mask(note, "", Depth::Randomness);
            self.note("the note");
        }

        for (path, text) in &mut run.texts {
            self.mask(text, "", Depth::Randomness);
            let is_patch = FactKey::parse(path) == FactKey::GitPatch;
            let file = Group::CodeFiles.member(path).unwrap_or(path);
            self.note(if is_patch {
                "the uncommitted changes"
            } else {
                file
            });
        }

        if let Readouts::Held(sequences) = &mut run.readouts {
            sequences
                .iter_mut()
                .for_each(|sequence| self.sequence(sequence));
        }
        for row in run.results.tables.values_mut().flatten() {
            for text in row.output.iter_mut().chain([&mut row.id]) {
                self.mask(text, "", Depth::Variables);
            }
        }
        for call in &mut run.results.calls {
            self.mask(&mut call.group, "", Depth::Names);
        }
        self.note("the rows");
        run.repeats.iter_mut().for_each(|repeat| self.run(repeat));
    }

    /// Records `place`, if anything was masked since the last place.
    fn note(&mut self, place: &str) {
        if self.masker.take_news() {
            self.places.insert(place.to_owned());
        }
    }

    fn mask(&mut self, text: &mut String, label: &str, depth: Depth) {
        if let Cow::Owned(masked) = self.masker.text(text, label, depth) {
            *text = masked;
        }
    }

    fn facts(&mut self, facts: &mut Facts) {
        let mut masked = Facts::default();
        for (path, reason) in facts.unknown() {
            let reason = self.masker.text(reason, "", Depth::Randomness);
            masked.set_unknown(self.masker.text(path, "", Depth::Variables), reason);
        }
        self.note("the messages");
        for (path, value) in facts.seen() {
            let key = FactKey::parse(path).general();
            let mut value = value.clone();
            if names_files_or_results(&key) {
                self.value(&mut value, "", Depth::Names);
            } else {
                self.value(
                    &mut value,
                    path.rsplit('.').next().unwrap_or(path),
                    Depth::Randomness,
                );
            }
            let path = self.masker.text(path, "", Depth::Variables);
            self.note(if key == FactKey::Command {
                "the command"
            } else {
                &path
            });
            masked.set(path, value);
        }
        *facts = masked;
    }

    fn sequence(&mut self, sequence: &mut Sequence) {
        let texts = [&mut sequence.id, &mut sequence.prompt, &mut sequence.text];
        for text in texts.into_iter().flatten() {
            self.mask(text, "", Depth::Variables);
        }
        if let Some(tokens) = &mut sequence.tokens {
            self.masker.tokens(tokens);
        }
        for text in sequence.error.iter_mut().chain(&mut sequence.finish_reason) {
            self.mask(text, "", Depth::Randomness);
        }
        if let Some(sampling) = &mut sequence.sampling {
            self.fields(&mut sampling.extra, Depth::Randomness);
        }
        let calls = sequence.tool_calls().cloned();
        for (name, value) in &mut sequence.extra {
            let is_output = Some(&*value) == calls.as_ref();
            self.value(
                value,
                name,
                if is_output {
                    Depth::Variables
                } else {
                    Depth::Randomness
                },
            );
        }
    }

    fn fields(&mut self, fields: &mut Extra, depth: Depth) {
        for (mut name, mut value) in std::mem::take(fields) {
            self.value(&mut value, &name, depth);
            self.mask(&mut name, "", depth);
            fields.insert(name, value);
        }
    }

    /// Masks a JSON value, which stands under the key `label`.
    fn value(&mut self, value: &mut Value, label: &str, depth: Depth) {
        match value {
            Value::String(text) => {
                self.mask(text, label, depth);
                let is_named = depth > Depth::Variables && secrecy(label) == Some(Secrecy::Certain);
                if is_named && !is_placeholder(text) {
                    *text = self.masker.whole(text, label);
                }
            }
            // A list of words may be a command line, in which a secret is known by the flag before it.
            Value::Array(items)
                if secrecy(label).is_none() && items.iter().all(Value::is_string) =>
            {
                let words: Vec<String> = items
                    .iter()
                    .flat_map(Value::as_str)
                    .map(str::to_owned)
                    .collect();
                *value = self.masker.arguments(&words, depth).into();
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.value(item, label, depth)),
            Value::Object(fields) => self.fields(fields, depth),
            _ => {}
        }
    }
}

/// Whether a fact is a digest, the name of a file or a model, or a model's output. Those may be random by nature,
/// and masking one would hide a change or make a run look stale.
fn names_files_or_results(key: &FactKey) -> bool {
    let of_files = [
        Group::InputFiles,
        Group::InputListed,
        Group::InputFolders,
        Group::ModelFiles,
        Group::AdapterFiles,
        Group::Code,
        Group::Git,
        Group::Locks,
        Group::Libraries,
        Group::Packages,
    ];
    let named = [
        FactKey::ModelId,
        FactKey::ModelRevision,
        FactKey::AdapterId,
        FactKey::AbsentInputs,
        FactKey::ImportFolders,
        FactKey::ImportNames,
    ];
    key.class() == Class::Result
        || named.contains(key)
        || of_files.into_iter().any(|group| key.is_in(group))
}
