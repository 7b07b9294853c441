//! Which sequence of one run is the twin of which in the other.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use ledger_schemas::Sequence;

/// One sequence in both runs.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub a: &'a Sequence,
    pub b: &'a Sequence,
    /// Its row in A, from 0.
    pub row: usize,
}

impl Pair<'_> {
    pub fn label(&self) -> String {
        self.a.label(self.row)
    }

    /// Whether the model was given the same prompt, as far as both sides say.
    pub fn same_prompt(&self) -> bool {
        let is_digest =
            |text: &str| text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (
            &self.a.prompt_token_ids,
            &self.b.prompt_token_ids,
            &self.a.prompt,
            &self.b.prompt,
        ) {
            (Some(a), Some(b), ..) => a == b,
            (.., Some(a), Some(b)) => a == b || is_digest(a) != is_digest(b),
            _ => true,
        }
    }

    /// The position in the context of the first scored token.
    pub fn start(&self) -> usize {
        self.a
            .prompt_token_ids
            .as_ref()
            .or(self.b.prompt_token_ids.as_ref())
            .map_or(0, Vec::len)
    }
}

/// The sequences of two runs, paired. The rest are given by row.
pub(super) struct Joined<'a> {
    pub pairs: Vec<Pair<'a>>,
    pub only_a: Vec<usize>,
    pub only_b: Vec<usize>,
}

/// Joins by id, then what is left by prompt. Rows with neither are joined in order.
///
/// Among rows with one prompt, those with equal tokens are joined first: they are the choices of one question,
/// or samples that a server returned in another order.
pub(super) fn join<'a>(a: &'a [Sequence], b: &'a [Sequence]) -> Joined<'a> {
    let mut joined = Joined {
        pairs: Vec::new(),
        only_a: (0..a.len()).collect(),
        only_b: (0..b.len()).collect(),
    };
    joined.match_by(a, b, |row| Some((row.id.as_ref()?, row.sample)));

    // Only what both runs record can be part of a key.
    let both = |has: fn(&Sequence) -> bool| a.iter().any(has) && b.iter().any(has);
    let prompt_ids = both(|row| row.prompt_token_ids.is_some());
    let prompt_text = both(|row| row.prompt.is_some());
    let token_ids = both(|row| row.token_ids.is_some());
    let token_text = !token_ids && both(|row| row.tokens.is_some());
    let text = !token_ids && !token_text;
    let named = both(|row| row.id.is_some());
    let prompt = |row: &'a Sequence| {
        let ids = row.prompt_token_ids.as_ref().filter(|_| prompt_ids);
        let text = row.prompt.as_ref().filter(|_| prompt_text && ids.is_none());
        // Two different ids with no prompt to show otherwise are two different sequences.
        (ids.is_some() || text.is_some() || !named || row.id.is_none()).then_some((ids, text))
    };
    joined.match_by(a, b, |row| {
        let ids = row.token_ids.as_ref().filter(|_| token_ids);
        let output = (
            ids,
            row.tokens.as_ref().filter(|_| token_text),
            row.text.as_ref().filter(|_| text),
        );
        Some((prompt(row)?, output))
    });
    joined.match_by(a, b, prompt);
    // One text under two tokenisations.
    joined.match_by(a, b, |row| row.prompt.as_ref());
    joined.pairs.sort_unstable_by_key(|pair| pair.row);
    joined
}

impl<'a> Joined<'a> {
    /// Pairs the unpaired rows that share a key, in order.
    fn match_by<K: Hash + Eq>(
        &mut self,
        a: &'a [Sequence],
        b: &'a [Sequence],
        key: impl Fn(&'a Sequence) -> Option<K>,
    ) {
        if self.only_a.is_empty() || self.only_b.is_empty() {
            return;
        }
        let mut waiting: HashMap<K, VecDeque<usize>> = HashMap::new();
        for &row in &self.only_b {
            if let Some(key) = key(&b[row]) {
                waiting.entry(key).or_default().push_back(row);
            }
        }
        let mut taken = vec![false; b.len()];
        self.only_a.retain(|&row| {
            let Some(twin) = key(&a[row]).and_then(|key| waiting.get_mut(&key)?.pop_front()) else {
                return true;
            };
            taken[twin] = true;
            self.pairs.push(Pair {
                a: &a[row],
                b: &b[twin],
                row,
            });
            false
        });
        self.only_b.retain(|&row| !taken[row]);
    }
}
