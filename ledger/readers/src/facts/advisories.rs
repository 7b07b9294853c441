//! What a run's facts, taken together, tell its owner.

use ledger_schemas::{Facts, Finding};
use serde_json::Value;

use crate::name::Name;
use crate::{json, phrase};

pub(super) fn all(facts: &Facts) -> impl Iterator<Item = Finding> {
    [
        resolved(facts),
        resumed(facts),
        dirty(facts),
        unrepeatable(facts),
        cuda(facts),
    ]
    .into_iter()
    .flatten()
}

/// Each fact with the stage that it belongs to, if any, as a prefix.
fn staged(facts: &Facts) -> impl Iterator<Item = (&str, &str, &Value)> {
    facts.seen().map(|(path, value)| {
        let start = path
            .strip_prefix("stages.")
            .and_then(|rest| rest.find('.'))
            .map_or(0, |dot| "stages.".len() + dot + 1);
        (&path[..start], &path[start..], value)
    })
}

/// An engine may round or ignore what it is asked for, such as the sizes of CUDA graphs.
fn resolved(facts: &Facts) -> Option<Finding> {
    let (mut kept, mut altered) = (Vec::new(), Vec::new());
    for (stage, path, got) in
        staged(facts).filter(|(_, path, _)| path.starts_with("settings.resolved."))
    {
        let key = path.rsplit('.').next().unwrap_or(path);
        let asked = |key: &str| {
            [stage, ""]
                .iter()
                .find_map(|stage| facts.value(&format!("{stage}settings.engine.{key}")))
        };
        match asked(key).filter(|asked| !asked.is_null()) {
            Some(asked) if json::plain(asked) == json::plain(got) => kept.push(key),
            Some(asked) => altered.push(format!("{key} {asked} became {got}")),
            None if key == "mode"
                && got == "NONE"
                && asked("enforce_eager").is_some_and(|eager| eager == false) =>
            {
                altered.push("CUDA graphs were asked for, and are off".into());
            }
            None => {}
        }
    }
    if altered.is_empty() {
        return kept.first().map(|_| {
            Finding::note(
                "resolved",
                format!(
                    "the engine kept what was asked for in {}",
                    phrase::list(&kept)
                ),
            )
        });
    }
    altered.dedup();
    let message = format!(
        "the engine did not run as it was asked to: {}",
        phrase::list(altered)
    );
    Some(
        Finding::warning("resolved-differs", message)
            .advise("other batch shapes use other kernels, and can move scores"),
    )
}

fn resumed(facts: &Facts) -> Option<Finding> {
    let marks = facts.seen().filter_map(|(path, value)| {
        let key = path.rsplit('.').next()?;
        let name = Name::new(key);
        let is_mark = name.has("resumed resume_from")
            || (name.has("before previously already") && name.has("completed done"));
        is_mark.then_some((key, value))
    });
    let is_set = |value: &Value| {
        !(value.is_null() || value == false || value == "" || value.as_f64() == Some(0.0))
    };
    let (key, value) = marks.max_by_key(|(_, value)| is_set(value))?;
    if !is_set(value) {
        return Some(Finding::note(
            "resumed",
            format!(
                "it was not resumed ({key} is {value}), so one environment made all its output"
            ),
        ));
    }
    let message =
        format!("it was resumed ({key} is {value}), and this file describes only the last part");
    Some(
        Finding::warning("resumed", message)
            .advise("verify it against the file of the earlier part"),
    )
}

fn dirty(facts: &Facts) -> Option<Finding> {
    let is_dirty = staged(facts).any(|(_, path, value)| path == "git.dirty" && value == true);
    is_dirty.then(|| {
        Finding::note(
            "dirty",
            "the tree was dirty and no patch was kept, so the commit does not say what code ran",
        )
    })
}

/// Only a file that describes a run's stack can be blamed for leaving part of it out.
fn unrepeatable(facts: &Facts) -> Option<Finding> {
    let has = |wanted: &str| {
        staged(facts).any(|(_, path, value)| path.starts_with(wanted) && !value.is_null())
    };
    if !has("model.id") || !(has("packages.") || has("gpu.names") || has("git.commit")) {
        return None;
    }
    let temperature = facts
        .value("settings.sampling.temperature")
        .and_then(Value::as_f64)
        .filter(|&t| t > 0.0);
    let gaps = [
        temperature
            .filter(|_| !has("settings.seed"))
            .map(|t| format!("the seed (it sampled at temperature {t})")),
        (!has("model.revision")).then(|| "the model's revision".into()),
        (!has("git.commit") && !has("code.")).then(|| "the code".into()),
        (!has("gpu.names") && !has("cpu.model")).then(|| "the hardware".into()),
        (!has("packages.")).then(|| "the packages".into()),
    ];
    let gaps: Vec<String> = gaps.into_iter().flatten().collect();
    gaps.first()
        .map(|_| Finding::note("not-recorded", format!("not recorded: {}", gaps.join(", "))))
}

fn cuda(facts: &Facts) -> Option<Finding> {
    let (runtime, ceiling) = (facts.text("cuda.runtime")?, facts.text("cuda.driver")?);
    let message = format!(
        "CUDA {runtime} is what ran; the {ceiling} in nvidia-smi is only the newest that the driver supports"
    );
    (runtime != ceiling).then(|| Finding::note("cuda-versions", message))
}
