//! Which sampler chose a run's tokens, so that the engine can check each against it.

use ledger_engine::Sampler;
use ledger_schemas::{
    Choice, Group, Origin, PRODUCER_READOUTS, PRODUCER_RECORD, PRODUCER_REPLY, Run, Sampling,
    Sequence,
};
use serde_json::{Map, Value};

use super::limits::is_unused;

/// Settings that end a sequence or hold back its end, and change no other choice.
const ONLY_ABOUT_LENGTH: [&str; 9] = [
    "ignore_eos",
    "max_new_tokens",
    "max_tokens",
    "min_new_tokens",
    "min_tokens",
    "n",
    "stop",
    "stop_token_ids",
    "eos_token_id",
];

/// Settings that shape the choice and that the engine lacks, with the number at which each does nothing. A reader keeps
/// them as facts, and not in a row's sampling.
const OTHER_SHAPING: [(&str, f64); 20] = [
    ("allowed_token_ids", 0.0),
    ("bad_words", 0.0),
    ("best_of", 1.0),
    ("dry_multiplier", 0.0),
    ("dynatemp_range", 0.0),
    ("frequency_penalty", 0.0),
    ("grammar", 0.0),
    ("guided_choice", 0.0),
    ("guided_json", 0.0),
    ("guided_regex", 0.0),
    ("json_schema", 0.0),
    ("logit_bias", 0.0),
    ("logits_processors", 0.0),
    ("mirostat", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("num_beams", 1.0),
    ("response_format", 0.0),
    ("structured_outputs", 0.0),
    ("typical_p", 1.0),
    ("xtc_probability", 0.0),
];

pub struct Choices {
    /// The run's own settings, for a run none of whose rows has any.
    shared: Option<Sampling>,
    /// A server applies defaults that no request shows, so what is known of its sampling may be only a part.
    pub may_be_partial: bool,
    /// The same, or the settings come from another program's manifest, which lists only those that its user gave.
    pub may_omit_defaults: bool,
    /// The path of a fact that shows a setting which the engine's sampler lacks.
    pub other_shaping: Option<String>,
}

impl Choices {
    pub fn new(run: &Run, is_own: bool) -> Self {
        let facts = &run.manifest.facts;
        let settings: Map<_, _> = facts
            .under(Group::Sampling)
            .map(|(name, value)| (name.to_owned(), value.clone()))
            .collect();
        let rows_have_none = run.sequences().iter().all(|row| row.sampling.is_none());
        let shared = serde_json::from_value(Value::Object(settings))
            .ok()
            .filter(|_| rows_have_none);
        let mut paths = facts
            .seen()
            .map(|(path, _)| path)
            .chain(facts.unknown().map(|(path, _)| path));
        let is_remote =
            run.manifest.producer == PRODUCER_REPLY || paths.any(|path| path.starts_with("server"));
        let may_be_partial = is_remote || (shared.is_some() && !is_own);
        let states_all =
            [PRODUCER_RECORD, PRODUCER_READOUTS].contains(&run.manifest.producer.as_str());
        Self {
            may_be_partial,
            may_omit_defaults: may_be_partial || !states_all,
            other_shaping: other_shaping(run),
            shared,
        }
    }

    /// The sampler that chose the row's tokens, if it is known, is one that the engine has, and rules any token out.
    pub fn sampler(&self, row: &Sequence) -> Option<Sampler> {
        self.known_sampler(row)
            .filter(|sampler| !sampler.allows_all())
    }

    /// The sampler that drew the row's tokens at random, if it is known and the engine has it, and its record.
    pub fn random_sampler<'a>(&'a self, row: &'a Sequence) -> Option<(Sampler, &'a Sampling)> {
        let sampler = self
            .known_sampler(row)
            .filter(|sampler| !is_greedy(sampler))?;
        Some((sampler, self.sampling(row)?))
    }

    fn sampling<'a>(&'a self, row: &'a Sequence) -> Option<&'a Sampling> {
        // Nobody would give tokens to be scored, and keep no score.
        let is_generated = match row.origin {
            Some(origin) => origin == Origin::Generated,
            None => row.scores().next().is_none(),
        };
        let shared = self.shared.as_ref().filter(|_| is_generated);
        row.sampling
            .as_deref()
            .or(shared)
            .filter(|_| row.origin != Some(Origin::Forced))
    }

    fn known_sampler(&self, row: &Sequence) -> Option<Sampler> {
        let sampling = self.sampling(row)?;
        let is_off =
            |value: &Value| value.is_null() || value.as_f64() == Some(0.0) || *value == false;
        // llama.cpp truncates before it applies the temperature, which changes nothing at 0 or 1.
        let order_is_moot = matches!(sampling.temperature, Some(0.0 | 1.0));
        let understood = sampling.extra.iter().all(|(name, value)| {
            is_off(value)
                || ONLY_ABOUT_LENGTH.contains(&name.as_str())
                || (name == "temperature_last" && order_is_moot)
        });
        let sampler = Sampler {
            temperature: sampling.temperature?,
            top_k: sampling.top_k.unwrap_or(0) as usize,
            top_p: sampling.top_p.unwrap_or(1.0),
            min_p: sampling.min_p.unwrap_or(0.0),
            presence_penalty: sampling.presence_penalty.unwrap_or(0.0),
            repetition_penalty: sampling.repetition_penalty.unwrap_or(1.0),
        };
        (understood
            && sampler.temperature >= 0.0
            && sampler.top_p > 0.0
            && sampler.repetition_penalty > 0.0)
            .then_some(sampler)
    }

    /// How the row's tokens were chosen; `None` if the caller gave them.
    pub fn choice(&self, row: &Sequence) -> Option<Choice> {
        if row.origin != Some(Origin::Generated)
            && row.sampling.is_none()
            && self.known_sampler(row).is_none()
        {
            return None;
        }
        Some(match self.known_sampler(row) {
            Some(sampler) if is_greedy(&sampler) => Choice::Greedy,
            Some(_) => Choice::Random,
            None => Choice::Unknown,
        })
    }
}

fn is_greedy(sampler: &Sampler) -> bool {
    sampler.temperature == 0.0 || sampler.top_k == 1
}

fn other_shaping(run: &Run) -> Option<String> {
    for (path, value) in run.manifest.facts.seen() {
        for (name, idle) in OTHER_SHAPING {
            let is_on = !is_unused(value) && value.as_f64() != Some(idle);
            if is_on && path.split('.').any(|part| part == name) {
                return Some(path.to_owned());
            }
        }
    }
    None
}
