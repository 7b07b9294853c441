//! The products of queries and keys were scaled wrongly.

use ledger_verify::render::figure;
use serde_json::{Value, json};

use super::{Clues, Dial, Guess, Guesses, Hypothesis, Setup, guesses, number};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "attention-scale",
    guesses: scale,
    settings: &["attn", "attention", "head_dim", "mscale"],
    advice: "check the engine's `head_dim`, `query_pre_attn_scalar` and YaRN `mscale` for this model",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Scale {
    in_checkpoint: f64,
}

fn scale(clues: &Clues<'_>) -> Guesses {
    let first = clues.spec.attentions().next();
    guesses(first.map(|(_, attention)| Scale {
        in_checkpoint: attention.shape.scale.into(),
    }))
}

impl Guess for Scale {
    fn plant(&self, factor: f64, setup: &mut Setup) {
        for (_, attention) in setup.variant.spec.attentions_mut() {
            attention.shape.scale *= factor as f32;
        }
    }

    fn describe(&self, factor: f64) -> (String, Value) {
        let scale = self.in_checkpoint * factor;
        let [own, theirs] = [scale, self.in_checkpoint].map(figure);
        (
            format!(
                "the attention scale is {own} in this run, {factor} times the checkpoint's {theirs}"
            ),
            json!({"factor": number(factor), "scale": scale}),
        )
    }

    /// The farthest values are a scale that was applied twice, and one that was left out.
    fn dial(&self) -> Option<Dial> {
        let far = [self.in_checkpoint, 0.5, 2.0, self.in_checkpoint.recip()];
        Some(Dial::logarithmic(1.0, 1.05, &far, 1e-3..=1e3))
    }
}
