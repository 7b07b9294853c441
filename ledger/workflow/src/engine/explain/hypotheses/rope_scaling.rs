//! The slowing of the rotary frequencies, for a longer context, was lost, added or changed.

use ledger_engine::spec::{Scaling, Yarn, yarn_gain};
use serde_json::{Value, json};

use super::{Clues, Dial, Guess, Guesses, Hypothesis, Seen, Setup, guesses, number, of_table};

/// Llama 3's original context, which its kind of scaling is given almost everywhere.
const LLAMA_3_CONTEXT: f64 = 8192.0;

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "rope-scaling",
    guesses: scalings,
    settings: &["rope", "yarn", "max_model_len", "max_position"],
    advice: "check `rope_scaling` in the engine and in any converted file, and flags such as `--rope-scale`",
    ..Hypothesis::USUAL
};

#[derive(Clone, Debug)]
struct Scaled {
    table: usize,
    place: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// The checkpoint's scaling is left out.
    Lost,
    /// Only its correction to the size of queries and keys is.
    GainLost,
    /// The checkpoint's kind, which has this factor there.
    Own(f64),
    /// Positions are divided by the factor.
    Linear,
    Yarn {
        context: f64,
        has_gain: bool,
    },
    Llama3 {
        context: f64,
    },
}

fn scalings(clues: &Clues<'_>) -> Guesses {
    let mut all = Vec::new();
    for (table, rotary) in clues.spec.rotaries.iter().enumerate() {
        let context = clues
            .spec
            .context
            .map_or(LLAMA_3_CONTEXT, |context| context as f64);
        let mut kinds = match &rotary.scaling {
            Scaling::None => vec![
                Kind::Linear,
                Kind::Yarn {
                    context,
                    has_gain: true,
                },
                Kind::Llama3 { context },
            ],
            Scaling::Divisors(_) => vec![Kind::Lost, Kind::Linear],
            Scaling::Llama3 { factor, .. } | Scaling::Yarn(Yarn { factor, .. }) => {
                vec![Kind::Lost, Kind::Own(*factor)]
            }
        };
        kinds.extend((rotary.gain != 1.0).then_some(Kind::GainLost));
        let place = of_table(table, clues.spec);
        all.extend(kinds.into_iter().map(|kind| Scaled {
            table,
            place: place.clone(),
            kind,
        }));
    }
    guesses(all)
}

impl Guess for Scaled {
    fn plant(&self, factor: f64, setup: &mut Setup) {
        let rotary = &mut setup.variant.spec.rotaries[self.table];
        match (self.kind, &mut rotary.scaling) {
            (Kind::Lost, _) => (rotary.scaling, rotary.gain) = (Scaling::None, 1.0),
            (Kind::GainLost, _) => rotary.gain = 1.0,
            (Kind::Own(own), Scaling::Yarn(yarn)) => {
                yarn.factor = factor;
                rotary.gain *= yarn_gain(factor, 1.0) / yarn_gain(own, 1.0);
            }
            (Kind::Own(_), Scaling::Llama3 { factor: own, .. }) => *own = factor,
            (Kind::Linear, Scaling::Divisors(divisors)) => {
                divisors.iter_mut().for_each(|divisor| *divisor *= factor)
            }
            (Kind::Linear | Kind::Own(_), _) => {
                rotary.scaling = Scaling::Divisors(vec![factor; rotary.dim / 2])
            }
            (Kind::Yarn { context, has_gain }, _) => {
                rotary.scaling = Scaling::Yarn(Yarn {
                    factor,
                    context,
                    beta_fast: 32.0,
                    beta_slow: 1.0,
                    truncate: true,
                });
                rotary.gain = yarn_gain(factor, f64::from(has_gain));
            }
            (Kind::Llama3 { context }, _) => {
                rotary.scaling = Scaling::Llama3 {
                    factor,
                    context,
                    low: 1.0,
                    high: 4.0,
                }
            }
        }
    }

    fn describe(&self, factor: f64) -> (String, Value) {
        let added = |name: &str, context: f64| {
            format!(
                "has the kind {name}, with a factor of {factor} from {context} positions; the checkpoint has none"
            )
        };
        let (kind, what) = match self.kind {
            Kind::Lost => ("lost", "is off, though the checkpoint has it".to_owned()),
            Kind::GainLost => ("mscale-lost", "lacks the checkpoint's `mscale`".to_owned()),
            Kind::Own(own) => (
                "own",
                format!("has a factor of {factor}, and in the checkpoint {own}"),
            ),
            Kind::Linear => (
                "linear",
                format!("divides the positions by {factor} times what the checkpoint does"),
            ),
            Kind::Yarn {
                context,
                has_gain: true,
            } => ("yarn", added("YaRN", context)),
            Kind::Yarn { context, .. } => ("yarn", added("YaRN, without `mscale`", context)),
            Kind::Llama3 { context } => ("llama3", added("llama3", context)),
        };
        (
            format!("RoPE scaling{} in this run {what}", self.place),
            json!({"kind": kind, "factor": self.dial().map(|_| number(factor))}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        Some(match self.kind {
            Kind::Lost | Kind::GainLost => return None,
            Kind::Own(own) => Dial::logarithmic(own, 1.5, &[], 1.0..=1e4),
            Kind::Linear => Dial::logarithmic(1.0, 1.05, &[0.5, 1.7, 3.0, 8.0], 0.01..=1e3),
            Kind::Yarn { .. } | Kind::Llama3 { .. } => Dial::logarithmic(1.0, 2.0, &[], 1.0..=1e4),
        })
    }

    /// The original context decides which frequencies are slowed.
    fn follow(&self, _: &Clues<'_>, seen: Seen) -> Guesses {
        let kinds = match self.kind {
            _ if !seen.is_promising() => Vec::new(),
            Kind::Yarn { context, has_gain } => vec![
                Kind::Yarn {
                    context: context / 2.0,
                    has_gain,
                },
                Kind::Yarn {
                    context: context / 4.0,
                    has_gain,
                },
                Kind::Yarn {
                    context,
                    has_gain: !has_gain,
                },
            ],
            Kind::Llama3 { context } => [2.0, 4.0]
                .map(|part| Kind::Llama3 {
                    context: context / part,
                })
                .to_vec(),
            _ => Vec::new(),
        };
        guesses(kinds.into_iter().map(|kind| Self {
            kind,
            ..self.clone()
        }))
    }
}
