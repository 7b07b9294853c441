//! lm-evaluation-harness: `results_*.json`, and the rows of `samples_*.jsonl`.

use ledger_schemas::{FactKey, Finding, Group, Origin, Sampling, Sequence};
use serde_json::Value;

use crate::draft::Draft;
use crate::error::Problem;
use crate::found::{Found, Kind};
use crate::request::sampling_from;
use crate::tree::{Hidden, Object, Take};
use crate::{json, steps};

const PRODUCER: &str = "lm-evaluation-harness";
/// The maps from task to one value, with the group and the name of that value's fact.
const OF_EACH_TASK: [(&str, Group, &str); 6] = [
    ("versions", Group::Settings, "version"),
    ("n-shot", Group::Settings, "num_fewshot"),
    ("higher_is_better", Group::Settings, "higher_is_better"),
    ("group_subtasks", Group::Settings, "subtasks"),
    ("n-samples", Group::Input, "samples"),
    ("task_hashes", Group::Input, "sha256"),
];

pub(super) fn is_results(document: &Object) -> bool {
    let has = |key| document.get(key).is_some_and(Value::is_object);
    let has_model = document
        .get("config")
        .is_some_and(|config| config.get("model_args").is_some());
    has("results") && has("versions") && (has("n-shot") || has_model)
}

/// Reads a file of results, and gives back the samples that it holds, by task.
pub(super) fn results(mut document: Object, draft: &mut Draft) -> Vec<(Vec<String>, Vec<Object>)> {
    draft.set_producer(PRODUCER);
    // Groups repeat their entries in `results`.
    draft
        .hidden
        .take(&mut document, "groups model_name_sanitized model_source");
    if let Some(config) = document.object_mut("config") {
        read_config(config, draft);
    }
    read_tasks(&mut document, draft);
    read_metrics(document.take_value("results"), draft);

    let has_template = document
        .get("chat_template")
        .and_then(Value::as_str)
        .is_some_and(|text| !text.is_empty());
    draft.hidden.take(
        &mut document,
        if has_template {
            "chat_template_sha"
        } else {
            "chat_template"
        },
    );
    for key in [
        "tokenizer_pad_token",
        "tokenizer_eos_token",
        "tokenizer_bos_token",
        "eot_token_id",
    ] {
        draft.add_in(
            Group::Tokenizer,
            &[key.trim_start_matches("tokenizer_")],
            document.take_value(key),
        );
    }

    let mut tables = Vec::new();
    if let Some(samples) = document.object_mut("samples") {
        for task in samples.keys().cloned().collect::<Vec<_>>() {
            let rows = samples
                .objects_mut(&task)
                .into_iter()
                .map(std::mem::take)
                .collect();
            tables.push((vec![task], rows));
        }
    }
    draft.add_fields(&[], document.into());
    tables
}

fn read_config(config: &mut Object, draft: &mut Draft) {
    // `model` is the back end, and `model_revision` is only what was asked for.
    draft.set(FactKey::EngineName, config.take_value("model"));
    if config
        .get("model_sha")
        .and_then(Value::as_str)
        .is_some_and(|sha| !sha.is_empty())
    {
        draft.hidden.take(config, "model_revision");
    }
    if let Some(arguments) = config.take_with("model_args", |text| model_arguments(text.as_str()?))
    {
        config.insert("model_args".to_owned(), arguments.into());
    }
    if config.get("use_cache").is_some_and(Value::is_string) {
        draft.note(Finding::warning(
            "cached",
            "it ran with use_cache, so its results may be those of an earlier run",
        ));
    }
}

/// `pretrained=org/m,dtype=bfloat16` as an object. A piece with no `=` is part of the value before it.
fn model_arguments(text: &str) -> Option<Object> {
    let mut pairs: Vec<(&str, String)> = Vec::new();
    for piece in text.split(',').filter(|piece| !piece.trim().is_empty()) {
        match piece.split_once('=') {
            Some((key, value)) => pairs.push((key.trim(), value.trim().to_owned())),
            None => pairs.last_mut()?.1 += &format!(",{piece}"),
        }
    }
    let typed = |text: String| {
        json::parse(&text.to_lowercase())
            .ok()
            .filter(|value| !value.is_string())
            .unwrap_or(text.into())
    };
    Some(
        pairs
            .into_iter()
            .map(|(key, text)| (key.to_owned(), typed(text)))
            .collect(),
    )
}

fn read_tasks(document: &mut Object, draft: &mut Draft) {
    for (key, group, name) in OF_EACH_TASK {
        for (task, value) in document
            .object_mut(key)
            .map(std::mem::take)
            .unwrap_or_default()
        {
            draft.add_in(group, &["tasks", &task, name], value);
        }
    }
    let arguments = document
        .get("config")
        .and_then(|config| config["model_args"].as_object());
    let repeated: Vec<String> = arguments
        .map(|arguments| arguments.keys().cloned().collect())
        .unwrap_or_default();
    let mut tasks = document
        .object_mut("configs")
        .map(std::mem::take)
        .unwrap_or_default();
    for task in tasks.values_mut().filter_map(Value::as_object_mut) {
        // A task's metadata repeats the model's arguments, and says where the task's file was.
        if let Some(metadata) = task.object_mut("metadata") {
            metadata.retain(|key, value| !crate::facts::is_secret(key, value));
            draft.hidden.take(
                metadata,
                &format!("version config_source {}", repeated.join(" ")),
            );
        }
    }
    draft.add_in(Group::Settings, &["tasks"], tasks.into());
}

/// Whatever a task calls its metrics, they are results.
fn read_metrics(mut results: Value, draft: &mut Draft) {
    for task in results
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter_map(|(_, task)| task.as_object_mut())
    {
        for (key, value) in std::mem::take(task) {
            let name = key.replace(",none", "");
            if matches!(key.as_str(), "alias" | "name" | " " | "sample_count") || value == "N/A" {
                draft.hidden.put("results", &value);
            } else {
                task.insert(if task.contains_key(&name) { key } else { name }, value);
            }
        }
    }
    draft.add_in(Group::Result, &[], results);
}

/// The values of `row`, if it is a logged sample. The row is left with its id, its document and its metrics.
pub(crate) fn sample(row: &mut Object, hidden: &mut Hidden) -> Result<Option<Vec<Found>>, Problem> {
    if !(row.contains_key("doc_id")
        && row.contains_key("arguments")
        && row.get("resps").is_some_and(Value::is_array))
    {
        return Ok(None);
    }
    let (arguments, responses) = (row.take_value("arguments"), row.take_value("resps"));
    let responses = responses.as_array().map_or(&[][..], Vec::as_slice);
    let (mut found, mut settings) = (Vec::new(), Vec::new());
    for (index, repeats) in responses.iter().enumerate() {
        // Files before 0.4.3 have lists in place of `gen_args_N` and `arg_N`.
        let request = arguments
            .get(format!("gen_args_{index}"))
            .unwrap_or(&arguments[index]);
        let argument = |at: usize| request.get(format!("arg_{at}")).unwrap_or(&request[at]);
        settings.extend(argument(1).is_object().then(|| argument(1).clone()));
        let repeats = repeats
            .as_array()
            .map_or(std::slice::from_ref(repeats), Vec::as_slice);
        for (sample, response) in repeats.iter().enumerate() {
            let mut value = response_to(argument(0), argument(1), response)?;
            value.sequence.sample = sample as u32;
            if responses.len() > 1 {
                value.place = format!("/{index}");
            }
            found.push(value);
        }
    }
    // These also say whether each continuation was the greedy one, which the metrics sum up.
    hidden.put("arguments", &arguments);
    hidden.put("resps", &responses.into());
    if settings.is_empty() {
        hidden.take(row, "filtered_resps");
    } else {
        let filtered = json::plain(&row.take_value("filtered_resps"));
        row.insert("filtered_response".to_owned(), filtered.into());
        let request = Object::from_iter([(
            "generation".to_owned(),
            json::plain(&settings.into()).into(),
        )]);
        row.insert("request".to_owned(), request.into());
    }
    reshape(row);
    Ok(Some(found))
}

fn response_to(context: &Value, continuation: &Value, response: &Value) -> Result<Found, Problem> {
    let mut sequence = Sequence {
        prompt: Some(json::plain(context)),
        ..Sequence::default()
    };
    if let Value::Object(settings) = continuation {
        sequence.origin = Some(Origin::Generated);
        sequence.sampling = sampling(settings);
        sequence.text = Some(json::plain(response));
        return Ok(Found::new(Kind::Output, "resps", sequence));
    }
    let score = steps::score(response.get(0).unwrap_or(response));
    sequence.logprob_sum = Some(
        score.ok_or_else(|| Problem::field("resps", "holds a log-likelihood that is no number"))?,
    );
    sequence.origin = Some(Origin::Forced);
    sequence.text = continuation.as_str().map(str::to_owned);
    Ok(Found::new(Kind::Sum, "resps", sequence))
}

/// Gives the rest of a sample the names that the general reader knows.
fn reshape(row: &mut Object) {
    let mut id = json::plain(&row.take_value("doc_id"));
    if let Some(filter) = row.take_text("filter").filter(|filter| filter != "none") {
        id = format!("{id}/{filter}");
    }
    row.insert("id".to_owned(), id.into());

    let names = |list: &Value| -> Option<Vec<String>> {
        list.as_array()?
            .iter()
            .map(|name| Some(name.as_str()?.to_owned()))
            .collect()
    };
    let (mut metrics, mut unreduced) = (Object::new(), Object::new());
    for name in row.take_with("metrics", names).unwrap_or_default() {
        let value = row.take_value(&name);
        // A corpus metric such as F1 has a pair in each row, which only all rows together make a number of.
        let is_number = value.is_boolean() || json::float(&value).is_some();
        if is_number {
            &mut metrics
        } else {
            &mut unreduced
        }
        .insert(name, value);
    }
    row.entry("metrics").or_insert(metrics.into());
    if !unreduced.is_empty() {
        row.insert(
            "unreduced".to_owned(),
            json::plain(&unreduced.into()).into(),
        );
    }
    // A document's fields are the task's own, and must not be taken for the run's.
    let doc = vec![row.take_value("doc"), row.take_value("target")];
    row.insert(
        "doc".to_owned(),
        format!("document and target {}", json::plain(&doc.into())).into(),
    );
}

/// The harness decodes greedily unless it is told otherwise.
fn sampling(settings: &Object) -> Option<Box<Sampling>> {
    static GREEDY: Value = Value::Bool(false);
    let is_silent = !settings.contains_key("temperature");
    sampling_from(|key| {
        settings
            .get(key)
            .or((key == "do_sample" && is_silent).then_some(&GREEDY))
    })
}
