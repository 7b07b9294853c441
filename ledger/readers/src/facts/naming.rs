//! Gives every leaf a key. Where two leaves claim one fact, the better stands and the other keeps its own name.

use std::collections::{BTreeMap, HashMap};

use ledger_schemas::{Class, FactKey, Facts, Field, FieldHints, Group, Name};
use serde_json::Value;

use super::known::{self, Claim, Standing};
use super::values;
use crate::leaves::{Fate, Leaf};
use crate::secrets::{self, Redactor};
use crate::tree::Hidden;
use crate::{device, hints};

/// Keys that only group other fields, so that `args.batch_size` and `config.batch_size` are one fact.
const WRAPPERS: &str = "args arguments config configuration cfg params parameters settings options hyperparameters \
    hparams metadata meta run run_config run_info info manifest header request";
/// A block of at least this many numbers, all fractions, is a table of scores.
const FEWEST_SCORES_IN_A_BLOCK: usize = 3;

/// Whether the field `key` holds a credential, which is never stored or hashed.
pub(crate) fn is_secret(key: &str, value: &Value) -> bool {
    /// `predicted_token: "Paris"` is a word of the model's. No access token is that short.
    const SHORTEST_ACCESS_TOKEN: usize = 16;
    const SHORTEST_PASSWORD: usize = 4;
    let Some(text) = value.get(0).unwrap_or(value).as_str() else {
        return false;
    };
    let name = Name::new(key);
    let may_be_a_word = name.ends("token") && !name.has("access auth api hf hub bearer secret");
    let shortest = if may_be_a_word {
        SHORTEST_ACCESS_TOKEN
    } else {
        SHORTEST_PASSWORD
    };
    text.len() >= shortest && secrets::is_secret_name(key)
}

/// The class that `leaf` has under its own name.
pub(super) fn class_of(leaf: &Leaf) -> Class {
    match leaf.fate {
        Fate::Guessed => Field::new(&leaf.names, &leaf.value).class(),
        Fate::Of(class) => class,
        Fate::In(group) => FactKey::from(group).class(),
    }
}

/// Applies the user's word, and promotes the numbers that lie among scores.
pub(super) fn settle_fates(leaves: &mut [Leaf], hints: &FieldHints) {
    let mut blocks: HashMap<Vec<String>, Vec<usize>> = HashMap::new();
    for (index, leaf) in leaves.iter_mut().enumerate() {
        let path = leaf.dotted();
        if hints::is_named(&hints.metrics, &path) {
            leaf.fate = Fate::Of(Class::Result);
        } else if hints::is_named(&hints.residue, &path) {
            leaf.fate = Fate::In(Group::Residue);
        } else if hints::is_named(&hints.hidden, &path) {
            leaf.fate = Fate::Of(Class::Incidental);
        } else if leaf.fate == Fate::Guessed && leaf.path.len() > 1 {
            blocks
                .entry(leaf.parent().to_vec())
                .or_default()
                .push(index);
        }
    }
    let is_fraction = |leaf: &Leaf| leaf.value.is_f64();
    for block in blocks.into_values() {
        let siblings = || block.iter().map(|&index| &leaves[index]);
        let has_score = siblings().any(|leaf| is_fraction(leaf) && class_of(leaf) == Class::Result);
        let is_all_fractions =
            block.len() >= FEWEST_SCORES_IN_A_BLOCK && siblings().all(is_fraction);
        if !has_score && !is_all_fractions {
            continue;
        }
        for index in block {
            let leaf = &leaves[index];
            let field = Field::new(&leaf.names, &leaf.value);
            let is_unclaimed =
                !field.is_configured() && !field.is_chosen() && field.class() == Class::Settings;
            if is_fraction(leaf) && is_unclaimed && known::claims(leaf).is_none() {
                leaves[index].fate = Fate::Of(Class::Result);
            }
        }
    }
}

/// The key of a field that is no known fact: its class, then its own path.
pub(super) fn own_key(leaf: &Leaf) -> FactKey {
    let class = class_of(leaf);
    if let Fate::In(group) = leaf.fate {
        return group.key(leaf.dotted());
    }
    let is_wrapper = |name: &&Name| {
        name.is(WRAPPERS) || name.is(class.name()) || (name.is("results") && class == Class::Result)
    };
    let wrappers = leaf.parent_names().iter().take_while(is_wrapper).count();
    Group::for_fields(class).key(leaf.path[wrappers..].join("."))
}

/// One leaf's say on a fact.
struct Candidate {
    claim: Claim,
    /// The leaf, by its index, if this is the fact that it is and not one that it only implies.
    source: Option<usize>,
}

/// How much a claim says, from most to least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    Seen,
    Unknown,
    Null,
}

impl Candidate {
    fn presence(&self) -> Presence {
        match &self.claim.value {
            Ok(Value::Null) => Presence::Null,
            Ok(_) => Presence::Seen,
            Err(_) => Presence::Unknown,
        }
    }
}

/// The facts that `leaves` make. A leaf whose value no fact holds as it was written is also added to `hidden`.
pub(super) fn name_all(mut leaves: Vec<Leaf>, hidden: &mut Hidden) -> Facts {
    // The order of keys in a file means nothing, so it may decide no tie.
    leaves.sort_by(|a, b| (a.path.len(), &a.path).cmp(&(b.path.len(), &b.path)));
    let repeats = count_repeats(&leaves);
    let mut facts = Facts::default();
    let mut candidates: BTreeMap<FactKey, Vec<Candidate>> = BTreeMap::new();
    for (index, leaf) in leaves.iter_mut().enumerate() {
        if is_secret(leaf.key(), &leaf.value) {
            facts.set_unknown(
                own_key(leaf),
                "it is named like a secret, so it was not kept",
            );
            continue;
        }
        mask_credentials(leaf);
        for (position, claim) in claims(leaf, repeats[index]).into_iter().enumerate() {
            let source = (position == 0).then_some(index);
            candidates
                .entry(claim.key.clone())
                .or_default()
                .push(Candidate { claim, source });
        }
    }

    let mut outvoted = Vec::new();
    for (key, mut candidates) in candidates {
        candidates.sort_by_key(|candidate| (candidate.presence(), candidate.claim.rank));
        let mut best = candidates[0].claim.value.clone();
        for Candidate { claim, source } in &candidates {
            let agrees = match (&mut best, &claim.value) {
                (Ok(best), Ok(value)) => value.is_null() || values::reconcile(&key, best, value),
                _ => true,
            };
            match source.map(|index| (index, &leaves[index])) {
                Some((index, _)) if !agrees => outvoted.push(index),
                Some((_, leaf)) if best.as_ref() != Ok(&leaf.value) => {
                    hidden.put(&leaf.dotted(), &leaf.value)
                }
                _ => {}
            }
        }
        match best {
            Ok(value) => facts.set(key, value),
            Err(reason) => facts.set_unknown(key, reason),
        }
    }
    for index in outvoted {
        keep_outvoted(&leaves[index], repeats[index], &mut facts, hidden);
    }
    values::name_each_gpu(&mut facts);
    facts
}

/// For each of the sorted `leaves`, how many before it have its path, as the header lines of one log do.
fn count_repeats(leaves: &[Leaf]) -> Vec<usize> {
    let mut repeats = Vec::new();
    for same_path in leaves.chunk_by(|a, b| a.path == b.path) {
        repeats.extend(0..same_path.len());
    }
    repeats
}

/// `result.accuracy`, then `result.accuracy#2` for the same field in a second header.
fn numbered(key: FactKey, repeat: usize) -> FactKey {
    if repeat == 0 {
        key
    } else {
        FactKey::parse(&format!("{key}#{}", repeat + 1))
    }
}

/// Masks the credentials in a URL or a command line, before anything is made of it.
fn mask_credentials(leaf: &mut Leaf) {
    let redactor = Redactor::default();
    match &leaf.value {
        Value::String(text) if text.contains("://") || text.contains("--") => {
            leaf.value = redactor.text(text).into()
        }
        Value::Array(items)
            if items
                .iter()
                .any(|item| item.as_str().is_some_and(|word| word.starts_with("--"))) =>
        {
            let words: Option<Vec<String>> = items
                .iter()
                .map(|item| item.as_str().map(str::to_owned))
                .collect();
            if let Some(words) = words {
                leaf.value = redactor.arguments(&words).into();
            }
        }
        _ => {}
    }
}

/// What `leaf` says: as a pasted device report, as a known fact, or under its own name.
fn claims(leaf: &Leaf, repeat: usize) -> Vec<Claim> {
    if leaf.fate == Fate::Guessed {
        if let Some(report) = leaf.value.as_str().and_then(device::report) {
            // The report as a whole holds clocks and temperatures, so its own fact is a hidden digest.
            let whole = Claim::inferred(
                Group::File.key(leaf.dotted()),
                crate::tree::digest_of(&leaf.value),
            );
            return [whole]
                .into_iter()
                .chain(
                    report
                        .into_iter()
                        .map(|(key, value)| Claim::inferred(key, value)),
                )
                .collect();
        }
        if let Some(claims) = known::claims(leaf) {
            return claims;
        }
    }
    let value = values::tidy(&leaf.value, class_of(leaf));
    vec![Claim::new(
        numbered(own_key(leaf), repeat),
        value,
        Standing::Own,
    )]
}

/// Keeps a leaf that lost its fact to another under its whole path, or under the next that is free.
fn keep_outvoted(leaf: &Leaf, repeat: usize, facts: &mut Facts, hidden: &mut Hidden) {
    // It is still what it claimed to be, so a second CUDA runtime is no timing and a second commit is not hidden.
    let own_class = class_of(leaf);
    let is_known = leaf.fate == Fate::Guessed && known::claims(leaf).is_some();
    let class = if is_known && !own_class.is_material() {
        Class::Settings
    } else {
        own_class
    };
    let whole_path = Group::for_fields(class).key(leaf.dotted());
    let mut keys = (repeat..).map(|repeat| numbered(whole_path.clone(), repeat));
    let Some(key) = keys.find(|key| facts.value(key).is_none()) else {
        return;
    };
    let value = values::tidy(&leaf.value, class);
    if value != leaf.value {
        hidden.put(&leaf.dotted(), &leaf.value);
    }
    facts.set(key, value);
}
