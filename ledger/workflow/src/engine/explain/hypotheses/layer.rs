//! One layer was skipped, wholly or in part, or differs in whether it has rotary positions.

use serde_json::{Value, json};

use super::{Clues, Dial, Guess, Guesses, Hypothesis, Seen, Setup, Stage, guesses, number};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "layer",
    stage: |_| Stage::Scan,
    guesses: scan,
    // A fault in one branch of a layer resembles the loss of its neighbours too.
    followed: 3,
    settings: &["layer", "pipeline", "offload", "device_map"],
    advice: "check the engine's log for weights of that layer that were not loaded, and how layers are spread over devices",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Layer {
    index: usize,
    change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Skipped,
    /// The output of its attention is scaled.
    Attention,
    /// That of its MLP is.
    Mlp,
    /// It has this rotary table.
    Rotary(Option<usize>),
}

/// The last layers come first, since they share the most with the checkpoint's own pass.
fn scan(clues: &Clues<'_>) -> Guesses {
    // Such a fault is too large to hide in the noise.
    if !clues.is_past_noise {
        return Vec::new();
    }
    let indices = (0..clues.spec.layers.len()).rev();
    let mut all: Vec<_> = indices
        .map(|index| Layer {
            index,
            change: Change::Skipped,
        })
        .collect();
    if !clues.spec.rotaries.is_empty() {
        for (index, attention) in clues.spec.attentions() {
            all.push(Layer {
                index,
                change: Change::Rotary(attention.rotary.xor(Some(0))),
            });
        }
    }
    guesses(all)
}

impl Guess for Layer {
    fn plant(&self, gain: f64, setup: &mut Setup) {
        let gains = match self.change {
            Change::Skipped => [0.0, 0.0],
            Change::Attention => [gain as f32, 1.0],
            Change::Mlp => [1.0, gain as f32],
            Change::Rotary(table) => {
                let own = setup
                    .variant
                    .spec
                    .attentions_mut()
                    .filter(|(index, _)| *index == self.index);
                return own.for_each(|(_, attention)| attention.rotary = table);
            }
        };
        setup.variant.faults.gains.insert(self.index, gains);
    }

    fn describe(&self, gain: f64) -> (String, Value) {
        let scaled = |branch: &str| match gain {
            0.0 => format!("has no {branch}"),
            _ => format!("has the output of its {branch} multiplied by {gain}"),
        };
        let (change, what) = match self.change {
            Change::Skipped => ("skipped", "is skipped".to_owned()),
            Change::Attention => ("attention", scaled("attention")),
            Change::Mlp => ("mlp", scaled("MLP")),
            Change::Rotary(None) => ("rope-lost", "has no RoPE".to_owned()),
            Change::Rotary(Some(_)) => (
                "rope-added",
                "has RoPE, which the checkpoint does not give it,".to_owned(),
            ),
        };
        (
            format!("layer {}, counted from 0, {what} in this run", self.index),
            json!({"layer": self.index, "change": change, "gain": self.dial().map(|_| number(gain))}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        matches!(self.change, Change::Attention | Change::Mlp).then(|| Dial::gain(100.0))
    }

    fn follow(&self, _: &Clues<'_>, _: Seen) -> Guesses {
        let changes = [Change::Mlp, Change::Attention]
            .into_iter()
            .filter(|_| self.change == Change::Skipped);
        guesses(changes.map(|change| Self {
            index: self.index,
            change,
        }))
    }
}
