//! The weights were quantised on loading.

use ledger_engine::variant::{Grid, Grouping, QuantisedWeights, Quantiser};
use serde_json::Value;

use super::{Clues, Guess, Guesses, Hypothesis, Seen, Setup, Stage, guesses, schemes};

/// This is tried first. The size of its effect tells how many bits to try next.
const YARDSTICK: QuantisedWeights = QuantisedWeights {
    quantiser: Quantiser {
        grid: Grid::Symmetric(8),
        grouping: Grouping::Row,
    },
    head: false,
    embedding: false,
};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "weights-quantised",
    stage: |_| Stage::Schemes,
    is_inexact: true,
    guesses: |_| guesses([Weights(YARDSTICK)]),
    settings: &["quant", "load_in", "bitsandbytes", "torchao", "ftype"],
    advice: "check the engine's `quantization`, and which file it loaded; `ledger explain --model` takes a quantised one",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Weights(QuantisedWeights);

fn usual_schemes() -> Vec<Quantiser> {
    use Grouping::{Of, Row, Tensor, Unscaled};
    let mut all = schemes::integers(&[Row, Of(32), Of(64), Of(128), Tensor], &[Grid::Symmetric]);
    all.extend(schemes::integers(
        &[Row, Of(32), Of(64), Of(128)],
        &[Grid::ZeroPoint],
    ));
    all.extend(schemes::of_ggml());
    let floats = [
        (Grid::E4m3, Tensor),
        (Grid::E4m3, Row),
        (Grid::E4m3, Unscaled),
        (Grid::E5m2, Unscaled),
        (Grid::Mxfp4, Of(32)),
        (Grid::NormalFloat, Of(64)),
    ];
    all.extend(floats.map(|(grid, grouping)| Quantiser { grid, grouping }));
    all
}

impl Guess for Weights {
    fn plant(&self, _: f64, setup: &mut Setup) {
        setup.variant.faults.weights = Some(self.0);
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let (scheme, mut parameters) = schemes::describe(self.0.quantiser);
        parameters["head"] = self.0.head.into();
        let which = if self.0.head {
            "weights, the head's too,"
        } else {
            "layers' weights"
        };
        (
            format!("this run's {which} were quantised to {scheme}"),
            parameters,
        )
    }

    fn is_yardstick(&self, _: &Clues<'_>) -> bool {
        self.0 == YARDSTICK
    }

    fn follow(&self, clues: &Clues<'_>, seen: Seen) -> Guesses {
        let with = |quantiser| QuantisedWeights {
            quantiser,
            ..self.0
        };
        let mut next = Vec::new();
        if seen.is_promising() {
            next.push(QuantisedWeights {
                head: true,
                ..self.0
            });
            next.extend((!clues.spec.tied).then_some(QuantisedWeights {
                head: true,
                embedding: true,
                ..self.0
            }));
            next.extend(schemes::relatives(self.0.quantiser).into_iter().map(with));
        }
        if self.is_yardstick(clues) {
            let like = schemes::of_like_size(usual_schemes(), YARDSTICK.quantiser, seen.size_ratio);
            next.extend(like.into_iter().map(with));
        }
        guesses(next.into_iter().map(Self))
    }
}
