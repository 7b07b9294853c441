//! Inspect AI's logs: one JSON object, or the same in parts inside a ZIP file.

use std::io::{Read, Seek};

use ledger_schemas::{Finding, Outcome, Status};
use serde_json::{Value, json};

use super::{Object, set_leaves};
use crate::reading::Reader;
use crate::{Problem, facts, json, text, wire};

pub(super) fn is_log(document: &Object) -> bool {
    document
        .get("eval")
        .is_some_and(|eval| eval["task"].is_string() && eval["model"].is_string())
        && document.contains_key("version")
}

/// The log in a `.eval` file. Each sample is cut down as it is read, since most of it is a transcript of events.
pub(crate) fn unzip(file: impl Read + Seek) -> Result<Object, Problem> {
    let damaged = |error: zip::result::ZipError| {
        Problem::Malformed(format!("the ZIP file is cut short or damaged ({error})"))
    };
    let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
    let names: Vec<String> = archive
        .file_names()
        .flatten()
        .map(|name| name.into_owned())
        .collect();
    let mut member = |name: &str| -> Result<Value, Problem> {
        let mut bytes = Vec::new();
        text::read_rest(&mut archive.by_name(name).map_err(damaged)?, &mut bytes)?;
        json::parse_bytes(&bytes)
            .map_err(|error| Problem::Malformed(format!("{name} in it: {error}")))
    };
    let header = ["header.json", "_journal/start.json"]
        .into_iter()
        .find(|header| names.iter().any(|name| name == header));
    let header = header.ok_or_else(|| {
        Problem::Malformed("it is a ZIP file, and not an Inspect log; unpack it first".into())
    })?;
    let Value::Object(mut log) = member(header)? else {
        return Err(Problem::field(header, "is not an object"));
    };
    let mut samples = Vec::new();
    for name in names
        .iter()
        .filter(|name| name.starts_with("samples/") && name.ends_with(".json"))
    {
        let mut sample = member(name)?;
        if let Some(sample) = sample.as_object_mut() {
            sample.retain(|key, _| !matches!(key.as_str(), "events" | "messages" | "store"));
        }
        samples.push(sample);
    }
    log.insert("samples".into(), samples.into());
    log.entry("status").or_insert("started".into());
    Ok(log)
}

pub(super) fn log(log: Object, reader: &mut Reader) -> Result<(), Problem> {
    let log = Value::from(log);
    let (eval, results) = (&log["eval"], &log["results"]);
    let manifest = &mut reader.reading.run.manifest;
    manifest.producer = "Inspect".to_owned();
    manifest.outcome = match log["status"].as_str().unwrap_or("started") {
        "success" => Outcome::succeeded(),
        "error" => Outcome::ended(
            Status::Failed,
            wire::error_text(&log["error"]).unwrap_or_else(|| "its status is error".into()),
        ),
        other => Outcome::ended(Status::Cancelled, format!("its status is {other}")),
    };
    let count = |value: &Value| json::whole(value).unwrap_or_default();
    let (total, completed) = (
        count(&results["total_samples"]),
        count(&results["completed_samples"]),
    );
    if completed < total {
        manifest.notes.push(Finding::failure(
            "missing-rows",
            format!("only {completed} of {total} samples were completed"),
        ));
    }
    let mut metrics = Object::new();
    for score in results["scores"].as_array().into_iter().flatten() {
        let name = json::plain(&score["name"]);
        let values = score["metrics"].as_object().into_iter().flatten();
        metrics.extend(
            values.map(|(metric, detail)| (format!("{name}.{metric}"), detail["value"].clone())),
        );
        if let unscored @ 1.. = count(&score["unscored_samples"]) {
            let message = format!(
                "{name} left {unscored} of its samples unscored, and its metrics skip them"
            );
            manifest.notes.push(Finding::failure("unscored", message));
        }
    }
    let mut leaves = Vec::new();
    facts::flatten(&mut Vec::new(), metrics.clone().into(), &mut leaves);
    manifest.notes.extend(facts::judge_results(&leaves));
    set_leaves(reader, "result", metrics.into());
    set_leaves(
        reader,
        "settings.task",
        json!({"name": eval["task"], "version": eval["task_version"], "args": eval["task_args"]}),
    );
    set_leaves(reader, "settings.plan", log["plan"]["steps"].clone());
    set_leaves(reader, "settings.scorers", eval["scorers"].clone());
    set_leaves(
        reader,
        "input.dataset",
        json!({"name": eval["dataset"]["name"], "samples": eval["dataset"]["samples"]}),
    );

    // A model is named as `provider/model`.
    let model = json::plain(&eval["model"]);
    let (provider, model) = model.split_once('/').unwrap_or(("", &model));
    let description = json!({
        "model": model,
        "engine": provider,
        "engine_args": eval["model_args"],
        "generation_config": eval["model_generate_config"],
        "resolved_sampling": log["plan"]["config"],
        "config": {"limit": eval["config"]["limit"], "epochs": eval["config"]["epochs"]},
        "packages": eval["packages"],
        "git": {"commit": eval["revision"]["commit"], "dirty": eval["revision"]["dirty"]},
        "usage": log["stats"]["model_usage"].as_object().and_then(|usage| usage.get(eval["model"].as_str()?)),
    });
    facts::flatten(&mut Vec::new(), description, &mut reader.reading.leaves);
    let rows = log["samples"].as_array().into_iter().flatten().map(row);
    reader.rows.push_list(&[], rows.collect())
}

/// A sample as a row that the general rules read.
fn row(sample: &Value) -> Object {
    let resolve = |text: &Value| {
        let attached = text
            .as_str()
            .and_then(|text| text.strip_prefix("attachment://"));
        attached
            .and_then(|key| sample["attachments"].get(key))
            .unwrap_or(text)
            .clone()
    };
    let mut choices = sample["output"]["choices"].clone();
    for content in choices
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(|choice| choice.pointer_mut("/message/content"))
    {
        *content = resolve(content);
    }
    let grade = |(name, score): (&String, &Value)| {
        let value = match score["value"].as_str() {
            Some("C") => json!(1.0),
            Some("P") => json!(0.5),
            Some("I" | "N") => json!(0.0),
            _ => score["value"].clone(),
        };
        (name.clone(), value)
    };
    let epoch = json::whole(&sample["epoch"])
        .filter(|&epoch| epoch > 1)
        .map(|epoch| format!("/epoch {epoch}"));
    Object::from_iter([
        (
            "id".into(),
            (json::plain(&sample["id"]) + &epoch.unwrap_or_default()).into(),
        ),
        ("prompt".into(), resolve(&sample["input"])),
        ("reply".into(), json!({"choices": choices})),
        (
            "scores".into(),
            sample["scores"]
                .as_object()
                .into_iter()
                .flatten()
                .map(grade)
                .collect(),
        ),
        ("error".into(), sample["error"].clone()),
        ("total_time".into(), sample["total_time"].clone()),
    ])
}
