//! The logprobs were taken after a temperature.

use serde_json::{Value, json};

use super::{Dial, Guess, Hypothesis, Setup, guesses, number};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "temperature",
    guesses: |_| guesses([Temperature]),
    settings: &["temperature", "logprobs_mode"],
    advice: "ask the engine for raw logprobs, as vLLM's `logprobs_mode` does, or check the scale of its logits",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Temperature;

impl Guess for Temperature {
    fn plant(&self, temperature: f64, setup: &mut Setup) {
        setup.variant.faults.logit_gain = Some(temperature.recip() as f32);
    }

    fn describe(&self, temperature: f64) -> (String, Value) {
        (
            format!("the logits of this run were divided by {temperature}, as by a temperature"),
            json!({"temperature": number(temperature)}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        Some(Dial {
            power: -1,
            ..Dial::logarithmic(1.0, 1.1, &[], 0.01..=100.0)
        })
    }
}
