//! What a run's facts, taken together, tell its owner.

use ledger_schemas::{FactKey, FactPath, Facts, Finding, Group, Name};
use serde_json::Value;

use crate::{json, phrase};

/// The notes that follow from all of a run's facts.
pub(crate) fn advisories(facts: &Facts) -> impl Iterator<Item = Finding> {
    let keyed: Vec<(FactKey, &Value)> = facts.keyed().collect();
    [
        resolved(facts, &keyed),
        resumed(facts),
        dirty(&keyed),
        unrepeatable(facts, &keyed),
        cuda(facts),
    ]
    .into_iter()
    .flatten()
}

/// An engine may round or ignore what it is asked for, such as the sizes of CUDA graphs.
fn resolved(facts: &Facts, keyed: &[(FactKey, &Value)]) -> Option<Finding> {
    let (mut kept, mut altered) = (Vec::new(), Vec::new());
    for (key, got) in keyed {
        let FactKey::Member(Group::Resolved, setting) = key.unstaged() else {
            continue;
        };
        let asked_for = |name: &str| {
            let argument = Group::EngineArguments.key(name);
            let in_stage = if let FactKey::Stage(stage, _) = key {
                facts.value(argument.clone().in_stage(stage))
            } else {
                None
            };
            in_stage
                .or(facts.value(argument))
                .filter(|asked| !asked.is_null())
        };
        let name = setting.rsplit('.').next().unwrap_or(setting);
        match asked_for(name) {
            Some(asked) if json::plain(asked) == json::plain(got) => kept.push(name),
            Some(asked) => altered.push(format!("{name} {asked} became {got}")),
            None if name == "mode"
                && *got == "NONE"
                && asked_for("enforce_eager").is_some_and(|eager| eager == false) =>
            {
                altered.push("CUDA graphs were asked for, and are off".into());
            }
            None => {}
        }
    }
    altered.dedup();
    if !altered.is_empty() {
        let message = format!(
            "the engine did not run as it was asked to: {}",
            phrase::list(altered)
        );
        let advice = "other batch shapes use other kernels, and can move scores";
        return Some(Finding::warning("resolved-differs", message).advise(advice));
    }
    let message = format!(
        "the engine kept what was asked for in {}",
        phrase::list(&kept)
    );
    (!kept.is_empty()).then(|| Finding::note("resolved", message))
}

fn resumed(facts: &Facts) -> Option<Finding> {
    let mut note = None;
    for (path, value) in facts
        .seen()
        .filter(|(path, _)| !Group::Packages.covers(path))
    {
        let key = path.rsplit('.').next()?;
        let name = Name::new(key);
        if !(name.has("resumed resume_from")
            || (name.has("before previously already") && name.has("completed done")))
        {
            continue;
        }
        let is_unset =
            value.is_null() || value == false || value == "" || value.as_f64() == Some(0.0);
        if !is_unset {
            let message = format!(
                "it was resumed ({key} is {value}), and this file describes only the last part"
            );
            return Some(
                Finding::warning("resumed", message)
                    .advise("verify it against the file of the earlier part"),
            );
        }
        let message = format!(
            "it was not resumed ({key} is {value}), so one environment made all its output"
        );
        note = Some(Finding::note("resumed", message));
    }
    note
}

fn dirty(keyed: &[(FactKey, &Value)]) -> Option<Finding> {
    let is_dirty = keyed
        .iter()
        .any(|(key, value)| *key.unstaged() == FactKey::GitDirty && *value == true);
    is_dirty.then(|| {
        Finding::note(
            "dirty",
            "the tree was dirty and no patch was kept, so the commit does not say what code ran",
        )
    })
}

/// Only a file that describes a run's stack can be blamed for leaving part of it out.
fn unrepeatable(facts: &Facts, keyed: &[(FactKey, &Value)]) -> Option<Finding> {
    let seen = || {
        keyed
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, _)| key.unstaged())
    };
    let has = |wanted: FactKey| seen().any(|key| *key == wanted);
    let has_any = |group: Group| seen().any(|key| group.covers(&key.path()));
    if !has(FactKey::ModelId)
        || !(has_any(Group::Packages) || has(FactKey::GpuNames) || has(FactKey::GitCommit))
    {
        return None;
    }
    let temperature = facts
        .value(FactKey::Temperature)
        .and_then(Value::as_f64)
        .unwrap_or_default();
    let seed = format!("the seed (it sampled at temperature {temperature})");
    let parts = [
        (temperature <= 0.0 || has(FactKey::Seed), seed.as_str()),
        (has(FactKey::ModelRevision), "the model's revision"),
        (has(FactKey::GitCommit) || has_any(Group::Code), "the code"),
        (
            has(FactKey::GpuNames) || has(FactKey::CpuModel),
            "the hardware",
        ),
        (has_any(Group::Packages), "the packages"),
    ];
    let gaps: Vec<&str> = parts
        .into_iter()
        .filter(|(is_recorded, _)| !is_recorded)
        .map(|(_, what)| what)
        .collect();
    (!gaps.is_empty())
        .then(|| Finding::note("not-recorded", format!("not recorded: {}", gaps.join(", "))))
}

fn cuda(facts: &Facts) -> Option<Finding> {
    let (runtime, ceiling) = (
        facts.text(FactKey::CudaRuntime)?,
        facts.text(FactKey::CudaDriver)?,
    );
    let message = format!(
        "CUDA {runtime} is what ran; the {ceiling} in nvidia-smi is only the newest that the driver supports"
    );
    (runtime != ceiling).then(|| Finding::note("cuda-versions", message))
}
