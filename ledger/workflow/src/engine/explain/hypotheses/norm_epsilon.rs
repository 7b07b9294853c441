//! The norms use another epsilon.

use serde_json::{Value, json};

use super::{Dial, Guess, Hypothesis, Setup, as_written, guesses};

/// The least change that is tried first. A checkpoint's own epsilon may be far too small to matter.
const VISIBLE: f64 = 1e-5;

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "norm-epsilon",
    guesses: |clues| {
        guesses([Epsilon {
            in_checkpoint: as_written(clues.spec.norm.epsilon),
        }])
    },
    settings: &["eps"],
    advice: "check that the engine, and any converter, reads `rms_norm_eps` or `layer_norm_eps` from the config",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Epsilon {
    in_checkpoint: f64,
}

impl Guess for Epsilon {
    fn plant(&self, epsilon: f64, setup: &mut Setup) {
        for norm in setup.variant.spec.norms_mut() {
            norm.epsilon = epsilon as f32;
        }
    }

    fn describe(&self, epsilon: f64) -> (String, Value) {
        (
            format!(
                "the norms' epsilon is {epsilon:e} in this run and {:e} in the checkpoint",
                self.in_checkpoint
            ),
            json!({"epsilon": epsilon}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        Some(Dial {
            neutral: self.in_checkpoint,
            start: VISIBLE.max(10.0 * self.in_checkpoint),
            far: vec![1e-2],
            usual: vec![1e-5, 1e-6, 1e-8, 1e-12],
            range: 1e-12..=10.0,
            power: 1,
        })
    }
}
