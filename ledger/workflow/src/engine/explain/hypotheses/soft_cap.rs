//! A soft cap, of the logits or of the attention scores, was lost, added or changed.

use serde_json::{Value, json};

use super::{Clues, Dial, Guess, Guesses, Hypothesis, Setup, as_written, guesses, number};

/// Gemma 2's caps, which are the ones that engines know.
const OF_LOGITS: f64 = 30.0;
const OF_SCORES: f64 = 50.0;
const NO_CAP: f64 = f64::INFINITY;

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "soft-cap",
    guesses: caps,
    settings: &[
        "softcap",
        "soft_cap",
        "attn_implementation",
        "attention_backend",
        "flash",
    ],
    advice: "check `final_logit_softcapping` and `attn_logit_softcapping`; some attention kernels ignore the latter",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Cap {
    of_logits: bool,
    in_checkpoint: f64,
}

fn caps(clues: &Clues<'_>) -> Guesses {
    let cap = |of_logits, own: Option<f32>| Cap {
        of_logits,
        in_checkpoint: own.map_or(NO_CAP, as_written),
    };
    let of_scores = clues
        .spec
        .attentions()
        .find_map(|(_, attention)| attention.shape.cap);
    guesses([cap(true, clues.spec.logit_cap), cap(false, of_scores)])
}

impl Guess for Cap {
    fn plant(&self, cap: f64, setup: &mut Setup) {
        let (spec, cap) = (
            &mut setup.variant.spec,
            Some(cap as f32).filter(|cap| cap.is_finite()),
        );
        if self.of_logits {
            spec.logit_cap = cap;
        } else {
            spec.attentions_mut()
                .for_each(|(_, attention)| attention.shape.cap = cap);
        }
    }

    fn describe(&self, cap: f64) -> (String, Value) {
        let what = if self.of_logits {
            "logits"
        } else {
            "attention scores"
        };
        let [own, theirs] = [cap, self.in_checkpoint].map(|cap| match cap {
            NO_CAP => "absent".to_owned(),
            cap => cap.to_string(),
        });
        (
            format!(
                "the soft cap of the {what} is {own} in this run and {theirs} in the checkpoint"
            ),
            json!({"cap": number(cap), "of": what}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        let known = if self.of_logits { OF_LOGITS } else { OF_SCORES };
        Some(Dial {
            neutral: self.in_checkpoint,
            start: if self.in_checkpoint == NO_CAP {
                known
            } else {
                NO_CAP
            },
            far: vec![known / 4.0],
            usual: vec![NO_CAP, known],
            range: 1.0..=NO_CAP,
            // cap tanh(x / cap) is about x − x³ / (3 cap²).
            power: -2,
        })
    }
}
