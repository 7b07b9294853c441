//! The rotation pairs neighbouring values where it should pair halves, or the other way round.

use serde_json::{Value, json};

use super::{Guess, Hypothesis, Setup, guesses};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "rope-pairing",
    guesses: |clues| {
        guesses(clues.spec.rotaries.first().map(|rotary| Pairing {
            interleaved: !rotary.interleaved,
        }))
    },
    settings: &["rope", "neox", "interleave"],
    advice: "check the engine's kind of RoPE (`is_neox_style`), and whether a converter permuted the queries and keys",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Pairing {
    interleaved: bool,
}

impl Guess for Pairing {
    fn plant(&self, _: f64, setup: &mut Setup) {
        for rotary in &mut setup.variant.spec.rotaries {
            rotary.interleaved = self.interleaved;
        }
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let [own, theirs] = if self.interleaved {
            ["neighbours", "halves"]
        } else {
            ["halves", "neighbours"]
        };
        (
            format!("RoPE pairs {own} in this run and {theirs} in the checkpoint"),
            json!({"pairs": own}),
        )
    }
}
