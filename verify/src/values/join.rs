//! Which sequence of one run matches which of the other.
//!
//! Sequences are joined by id and sample. Those left over are joined by prompt, and among rows with one prompt, equal
//! tokens are paired first. Rows with neither id nor prompt are joined in order. If both sides are left with prompts
//! that the other lacks, and the tokenizer or the chat template changed, that is drift.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use ledger_schemas::{Results, Run, Score, Sequence};

/// The shortest text of hexadecimal digits that is taken for a digest of a prompt.
const SHORTEST_DIGEST: usize = 32;
/// For estimating the tokens of a text.
const BYTES_PER_TOKEN: usize = 4;

/// One sequence in both runs.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub a: &'a Sequence,
    pub b: &'a Sequence,
    /// Its row in A, from 0.
    pub row_a: usize,
    /// Its row in B.
    pub row_b: usize,
}

fn is_digest(text: &str) -> bool {
    text.len() >= SHORTEST_DIGEST && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Pair<'_> {
    pub fn label(&self) -> String {
        self.a.label(self.row_a)
    }

    /// Whether the model was given the same prompt, as far as both sides say.
    pub fn same_prompt(&self) -> bool {
        if let (Some(a), Some(b)) = (&self.a.prompt_token_ids, &self.b.prompt_token_ids) {
            return a == b;
        }
        match (&self.a.prompt, &self.b.prompt) {
            (Some(a), Some(b)) => a == b || is_digest(a) != is_digest(b),
            _ => true,
        }
    }

    fn prompt_ids(&self) -> Option<&[u32]> {
        let [a, b] = [self.a, self.b].map(|row| row.prompt_token_ids.as_deref());
        a.or(b)
    }

    /// The position in the context of the first scored token; 0 if the prompt's tokens are not known.
    pub fn start(&self) -> usize {
        self.prompt_ids().map_or(0, <[u32]>::len)
    }

    /// About how many tokens precede the first scored one, if the sequence gives any sign.
    pub fn prompt_length(&self) -> Option<usize> {
        if let Some(ids) = self.prompt_ids() {
            return Some(ids.len());
        }
        if let Some(text) = self.a.prompt.as_deref().filter(|text| !is_digest(text)) {
            return Some(text.len() / BYTES_PER_TOKEN);
        }
        // A first token with no logprob had no context.
        (self.a.scores().next() == Some(Score::ABSENT)).then_some(0)
    }
}

/// The sequences of two runs, paired. The rest are given by row.
pub(crate) struct Joined<'a> {
    pub pairs: Vec<Pair<'a>>,
    pub only_a: Vec<usize>,
    pub only_b: Vec<usize>,
}

/// The fields that both runs record, since only those can be part of a key.
struct SharedFields {
    id: bool,
    prompt_ids: bool,
    prompt_text: bool,
    token_ids: bool,
    token_text: bool,
}

#[derive(Hash, PartialEq, Eq)]
enum PromptKey<'a> {
    Ids(&'a [u32]),
    Text(&'a str),
    /// The rows are matched in order.
    Unknown,
}

#[derive(Hash, PartialEq, Eq)]
enum OutputKey<'a> {
    Ids(Option<&'a [u32]>),
    Tokens(Option<&'a [String]>),
    Text(Option<&'a str>),
}

impl SharedFields {
    fn of(a: &[Sequence], b: &[Sequence]) -> Self {
        let both = |has: fn(&Sequence) -> bool| a.iter().any(has) && b.iter().any(has);
        Self {
            id: both(|row| row.id.is_some()),
            prompt_ids: both(|row| row.prompt_token_ids.is_some()),
            prompt_text: both(|row| row.prompt.is_some()),
            token_ids: both(|row| row.token_ids.is_some()),
            token_text: both(|row| row.tokens.is_some()),
        }
    }

    fn prompt<'a>(&self, row: &'a Sequence) -> Option<PromptKey<'a>> {
        match (&row.prompt_token_ids, &row.prompt) {
            (Some(ids), _) if self.prompt_ids => Some(PromptKey::Ids(ids)),
            (_, Some(text)) if self.prompt_text => Some(PromptKey::Text(text)),
            // Two different ids, with no prompt to show otherwise, are two different sequences.
            _ if self.id && row.id.is_some() => None,
            _ => Some(PromptKey::Unknown),
        }
    }

    fn output<'a>(&self, row: &'a Sequence) -> OutputKey<'a> {
        if self.token_ids {
            OutputKey::Ids(row.token_ids.as_deref())
        } else if self.token_text {
            OutputKey::Tokens(row.tokens.as_deref())
        } else {
            OutputKey::Text(row.text.as_deref())
        }
    }
}

/// Joins the rows of values by id, then what is left by prompt. Rows with neither are joined in order.
///
/// Among rows with one prompt, those with equal tokens are joined first: they are the choices of one question,
/// or samples that a server returned in another order.
pub(crate) fn join<'a>([a, b]: [&'a Run; 2]) -> Joined<'a> {
    join_rows(
        a.sequences(),
        b.sequences(),
        [a, b].map(|run| rows_that_are_results(run, false)),
    )
}

/// The same for the rows of results, which are judged apart from the values.
pub(super) fn join_results<'a>([a, b]: [&'a Run; 2]) -> Joined<'a> {
    join_rows(
        a.sequences(),
        b.sequences(),
        [a, b].map(|run| rows_that_are_results(run, true)),
    )
}

/// Each sequence of `a` that has a match in `b`, results too, with its row and that match.
pub(crate) fn matching_sequences<'a>(
    a: &'a [Sequence],
    b: &'a [Sequence],
) -> impl Iterator<Item = (usize, &'a Sequence, &'a Sequence)> {
    let joined = join_rows(a, b, [a, b].map(|rows| (0..rows.len()).collect()));
    joined
        .pairs
        .into_iter()
        .map(|pair| (pair.row_a, pair.a, pair.b))
}

fn join_rows<'a>(
    a: &'a [Sequence],
    b: &'a [Sequence],
    [only_a, only_b]: [Vec<usize>; 2],
) -> Joined<'a> {
    let mut joined = Joined {
        pairs: Vec::new(),
        only_a,
        only_b,
    };
    let shared = SharedFields::of(a, b);
    joined.match_by(a, b, |row| Some((row.id.as_ref()?, row.sample)));
    joined.match_by(a, b, |row| Some((shared.prompt(row)?, shared.output(row))));
    joined.match_by(a, b, |row| shared.prompt(row));
    // One text under two tokenisations.
    joined.match_by(a, b, |row| row.prompt.as_ref());
    joined.pairs.sort_unstable_by_key(|pair| pair.row_a);
    joined
}

/// The rows that are results, or those that are not.
fn rows_that_are_results(run: &Run, wanted: bool) -> Vec<usize> {
    let is_result = Results::among(run.sequences());
    (0..is_result.len())
        .filter(|&row| is_result[row] == wanted)
        .collect()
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
        for row_a in std::mem::take(&mut self.only_a) {
            let queue = key(&a[row_a]).and_then(|key| waiting.get_mut(&key));
            match queue.and_then(VecDeque::pop_front) {
                Some(row_b) => {
                    taken[row_b] = true;
                    self.pairs.push(Pair {
                        a: &a[row_a],
                        b: &b[row_b],
                        row_a,
                        row_b,
                    });
                }
                None => self.only_a.push(row_a),
            }
        }
        self.only_b.retain(|&row| !taken[row]);
    }
}
