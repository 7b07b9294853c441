//! Finds the sampling settings under which a run's tokens are likeliest, changing as few as it can.

use std::collections::HashMap;

use ledger_engine::Draw;
use ledger_schemas::{Fit, Sampling};

use super::distribution::Settings;
use super::{Claim, may_end};

/// The most tokens that settings are fitted to. They tell neighbouring values below apart, and bound the time.
const MOST_TOKENS: usize = 2000;
/// A setting is changed only if that makes the tokens likelier by this many nats: about 400 times.
const NATS_PER_SETTING: f64 = 6.0;
/// The fraction of its probability that a token keeps when it is cut off, so that no single token decides the fit.
const LEAK: f64 = 1e-4;

/// One setting, and the values that are tried for it, in order.
struct Knob {
    name: &'static str,
    values: &'static [f64],
    /// The value at which it does nothing.
    off: f64,
    get: fn(&Settings) -> f64,
    set: fn(&mut Settings, f64),
    /// Whether a producer may have a default for it that this record does not show.
    may_be_default: fn(&Sampling) -> bool,
}

const LLAMA_CPP: &str = "the order and penalty window of llama.cpp";

const KNOBS: [Knob; 7] = [
    Knob {
        name: "temperature",
        values: &[
            0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.5, 1.75,
            2.0, 3.0,
        ],
        off: f64::NAN,
        get: |settings| settings.sampler.temperature,
        set: |settings, value| settings.sampler.temperature = value,
        may_be_default: |_| false,
    },
    Knob {
        name: "top-k",
        values: &[
            1.0,
            2.0,
            3.0,
            5.0,
            10.0,
            15.0,
            20.0,
            30.0,
            40.0,
            50.0,
            64.0,
            100.0,
            200.0,
            1000.0,
            f64::INFINITY,
        ],
        off: f64::INFINITY,
        get: |settings| match settings.sampler.top_k {
            0 => f64::INFINITY,
            count => count as f64,
        },
        set: |settings, value| {
            settings.sampler.top_k = if value.is_finite() { value as usize } else { 0 };
        },
        may_be_default: |sampling| sampling.top_k.is_none(),
    },
    Knob {
        name: "top-p",
        values: &[
            0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.92, 0.95, 0.98, 0.99, 1.0,
        ],
        off: 1.0,
        get: |settings| settings.sampler.top_p,
        set: |settings, value| settings.sampler.top_p = value,
        may_be_default: |sampling| sampling.top_p.is_none(),
    },
    Knob {
        name: "min-p",
        values: &[0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5],
        off: 0.0,
        get: |settings| settings.sampler.min_p,
        set: |settings, value| settings.sampler.min_p = value,
        may_be_default: |sampling| sampling.min_p.is_none(),
    },
    Knob {
        name: "presence penalty",
        values: &[
            -2.0, -1.0, -0.5, 0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0,
        ],
        off: 0.0,
        get: |settings| settings.sampler.presence_penalty,
        set: |settings, value| settings.sampler.presence_penalty = value,
        // A model's `generation_config.json` cannot set it.
        may_be_default: |_| false,
    },
    Knob {
        name: "repetition penalty",
        values: &[1.0, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2.0],
        off: 1.0,
        get: |settings| settings.sampler.repetition_penalty,
        set: |settings, value| settings.sampler.repetition_penalty = value,
        may_be_default: |sampling| sampling.repetition_penalty.is_none(),
    },
    Knob {
        name: LLAMA_CPP,
        values: &[0.0, 1.0],
        off: 0.0,
        get: |settings| f64::from(settings.as_llama_cpp),
        set: |settings, value| settings.as_llama_cpp = value != 0.0,
        may_be_default: |_| true,
    },
];

impl Knob {
    fn with(&self, mut settings: Settings, value: f64) -> Settings {
        (self.set)(&mut settings, value);
        settings
    }

    /// `settings` with the next lower value, and with the next higher.
    fn neighbours(&self, settings: Settings) -> Vec<Settings> {
        let now = (self.get)(&settings);
        let lower = self.values.iter().rfind(|&&value| value < now);
        let higher = self.values.iter().find(|&&value| value > now);
        let values = lower.into_iter().chain(higher);
        values.map(|&value| self.with(settings, value)).collect()
    }

    fn describe(&self, settings: &Settings) -> String {
        match (self.get)(settings) {
            _ if self.name == LLAMA_CPP => self.name.to_owned(),
            value if value == self.off => format!("no {}", self.name),
            value => format!("{} {value}", self.name),
        }
    }
}

/// The settings that fit `draws` better than the recorded ones; `None` if none does by much.
pub(super) fn fit(
    claim: &Claim,
    may_omit_defaults: bool,
    draws: &[Draw],
    noise: f64,
) -> Option<Fit> {
    let recorded = Settings::from(claim.sampler);
    let spread = draws
        .iter()
        .step_by(draws.len().div_ceil(MOST_TOKENS).max(1));
    let mut search = Search {
        recorded,
        draws: spread.filter(|draw| !may_end(draw, &recorded)).collect(),
        noise,
        known: HashMap::new(),
    };
    let (mut all, mut defaults) = (Vec::new(), Vec::new());
    for knob in &KNOBS {
        all.push(knob);
        if knob.name == LLAMA_CPP || (may_omit_defaults && (knob.may_be_default)(&claim.sampling)) {
            defaults.push(knob);
        }
    }
    let (free, by_defaults) = (search.best(&all), search.best(&defaults));

    // The record is not accused while what it leaves out explains the tokens about as well.
    let unrecorded = by_defaults != recorded
        && search.merit(by_defaults) + NATS_PER_SETTING >= search.merit(free);
    let best = if unrecorded { by_defaults } else { free };
    let settings: Vec<_> = search
        .changed(best)
        .map(|knob| knob.describe(&best))
        .collect();
    (!settings.is_empty()).then(|| Fit {
        settings,
        nats: search.likelihood(best) - search.likelihood(recorded),
        unrecorded,
    })
}

struct Search<'a> {
    recorded: Settings,
    draws: Vec<&'a Draw>,
    noise: f64,
    /// The likelihoods worked out so far, by the bits of each knob's value.
    known: HashMap<Vec<u64>, f64>,
}

impl Search<'_> {
    /// One cut can stand in for another and so hide it. Each knob that is chosen is therefore also done without.
    fn best(&mut self, knobs: &[&'static Knob]) -> Settings {
        let mut best = self.select(knobs);
        for chosen in self.changed(best) {
            let mut others = knobs.to_vec();
            others.retain(|knob| knob.name != chosen.name);
            let without = self.select(&others);
            best = self.better(best, without);
        }
        best
    }

    /// Frees one knob after another, the most useful first, for as long as that pays.
    fn select(&mut self, knobs: &[&'static Knob]) -> Settings {
        let mut best = self.recorded;
        loop {
            let mut next = best;
            for &knob in knobs {
                let mut free = vec![knob];
                free.extend(self.changed(best).filter(|other| other.name != knob.name));
                let start = self.best_value(knob, best);
                if start != best {
                    let reached = self.climb(&free, start);
                    next = self.better(next, reached);
                }
            }
            // A knob that was freed early may no longer be needed.
            for knob in self.changed(next).collect::<Vec<_>>() {
                let without = knob.with(next, (knob.get)(&self.recorded));
                let others: Vec<_> = self.changed(without).collect();
                let reached = self.climb(&others, without);
                next = self.better(next, reached);
            }
            if next == best {
                return best;
            }
            best = next;
        }
    }

    fn better(&mut self, so_far: Settings, other: Settings) -> Settings {
        if self.merit(other) > self.merit(so_far) {
            other
        } else {
            so_far
        }
    }

    fn likeliest(&mut self, mut best: Settings, others: Vec<Settings>) -> Settings {
        for other in others {
            if self.likelihood(other) > self.likelihood(best) {
                best = other;
            }
        }
        best
    }

    /// Tries every value of one knob, since a cut that another cut hides has no slope to follow.
    fn best_value(&mut self, knob: &Knob, settings: Settings) -> Settings {
        let tried = knob.values.iter().map(|&value| knob.with(settings, value));
        self.likeliest(settings, tried.collect())
    }

    /// Steps to neighbouring values of the `free` knobs until none is likelier.
    fn climb(&mut self, free: &[&Knob], mut settings: Settings) -> Settings {
        loop {
            let steps = free.iter().flat_map(|knob| knob.neighbours(settings));
            let next = self.likeliest(settings, steps.collect());
            if next == settings {
                return settings;
            }
            settings = next;
        }
    }

    fn changed(&self, settings: Settings) -> impl Iterator<Item = &'static Knob> + use<> {
        let (knobs, recorded): (&'static [Knob], _) = (&KNOBS, self.recorded);
        knobs
            .iter()
            .filter(move |knob| (knob.get)(&settings) != (knob.get)(&recorded))
    }

    fn merit(&mut self, settings: Settings) -> f64 {
        self.likelihood(settings) - NATS_PER_SETTING * self.changed(settings).count() as f64
    }

    /// The log-likelihood of the chosen tokens. Each cut is as soft as rounding makes it.
    fn likelihood(&mut self, settings: Settings) -> f64 {
        let key = KNOBS.map(|knob| (knob.get)(&settings).to_bits()).to_vec();
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        // The logistic curve nearest to normal noise of that deviation, for an error in one logit.
        let softness = self.noise / 2.4;
        let mut sum = 0.0;
        for draw in &self.draws {
            let (mut chosen, mut whole) = (0.0, 0.0);
            for entry in settings.distribution(draw) {
                let kept = 1.0 / (1.0 + (-entry.margin / softness).exp());
                let weight = entry.weight() * (kept + LEAK);
                whole += weight;
                if entry.pool == draw.chosen {
                    chosen = weight;
                }
            }
            sum += (chosen / whole).max(f64::MIN_POSITIVE).ln();
        }
        self.known.insert(key, sum);
        sum
    }
}
