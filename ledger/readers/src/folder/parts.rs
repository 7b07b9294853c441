//! Makes one run of several files, and checks them against each other.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ledger_schemas::{
    AlternativesKind, Classes, FactKey, Facts, FieldHints, Finding, Group, Meaning, ONLY_TABLE,
    Origin, Part, PartKind, Progress, Readouts, Run, combine,
};
use serde_json::Value;

use super::names;
use crate::error::ReadError;
use crate::file::{self, Content};
use crate::request::sampling_from;
use crate::{facts, json, phrase};

/// Facts in which a sidecar says how many rows its file has.
const ROW_COUNTS: [&str; 4] = ["artifact.rows", "rows", "num_rows", "counts.requests"];

/// A file that has been read, with its sidecar.
pub(super) struct ReadFile {
    /// Its path below the folder, without extensions and timestamps.
    pub name: String,
    pub path: PathBuf,
    pub content: Content,
}

impl ReadFile {
    pub fn new(
        path: &Path,
        name: String,
        hints: &FieldHints,
        progress: &dyn Progress,
    ) -> Result<Self, ReadError> {
        let mut data = Self {
            name,
            path: path.to_owned(),
            content: file::read_file(path, hints, progress)?,
        };
        data.content.run.label = path.display().to_string();
        if let Some(sidecar) = names::sidecar(path) {
            let mut manifest = file::read_file(&sidecar, hints, progress)?.run;
            manifest
                .manifest
                .notes
                .extend(data.missing_rows(&manifest.manifest.facts, &ROW_COUNTS));
            let rows = std::mem::take(&mut data.content.run);
            data.content.run = joined(vec![
                ("meta".to_owned(), manifest),
                (ONLY_TABLE.to_owned(), rows),
            ]);
        }
        Ok(data)
    }

    /// A failure if `facts` count more rows, under one of `keys`, than this file has.
    fn missing_rows(&self, facts: &Facts, keys: &[impl AsRef<str>]) -> Option<Finding> {
        const GROUPS: [Group; 4] = [
            Group::Measurement,
            Group::Result,
            Group::Settings,
            Group::Input,
        ];
        let stated = |key: &str| {
            GROUPS
                .iter()
                .find_map(|group| json::whole(facts.value(group.key(key))?))
        };
        let found = self.content.tables.iter().map(|table| table.count).max()?;
        let (key, wanted) = keys
            .iter()
            .find_map(|key| Some((key.as_ref(), stated(key.as_ref())?)))?;
        let message = format!(
            "{key} is {wanted}, and {} has {}",
            self.name,
            phrase::count(found, "row")
        );
        (found < wanted as usize).then(|| Finding::failure("missing-rows", message))
    }
}

fn joined(runs: Vec<(String, Run)>) -> Run {
    let parts = runs
        .into_iter()
        .map(|(name, run)| Part { name, run })
        .collect();
    // Only shards can conflict, and every caller has a part.
    combine(parts, PartKind::Files, &Classes::default()).unwrap_or_default()
}

/// One run of `files`, the first of which is its manifest.
pub(super) fn join(files: Vec<ReadFile>) -> Run {
    let Some((manifest, others)) = files.split_first() else {
        return Run::default();
    };
    let mut notes: Vec<Finding> = same_ids(&files).into_iter().collect();
    for file in others {
        let name = file.name.rsplit('/').next().unwrap_or(&file.name);
        let task = name.strip_prefix("samples_").unwrap_or(name);
        let keys = [
            format!("counts.{name}"),
            format!("tasks.{task}.samples.effective"),
        ];
        notes.extend(file.missing_rows(&manifest.content.run.manifest.facts, &keys));
    }
    // Below a folder of several runs, a file's name must not depend on which run it belongs to.
    let base = manifest
        .name
        .rsplit_once('/')
        .map(|(base, _)| format!("{base}/"))
        .unwrap_or_default();
    let named = |file: ReadFile| {
        (
            file.name
                .strip_prefix(&base)
                .unwrap_or(&file.name)
                .to_owned(),
            file.content.run,
        )
    };
    let mut run = joined(files.into_iter().map(named).collect());
    run.manifest.notes.extend(notes);
    run
}

/// Says whether the files whose rows go by the same ids have the same rows.
fn same_ids(files: &[ReadFile]) -> Option<Finding> {
    let mut tables: Vec<(&str, BTreeSet<&String>)> = Vec::new();
    for file in files {
        // Rows that are only numbered have the same ids whatever they are.
        let named = file
            .content
            .tables
            .iter()
            .filter(|table| table.ids.iter().any(|id| id.parse::<u64>().is_err()));
        tables.extend(named.map(|table| (file.name.as_str(), table.ids.iter().collect())));
    }
    tables.sort_by_key(|(name, _)| *name);
    let (_, largest) = tables.iter().max_by_key(|(_, ids)| ids.len())?.clone();
    tables.retain(|(_, ids)| !ids.is_disjoint(&largest));
    if files.len() < 2 || tables.len() < 2 {
        return None;
    }
    let incomplete = tables.iter().filter(|(_, ids)| !largest.is_subset(ids));
    let gaps: Vec<String> = incomplete
        .map(|(name, ids)| format!("{name} lacks {}", phrase::list(largest.difference(ids))))
        .collect();
    if !gaps.is_empty() {
        return Some(Finding::warning(
            "joined",
            format!("the files do not hold the same rows: {}", gaps.join("; ")),
        ));
    }
    let names = phrase::list(tables.iter().map(|(name, _)| name));
    Some(Finding::note(
        "joined",
        format!(
            "{names} hold the same {}, joined by id",
            phrase::count(largest.len(), "row")
        ),
    ))
}

/// Marks `run` as imported, and tells its sequences the settings that its facts state.
pub(super) fn finish(mut run: Run, name: String, label: &Path) -> Run {
    run.label = label.display().to_string();
    let manifest = &mut run.manifest;
    manifest.name = name;
    manifest.imported = true;
    manifest.notes.extend(facts::advisories(&manifest.facts));
    manifest
        .notes
        .sort_by_key(|note| std::cmp::Reverse(note.level));

    let facts = &manifest.facts;
    let setting = |name: &str| {
        facts
            .value(Group::Sampling.key(name))
            .or(facts.value(Group::Settings.key(name)))
    };
    let sampling = sampling_from(setting);
    let are_named = setting("logprob_token_ids")
        .and_then(Value::as_array)
        .is_some_and(|ids| !ids.is_empty());
    let meaning = match facts.text(FactKey::LogprobsMode) {
        Some("raw_logprobs") => Some(Meaning::Raw),
        Some("processed_logprobs") => Some(Meaning::Processed),
        _ => None,
    };
    let Readouts::Held(sequences) = &mut run.readouts else {
        return run;
    };
    for sequence in sequences {
        if sequence.origin == Some(Origin::Forced) || sequence.meaning == Some(Meaning::Metric) {
            continue;
        }
        match (&mut sequence.sampling, &sampling) {
            (Some(own), Some(common)) => own.seed = own.seed.or(common.seed),
            (own @ None, common) => own.clone_from(common),
            (Some(_), None) => {}
        }
        sequence.meaning = sequence.meaning.or(meaning);
        if are_named && sequence.top_logprobs.is_some() {
            sequence.alternatives.get_or_insert(AlternativesKind::Named);
        }
    }
    run
}
