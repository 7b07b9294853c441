//! What the exact engine cannot repeat. It computes from a model's files and token ids, and from nothing else.

use ledger_engine::Package;
use ledger_engine::kernels::ARITHMETIC;
use ledger_schemas::{FactKey, Group, QuantisedActivations, Run};
use serde_json::Value;

use super::request::ReplayRequest;
use crate::engine::Error;

/// A flag with which the user can supply what is missing.
#[derive(Clone, Copy)]
enum Remedy {
    None,
    Model,
    Adapter,
}

/// What else decided a run's values, if `key` is the fact of such a thing.
fn unrepeatable(key: &FactKey) -> Option<(&'static str, Remedy)> {
    let changed_config = (
        "it changed the model's config when loading it",
        Remedy::Model,
    );
    match key.general() {
        FactKey::Images => Some(("its prompts held images", Remedy::None)),
        FactKey::Audio => Some(("its prompts held audio", Remedy::None)),
        FactKey::Video => Some(("its prompts held video", Remedy::None)),
        FactKey::PastKeyValues => Some((
            "it was given a cache, whose tokens are not in its prompts",
            Remedy::None,
        )),
        FactKey::AdapterInProcess => Some((
            "it used an adapter that was made in its own process",
            Remedy::Adapter,
        )),
        FactKey::Member(Group::ConfigOverrides, _) => Some(changed_config),
        FactKey::Member(Group::EngineArguments, name) => {
            let argument = name.split('.').next()?;
            CONFIG_ARGUMENTS
                .contains(&argument)
                .then_some(changed_config)
        }
        _ => None,
    }
}

/// Engines' arguments that replace parts of the model's config.
const CONFIG_ARGUMENTS: [&str; 4] = [
    "hf_overrides",
    "json_model_override_args",
    "rope_scaling",
    "rope_theta",
];

/// How the names of schemes begin that quantise activations as well as weights, and to how many bits.
const ACTIVATION_SCHEMES: [(&str, u8); 7] = [
    ("w4a4", 4),
    ("nvfp4", 4),
    ("modelopt_fp4", 4),
    ("w4a8", 8),
    ("w8a8", 8),
    ("fp8", 8),
    ("modelopt", 8),
];
/// The same for the formats of a cache.
const CACHE_FORMATS: [(&str, u8); 8] = [
    ("q4", 4),
    ("q5", 4),
    ("iq4", 4),
    ("fp4", 4),
    ("nvfp4", 4),
    ("q8", 8),
    ("fp8", 8),
    ("int8", 8),
];

pub fn cannot(run: &Run, cause: impl Into<String>) -> Error {
    Error::CannotReplay {
        run: run.label.clone(),
        cause: cause.into(),
    }
}

/// The text of a fact, whether it is the run's own or its server's.
fn text(run: &Run, key: &FactKey) -> Option<String> {
    let facts = &run.manifest.facts;
    let text = facts
        .text(key)
        .or_else(|| facts.text(key.clone().on_server()))?;
    Some(text.to_ascii_lowercase())
}

/// What did the inference, in lower case; empty if the run does not say.
pub fn engine_name(run: &Run) -> String {
    text(run, &FactKey::EngineName).unwrap_or_default()
}

/// Whether the exact engine made `run`, in which case its bits must come out again.
pub fn is_own(run: &Run) -> Result<bool, Error> {
    match run.manifest.facts.value(FactKey::Arithmetic) {
        None => Ok(false),
        Some(version) if *version == ARITHMETIC => Ok(true),
        Some(version) => {
            let cause = format!(
                "it used version {version} of the arithmetic, and this release knows version {ARITHMETIC}"
            );
            Err(cannot(run, cause))
        }
    }
}

/// Refuses a run whose replay would be of another computation, and would report that as drift.
pub fn check_repeatable(run: &Run, request: &ReplayRequest) -> Result<(), Error> {
    check_inputs(run, request, request.model.is_some())
}

/// The same for `explain`, to which a changed config is a fault to find.
pub fn check_explainable(run: &Run, request: &ReplayRequest) -> Result<(), Error> {
    // After `replay @`, `@` is the replay. To call that identical would seem to clear the run that had drifted.
    let evidence = run.replay.as_ref().map(|replay| &replay.evidence);
    if evidence.is_some_and(|evidence| evidence.engine.is_some()) {
        return Err(cannot(run, crate::resolve::only_a_replay(run)));
    }
    check_inputs(run, request, true)
}

fn check_inputs(run: &Run, request: &ReplayRequest, config_may_differ: bool) -> Result<(), Error> {
    for (path, value) in run.manifest.facts.seen() {
        let key = FactKey::parse(path);
        let Some((what, remedy)) = unrepeatable(&key) else {
            continue;
        };
        // An option of the config may be overridden to null or 0. Any other fact then says that nothing was used.
        let is_option = key.general().is_in(Group::ConfigOverrides) || path.contains("overrides.");
        let advice = match remedy {
            _ if is_unused(value) && !is_option => continue,
            Remedy::Model if config_may_differ => continue,
            Remedy::Adapter if request.adapter.is_some() || request.no_adapter => continue,
            Remedy::Model => "save the model as it was used, and give it with --model",
            Remedy::Adapter => "save the adapter, and give it with --adapter",
            Remedy::None => "`ledger rerun` can repeat it",
        };
        return Err(cannot(run, format!("{what} ({path}); {advice}")));
    }
    Ok(())
}

pub fn is_unused(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty() || text == "{}",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// What the run's engine rounded to under 16 bits as it went, by the run's own settings.
fn quantised_by_settings(run: &Run) -> Option<QuantisedActivations> {
    let settings = [
        (
            FactKey::Quantization,
            "its activations",
            &ACTIVATION_SCHEMES[..],
        ),
        (FactKey::KvCacheDtype, "its cache", &CACHE_FORMATS[..]),
    ];
    settings.into_iter().find_map(|(key, what, names)| {
        let value = text(run, &key)?;
        let &(_, bits) = names.iter().find(|(start, _)| value.starts_with(start))?;
        Some(QuantisedActivations {
            bits,
            why: format!("A's engine quantised {what} ({key} = {value})"),
        })
    })
}

/// The same, by the run's settings or by what its checkpoint asks of an engine.
pub fn quantised_activations(run: &Run, package: &Package) -> Option<QuantisedActivations> {
    let by_checkpoint = package
        .quantisation()
        .and_then(|scheme| scheme.activations)
        .map(|format| QuantisedActivations {
            bits: if format.ends_with('4') { 4 } else { 8 },
            why: format!(
                "with this checkpoint A's engine may have quantised its activations to {format}"
            ),
        });
    [quantised_by_settings(run), by_checkpoint]
        .into_iter()
        .flatten()
        .min_by_key(|found| found.bits)
}

/// Refuses a run of another engine than transformers, where engines compute this model differently.
pub fn check_undisputed(run: &Run, package: &Package) -> Result<(), Error> {
    let engine = engine_name(run);
    match package.disputed() {
        Some(dispute) if !engine.is_empty() && !engine.contains("transformers") => Err(cannot(
            run,
            format!("{dispute}; the exact engine follows transformers, and {engine} made this run"),
        )),
        _ => Ok(()),
    }
}
