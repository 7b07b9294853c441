//! Finds the model that a run recorded, and checks that it is the same one.

use std::path::PathBuf;

use ledger_engine::EngineError;
use ledger_schemas::{FactKey, Facts, Finding, Group, Observations, Progress, Run};

use super::limits::cannot;
use super::request::ReplayRequest;
use crate::Project;
use crate::engine::Error;
use crate::engine::model::Model;

/// A folder, file or hub id, and a hub revision.
type Place = (String, Option<String>);

/// A model or an adapter.
struct Piece {
    /// The path of its facts in the original, and in what the probe found.
    recorded: String,
    found: Group,
    /// What it is called in messages, and its flag.
    noun: &'static str,
    /// Whether the user put something else in its place.
    is_replaced: bool,
}

/// Finds the models of a run.
pub(super) struct Finder<'a> {
    pub project: &'a Project,
    pub original: &'a Run,
    pub request: &'a ReplayRequest,
    pub progress: &'a dyn Progress,
    /// The new run, which gets the models' facts.
    pub run: &'a mut Run,
    pub findings: &'a mut Vec<Finding>,
}

impl Finder<'_> {
    /// The model that made the rows of this number. The new run gets its facts, under the path they had.
    pub(super) fn model(&mut self, number: u64) -> Result<Model, Error> {
        let (original, request) = (self.original, self.request);
        let facts = &original.manifest.facts;
        let parent = if number == 1 {
            Group::Model.to_string()
        } else {
            Group::Models.key(number).to_string()
        };
        let id = facts.value(&format!("{parent}.id"));
        let recorded = if id.is_some() {
            parent.clone()
        } else {
            FactKey::parse(&parent).on_server().to_string()
        };
        if facts
            .under(&format!("{recorded}.adapters"))
            .next()
            .is_some()
        {
            return Err(cannot(
                original,
                "it used several adapters at once, and the engine takes one",
            ));
        }
        // A later model is often the same weights with another adapter, so --model holds for it too.
        let given_weights = request
            .model
            .clone()
            .filter(|_| id == facts.value(FactKey::ModelId));
        let given_adapter = request.adapter.clone().filter(|_| number == 1);
        let adapter = Piece {
            recorded: format!("{recorded}.adapter"),
            found: Group::Adapter,
            noun: "adapter",
            is_replaced: given_adapter.is_some() || request.no_adapter,
        };
        let weights = Piece {
            recorded,
            found: Group::Model,
            noun: "model",
            is_replaced: given_weights.is_some(),
        };

        let unnamed = || {
            cannot(
                original,
                "it does not say which model made it; give --model",
            )
        };
        let (name, revision) = self.place(&weights, given_weights)?.ok_or_else(unnamed)?;
        let adapter_place = self.place(&adapter, given_adapter)?;
        let adapter_name = adapter_place
            .as_ref()
            .map(|(name, revision)| (name.as_str(), revision.as_deref()));
        let model = match Model::find(
            self.project,
            (&name, revision.as_deref()),
            adapter_name,
            self.progress,
        ) {
            Err(Error::Engine(error @ EngineError::Hub { .. })) if !weights.is_replaced => {
                return Err(cannot(
                    original,
                    format!("{error}; --model and --adapter can name a copy"),
                ));
            }
            found => found?,
        };
        self.check(&weights, &model.all_files)?;
        if adapter_name.is_some() {
            self.check(&adapter, &model.all_files)?;
        }
        renamed(&model.observations, &parent).add_to(self.run);
        Ok(model)
    }

    /// Where a piece is to be had here; `None` if there is none.
    fn place(&self, piece: &Piece, given: Option<String>) -> Result<Option<Place>, Error> {
        let fact = |name: &str| {
            self.original
                .manifest
                .facts
                .text(&format!("{}.{name}", piece.recorded))
        };
        let Some(id) = fact("id").filter(|_| !piece.is_replaced) else {
            return Ok(given.map(|name| (name, None)));
        };
        if let Some(revision) = fact("revision") {
            // The id names a repository, which may hold many GGUF files.
            let within = fact("path")
                .and_then(|path| path.split_once(revision))
                .map_or("", |(_, within)| within);
            let file = if within.ends_with(".gguf") {
                within
            } else {
                ""
            };
            return Ok(Some((format!("{id}{file}"), Some(revision.to_owned()))));
        }
        let nearby = [self.project.root().join(id), self.project.folder().join(id)];
        match nearby
            .into_iter()
            .chain(fact("path").map(PathBuf::from))
            .find(|place| place.exists())
        {
            Some(place) => Ok(Some((place.to_string_lossy().into_owned(), None))),
            None if fact("path").is_none() => Ok(Some((id.to_owned(), None))),
            None => Err(cannot(
                self.original,
                format!(
                    "{id} is not on this machine; give its place with --{}",
                    piece.noun
                ),
            )),
        }
    }

    /// Compares the files that decide the values. The tokenizer is not among them, since the tokens are given.
    fn check(&mut self, piece: &Piece, found: &Facts) -> Result<(), Error> {
        let is_weights = |name: &str| name.ends_with(".safetensors") || name.ends_with(".gguf");
        let matters =
            |name: &str| is_weights(name) || name == "config.json" || name == "adapter_config.json";
        let recorded = self
            .original
            .manifest
            .facts
            .under(&format!("{}.files", piece.recorded));
        let both = |(name, digest)| {
            Some((
                name,
                found.value(piece.found.key(format_args!("files.{name}")))? == digest,
            ))
        };
        let compared: Vec<(&str, bool)> = recorded
            .filter(|(name, _)| matters(name))
            .filter_map(both)
            .collect();
        let noun = piece.noun;
        match compared.iter().find(|(_, is_equal)| !is_equal) {
            Some((name, _)) if !piece.is_replaced => {
                let cause = format!(
                    "{name} is not the file that it recorded; to use it all the same, give --{noun}"
                );
                return Err(cannot(self.original, cause));
            }
            Some((name, _)) => {
                self.findings.push(Finding::warning(
                    "other-model",
                    format!("{name} is not the file that A recorded"),
                ));
            }
            None if compared.iter().any(|(name, _)| is_weights(name)) => {}
            None => {
                let message = format!(
                    "A holds no hash of these {noun} weights, so they could not be checked"
                );
                self.findings
                    .push(Finding::note("unchecked-model", message));
            }
        }
        Ok(())
    }
}

/// With `parent` in place of `model` in each path.
fn renamed(observations: &Observations, parent: &str) -> Observations {
    let rename = |path: &str| path.replacen("model", parent, 1);
    let mut renamed = Observations {
        notes: observations.notes.clone(),
        ..Observations::default()
    };
    observations
        .facts
        .seen()
        .for_each(|(path, value)| renamed.facts.set(rename(path), value.clone()));
    observations
        .facts
        .unknown()
        .for_each(|(path, reason)| renamed.facts.set_unknown(rename(path), reason));
    renamed.texts = observations
        .texts
        .iter()
        .map(|(path, text)| (rename(path), text.clone()))
        .collect();
    renamed
}
