//! Token ids for prompts that were recorded as text alone, as those sent to llama.cpp's chat route are.

use ledger_engine::{EngineError, Text};
use ledger_schemas::{Readouts, Run, Sequence};
use serde_json::{Map, Value, json};

/// No survey needs more rows than this to choose from.
const MOST_ROWS: usize = 512;
/// A recorded chat has a line `ROLE: CONTENT` for each message.
const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];

fn has_only_text(row: &Sequence) -> bool {
    row.prompt_token_ids.is_none()
        && row.prompt.is_some()
        && row.token_ids.is_some()
        && row.logprobs.is_some()
}

/// Whether `run` has prompts as text, and none as ids.
pub fn are_only_text(run: &Run) -> bool {
    let rows = run.sequences();
    rows.iter().any(has_only_text) && rows.iter().all(|row| row.prompt_token_ids.is_none())
}

/// Some rows of `run`, evenly spread, with the ids that the checkpoint's template and tokenizer give their prompts.
pub fn rebuilt(run: &Run, text: &Text) -> Result<Run, EngineError> {
    let all: Vec<&Sequence> = run
        .sequences()
        .iter()
        .filter(|row| has_only_text(row))
        .collect();
    let mut rows = Vec::new();
    for &row in all.iter().step_by(all.len().div_ceil(MOST_ROWS)) {
        let prompt = row.prompt.as_deref().unwrap_or_default();
        let ids = match messages(prompt) {
            Some(messages) => text.plain(&text.chat(&messages, &Map::new())?)?,
            None => text.prompt(prompt)?,
        };
        rows.push(Sequence {
            prompt_token_ids: Some(ids),
            ..row.clone()
        });
    }
    Ok(Run {
        label: run.label.clone(),
        id: run.id.clone(),
        manifest: run.manifest.clone(),
        readouts: Readouts::Held(rows),
        ..Run::default()
    })
}

/// The messages of a recorded chat; `None` if it is a plain prompt.
fn messages(prompt: &str) -> Option<Vec<Value>> {
    let mut turns: Vec<(&str, String)> = Vec::new();
    for line in prompt.strip_suffix('\n')?.split('\n') {
        match line
            .split_once(": ")
            .filter(|(role, _)| ROLES.contains(role))
        {
            Some((role, content)) => turns.push((role, content.to_owned())),
            None => turns.last_mut()?.1.extend(["\n", line]),
        }
    }
    Some(
        turns
            .into_iter()
            .map(|(role, content)| json!({"role": role, "content": content}))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_chat_is_split_at_its_roles_and_a_plain_prompt_is_not() {
        let expected = [
            json!({"role": "system", "content": "Be brief."}),
            json!({"role": "user", "content": "Sum:\na: 1\n"}),
        ];
        assert_eq!(
            messages("system: Be brief.\nuser: Sum:\na: 1\n\n").unwrap(),
            expected
        );
        assert_eq!(messages("Question: 2 + 2\nuser: 4\n"), None);
    }
}
