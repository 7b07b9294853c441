//! The keys and values were quantised in the cache.

use ledger_engine::variant::{Grid, Grouping, QuantisedCache, Quantiser};
use serde_json::Value;

use super::{Clues, Guess, Guesses, Hypothesis, Seen, Setup, Stage, guesses, schemes};

pub static HYPOTHESIS: Hypothesis = Hypothesis {
    id: "cache-quantised",
    stage: |_| Stage::Schemes,
    is_inexact: true,
    guesses: first,
    followed: 2,
    settings: &[
        "kv_cache",
        "cache_type",
        "cache-type",
        "cache_dtype",
        "type_k",
        "type_v",
        "kv_scale",
    ],
    advice: "check `kv_cache_dtype`, or llama.cpp's `--cache-type-k` and `--cache-type-v`",
};

#[derive(Debug)]
struct Cache(QuantisedCache);

fn of_both(quantiser: Quantiser) -> QuantisedCache {
    QuantisedCache {
        quantiser,
        keys: true,
        values: true,
        before_rotation: false,
    }
}

fn head(clues: &Clues<'_>) -> Option<Grouping> {
    let (_, attention) = clues.spec.attentions().next()?;
    Some(Grouping::Of(attention.shape.head_dim))
}

/// The size of this one's effect tells how many bits to try next.
fn yardstick(head: Grouping) -> Quantiser {
    Quantiser {
        grid: Grid::Symmetric(6),
        grouping: head,
    }
}

/// Keys have outliers, which cost a float far less than an integer. So the floats are tried whatever the size.
fn first(clues: &Clues<'_>) -> Guesses {
    let Some(head) = head(clues) else {
        return Vec::new();
    };
    let floats = [
        (Grid::E4m3, Grouping::Unscaled),
        (Grid::E5m2, Grouping::Unscaled),
        (Grid::E4m3, head),
    ];
    let floats = floats.map(|(grid, grouping)| Quantiser { grid, grouping });
    guesses(
        floats
            .into_iter()
            .chain([yardstick(head)])
            .map(of_both)
            .map(Cache),
    )
}

impl Guess for Cache {
    fn plant(&self, _: f64, setup: &mut Setup) {
        setup.variant.faults.cache = Some(self.0);
    }

    fn describe(&self, _: f64) -> (String, Value) {
        let (scheme, mut parameters) = schemes::describe(self.0.quantiser);
        let which = match (self.0.keys, self.0.values) {
            (true, true) => "keys and values",
            (true, false) => "keys",
            _ => "values",
        };
        parameters["of"] = which.into();
        let when = if self.0.before_rotation {
            ", before RoPE"
        } else {
            ""
        };
        (
            format!("this run's cached {which} were quantised to {scheme}{when}"),
            parameters,
        )
    }

    fn is_yardstick(&self, clues: &Clues<'_>) -> bool {
        head(clues).is_some_and(|head| self.0 == of_both(yardstick(head)))
    }

    fn follow(&self, clues: &Clues<'_>, seen: Seen) -> Guesses {
        let mut next = Vec::new();
        if seen.is_promising() {
            next.extend([
                QuantisedCache {
                    keys: false,
                    ..self.0
                },
                QuantisedCache {
                    values: false,
                    ..self.0
                },
            ]);
            next.retain(|cache| cache.keys || cache.values);
            next.push(QuantisedCache {
                before_rotation: true,
                ..self.0
            });
            let relatives = schemes::relatives(self.0.quantiser).into_iter();
            next.extend(relatives.map(|quantiser| QuantisedCache {
                quantiser,
                ..self.0
            }));
        }
        if self.is_yardstick(clues) {
            let groupings = [self.0.quantiser.grouping, Grouping::Of(32), Grouping::Row];
            let mut usual = schemes::integers(&groupings, &[Grid::Symmetric, Grid::Offset]);
            usual.extend(schemes::of_ggml());
            let like = schemes::of_like_size(usual, self.0.quantiser, seen.size_ratio);
            next.extend(like.into_iter().map(of_both));
        }
        guesses(next.into_iter().map(Self))
    }
}
