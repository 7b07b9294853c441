//! lm-evaluation-harness: `results_*.json`, and the rows of `samples_*.jsonl`.

use ledger_schemas::{Finding, Origin, Sequence};
use serde_json::{Map, Value, json};

use super::{Object, set_leaves};
use crate::reading::Reader;
use crate::rows::{Found, Kind};
use crate::wire::request::sampling_from;
use crate::{Problem, json, steps};

pub(crate) const PRODUCER: &str = "lm-evaluation-harness";

pub(super) fn is_results(document: &Object) -> bool {
    let has = |key| document.get(key).is_some_and(Value::is_object);
    has("results")
        && has("versions")
        && (has("n-shot") || has("config") && document["config"].get("model_args").is_some())
}

pub(super) fn results(mut document: Object, reader: &mut Reader) -> Result<(), Problem> {
    let mut take = |key: &str| document.remove(key).unwrap_or_default();
    // Groups repeat their entries in `results`, and the rest follows from the tasks' own settings.
    "groups group_subtasks higher_is_better model_name_sanitized model_source"
        .split(' ')
        .for_each(|key| drop(take(key)));
    let (mut config, mut results, mut tasks, samples) = (
        take("config"),
        take("results"),
        take("configs"),
        take("samples"),
    );
    for (key, field) in [
        ("versions", "version"),
        ("n-shot", "num_fewshot"),
        ("n-samples", "samples"),
        ("task_hashes", "sha256"),
    ] {
        for (task, value) in take(key).as_object().into_iter().flatten() {
            let class = if field == "sha256" || field == "samples" {
                "input"
            } else {
                "settings"
            };
            set_leaves(
                reader,
                &format!("{class}.tasks.{task}.{field}"),
                value.clone(),
            );
        }
    }
    for task in tasks
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter_map(|(_, task)| task.as_object_mut())
    {
        // This repeats the model's arguments, and says where the task's file was.
        task.remove("metadata");
    }
    set_leaves(reader, "settings.tasks", tasks);
    for task in results
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter_map(|(_, task)| task.as_object_mut())
    {
        task.retain(|key, value| {
            !matches!(key.as_str(), "alias" | "name" | " " | "sample_count") && *value != "N/A"
        });
        *task = std::mem::take(task)
            .into_iter()
            .map(|(key, value)| (key.replace(",none", ""), value))
            .collect();
    }
    if let Some(config) = config.as_object_mut() {
        // `model` is the back end, and `model_revision` is what was asked for.
        let backend = config.remove("model").unwrap_or_default();
        reader
            .reading
            .run
            .manifest
            .facts
            .set("engine.name", backend);
        if config
            .get("model_sha")
            .is_some_and(|sha| sha.as_str().is_some_and(|sha| !sha.is_empty()))
        {
            config.remove("model_revision");
        }
        if let Some(Value::String(text)) = config.get("model_args") {
            let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
            let value = |text: &str| json::parse(&text.to_lowercase()).unwrap_or(text.into());
            config["model_args"] = pairs
                .map(|(key, text)| (key.trim().to_owned(), value(text.trim())))
                .collect();
        }
        if config.get("use_cache").is_some_and(Value::is_string) {
            let note = Finding::warning(
                "cached",
                "it ran with use_cache, so its results may be those of an earlier run",
            );
            reader.reading.run.manifest.notes.push(note);
        }
    }
    if document
        .get("chat_template")
        .is_some_and(|template| template.as_str().is_some_and(|text| !text.is_empty()))
    {
        document.remove("chat_template_sha");
    } else {
        document.remove("chat_template");
    }
    for key in [
        "tokenizer_pad_token",
        "tokenizer_eos_token",
        "tokenizer_bos_token",
        "eot_token_id",
    ] {
        let token = document.remove(key).into_iter();
        token.for_each(|token| {
            set_leaves(
                reader,
                &format!("model.tokenizer.{}", key.trim_start_matches("tokenizer_")),
                token,
            )
        });
    }
    for (task, rows) in samples.as_object().into_iter().flatten() {
        let rows = rows
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object);
        reader
            .rows
            .push_list(std::slice::from_ref(task), rows.cloned().collect())?;
    }
    // Whatever a task calls its metrics, they are results.
    let mut leaves = Vec::new();
    crate::facts::flatten(&mut Vec::new(), results.clone(), &mut leaves);
    reader
        .reading
        .run
        .manifest
        .notes
        .extend(crate::facts::judge_results(&leaves));
    set_leaves(reader, "result", results);
    document.insert("config".into(), config);
    crate::facts::flatten(&mut Vec::new(), document.into(), &mut reader.reading.leaves);
    reader.reading.run.manifest.producer = PRODUCER.to_owned();
    Ok(())
}

/// The values of `row`, if it is a logged sample. The row is left with its id, its hashes and its metrics.
pub(crate) fn sample(row: &mut Object) -> Result<Option<Vec<Found>>, Problem> {
    if !(row.contains_key("doc_id")
        && row.contains_key("arguments")
        && row.get("resps").is_some_and(Value::is_array))
    {
        return Ok(None);
    }
    let mut take = |key: &str| row.remove(key).unwrap_or_default();
    let (doc_id, filter, names) = (take("doc_id"), take("filter"), take("metrics"));
    // `resps` has what the model gave; `filtered_resps` repeats it, or holds what a filter made of it.
    let (arguments, responses) = (take("arguments"), take("resps"));
    "doc target filtered_resps"
        .split(' ')
        .for_each(|key| drop(take(key)));
    let names = names
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let metrics: Object = names
        .map(|name| (name.to_owned(), take(name)))
        .filter(|(_, value)| json::float(value).is_some())
        .collect();
    let filter = filter
        .as_str()
        .filter(|filter| *filter != "none")
        .map(|filter| format!("/{filter}"))
        .unwrap_or_default();
    row.extend([
        ("id".to_owned(), json!(json::plain(&doc_id) + &filter)),
        ("metrics".to_owned(), metrics.into()),
    ]);

    let requests = responses.as_array().map_or(0, Vec::len);
    let mut found = Vec::new();
    for (index, repeats) in responses.as_array().into_iter().flatten().enumerate() {
        // Files before 0.4.3 have lists in place of `gen_args_N` and `arg_N`.
        let request = arguments
            .get(format!("gen_args_{index}"))
            .unwrap_or(&arguments[index]);
        let argument = |at: usize| request.get(format!("arg_{at}")).unwrap_or(&request[at]);
        for (sample, response) in repeats
            .as_array()
            .map_or(std::slice::from_ref(repeats), Vec::as_slice)
            .iter()
            .enumerate()
        {
            let mut sequence = Sequence {
                sample: sample as u32,
                prompt: Some(json::plain(argument(0))),
                ..Sequence::default()
            };
            let kind = match (argument(1).as_object(), response) {
                (Some(settings), text) => {
                    sequence.origin = Some(Origin::Generated);
                    sequence.sampling = sampling(settings);
                    sequence.text = Some(json::plain(text));
                    Kind::Output
                }
                (None, response) => {
                    let score = steps::score(response.get(0).unwrap_or(response));
                    sequence.logprob_sum = Some(score.ok_or_else(|| {
                        Problem::field("resps", "holds a log-likelihood that is no number")
                    })?);
                    sequence.origin = Some(Origin::Forced);
                    sequence.text = argument(1).as_str().map(str::to_owned);
                    Kind::Sum
                }
            };
            let place = if requests > 1 {
                format!("/{index}")
            } else {
                String::new()
            };
            found.push(Found {
                place,
                ..Found::new(kind, "resps", sequence)
            });
        }
    }
    Ok(Some(found))
}

/// The harness decodes greedily unless it is told otherwise.
fn sampling(settings: &Map<String, Value>) -> Option<Box<ledger_schemas::Sampling>> {
    static GREEDY: Value = Value::Bool(false);
    let is_silent = !settings.contains_key("temperature");
    sampling_from(|key| {
        settings
            .get(key)
            .or((key == "do_sample" && is_silent).then_some(&GREEDY))
    })
}
