//! The adapter was ignored, or wrongly scaled.

use serde_json::{Value, json};

use super::{Dial, Guess, Hypothesis, Setup, guesses, number};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "adapter",
    guesses: |clues| guesses(clues.has_adapter.then_some(Scale)),
    settings: &["lora", "adapter", "peft"],
    advice: "check that the request names the adapter, that its modules' names match, and `lora_alpha` and `use_rslora`",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Scale;

impl Guess for Scale {
    fn plant(&self, scale: f64, setup: &mut Setup) {
        setup.variant.faults.adapter_gain = Some(scale as f32);
    }

    fn describe(&self, scale: f64) -> (String, Value) {
        let sentence = match scale {
            0.0 => "the adapter was ignored in this run".to_owned(),
            _ => format!("the adapter was applied at {scale} times the scale in its config"),
        };
        (sentence, json!({"scale": number(scale)}))
    }

    fn dial(&self) -> Option<Dial> {
        Some(Dial {
            far: vec![3.0],
            ..Dial::gain(1000.0)
        })
    }
}
