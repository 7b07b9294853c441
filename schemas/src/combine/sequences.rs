//! The sequences of several tables or files as one list, in which no two share an id and sample.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::Sequence;

/// How many bytes of a prompt's digest name a sequence that has no id.
const DIGEST_BYTES: usize = 6;

/// Stands for the prompt of `sequence`, if it has one. Stored ids hold these digests, so the bytes are a format.
pub fn prompt_digest(sequence: &Sequence) -> Option<String> {
    let digest = match (&sequence.prompt, &sequence.prompt_token_ids) {
        (Some(text), _) => Sha256::digest(text),
        (None, Some(ids)) => Sha256::digest(format!("{ids:?}")),
        (None, None) => return None,
    };
    Some(hex::encode(&digest[..DIGEST_BYTES]))
}

fn identity(sequence: &Sequence) -> Option<String> {
    sequence.id.clone().or_else(|| prompt_digest(sequence))
}

/// Makes sequences that nothing else tells apart samples of their id or prompt, in the order given.
pub fn number_repeats(sequences: &mut [Sequence]) {
    let mut next_sample: HashMap<String, u32> = HashMap::new();
    for sequence in sequences {
        let Some(identity) = identity(sequence) else {
            continue;
        };
        let next = next_sample.entry(identity).or_default();
        sequence.sample = sequence.sample.max(*next);
        *next = sequence.sample.saturating_add(1);
    }
}

/// Joins named lists. If a sequence of one could be taken for one of another, every id gets its list's name.
pub fn join_sequences(mut lists: Vec<(String, Vec<Sequence>)>) -> Vec<Sequence> {
    lists.retain(|(_, sequences)| !sequences.is_empty());
    if lists.len() <= 1 {
        return lists
            .pop()
            .map(|(_, sequences)| sequences)
            .unwrap_or_default();
    }
    let needs_names = ids_clash(&lists);
    let mut all = Vec::new();
    for (name, sequences) in lists {
        for (index, mut sequence) in sequences.into_iter().enumerate() {
            if needs_names {
                let own = identity(&sequence).unwrap_or_else(|| format!("row {}", index + 1));
                sequence.id = Some(format!("{name}/{own}"));
            }
            all.push(sequence);
        }
    }
    number_repeats(&mut all);
    all
}

fn ids_clash(lists: &[(String, Vec<Sequence>)]) -> bool {
    let mut owners = HashMap::new();
    for (list, (_, sequences)) in lists.iter().enumerate() {
        for sequence in sequences {
            if *owners.entry(identity(sequence)).or_insert(list) != list {
                return true;
            }
        }
    }
    false
}
