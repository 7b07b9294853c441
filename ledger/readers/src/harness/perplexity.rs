//! What llama.cpp's `llama-perplexity` prints.

use ledger_schemas::{FactKey, Finding, Group, json_number};
use serde_json::Value;

use crate::draft::Draft;

/// The line that begins the calculation, and says its settings.
const START: &str = "perplexity: calculating perplexity over ";
const FINAL: &str = "Final estimate: PPL = ";

/// Reads `text` if it is such a log.
pub(crate) fn log(text: &str, draft: &mut Draft) -> bool {
    let Some((_, calculation)) = text.split_once(START) else {
        return false;
    };
    // `3 chunks, n_ctx=1024, batch_size=128`
    for setting in calculation.lines().next().unwrap_or_default().split(", ") {
        let (name, value) = setting
            .split_once('=')
            .unwrap_or(("chunks", setting.trim_end_matches(" chunks")));
        draft.add_fields(&[name.to_owned()], number(value));
    }
    // `[1]5.1290,[2]5.8713,`: the perplexity of all chunks so far.
    let entries = calculation
        .split([',', '\n'])
        .filter_map(|entry| entry.strip_prefix('[')?.split_once(']'));
    let running: Vec<Value> = entries.map(|(_, perplexity)| number(perplexity)).collect();
    draft.add_in(Group::Result, &["running_perplexity"], running.into());

    match calculation
        .split_once(FINAL)
        .and_then(|(_, estimate)| estimate.lines().next())
    {
        Some(estimate) => {
            let (perplexity, error) = estimate.split_once(" +/- ").unwrap_or((estimate, ""));
            draft.add_in(Group::Result, &["perplexity"], number(perplexity));
            draft.add_in(Group::Result, &["perplexity_stderr"], number(error));
        }
        None => draft.note(Finding::failure(
            "missing-rows",
            "the log ends with no final estimate",
        )),
    }
    // `build: 4102 (0a1b2c3d) with cc …`
    if let Some(build) = text.lines().find_map(|line| line.strip_prefix("build: ")) {
        draft.set(FactKey::EngineFingerprint, build);
    }
    if let Some((_, loaded)) = text.split_once(" tensors from ") {
        draft.add_fields(
            &["model".to_owned()],
            loaded.split(" (version").next().into(),
        );
    }
    draft.set(FactKey::EngineName, "llama.cpp");
    draft.hidden.put("log", &text.trim().into());
    draft.set_producer("llama-perplexity");
    true
}

fn number(text: &str) -> Value {
    match (text.trim().parse::<u64>(), text.trim().parse()) {
        (Ok(whole), _) => whole.into(),
        (_, Ok(fraction)) => json_number(fraction),
        _ => text.into(),
    }
}
