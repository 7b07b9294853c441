//! The model saw another start than the recorded tokens have: a BOS token was added, doubled or lost.

use serde_json::{Value, json};

use super::{Clues, Guess, Guesses, Hypothesis, Setup, guesses};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "first-token",
    guesses: starts,
    settings: &["bos", "special_tokens", "chat_template", "tokenizer"],
    advice: "check `add_special_tokens` and `add_bos_token`, and whether the chat template adds the token too",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Start {
    is_lost: bool,
    added: Option<u32>,
}

fn starts(clues: &Clues<'_>) -> Guesses {
    let mut starts = vec![Start {
        is_lost: true,
        added: None,
    }];
    for &token in &clues.special_tokens {
        starts.extend([false, true].map(|is_lost| Start {
            is_lost,
            added: Some(token),
        }));
    }
    guesses(starts)
}

impl Guess for Start {
    fn plant(&self, _: f64, setup: &mut Setup) {
        (setup.lost_start, setup.added_start) = (self.is_lost.into(), self.added);
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let (change, sentence) = match (self.is_lost, self.added) {
            (_, None) => (
                "lost",
                "the model did not see the first token of each recorded prompt".to_owned(),
            ),
            (false, Some(token)) => (
                "added",
                format!("the model saw token {token} before each recorded prompt"),
            ),
            (true, Some(token)) => (
                "replaced",
                format!("the model saw token {token} in place of each prompt's first"),
            ),
        };
        (sentence, json!({"change": change, "token": self.added}))
    }
}
