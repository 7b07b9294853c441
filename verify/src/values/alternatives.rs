//! How the alternatives at one position differ.
//!
//! A logprob is a logit minus a normaliser that the whole position shares. The gaps between alternatives are free
//! of it, so they show the logits' own error, however probable the scored token is.

use std::hash::{DefaultHasher, Hash, Hasher};

use ledger_schemas::{AlternativesKind, Sequence, Token};

/// Longer lists are sorted and searched, so that a whole vocabulary costs no quadratic time.
const SHORT_LIST: usize = 32;
/// More alternatives than this make a position no steadier, since their errors share one hidden state.
const MOST_FREEDOM: usize = 4;
/// Below this logprob, a float32 probability is 0.
const UNDERFLOW: f64 = -104.0;
/// If the unlisted tokens have less probability than this, it is lost in the rounding of the listed ones.
const LEAST_REST: f64 = 1e-6;
/// Below this, a short series gives `e^x - 1`.
const SMALL: f64 = 0.5;

/// A token as a number: its id, or a hash of its text.
pub(super) type Key = u64;

pub(super) fn key(token: Token<'_>) -> Key {
    match token {
        Token::Id(id) => id.into(),
        Token::Text(text) => {
            let mut hasher = DefaultHasher::new();
            text.hash(&mut hasher);
            hasher.finish()
        }
    }
}

/// The scored token at `position`, spelt as the sequence's alternatives spell tokens.
pub(super) fn scored_key(sequence: &Sequence, position: usize) -> Option<Key> {
    if keyed_by_text(sequence) {
        sequence
            .tokens
            .as_ref()?
            .get(position)
            .map(|text| key(Token::Text(text)))
    } else {
        sequence
            .token_ids
            .as_ref()?
            .get(position)
            .map(|&id| id.into())
    }
}

pub(super) fn keyed_by_text(sequence: &Sequence) -> bool {
    let Some(alternatives) = &sequence.top_logprobs else {
        return false;
    };
    let (_, _, _, texts) = alternatives.columns();
    !texts.is_empty()
}

/// The finite alternatives at one position. It is reused from one position to the next.
#[derive(Default)]
pub(super) struct List {
    entries: Vec<(Key, f64)>,
    sorted: bool,
    /// How many entries were masked or censored.
    masked: usize,
    /// Whether no unlisted token can be likelier than a listed one.
    is_top: bool,
}

impl List {
    #[inline]
    pub fn load(&mut self, sequence: &Sequence, position: usize) {
        self.entries.clear();
        self.masked = 0;
        let Some(all) = &sequence.top_logprobs else {
            return;
        };
        for (token, score) in all.at(position) {
            match (token, score.finite()) {
                // Every fragment of a character is spelt like this, so it names no one token.
                (Token::Text("" | "\u{fffd}"), _) => {}
                (_, Some(value)) => self.entries.push((key(token), value)),
                (_, None) => self.masked += 1,
            }
        }
        self.is_top = sequence.alternatives != Some(AlternativesKind::Named);
        self.sorted = self.entries.len() > SHORT_LIST || keyed_by_text(sequence);
        if self.sorted {
            // Of two tokens with one text, the likelier stays.
            self.entries
                .sort_unstable_by(|x, y| x.0.cmp(&y.0).then(y.1.total_cmp(&x.1)));
            self.entries.dedup_by_key(|entry| entry.0);
        }
    }

    #[inline]
    pub fn entries(&self) -> &[(Key, f64)] {
        &self.entries
    }

    #[inline]
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
        self.entries.iter().map(|entry| entry.1)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<f64> {
        if self.sorted {
            self.entries
                .binary_search_by_key(&key, |entry| entry.0)
                .ok()
                .map(|index| self.entries[index].1)
        } else {
            self.entries
                .iter()
                .find(|entry| entry.0 == key)
                .map(|entry| entry.1)
        }
    }

    /// The likeliest entry.
    #[inline]
    pub fn best(&self) -> Option<(Key, f64)> {
        self.entries
            .iter()
            .copied()
            .reduce(|best, entry| if entry.1 > best.1 { entry } else { best })
    }

    /// The logprob of the second likeliest token, if the list shows it.
    pub fn runner_up(&self) -> Option<f64> {
        let (best, _) = self.best().filter(|_| self.is_top)?;
        self.entries
            .iter()
            .filter(|entry| entry.0 != best)
            .map(|entry| entry.1)
            .reduce(f64::max)
    }

    /// The most that an unlisted token can have. The scored token is left out, since servers list it at any rank.
    pub fn ceiling(&self, scored: Option<Key>) -> Option<f64> {
        if !self.is_top {
            return (self.masked > 0).then_some(UNDERFLOW);
        }
        let others = self.entries.iter().filter(|entry| Some(entry.0) != scored);
        others.map(|entry| entry.1).reduce(f64::min)
    }

    /// How far the entries that `other` lacks must have fallen, at the least, to leave it.
    fn fallen_out_of(&self, other: &Self, scored: [Option<Key>; 2]) -> f64 {
        let Some(ceiling) = other.ceiling(scored[1]) else {
            return 0.0;
        };
        let lost = self
            .entries
            .iter()
            .filter(|entry| other.get(entry.0).is_none() && Some(entry.0) != scored[1]);
        lost.map(|entry| entry.1 - ceiling).fold(0.0, f64::max)
    }
}

/// The difference between two lists, B's minus A's.
#[derive(Default)]
pub(super) struct Difference {
    pub moved: bool,
    /// The mean size of a logit's error. For Gaussian errors of deviation s, it averages 0.8 s.
    pub gap: f64,
    /// How many independent errors `gap` averages.
    pub freedom: usize,
    /// The sum of squares of the centred values, each the mean of its two sides.
    pub spread: f64,
    /// Their mean square.
    pub mean_square: f64,
    /// The sum of the centred values times their centred differences.
    pub covariation: f64,
    /// The sum of squares of the centred differences.
    pub scatter: f64,
    /// The probability of the tokens in both lists, in A and in B.
    pub mass: (f64, f64),
    /// The KL divergence over those tokens and one bucket for the rest.
    pub kl: f64,
    /// A's likeliest token.
    pub best: Key,
    pub same_best: bool,
}

/// Both sides' alternatives at one position.
#[derive(Default)]
pub(super) struct Lists {
    pub a: List,
    pub b: List,
    shared: Vec<(f64, f64)>,
}

impl Lists {
    #[inline]
    pub fn load(&mut self, a: &Sequence, b: &Sequence, position: usize) {
        self.a.load(a, position);
        self.b.load(b, position);
    }

    /// `None` if the lists have nothing to compare. `scored` gives each side's scored token, and `floor` is how
    /// far the normaliser alone may move.
    #[inline]
    pub fn difference(
        &mut self,
        scored: impl Fn() -> [Option<Key>; 2],
        floor: f64,
    ) -> Option<Difference> {
        let (a, b) = (&self.a, &self.b);
        let (best_a, best_b) = (a.best()?, b.best()?);
        self.shared.clear();
        for (index, &(key, value)) in a.entries.iter().enumerate() {
            match b.entries.get(index) {
                // The lists are mostly in one order, which spares the search.
                Some(&(same, in_b)) if same == key => self.shared.push((value, in_b)),
                _ => self.shared.extend(b.get(key).map(|in_b| (value, in_b))),
            }
        }
        if self.shared.is_empty() && !(a.is_top && b.is_top) {
            return None;
        }

        let mut found = Difference {
            best: best_a.0,
            ..Difference::default()
        };
        found.same_best = best_a.0 == best_b.0 || b.get(best_a.0) == Some(best_b.1);
        found.freedom = (a.entries.len().min(b.entries.len()) - 1).clamp(1, MOST_FREEDOM);
        // Lists of one length differ if one masks more entries.
        found.moved =
            a.masked != b.masked && a.entries.len() + a.masked == b.entries.len() + b.masked;
        // With fewer than two tokens in common there is no gap. A logprob's error is then that of two logits.
        match self.shared[..] {
            [] => found.gap = ((best_b.1 - best_a.1).abs() - floor).max(0.0) / 2.0,
            [(a, b)] => found.gap = ((b - a).abs() - floor).max(0.0) / 2.0,
            _ => found.add_gaps(&self.shared),
        }
        found.add_masses(&self.shared);
        found.moved |= self.shared.is_empty() && best_a.1 != best_b.1;
        if self.shared.len() < a.entries.len().max(b.entries.len()) {
            let [in_a, in_b] = scored();
            let fallen = a
                .fallen_out_of(b, [in_a, in_b])
                .max(b.fallen_out_of(a, [in_b, in_a]));
            // A fall is the error of two logits, the one that left and the one that took its place.
            found.gap = found.gap.max((fallen - floor) / 2.0);
            found.moved |= fallen > 0.0;
        }
        Some(found)
    }
}

impl Difference {
    #[inline]
    fn add_gaps(&mut self, shared: &[(f64, f64)]) {
        let count = shared.len() as f64;
        let (sum_a, sum_b) = shared
            .iter()
            .fold((0.0, 0.0), |sum, (a, b)| (sum.0 + a, sum.1 + b));
        let (mean, shift) = ((sum_a + sum_b) / (2.0 * count), (sum_b - sum_a) / count);
        for (a, b) in shared {
            let (level, error) = ((a + b) / 2.0 - mean, b - a - shift);
            self.gap += error.abs();
            self.spread += level * level;
            self.covariation += level * error;
            self.scatter += error * error;
        }
        self.mean_square = self.spread / count;
        // Centring takes away one of the errors.
        self.gap /= (count * (count - 1.0)).sqrt();
    }

    #[inline]
    fn add_masses(&mut self, shared: &[(f64, f64)]) {
        let mut gained = 0.0;
        for &(a, b) in shared {
            let (probability, delta) = (f64::from((a as f32).exp()), b - a);
            self.moved |= !same_value(a, b);
            self.mass.0 += probability;
            gained += if delta.abs() < SMALL {
                probability * exp_m1(delta)
            } else {
                b.exp() - probability
            };
            self.kl -= probability * delta;
        }
        self.mass.1 = self.mass.0 + gained;
        let rest = 1.0 - self.mass.0;
        self.kl += if rest.min(rest - gained) > LEAST_REST {
            -rest * (-gained / rest).ln_1p()
        } else {
            gained
        };
        self.kl = self.kl.max(0.0);
    }
}

/// The series of `e^x - 1`, good to five digits below [`SMALL`], and several times as fast as the library's.
#[inline]
fn exp_m1(x: f64) -> f64 {
    x * (1.0
        + x * (1.0 / 2.0
            + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))))
}

/// Whether two numbers are one value. Python prints an `f32` widened, and Rust prints its shortest form.
#[inline]
pub(super) fn same_value(a: f64, b: f64) -> bool {
    let is_short_form_of = |short: f64, wide: f64| {
        f64::from(short as f32) == wide && (short as f32).to_string().parse() == Ok(short)
    };
    a == b || (a as f32 == b as f32 && (is_short_form_of(a, b) || is_short_form_of(b, a)))
}
