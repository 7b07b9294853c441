//! Numbers the models of a run. The same weights under other adapters count as another model.

use std::collections::HashMap;
use std::path::PathBuf;

use ledger_schemas::{Extra, Group, ModelUse, Source};
use serde::Deserialize;

use super::facts::SeenFacts;

/// Where a model, adapter or tokenizer came from.
#[derive(Clone, Deserialize)]
pub(super) struct Origin {
    id: String,
    revision: Option<String>,
    path: Option<PathBuf>,
}

impl From<Origin> for Source {
    fn from(Origin { id, revision, path }: Origin) -> Self {
        Self { id, revision, path }
    }
}

/// A model as it was set up for a call.
#[derive(Deserialize)]
pub(super) struct Setup {
    weights: Origin,
    adapters: Vec<Origin>,
    /// `dtype`, `attention` and the like.
    settings: Extra,
    /// What makes it another model than its files describe, by the path below `model`.
    #[serde(default)]
    facts: Extra,
}

#[derive(Default)]
pub(super) struct Models {
    loaded: Vec<(u64, Setup)>,
    /// With the key by which sequences name each.
    used: Vec<(u64, String, Setup)>,
    tokenizers: Vec<Source>,
}

impl Models {
    pub fn loaded(&mut self, time: u64, setup: Setup) {
        self.loaded.push((time, setup));
    }

    pub fn used(&mut self, time: u64, key: String, setup: Setup) {
        self.used.push((time, key, setup));
    }

    pub fn tokenizer(&mut self, origin: Origin) {
        self.tokenizers.push(origin.into());
    }

    /// The models that were called, then those only loaded; and the number, from 1, of the model behind each key.
    pub fn finish(mut self, facts: &mut SeenFacts) -> (Vec<ModelUse>, HashMap<String, usize>) {
        let (mut models, mut numbers) = (Vec::new(), HashMap::new());
        self.used.sort_by_key(|(time, ..)| *time);
        for (_, key, setup) in self.used {
            numbers.insert(key, number(&mut models, setup, facts));
        }
        // Each adapter is reported with those before it, so the last report of some weights is the fullest.
        self.loaded
            .sort_by_key(|(time, setup)| (std::cmp::Reverse(setup.adapters.len()), *time));
        for (_, setup) in self.loaded {
            let weights = Source::from(setup.weights.clone());
            if !models.iter().any(|model| model.weights == weights) {
                number(&mut models, setup, facts);
            }
        }

        let is_own = |tokenizer: &Source, model: &ModelUse| tokenizer.path == model.weights.path;
        let stray = self
            .tokenizers
            .iter()
            .find(|tokenizer| !models.iter().any(|model| is_own(tokenizer, model)));
        for model in &mut models {
            if !self
                .tokenizers
                .iter()
                .any(|tokenizer| is_own(tokenizer, model))
            {
                model.tokenizer = stray.or(self.tokenizers.first()).cloned();
            }
        }
        (models, numbers)
    }
}

/// Adds the model of `setup` unless it is known, records its settings, and returns its number.
fn number(models: &mut Vec<ModelUse>, setup: Setup, facts: &mut SeenFacts) -> usize {
    let adapters = setup.adapters.into_iter().map(Source::from).collect();
    let model = ModelUse {
        weights: setup.weights.into(),
        tokenizer: None,
        adapters,
    };
    let number = 1 + models
        .iter()
        .position(|known| *known == model)
        .unwrap_or(models.len());
    if number > models.len() {
        models.push(model);
    }
    let key = |of_first: Group, name: &str| match number {
        1 => of_first.key(name),
        _ => Group::Models.key(format!("{number}.{name}")),
    };
    for (name, value) in setup.settings {
        facts.add(key(Group::Settings, &name).into(), value);
    }
    for (name, value) in setup.facts {
        facts.add(key(Group::Model, &name).into(), value);
    }
    number
}
