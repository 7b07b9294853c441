//! Turns the leaves that are left of a foreign file, wherever they are nested, into facts under this project's keys.
//!
//! A name is split into words, so `gpuName`, `gpu-name` and `gpu: {name: …}` are one spelling. The model, revision,
//! GPU, driver, CUDA, commit, packages, precision, seed and sampling settings are found at any depth, also in a command
//! line, and get the paths of Facts. A resolved value outranks a requested one, which is kept under its own path if it
//! differs. A field that a later header line repeats gets `#2`, `#3` and so on. A blank probe, or the revision `main`,
//! is unknown. Sibling blocks of one shape that each name a model or a GPU are **stages**: what they agree on is one
//! fact, and the rest goes under `stages.NAME`.

mod advisories;
mod known;
mod naming;
mod outcome;
mod stages;
mod values;

use ledger_schemas::{FactKey, FieldHints, Run};

pub(crate) use self::advisories::advisories;
pub(crate) use self::known::known_key;
pub(crate) use self::naming::is_secret;
pub(crate) use self::outcome::{is_failed_status, short_table};
pub(crate) use self::values::median;
use crate::draft::Draft;
use crate::phrase;

/// A longer text is kept beside its digest, so that a change in it is shown as a diff.
const LONGEST_INLINE_TEXT: usize = 300;

/// The run, with its leaves as facts and with what they say of its outcome. Facts that it has already are kept.
pub(crate) fn finish(draft: Draft, hints: &FieldHints) -> Run {
    let Draft {
        mut run,
        mut leaves,
        mut hidden,
    } = draft;
    naming::settle_fates(&mut leaves, hints);
    outcome::judge(&leaves, &mut run.manifest);

    let (stages, common) = stages::split(leaves);
    let mut facts = naming::name_all(common, &mut hidden);
    let stages = stages
        .into_iter()
        .map(|(name, leaves)| (name, naming::name_all(leaves, &mut hidden)));
    run.manifest
        .notes
        .extend(stages::merge(stages.collect(), &mut facts));
    for (path, certain) in run.manifest.facts.seen() {
        if let Some(guessed) = facts
            .value(path)
            .filter(|guessed| *guessed != certain)
            .cloned()
        {
            facts.set(FactKey::parse(path).in_stage("header"), guessed);
        }
    }
    facts.extend(std::mem::take(&mut run.manifest.facts));
    hidden.add_to(&mut facts);
    run.manifest.facts = facts;
    move_long_texts(&mut run);
    run
}

fn move_long_texts(run: &mut Run) {
    let mut long = Vec::new();
    for (key, value) in run.manifest.facts.keyed() {
        let text = value.as_str().unwrap_or_default();
        let is_template = *key.unstaged() == FactKey::ChatTemplate && text.contains('{');
        if is_template || text.len() > LONGEST_INLINE_TEXT {
            long.push((key, text.to_owned()));
        }
    }
    for (key, text) in long {
        run.manifest.facts.set(&key, phrase::sha256(&text));
        run.texts.insert(key.into(), text);
    }
}
