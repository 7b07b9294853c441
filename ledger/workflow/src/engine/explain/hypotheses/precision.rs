//! The run was computed in a coarser precision than it says.

use ledger_engine::kernels::Dtype;
use ledger_schemas::Precision;
use serde_json::{Value, json};

use super::{Clues, Guess, Guesses, Hypothesis, Setup, guesses};
use ledger_engine::variant::{Grid, Grouping, QuantisedCache, QuantisedWeights, Quantiser};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "precision",
    is_inexact: true,
    guesses: coarser,
    settings: &["dtype", "precision", "tf32", "autocast", "cache_type"],
    advice: "check the engine's `dtype`, which `auto` takes from the checkpoint; or give `--dtype`, if that precision is meant",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Rounded {
    precision: Precision,
    dtype: Dtype,
    part: Part,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    All,
    Weights,
    Cache,
}

fn coarser(clues: &Clues<'_>) -> Guesses {
    let mut all = Vec::new();
    for (precision, dtype) in [
        (Precision::Bfloat16, Dtype::Bf16),
        (Precision::Float16, Dtype::F16),
    ] {
        if precision > clues.precision {
            all.extend([Part::Cache, Part::All, Part::Weights].map(|part| Rounded {
                precision,
                dtype,
                part,
            }));
        }
    }
    guesses(all)
}

impl Guess for Rounded {
    fn plant(&self, _: f64, setup: &mut Setup) {
        let quantiser = Quantiser {
            grid: Grid::Half(self.dtype),
            grouping: Grouping::Unscaled,
        };
        let faults = &mut setup.variant.faults;
        match self.part {
            Part::All => setup.rounding = Some(self.dtype),
            Part::Weights => {
                faults.weights = Some(QuantisedWeights {
                    quantiser,
                    head: true,
                    embedding: true,
                })
            }
            Part::Cache => {
                faults.cache = Some(QuantisedCache {
                    quantiser,
                    keys: true,
                    values: true,
                    before_rotation: false,
                })
            }
        }
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let (part, what) = match self.part {
            Part::All => ("all", "this run was computed in"),
            Part::Weights => ("weights", "this run's weights were rounded to"),
            Part::Cache => ("cache", "this run's cache was rounded to"),
        };
        (
            format!("{what} {}", self.precision),
            json!({"dtype": self.precision, "part": part}),
        )
    }
}
