//! The MLPs use another activation function.

use ledger_engine::kernels::Activation;
use serde_json::{Value, json};

use super::{Clues, Guess, Guesses, Hypothesis, Setup, guesses};

/// Each function by its name in configs, as one of the engine's and its sharpness.
const FUNCTIONS: [(&str, Activation, Option<f32>); 5] = [
    ("silu", Activation::Silu, None),
    ("gelu", Activation::Gelu, None),
    ("gelu_pytorch_tanh", Activation::GeluTanh, None),
    ("quick_gelu", Activation::Silu, Some(1.702)),
    ("relu", Activation::Silu, Some((1u64 << 30) as f32)),
];

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "activation",
    guesses: others,
    settings: &["hidden_act", "activation"],
    advice: "check which of `hidden_act` and `hidden_activation` the engine reads, and which form of GELU it means by it",
    ..Hypothesis::USUAL
};

/// Indices into [`FUNCTIONS`].
#[derive(Debug)]
struct Function {
    in_run: usize,
    in_checkpoint: usize,
}

fn others(clues: &Clues<'_>) -> Guesses {
    let own = clues
        .spec
        .clone()
        .activations_mut()
        .first()
        .map(|own| **own);
    let Some(in_checkpoint) = FUNCTIONS
        .iter()
        .position(|(_, function, _)| Some(*function) == own)
    else {
        return Vec::new();
    };
    let others = (0..FUNCTIONS.len()).filter(|&index| index != in_checkpoint);
    guesses(others.map(|in_run| Function {
        in_run,
        in_checkpoint,
    }))
}

impl Guess for Function {
    fn plant(&self, _: f64, setup: &mut Setup) {
        let (_, function, sharpness) = FUNCTIONS[self.in_run];
        for own in setup.variant.spec.activations_mut() {
            *own = function;
        }
        setup.variant.faults.sharpness = sharpness;
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let [own, theirs] = [self.in_run, self.in_checkpoint].map(|index| FUNCTIONS[index].0);
        (
            format!("the activation is {own} in this run and {theirs} in the checkpoint"),
            json!({"activation": own}),
        )
    }
}
