//! The faults that `explain` can name. Each is one file, and one line of [`ALL`].

mod activation;
mod adapter;
mod attention_scale;
mod cache_quantised;
mod first_token;
mod layer;
mod norm_epsilon;
mod precision;
mod rope_base;
mod rope_pairing;
mod rope_scaling;
mod schemes;
mod soft_cap;
mod temperature;
mod weights_quantised;
mod window;

use std::fmt::Debug;
use std::rc::Rc;

use ledger_engine::spec::Spec;
use ledger_schemas::Precision;
use serde_json::Value;

use super::dial::Dial;
use super::trials::Setup;

/// In the order in which they are tried within a stage, and in which the id of a pair names them.
pub static ALL: [&Hypothesis; 15] = [
    &rope_base::HYPOTHESIS,
    &rope_scaling::HYPOTHESIS,
    &rope_pairing::HYPOTHESIS,
    &norm_epsilon::HYPOTHESIS,
    &activation::HYPOTHESIS,
    &attention_scale::HYPOTHESIS,
    &window::HYPOTHESIS,
    &first_token::HYPOTHESIS,
    &weights_quantised::HYPOTHESIS,
    &cache_quantised::HYPOTHESIS,
    &layer::HYPOTHESIS,
    &temperature::HYPOTHESIS,
    &soft_cap::HYPOTHESIS,
    &adapter::HYPOTHESIS,
    &precision::HYPOTHESIS,
];

/// One kind of fault.
pub struct Hypothesis {
    pub id: &'static str,
    pub stage: fn(&Clues<'_>) -> Stage,
    /// Whether a guess matches only in part, unless it rounds in the very same way as the run did.
    pub is_inexact: bool,
    /// What to try first. Nothing, if the model cannot have this fault.
    pub guesses: fn(&Clues<'_>) -> Guesses,
    /// How many of its best guesses are followed up.
    pub followed: usize,
    /// Parts of the names of the facts that can cause it.
    pub settings: &'static [&'static str],
    /// Where to look.
    pub advice: &'static str,
}

impl Hypothesis {
    /// What most have in common.
    const USUAL: Self = Self {
        id: "",
        stage: |_| Stage::Quick,
        is_inexact: false,
        guesses: |_| Vec::new(),
        followed: 1,
        settings: &[],
        advice: "",
    };
}

/// When a hypothesis is tried. The search ends after a stage that leaves only noise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The run's differences point to it.
    Suspected,
    /// It takes a few trials.
    Quick,
    /// It takes one for each layer.
    Scan,
    /// It takes one for each scheme.
    Schemes,
}

/// What is known before any guess is tried.
pub struct Clues<'a> {
    pub spec: &'a Spec,
    pub has_adapter: bool,
    /// The token with which a sequence may start, and those with which it may end.
    pub special_tokens: Vec<u32>,
    /// The run's precision.
    pub precision: Precision,
    /// The length of context from which the run differs, if it agrees before that.
    pub onset: Option<usize>,
    /// The shortest context on which guesses are tried, and the longest.
    pub contexts: [usize; 2],
    /// Whether the run differs by clearly more than its noise.
    pub is_past_noise: bool,
}

/// How a guess did.
#[derive(Clone, Copy)]
pub struct Seen {
    /// Of its effect with the run's differences.
    pub correlation: f64,
    /// The size of those differences past their noise, over the size of its effect.
    pub size_ratio: f64,
}

impl Seen {
    /// A guess that correlates this well is probably near the truth.
    const PROMISING: f64 = 0.25;

    pub fn is_promising(self) -> bool {
        self.correlation.abs() >= Self::PROMISING
    }
}

/// One form of a fault. Two that print the same are the same. Only one with a dial makes use of `value`.
pub trait Guess: Debug {
    fn plant(&self, value: f64, setup: &mut Setup);

    /// A sentence that says what the run did, and the same as a JSON object.
    fn describe(&self, value: f64) -> (String, Value);

    /// Its number to fit, if it has one.
    fn dial(&self) -> Option<Dial> {
        None
    }

    /// Whether it is followed up however it did, since the size of its effect tells what to try.
    fn is_yardstick(&self, _clues: &Clues<'_>) -> bool {
        false
    }

    /// What to try next, if this is among the best of its hypothesis.
    fn follow(&self, _clues: &Clues<'_>, _seen: Seen) -> Guesses {
        Vec::new()
    }
}

pub type Guesses = Vec<Rc<dyn Guess>>;

fn guesses<G: Guess + 'static>(all: impl IntoIterator<Item = G>) -> Guesses {
    all.into_iter().map(|guess| Rc::new(guess) as _).collect()
}

/// A parameter in JSON: a whole number as an integer, and infinity as null.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 1e15 {
        (value as i64).into()
    } else {
        value.into()
    }
}

/// An option of the checkpoint as its config gave it, without the digits that widening adds.
fn as_written(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}

/// " in layers such as 5", where a model has several rotary tables.
fn of_table(table: usize, spec: &Spec) -> String {
    let mut users = spec
        .attentions()
        .filter(|(_, attention)| attention.rotary == Some(table));
    match users.next() {
        Some((layer, _)) if spec.rotaries.len() > 1 => format!(" in layers such as {layer}"),
        _ => String::new(),
    }
}
