//! Makes one run of several files, and checks them against each other.

use std::collections::BTreeSet;
use std::path::Path;

use ledger_schemas::{
    AlternativesKind, Fact, Facts, Finding, LAYOUT, Manifest, Meaning, Origin, PRODUCER_LOCK,
    Readouts, Run, Sequence, Status,
};
use serde_json::Value;

use crate::folder::Part;
use crate::reading::RowIds;
use crate::wire::request::sampling_from;
use crate::{facts, json, phrase, rows};

/// Facts in which a sidecar says how many rows its file has.
const ROW_COUNTS: [&str; 4] = ["artifact.rows", "rows", "num_rows", "counts.requests"];
/// Classes of fact that are about one file, and not about the run.
const OWN_CLASSES: [&str; 4] = ["result.", "measurement.", "incidental.", "minor."];

fn take_sequences(run: &mut Run) -> Vec<Sequence> {
    match std::mem::take(&mut run.readouts) {
        Readouts::Held(sequences) => sequences,
        Readouts::Withheld(_) => Vec::new(),
    }
}

/// A count that the manifest gives under one of `keys`, whatever class it was put in.
fn stated(facts: &Facts, key: &str) -> Option<usize> {
    let value = ["measurement", "result", "settings", "input"]
        .iter()
        .find_map(|class| facts.value(&format!("{class}.{key}")));
    json::whole(value?).map(|count| count as usize)
}

fn missing_rows(facts: &Facts, keys: &[impl AsRef<str>], data: &Part) -> Option<Finding> {
    let found: usize = data.reading.rows.iter().map(|table| table.count).max()?;
    let (key, wanted) = keys
        .iter()
        .find_map(|key| Some((key.as_ref(), stated(facts, key.as_ref())?)))?;
    let message = format!(
        "{key} is {wanted}, and {} has {}",
        data.name,
        phrase::count(found, "row")
    );
    (found < wanted).then(|| Finding::failure("missing-rows", message))
}

/// A file of values, described by its sidecar.
pub(crate) fn with_sidecar(mut data: Part, mut sidecar: Part) -> Part {
    let short = missing_rows(&sidecar.reading.run.manifest.facts, &ROW_COUNTS, &data);
    let sequences = [&mut data, &mut sidecar]
        .map(|part| (part.name.clone(), take_sequences(&mut part.reading.run)));
    let mut run = std::mem::take(&mut sidecar.reading.run);
    run.manifest.notes.extend(short);
    absorb(&mut run, std::mem::take(&mut data.reading.run), "rows");
    run.readouts = Readouts::Held(rows::combine(sequences.into()));
    data.reading.run = run;
    data
}

/// One run of `parts`, the first of which is its manifest.
pub(crate) fn files(mut parts: Vec<Part>) -> Option<Part> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    let mut notes: Vec<Finding> = same_ids(&parts).into_iter().collect();
    for part in &parts[1..] {
        let name = part.name.rsplit('/').next().unwrap_or(&part.name);
        let task = name.strip_prefix("samples_").unwrap_or(name);
        let keys = [
            format!("counts.{name}"),
            format!("tasks.{task}.samples.effective"),
        ];
        notes.extend(missing_rows(
            &parts[0].reading.run.manifest.facts,
            &keys,
            part,
        ));
    }
    // Below a folder of several runs, a file's name must not depend on which run it belongs to.
    let base = parts[0]
        .name
        .rsplit_once('/')
        .map(|(base, _)| format!("{base}/"))
        .unwrap_or_default();
    let local = |part: &Part| {
        part.name
            .strip_prefix(&base)
            .unwrap_or(&part.name)
            .to_owned()
    };
    let mut sequences: Vec<_> = parts
        .iter_mut()
        .map(|part| (local(part), take_sequences(&mut part.reading.run)))
        .collect();
    sequences.sort_by(|a, b| a.0.cmp(&b.0));
    let mut parts = parts.into_iter();
    let mut whole = parts.next()?;
    for part in parts {
        whole
            .reading
            .met_hints
            .extend(part.reading.met_hints.iter().cloned());
        let name = local(&part);
        absorb(&mut whole.reading.run, part.reading.run, &name);
    }
    whole.reading.run.manifest.notes.extend(notes);
    whole.reading.run.readouts = Readouts::Held(rows::combine(sequences));
    Some(whole)
}

/// Whether the files whose rows go by the same ids have the same rows.
fn same_ids(parts: &[Part]) -> Option<Finding> {
    let tables = parts
        .iter()
        .flat_map(|part| part.reading.rows.iter().map(move |table| (part, table)));
    let is_named = |table: &RowIds| table.ids.iter().any(|id| id.parse::<u64>().is_err());
    let tables = tables.filter(|(_, table)| is_named(table));
    let mut tables: Vec<(&str, BTreeSet<&String>)> = tables
        .map(|(part, table)| (&*part.name, table.ids.iter().collect()))
        .collect();
    tables.sort_by_key(|(name, _)| *name);
    let (_, largest) = tables.iter().max_by_key(|(_, ids)| ids.len())?.clone();
    tables.retain(|(_, ids)| !ids.is_disjoint(&largest));
    tables.get(1)?;
    let lacks = |(name, ids): &(&str, BTreeSet<&String>)| {
        let absent: Vec<_> = largest.difference(ids).collect();
        absent
            .first()
            .map(|_| format!("{name} lacks {}", phrase::list(&absent)))
    };
    let gaps: Vec<String> = tables.iter().filter_map(lacks).collect();
    Some(if gaps.is_empty() {
        let names = phrase::list(tables.iter().map(|(name, _)| name));
        Finding::note(
            "joined",
            format!(
                "{names} hold the same {}, joined by id",
                phrase::count(largest.len(), "row")
            ),
        )
    } else {
        Finding::warning(
            "joined",
            format!("the files do not hold the same rows: {}", gaps.join("; ")),
        )
    })
}

/// Adds the facts of `other`, a file called `name`. They fill gaps, and where they disagree they are kept apart.
fn absorb(whole: &mut Run, other: Run, name: &str) {
    let Manifest {
        facts,
        outcome,
        claims,
        notes,
        producer,
        ..
    } = other.manifest;
    let (manifest, name) = (&mut whole.manifest, name.replace('.', "_"));
    // A lock says what should be installed, which does not outweigh a list of what was.
    let is_aside = producer == PRODUCER_LOCK && manifest.facts.under("packages").next().is_some();
    let staged = manifest
        .facts
        .under("stages")
        .filter_map(|(rest, _)| Some(rest.split_once('.')?.1.to_owned()));
    let staged: BTreeSet<String> = staged.collect();
    let mut disputed = Vec::new();
    for (path, value) in facts
        .seen()
        .filter(|(path, _)| *path != LAYOUT && !(is_aside && path.starts_with("package")))
    {
        let own_class = OWN_CLASSES
            .iter()
            .find_map(|class| Some(format!("{class}{name}.{}", path.strip_prefix(class)?)));
        let target = match (own_class, manifest.facts.get(path)) {
            (Some(target), _) => target,
            (None, Fact::Seen(known)) if known == value || value.is_null() => continue,
            (None, Fact::Seen(known)) if !known.is_null() => {
                if ["model.id", "model.revision", "gpu.", "packages."]
                    .iter()
                    .any(|start| path.starts_with(start))
                {
                    disputed.push(format!(
                        "{path} ({} against {})",
                        json::plain(value),
                        json::plain(known)
                    ));
                }
                format!("stages.{name}.{path}")
            }
            // What differs between the stages of a run has no one value for a file to supply.
            (None, _) if staged.contains(path) => format!("stages.{name}.{path}"),
            _ => path.to_owned(),
        };
        whole.texts.extend(
            other
                .texts
                .get(path)
                .map(|text| (target.clone(), text.clone())),
        );
        manifest.facts.set(target, value.clone());
    }
    if !disputed.is_empty() {
        manifest.notes.push(Finding::warning(
            "files-differ",
            format!(
                "{name} disagrees with the manifest on {}",
                phrase::list(disputed)
            ),
        ));
    }
    if outcome.status.is_failure() || manifest.outcome.status == Status::Unstated {
        manifest.outcome = outcome;
    }
    manifest.claims.extend(
        claims
            .into_iter()
            .map(|(path, holds)| (format!("{name}.{path}"), holds)),
    );
    manifest.notes.extend(notes.into_iter().map(|note| Finding {
        message: format!("{name}: {}", note.message),
        ..note
    }));
}

/// The finished run, whose sequences know the settings that its facts state.
pub(crate) fn finish(part: Part, label: &Path) -> Run {
    let mut run = part.reading.run;
    run.label = label.display().to_string();
    run.manifest.name = part.name;
    run.manifest.imported = true;
    run.manifest.reading = Some(ledger_schemas::Reading {
        version: ledger_schemas::READER_VERSION,
        tables: Vec::new(),
    });
    facts::advise(&mut run);
    run.manifest
        .notes
        .sort_by_key(|note| std::cmp::Reverse(note.level));

    let facts = &run.manifest.facts;
    let setting = |key: &str| {
        facts
            .value(&format!("settings.sampling.{key}"))
            .or(facts.value(&format!("settings.{key}")))
    };
    let sampling = sampling_from(setting);
    let are_named = setting("logprob_token_ids")
        .and_then(Value::as_array)
        .is_some_and(|ids| !ids.is_empty());
    let meaning = match facts.text("settings.engine.logprobs_mode") {
        Some("raw_logprobs") => Some(Meaning::Raw),
        Some("processed_logprobs") => Some(Meaning::Processed),
        _ => None,
    };
    let Readouts::Held(sequences) = &mut run.readouts else {
        return run;
    };
    for sequence in sequences
        .iter_mut()
        .filter(|s| s.origin != Some(Origin::Forced) && s.meaning != Some(Meaning::Metric))
    {
        match (&mut sequence.sampling, &sampling) {
            (Some(own), Some(common)) => own.seed = own.seed.or(common.seed),
            (own @ None, common) => own.clone_from(common),
            _ => {}
        }
        sequence.meaning = sequence.meaning.or(meaning);
        if are_named && sequence.top_logprobs.is_some() {
            sequence.alternatives.get_or_insert(AlternativesKind::Named);
        }
    }
    run
}
