//! The rotary base differs from the checkpoint's.

use serde_json::{Value, json};

use super::{Clues, Dial, Guess, Guesses, Hypothesis, Setup, guesses, number, of_table};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "rope-base",
    guesses: tables,
    settings: &["rope"],
    advice: "check that the engine reads `rope_theta`, which transformers 5 keeps under `rope_parameters`, and that no flag such as `--rope-freq-base` overrides it",
    ..Hypothesis::USUAL
};

#[derive(Debug)]
struct Base {
    table: usize,
    place: String,
    in_checkpoint: f64,
}

fn tables(clues: &Clues<'_>) -> Guesses {
    let tables = clues.spec.rotaries.iter().enumerate();
    guesses(tables.map(|(table, rotary)| Base {
        table,
        place: of_table(table, clues.spec),
        in_checkpoint: rotary.base,
    }))
}

impl Guess for Base {
    fn plant(&self, base: f64, setup: &mut Setup) {
        setup.variant.spec.rotaries[self.table].base = base;
    }

    fn describe(&self, base: f64) -> (String, Value) {
        let Self {
            place,
            in_checkpoint,
            ..
        } = self;
        (
            format!("RoPE base{place} is {base} in this run and {in_checkpoint} in the checkpoint"),
            json!({"base": number(base)}),
        )
    }

    fn dial(&self) -> Option<Dial> {
        Some(Dial {
            usual: vec![1e4, 1e5, 5e5, 1e6],
            ..Dial::logarithmic(self.in_checkpoint, 0.7, &[0.003, 0.05, 20.0], 2.0..=1e12)
        })
    }
}
