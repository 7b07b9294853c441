//! A sliding window was added, lost, of another length or on other layers.

use serde_json::{Value, json};

use super::{Clues, Guess, Guesses, Hypothesis, Seen, Setup, Stage, guesses};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "window",
    stage: |clues| {
        if clues.onset.is_some() {
            Stage::Suspected
        } else {
            Stage::Quick
        }
    },
    guesses: first,
    settings: &[
        "window",
        "swa",
        "layer_types",
        "attn_implementation",
        "attention_backend",
    ],
    advice: "check `sliding_window` and `layer_types` in the engine, and whether its attention kernel honours them",
    ..Hypothesis::USUAL
};

#[derive(Clone, Copy, Debug)]
struct Window {
    /// How many keys a query sees, its own included.
    length: Option<usize>,
    layers: Layers,
}

/// Which layers have it. The others keep what the checkpoint gives them, except under `Swapped`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Layers {
    All,
    /// Those that have a window in the checkpoint.
    Windowed,
    /// Those that have none there, and no others.
    Swapped,
    Even,
    Odd,
    From(usize),
    Only(usize),
}

/// The checkpoint's window.
fn own_length(clues: &Clues<'_>) -> Option<usize> {
    clues
        .spec
        .attentions()
        .find_map(|(_, attention)| attention.shape.window)
}

fn first(clues: &Clues<'_>) -> Guesses {
    let window = |length, layers| Window { length, layers };
    let mut all = Vec::new();
    if let Some(own) = own_length(clues) {
        all.extend(
            [None, Some(own + 1), Some(own.max(2) - 1)]
                .map(|length| window(length, Layers::Windowed)),
        );
        all.extend([Layers::All, Layers::Swapped].map(|layers| window(Some(own), layers)));
        all.extend(
            clues
                .onset
                .map(|onset| window(Some(onset), Layers::Windowed)),
        );
    }
    // A window is not smooth, so it starts at the first position that moved. If all moved, it is shorter than any.
    if clues.onset.is_some() {
        all.extend(
            [Layers::All, Layers::Even, Layers::Odd].map(|layers| window(clues.onset, layers)),
        );
    } else {
        let lengths = [1, 2, 4].map(|part| Some((clues.contexts[0] / part).max(1)));
        all.extend(lengths.map(|length| window(length, Layers::All)));
    }
    guesses(all)
}

impl Guess for Window {
    fn plant(&self, _: f64, setup: &mut Setup) {
        for (index, attention) in setup.variant.spec.attentions_mut() {
            let own = &mut attention.shape.window;
            let has_it = match self.layers {
                Layers::All => true,
                Layers::Windowed => own.is_some(),
                Layers::Swapped => own.take().is_none(),
                Layers::Even => index % 2 == 0,
                Layers::Odd => index % 2 == 1,
                Layers::From(first) => index >= first,
                Layers::Only(only) => index == only,
            };
            if has_it {
                *own = self.length;
            }
        }
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let layers = match self.layers {
            Layers::All => "every layer".to_owned(),
            Layers::Windowed => "the layers that have one in the checkpoint".to_owned(),
            Layers::Swapped => "just the layers that have none in the checkpoint".to_owned(),
            Layers::Even => "the even layers".to_owned(),
            Layers::Odd => "the odd layers".to_owned(),
            Layers::From(first) => format!("the layers from {first}"),
            Layers::Only(only) => format!("layer {only}"),
        };
        let window = self.length.map_or("no window".to_owned(), |length| {
            format!("a window of {length} tokens")
        });
        (
            format!("this run has {window} on {layers}"),
            json!({"window": self.length, "layers": layers}),
        )
    }

    fn follow(&self, clues: &Clues<'_>, seen: Seen) -> Guesses {
        let mut next = Vec::new();
        if let Some(length) = self.length.filter(|_| seen.is_promising()) {
            // An onset is near the window. Without one, the steps must be able to go far.
            let steps = if clues.onset.is_some() {
                [1, 2, 4]
            } else {
                [1, length / 16, length / 4]
            };
            let lengths = steps
                .into_iter()
                .flat_map(|step| [length.saturating_sub(step).max(1), length + step]);
            next.extend(lengths.map(|length| Self {
                length: Some(length),
                ..*self
            }));
        }
        let is_broad = !matches!(self.layers, Layers::From(_) | Layers::Only(_));
        if is_broad && clues.onset.is_some() && clues.is_past_noise {
            let length = clues.onset;
            let indices = || clues.spec.attentions().map(|(index, _)| index);
            next.extend(indices().map(|index| Self {
                length,
                layers: Layers::Only(index),
            }));
            next.extend(indices().skip(1).map(|index| Self {
                length,
                layers: Layers::From(index),
            }));
        }
        guesses(next)
    }
}
