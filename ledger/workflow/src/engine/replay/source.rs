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
struct Place {
    name: String,
    revision: Option<String>,
}

impl Place {
    fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            revision: None,
        }
    }

    fn as_name(&self) -> (&str, Option<&str>) {
        (&self.name, self.revision.as_deref())
    }
}

/// A model or an adapter.
struct Piece {
    /// The path of its facts in the original.
    recorded: String,
    /// Their group in what the probe finds.
    found: Group,
    /// What it is called in messages, and its flag.
    noun: &'static str,
    /// What the user gave in its place.
    given: Option<String>,
    /// Whether the user gave that, or asked to leave it out.
    is_replaced: bool,
}

/// Finds the models of a run.
pub struct Finder<'a> {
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
    pub fn model(&mut self, number: u64) -> Result<Model, Error> {
        let parent = match number {
            1 => FactKey::from(Group::Model),
            _ => Group::Models.key(number),
        };
        let (weights, adapter) = self.pieces(&parent, number)?;
        let Some(weights_place) = self.place(&weights)? else {
            return Err(cannot(
                self.original,
                "it does not say which model made it; give --model",
            ));
        };
        let adapter_place = self.place(&adapter)?;
        let adapter_name = adapter_place.as_ref().map(Place::as_name);
        let model = match Model::find(
            self.project,
            weights_place.as_name(),
            adapter_name,
            self.progress,
        ) {
            Err(Error::Engine(error @ EngineError::Hub { .. })) if !weights.is_replaced => {
                return Err(cannot(
                    self.original,
                    format!("{error}; --model and --adapter can name a copy"),
                ));
            }
            found => found?,
        };
        self.check(&weights, &model.all_files)?;
        if adapter_place.is_some() {
            self.check(&adapter, &model.all_files)?;
        }
        renamed(&model.observations, &parent.to_string()).add_to(self.run);
        Ok(model)
    }

    /// The weights and the adapter of the model whose facts are under `parent`, in the run's own or its server's.
    fn pieces(&self, parent: &FactKey, number: u64) -> Result<(Piece, Piece), Error> {
        let (facts, request) = (&self.original.manifest.facts, self.request);
        let id = facts.value(format!("{parent}.id"));
        let recorded = match id {
            Some(_) => parent.to_string(),
            None => parent.clone().on_server().to_string(),
        };
        if facts.under(format!("{recorded}.adapters")).next().is_some() {
            return Err(cannot(
                self.original,
                "it used several adapters at once, and the engine takes one",
            ));
        }
        let given = request.adapter.clone().filter(|_| number == 1);
        let adapter = Piece {
            recorded: format!("{recorded}.adapter"),
            found: Group::Adapter,
            noun: "adapter",
            is_replaced: given.is_some() || request.no_adapter,
            given,
        };
        // A later model is often the same weights with another adapter, so --model holds for it too.
        let given = request
            .model
            .clone()
            .filter(|_| id == facts.value(FactKey::ModelId));
        let weights = Piece {
            recorded,
            found: Group::Model,
            noun: "model",
            is_replaced: given.is_some(),
            given,
        };
        Ok((weights, adapter))
    }

    /// Where a piece is to be had here; `None` if there is none.
    fn place(&self, piece: &Piece) -> Result<Option<Place>, Error> {
        if piece.is_replaced {
            return Ok(piece.given.as_ref().map(Place::named));
        }
        let fact = |name: &str| {
            self.original
                .manifest
                .facts
                .text(format!("{}.{name}", piece.recorded))
        };
        let Some(id) = fact("id") else {
            return Ok(None);
        };
        let path = fact("path");
        if let Some(revision) = fact("revision") {
            // The id names a repository, which may hold many GGUF files.
            let name = match path.and_then(|path| path.split_once(revision)) {
                Some((_, file)) if file.ends_with(".gguf") => format!("{id}{file}"),
                _ => id.to_owned(),
            };
            return Ok(Some(Place {
                name,
                revision: Some(revision.to_owned()),
            }));
        }
        let mut candidates = vec![self.project.root().join(id), self.project.folder().join(id)];
        candidates.extend(path.map(PathBuf::from));
        if let Some(found) = candidates.iter().find(|candidate| candidate.exists()) {
            return Ok(Some(Place::named(found.to_string_lossy())));
        }
        // An id that never had a path is a hub's.
        if path.is_none() {
            return Ok(Some(Place::named(id)));
        }
        Err(cannot(
            self.original,
            format!(
                "{id} is not on this machine; give its place with --{}",
                piece.noun
            ),
        ))
    }

    /// Compares the files that decide the values. The tokenizer is not among them, since the tokens are given.
    fn check(&mut self, piece: &Piece, found: &Facts) -> Result<(), Error> {
        let noun = piece.noun;
        let mut weights_were_checked = false;
        for (name, recorded) in self
            .original
            .manifest
            .facts
            .under(format!("{}.files", piece.recorded))
        {
            let is_weights = name.ends_with(".safetensors") || name.ends_with(".gguf");
            let matters = is_weights || name == "config.json" || name == "adapter_config.json";
            let Some(digest) = found
                .value(piece.found.key(format_args!("files.{name}")))
                .filter(|_| matters)
            else {
                continue;
            };
            if digest == recorded {
                weights_were_checked |= is_weights;
            } else if piece.is_replaced {
                self.findings.push(Finding::warning(
                    "other-model",
                    format!("{name} is not the file that A recorded"),
                ));
                return Ok(());
            } else {
                let cause = format!(
                    "{name} is not the file that it recorded; to use it all the same, give --{noun}"
                );
                return Err(cannot(self.original, cause));
            }
        }
        if !weights_were_checked {
            let message =
                format!("A holds no hash of these {noun} weights, so they could not be checked");
            self.findings
                .push(Finding::note("unchecked-model", message));
        }
        Ok(())
    }
}

/// With `parent` in place of `model` in each path.
fn renamed(observations: &Observations, parent: &str) -> Observations {
    let rename = |path: &str| path.replacen(Group::Model.as_str(), parent, 1);
    let mut renamed = Observations {
        notes: observations.notes.clone(),
        ..Observations::default()
    };
    for (path, value) in observations.facts.seen() {
        renamed.facts.set(rename(path), value.clone());
    }
    for (path, reason) in observations.facts.unknown() {
        renamed.facts.set_unknown(rename(path), reason);
    }
    for (path, text) in &observations.texts {
        renamed.texts.insert(rename(path), text.clone());
    }
    renamed
}
