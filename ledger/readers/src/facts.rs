//! Turns the fields of a foreign file, wherever they are nested, into facts under this project's paths.

mod advisories;
mod known;
mod leaves;
mod outcome;
mod stages;
mod values;
mod vocabulary;

use std::collections::BTreeMap;

use ledger_schemas::{Class, Facts, Run};
use serde_json::Value;

use self::known::Claim;
pub(crate) use self::known::known_path;
pub(crate) use self::leaves::{Leaf, flatten};
pub(crate) use self::outcome::{is_failed_status, judge_results};
pub(crate) use self::values::{is_path, is_uuid, tidy};
pub(crate) use self::vocabulary::{classify, is_metric, is_timing};
use crate::name::Name;
use crate::{device, phrase, secrets};

/// Longer texts are kept beside their digest, so that a change in one is shown as a diff.
const LONGEST_INLINE_TEXT: usize = 300;
/// Keys that only group other fields, so that `args.batch_size` and `config.batch_size` are one fact.
const WRAPPERS: &str = "args arguments config configuration cfg params parameters settings options hyperparameters \
    hparams metadata meta run run_config run_info info manifest header request";

/// Adds what `leaves` say to the facts, claims, outcome and notes of `run`. Facts that it has already are kept.
pub(crate) fn gather(leaves: Vec<Leaf>, run: &mut Run) {
    outcome::judge(&leaves, &mut run.manifest);
    let (stages, rest) = stages::split(leaves);
    let mut facts = name_all(rest);
    let stages = stages
        .into_iter()
        .map(|(name, leaves)| (name, name_all(leaves)))
        .collect();
    run.manifest.notes.extend(stages::merge(stages, &mut facts));
    facts.extend(std::mem::take(&mut run.manifest.facts));

    let is_long = |value: &Value| {
        value
            .as_str()
            .filter(|text| text.len() > LONGEST_INLINE_TEXT)
            .map(str::to_owned)
    };
    let template = |path: &str, value: &Value| {
        value
            .as_str()
            .filter(|text| path.ends_with("model.chat_template") && text.contains('{'))
            .map(str::to_owned)
    };
    let long = facts.seen().filter_map(|(path, value)| {
        Some((path.to_owned(), is_long(value).or(template(path, value))?))
    });
    for (path, text) in long.collect::<Vec<_>>() {
        facts.set(&path, phrase::sha256(&text));
        run.texts.insert(path, text);
    }
    run.manifest.facts = facts;
}

/// Adds the notes that follow from all of a run's facts together.
pub(crate) fn advise(run: &mut Run) {
    run.manifest
        .notes
        .extend(advisories::all(&run.manifest.facts));
}

/// One field's say on a fact.
struct Candidate {
    claim: Claim,
    /// The field, where it is to be kept under its own name if another wins with a different value.
    source: Option<Leaf>,
}

fn name_all(mut leaves: Vec<Leaf>) -> Facts {
    // The order of keys in a file means nothing, so it may decide no tie.
    leaves.sort_by(|a, b| (a.path.len(), &a.path).cmp(&(b.path.len(), &b.path)));
    let mut candidates: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    let redactor = secrets::Redactor::default();
    for mut leaf in leaves {
        let is_text = leaf.value.as_str().is_some_and(|text| text.len() > 3);
        if is_text && secrets::is_secret_name(leaf.key()) {
            continue;
        }
        if let Some(url) = leaf.value.as_str().filter(|text| text.contains("://")) {
            leaf.value = redactor.text(url).into();
        }
        let names = leaf.names();
        let pasted = leaf.value.as_str().and_then(device::report);
        let claims = pasted.map(|facts| facts.into_iter().map(Claim::pasted).collect::<Vec<_>>());
        let mut source = claims.is_none().then(|| leaf.clone());
        let claims = claims
            .or_else(|| known::claims(&leaf, &names))
            .unwrap_or_else(|| vec![own_claim(&leaf, true)]);
        for claim in claims {
            candidates
                .entry(claim.path.clone())
                .or_default()
                .push(Candidate {
                    claim,
                    source: source.take(),
                });
        }
    }

    let mut facts = Facts::default();
    for (path, mut rivals) in candidates {
        rivals.sort_by_key(|rival| {
            (
                rival
                    .claim
                    .value
                    .as_ref()
                    .map_or(1, |v| 2 * u8::from(v.is_null())),
                rival.claim.rank,
            )
        });
        let mut rivals = rivals.into_iter();
        let Some(Candidate {
            claim: Claim {
                value: mut best, ..
            },
            ..
        }) = rivals.next()
        else {
            continue;
        };
        for Candidate { claim, source } in rivals {
            let (Ok(best), Ok(value)) = (&mut best, &claim.value) else {
                continue;
            };
            if !value.is_null() && !values::reconcile(&path, best, value) {
                let own = source
                    .map(|leaf| own_claim(&leaf, false))
                    .and_then(|own| Some((own.path, own.value.ok()?)));
                own.into_iter()
                    .for_each(|(path, value)| facts.set(path, value));
            }
        }
        match best {
            Ok(value) => facts.set(path, value),
            Err(reason) => facts.set_unknown(path, reason),
        }
    }
    values::name_each_gpu(&mut facts);
    facts
}

/// A field that is no known fact, under its class and its own name.
fn own_claim(leaf: &Leaf, unwrap: bool) -> Claim {
    let names = leaf.names();
    let class = classify(&names, &leaf.value);
    let is_wrapper = |name: &Name| {
        name.is(WRAPPERS) || name.is(class.name()) || name.is("results") && class == Class::Result
    };
    let skipped = names[..names.len() - 1]
        .iter()
        .take_while(|name| unwrap && is_wrapper(name))
        .count();
    let path = format!("{}.{}", class.name(), leaf.path[skipped..].join("."));
    Claim {
        path,
        value: Ok(values::tidy(&leaf.value, class)),
        rank: known::OWN_NAME,
    }
}
