//! The facts of a resumed run: the last part's, and whatever the earlier parts used besides.

use std::collections::BTreeSet;
use std::path::Path;

use ledger_schemas::{Class, Fact, FactKey, Facts, Finding, Group, Recording, Run};
use serde_json::Value;

/// The facts that the last part has for the whole, or that say nothing of how values were made.
const OF_THE_LAST: [Group; 6] = [
    Group::Result,
    Group::Output,
    Group::Residue,
    Group::Git,
    Group::SetByLedger,
    Group::InputListed,
];
const FILES: [Group; 3] = [Group::CodeFiles, Group::InputFiles, Group::InputFolders];
const CHANGED: &str = "it changed between the parts of the run";
const PATHS_NAMED: usize = 4;

/// The files and folders that a run wrote.
pub(super) fn output_names(facts: &Facts) -> BTreeSet<&str> {
    let folders = Group::Output.key("folders.").to_string();
    let seen = facts.seen().map(|(path, _)| path);
    let mut names = BTreeSet::new();
    for path in seen.chain(facts.unknown().map(|(path, _)| path)) {
        names.extend(
            Group::OutputFiles
                .member(path)
                .or(path.strip_prefix(&folders)),
        );
    }
    names
}

/// Adds the facts of `earlier` to those of `part`. Where they differ, the earlier value goes under `stage`.
pub(super) fn join(earlier: &Run, part: &mut Run, stage: &str, root: &Path) -> Vec<Finding> {
    let before = &earlier.manifest.facts;
    let own_files = drop_own_files(before, &mut part.manifest.facts, root);
    let facts = &mut part.manifest.facts;
    let mut differing = Vec::new();
    for (key, value) in before.keyed() {
        if !is_carried(&key) || own_files.contains(&key) {
            continue;
        }
        let is_difference = match facts.get(&key) {
            Fact::Seen(now) => now != value,
            Fact::Unknown(_) => false,
            Fact::Absent if is_listed_in_full(&key, facts) => !value.is_null(),
            Fact::Absent => {
                facts.set(&key, value.clone());
                let text = earlier.texts.get_key_value(&key.to_string());
                part.texts
                    .extend(text.map(|(path, text)| (path.clone(), text.clone())));
                false
            }
        };
        if is_difference && matters(&key) {
            facts.set(key.clone().in_stage(stage), value.clone());
            differing.push(key);
        }
    }

    // The gate must not take a file for one that every value was made with.
    for key in differing.iter().filter(|key| is_file(key)) {
        facts.set_unknown(key, CHANGED);
    }
    let mut findings = findings(differing);
    let mut unknown = Vec::new();
    for (path, reason) in before.unknown() {
        let key = FactKey::parse(path);
        if is_file(&key) && !own_files.contains(&key) {
            facts.set_unknown(path, reason);
            unknown.extend((reason != CHANGED).then_some(key));
        }
    }
    if !unknown.is_empty() {
        let message = format!(
            "it is not known what an earlier part read in {}",
            list(&unknown)
        );
        findings.push(Finding::warning("parts-differ", message));
    }
    let read = Recording::VariablesRead.list(before).into_iter();
    Recording::VariablesRead.add(facts, read.map(str::to_owned));
    join_absent(before, facts);
    findings
}

/// Gives `part` the facts of `earlier` in place of its own, but for the names of the files that it wrote.
pub(super) fn take_over(earlier: &Run, part: &mut Run) {
    let mut facts = earlier.manifest.facts.clone();
    for name in
        output_names(&part.manifest.facts).difference(&output_names(&earlier.manifest.facts))
    {
        facts.set_unknown(Group::OutputFiles.key(name), "a part that failed wrote it");
    }
    part.manifest.facts = facts;
    part.texts.clone_from(&earlier.texts);
}

/// Takes out of `facts` the inputs that are only the run's own work so far, and returns those that `before` has too.
fn drop_own_files(before: &Facts, facts: &mut Facts, root: &Path) -> BTreeSet<FactKey> {
    let written_before = output_names(before);
    for &name in &written_before {
        facts.remove(Group::InputFiles.key(name));
        facts.remove(Group::InputFolders.key(name));
        let output = Group::OutputFiles.key(name);
        if !ledger_probe::absolute(root, name).exists() {
            facts.remove(output);
        } else if matches!(facts.get(&output), Fact::Absent)
            && !matches!(before.get(&output), Fact::Absent)
            && facts.under(Group::Output.key("folders")).next().is_none()
        {
            facts.set_unknown(output, "an earlier part wrote it");
        }
    }
    // A part whose recorder was killed takes each file that its command names for an input.
    let mut own = BTreeSet::new();
    for name in output_names(facts).difference(&written_before) {
        let input = Group::InputFiles.key(name);
        if matches!(facts.get(&input), Fact::Absent) {
            own.insert(input);
        }
    }
    own
}

fn is_carried(key: &FactKey) -> bool {
    // An earlier part may have been the only one to load the model, or to import a module.
    let is_place = matches!(
        key.general(),
        FactKey::ModelPath | FactKey::AdapterPath | FactKey::ImportFolders | FactKey::ImportNames
    );
    let is_of_one_part = matches!(
        key,
        FactKey::Seed | FactKey::RequestOrder | FactKey::AbsentInputs
    ) || OF_THE_LAST.iter().any(|group| key.is_in(*group))
        || matches!(key.class(), Class::Incidental | Class::Measurement);
    is_place || !is_of_one_part
}

/// Whether a part that lacks the fact is known not to have had it.
fn is_listed_in_full(key: &FactKey, facts: &Facts) -> bool {
    match key {
        FactKey::Member(Group::Variables, name) => ledger_probe::is_recorded_variable(name),
        FactKey::Member(Group::Packages, _) => facts.value(FactKey::PythonVersion).is_some(),
        _ => false,
    }
}

fn matters(key: &FactKey) -> bool {
    // These follow the rows that a part happened to get.
    let follows_rows = matches!(
        key,
        FactKey::BatchSize
            | FactKey::Images
            | FactKey::Audio
            | FactKey::Video
            | FactKey::PastKeyValues
    );
    !follows_rows && (key.class().is_material() || key.is_in(Group::Packages))
}

fn is_file(key: &FactKey) -> bool {
    *key == FactKey::RunnerDigest || FILES.iter().any(|group| key.is_in(*group))
}

/// What any part looked for in vain, but for what the run then wrote.
fn join_absent(before: &Facts, facts: &mut Facts) {
    let written = output_names(facts);
    let mut names = BTreeSet::new();
    for of_part in [before, facts] {
        let list = of_part
            .value(FactKey::AbsentInputs)
            .and_then(Value::as_array);
        let list = list.into_iter().flatten().filter_map(Value::as_str);
        names.extend(
            list.filter(|name| !written.contains(name))
                .map(str::to_owned),
        );
    }
    facts.remove(FactKey::AbsentInputs);
    if !names.is_empty() {
        facts.set(FactKey::AbsentInputs, Vec::from_iter(names));
    }
}

fn findings(differing: Vec<FactKey>) -> Vec<Finding> {
    let is_of_weights = |key: &FactKey| {
        let key = key.general();
        key == FactKey::ModelRevision
            || key.is_in(Group::ModelFiles)
            || key.is_in(Group::AdapterFiles)
    };
    let (of_weights, others): (Vec<_>, Vec<_>) = differing.into_iter().partition(is_of_weights);
    let mut findings = Vec::new();
    if !of_weights.is_empty() {
        let message = format!("its parts ran different models: {}", list(&of_weights));
        findings.push(
            Finding::failure("parts-differ", message)
                .advise("Record the run again from its start."),
        );
    }
    if !others.is_empty() {
        let message = format!("its parts differ in {}", list(&others));
        findings.push(Finding::warning("parts-differ", message));
    }
    findings
}

fn list(keys: &[FactKey]) -> String {
    let named: Vec<String> = keys
        .iter()
        .take(PATHS_NAMED)
        .map(FactKey::to_string)
        .collect();
    match keys.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
