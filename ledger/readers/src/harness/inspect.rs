//! Inspect AI's logs: one JSON object, or the same in parts inside a ZIP file.

use std::io::{Read, Seek};

use ledger_schemas::{Finding, Group, Outcome, Status};
use serde_json::{Value, json};

use crate::draft::Draft;
use crate::error::Problem;
use crate::tree::{self, Hidden, Object, Take};
use crate::{json, text, wire};

/// The parts of a sample that retell it step by step, with ids and clocks. They are most of a log.
const TRANSCRIPTS: [&str; 3] = ["events", "timelines", "store"];

pub(super) fn is_log(document: &Object) -> bool {
    let is_eval = |eval: &Value| eval["task"].is_string() && eval["model"].is_string();
    document.get("eval").is_some_and(is_eval) && document.contains_key("version")
}

/// The log in a `.eval` file.
pub(crate) fn unzip(file: impl Read + Seek) -> Result<Object, Problem> {
    let damaged =
        |error| Problem::Malformed(format!("the ZIP file is cut short or damaged ({error})"));
    let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
    let names: Vec<String> = archive
        .file_names()
        .flatten()
        .map(|name| name.into_owned())
        .collect();
    let mut member = |name: &str| -> Result<Object, Problem> {
        let mut bytes = Vec::new();
        text::read_rest(&mut archive.by_name(name).map_err(damaged)?, &mut bytes)?;
        match json::parse_bytes(&bytes) {
            Ok(Value::Object(object)) => Ok(object),
            Ok(_) => Err(Problem::field(name, "is not an object")),
            Err(error) => Err(Problem::Malformed(format!("{name} in it: {error}"))),
        }
    };
    let header = ["header.json", "_journal/start.json"]
        .into_iter()
        .find(|header| names.iter().any(|name| name == header));
    let header = header.ok_or_else(|| {
        Problem::Malformed("it is a ZIP file, and not an Inspect log; unpack it first".into())
    })?;
    let mut log = member(header)?;
    let mut samples = Vec::new();
    for name in names
        .iter()
        .filter(|name| name.starts_with("samples/") && name.ends_with(".json"))
    {
        let mut sample = member(name)?;
        shorten_transcripts(&mut sample);
        samples.push(Value::from(sample));
    }
    log.insert("samples".into(), samples.into());
    Ok(log)
}

/// Replaces each transcript by its digest, so that a large log need not be held whole.
fn shorten_transcripts(sample: &mut Object) {
    for key in TRANSCRIPTS {
        if let Some(transcript) = sample
            .get_mut(key)
            .filter(|transcript| !transcript.is_string())
        {
            *transcript = tree::digest_of(transcript).into();
        }
    }
}

/// Reads a log, and gives back its samples as rows for the general reader.
pub(super) fn log(mut log: Object, draft: &mut Draft) -> Vec<Object> {
    draft.set_producer("Inspect");
    let error = log.get("error").and_then(wire::error_text);
    draft.run.manifest.outcome = match log
        .get("status")
        .and_then(Value::as_str)
        .unwrap_or("started")
    {
        "success" => Outcome::succeeded(),
        "error" => Outcome::ended(
            Status::Failed,
            error.unwrap_or_else(|| "its status is error".into()),
        ),
        other => Outcome::ended(Status::Cancelled, format!("its status is {other}")),
    };
    if let Some(results) = log.object_mut("results") {
        read_results(results, draft);
    }
    let mut description = Object::new();
    if let Some(plan) = log.object_mut("plan") {
        draft.add_in(Group::Settings, &["plan"], plan.take_value("steps"));
        description.insert("resolved_sampling".into(), plan.take_value("config"));
    }
    if let Some(eval) = log.object_mut("eval") {
        description.extend(read_eval(eval, draft));
    }
    if let Some(usage) = log
        .object_mut("stats")
        .and_then(|stats| stats.object_mut("model_usage"))
    {
        let first_model = usage.values_mut().next().map(Value::take);
        description.insert("usage".into(), first_model.into());
    }
    draft.add_fields(&[], description.into());

    let samples = log.objects_mut("samples").into_iter().map(std::mem::take);
    let rows = samples
        .map(|sample| row(sample, &mut draft.hidden))
        .collect();
    // `reductions` repeats the samples' scores, and `stats` is clocks and the other models' usage.
    draft
        .hidden
        .take(&mut log, "version status error stats reductions location");
    draft.add_in(Group::Settings, &["log"], log.into());
    rows
}

fn read_results(results: &mut Object, draft: &mut Draft) {
    let total = results.take_whole("total_samples").unwrap_or_default();
    let completed = results.take_whole("completed_samples").unwrap_or_default();
    if completed < total {
        draft.note(Finding::failure(
            "missing-rows",
            format!("only {completed} of {total} samples were completed"),
        ));
    }
    draft.set(Group::Input.key("samples.total"), total);
    draft.set(Group::Input.key("samples.completed"), completed);
    for score in results.objects_mut("scores") {
        let name = json::plain(score.get("name").unwrap_or_default());
        for (metric, detail) in score.object_mut("metrics").into_iter().flatten() {
            let value = detail
                .as_object_mut()
                .map(|detail| detail.take_value("value"));
            draft.add_in(Group::Result, &[&format!("{name}.{metric}")], value.into());
        }
        if let Some(unscored @ 1..) = score.get("unscored_samples").and_then(json::whole) {
            let message = format!(
                "{name} left {unscored} of its samples unscored, and its metrics skip them"
            );
            draft.note(Finding::failure("unscored", message));
        }
    }
}

/// Takes what was run out of the block `eval`, and gives it the names that the general rules know.
fn read_eval(eval: &mut Object, draft: &mut Draft) -> Object {
    draft.hidden.take(
        eval,
        "eval_id eval_set_id run_id task_id created task_file model_base_url",
    );
    for (key, name) in [
        ("task", "name"),
        ("task_version", "version"),
        ("task_args", "args"),
    ] {
        draft.add_in(Group::Settings, &["task", name], eval.take_value(key));
    }
    draft.add_in(Group::Settings, &["scorers"], eval.take_value("scorers"));
    let mut dataset = eval.take_value("dataset");
    if let Some(dataset) = dataset.as_object_mut() {
        // The samples' own prompts say what was in it, wherever it lay.
        draft.hidden.take(dataset, "location");
    }
    draft.add_in(Group::Input, &["dataset"], dataset);
    let mut git = eval.take_value("revision");
    if let Some(git) = git.as_object_mut() {
        draft.hidden.take(git, "type");
    }

    // A model is named as `provider/model`.
    let model = eval.take_text("model").unwrap_or_default();
    let (provider, model) = model.split_once('/').unwrap_or(("", &model));
    Object::from_iter([
        ("model".into(), model.into()),
        ("engine".into(), provider.into()),
        ("engine_args".into(), eval.take_value("model_args")),
        (
            "generation_config".into(),
            eval.take_value("model_generate_config"),
        ),
        ("config".into(), eval.take_value("config")),
        ("packages".into(), eval.take_value("packages")),
        (
            "git".into(),
            if git.is_null() {
                json!({"commit": null})
            } else {
                git
            },
        ),
    ])
}

/// A sample, under the names that the general reader knows.
fn row(mut sample: Object, hidden: &mut Hidden) -> Object {
    shorten_transcripts(&mut sample);
    let attachments = sample.take_value("attachments");
    hidden.put("attachments", &attachments);
    hidden.take(
        &mut sample,
        "events timelines store uuid model_usage role_usage",
    );
    let mut sample = match resolved(sample.into(), &attachments, hidden) {
        Value::Object(sample) => sample,
        _ => Object::new(),
    };

    let mut id = json::plain(&sample.take_value("id"));
    if let Some(epoch) = sample.take_whole("epoch").filter(|&epoch| epoch != 1) {
        id = format!("{id}/epoch {epoch}");
    }
    let (mut grades, mut choices) = (Object::new(), Value::Null);
    for (scorer, score) in sample.object_mut("scores").into_iter().flatten() {
        let value = score.as_object_mut().map(|score| score.take_value("value"));
        grades.insert(scorer.clone(), grade(value.into()));
    }
    if let Some(output) = sample.object_mut("output") {
        choices = output.take_value("choices");
        hidden.take(output, "completion usage time model metadata");
    }
    let mut row = Object::from_iter([
        ("id".into(), id.into()),
        ("prompt".into(), sample.take_value("input")),
        ("reply".into(), json!({"choices": choices})),
        ("scores".into(), grades.into()),
    ]);
    for key in [
        "error",
        "total_time",
        "working_time",
        "started_at",
        "completed_at",
    ] {
        row.extend(sample.remove_entry(key));
    }
    // An agent's earlier turns, the target and the scorers' explanations: each is compared as one column.
    for (key, value) in sample {
        let column = if key == "messages" {
            "transcript".to_owned()
        } else {
            format!("{key}_as_logged")
        };
        row.insert(column, format!("{key} {}", json::plain(&value)).into());
    }
    row
}

/// Inspect's grades: correct, partly correct, incorrect, and no answer.
fn grade(value: Value) -> Value {
    match value.as_str() {
        Some("C") => json!(1.0),
        Some("P") => json!(0.5),
        Some("I" | "N") => json!(0.0),
        _ => value,
    }
}

/// `value` with each attachment in place of its address, and without the ids that are drawn for messages and calls.
fn resolved(value: Value, attachments: &Value, hidden: &mut Hidden) -> Value {
    match value {
        Value::String(text) => {
            let attached = text
                .strip_prefix("attachment://")
                .and_then(|key| attachments.get(key));
            attached.cloned().unwrap_or(text.into())
        }
        Value::Array(items) => items
            .into_iter()
            .map(|item| resolved(item, attachments, hidden))
            .collect(),
        Value::Object(mut fields) => {
            if fields.contains_key("role") || fields.contains_key("function") {
                hidden.take(&mut fields, "id tool_call_id");
            }
            fields
                .into_iter()
                .map(|(key, child)| (key, resolved(child, attachments, hidden)))
                .collect()
        }
        scalar => scalar,
    }
}
