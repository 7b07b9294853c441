//! The one result that stands for a run in a listing.

use std::collections::HashMap;

use ledger_schemas::{Group, split_stage};
use ledger_verify::history::{Prominence, name_in, number};
use serde::Serialize;
use serde_json::Value;

/// The result that stands for a run.
#[derive(Debug, Serialize)]
pub struct Headline {
    /// Its path, without `result.`.
    pub name: String,
    /// A number, or `"NaN"` or an infinity.
    pub value: Value,
}

/// Picks the headline of one run after another. A harness writes the same hundreds of results each time, so each
/// path is ranked once.
#[derive(Default)]
pub(super) struct Picker {
    ranks: HashMap<String, Option<Prominence>>,
    best: Option<(Prominence, Headline)>,
}

impl Picker {
    /// Weighs one fact of the present run, whose value is the text `json`.
    pub fn consider(&mut self, path: &str, json: &str) {
        if !Group::Result.covers(split_stage(path).map_or(path, |(_, rest)| rest)) {
            return;
        }
        if !self.ranks.contains_key(path) {
            let rank = name_in(Group::Result, path).map(|name| Prominence::of(&name));
            let rank = rank.filter(|rank| !rank.is_qualifier);
            self.ranks.insert(path.to_owned(), rank);
        }
        if let Some(rank) = &self.ranks[path]
            && self.best.as_ref().is_none_or(|(best, _)| rank < best)
            && let Ok(value) = serde_json::from_str(json)
            && number(&value).is_some()
        {
            let name = rank.name.clone();
            self.best = Some((rank.clone(), Headline { name, value }));
        }
    }

    /// The headline of the present run, after which the next run begins.
    pub fn take(&mut self) -> Option<Headline> {
        self.best.take().map(|(_, headline)| headline)
    }
}
