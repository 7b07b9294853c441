//! Finds the model that a run recorded, and checks that it is the same one.

use std::path::PathBuf;

use ledger_schemas::{Facts, Finding, Observations, Progress, Run};

use super::{ReplayRequest, cannot};
use crate::Project;
use crate::engine::Error;
use crate::engine::model::Model;

/// A folder, file or hub id, and a hub revision.
type Place = (String, Option<String>);

/// Where the model or adapter under `parent` is to be had here; `None` if the run names none.
fn recorded(project: &Project, run: &Run, parent: &str, flag: &str) -> Result<Option<Place>, Error> {
    let fact = |name: &str| run.manifest.facts.text(&format!("{parent}.{name}"));
    let Some(id) = fact("id") else { return Ok(None) };
    if let Some(revision) = fact("revision") {
        return Ok(Some((id.to_owned(), Some(revision.to_owned()))));
    }
    let mut places =
        [project.root().join(id), project.folder().join(id)].into_iter().chain(fact("path").map(PathBuf::from));
    match places.find(|place| place.exists()) {
        Some(place) => Ok(Some((place.to_string_lossy().into_owned(), None))),
        None if fact("path").is_some() => {
            Err(cannot(run, format!("{id} is not on this machine; give its place with {flag}")))
        }
        None => Ok(Some((id.to_owned(), None))),
    }
}

/// The model that made the rows of this number. Its facts go to `replay`, under the path that they have in `original`.
pub fn find(
    project: &Project,
    original: &Run,
    number: u64,
    request: &ReplayRequest,
    replay: &mut Run,
    findings: &mut Vec<Finding>,
    progress: &dyn Progress,
) -> Result<Model, Error> {
    let facts = &original.manifest.facts;
    let ours = if number == 1 { "model".to_owned() } else { format!("models.{number}") };
    let theirs = if facts.value(&format!("{ours}.id")).is_some() { ours.clone() } else { format!("server.{ours}") };
    if facts.under(&format!("{theirs}.adapters")).next().is_some() {
        return Err(cannot(original, "it used several adapters at once, and the engine takes one"));
    }
    // A later model is often the same weights with another adapter, so --model holds for it too.
    let is_first_weights = facts.value(&format!("{ours}.id")) == facts.value("model.id");
    let given_model = request.model.clone().filter(|_| is_first_weights).map(|model| (model, None));
    let given_adapter = request.adapter.clone().filter(|_| number == 1).map(|adapter| (adapter, None));
    let (chose_model, chose_adapter) = (given_model.is_some(), given_adapter.is_some() || request.no_adapter);

    let weights =
        given_model.map_or_else(|| recorded(project, original, &theirs, "--model"), |given| Ok(Some(given)))?;
    let weights = weights.ok_or_else(|| cannot(original, "it does not say which model made it; give --model"))?;
    let adapter = if chose_adapter {
        given_adapter
    } else {
        recorded(project, original, &format!("{theirs}.adapter"), "--adapter")?
    };
    let adapter = adapter.as_ref().map(|(name, revision)| (name.as_str(), revision.as_deref()));
    let model = Model::find(project, (&weights.0, weights.1.as_deref()), adapter, progress)?;

    let checks = [("", "--model", chose_model, true), (".adapter", "--adapter", chose_adapter, adapter.is_some())];
    for (part, flag, was_chosen, _) in checks.into_iter().filter(|check| check.3) {
        let recorded = facts.under(&format!("{theirs}{part}.files"));
        match agreement(recorded, &model.all_files, &format!("model{part}.files")) {
            Agreement::Same => {}
            Agreement::Differs(name) if !was_chosen => {
                return Err(cannot(
                    original,
                    format!("{name} is not the file that it recorded; to replay on it all the same, give {flag}"),
                ));
            }
            Agreement::Differs(name) => {
                findings.push(Finding::warning("other-model", format!("{name} is not the file that A recorded")))
            }
            Agreement::Unknown => {
                let message = format!("A holds no hash of its {}'s weights, so they could not be checked", &flag[2..]);
                findings.push(Finding::note("unchecked-model", message));
            }
        }
    }
    renamed(&model.observations, &ours).add_to(replay);
    Ok(model)
}

enum Agreement {
    Same,
    Differs(String),
    /// No file of weights is on both sides.
    Unknown,
}

/// Compares the files that decide the values. The tokenizer is not among them, since the tokens are given.
fn agreement<'a>(
    recorded: impl Iterator<Item = (&'a str, &'a serde_json::Value)>,
    found: &Facts,
    parent: &str,
) -> Agreement {
    let mut agreement = Agreement::Unknown;
    for (name, digest) in recorded {
        let is_weights = name.ends_with(".safetensors") || name.ends_with(".gguf");
        let matters = is_weights || name == "config.json" || name == "adapter_config.json";
        match found.value(&format!("{parent}.{name}")).filter(|_| matters) {
            Some(ours) if ours != digest => return Agreement::Differs(name.to_owned()),
            Some(_) if is_weights => agreement = Agreement::Same,
            _ => {}
        }
    }
    agreement
}

/// With `parent` in place of `model` in each path.
fn renamed(observations: &Observations, parent: &str) -> Observations {
    let rename = |path: &str| path.replacen("model", parent, 1);
    let mut renamed = Observations { notes: observations.notes.clone(), ..Observations::default() };
    observations.facts.seen().for_each(|(path, value)| renamed.facts.set(rename(path), value.clone()));
    observations.facts.unknown().for_each(|(path, reason)| renamed.facts.set_unknown(rename(path), reason));
    renamed.texts = observations.texts.iter().map(|(path, text)| (rename(path), text.clone())).collect();
    renamed
}
