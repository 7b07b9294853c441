//! The commands that can take a drift further, of those that the two runs allow.

use ledger_schemas::{FactKey, Group, NextStep, Run, Sequence};

use crate::shell::shell_words;
use crate::sync::has_uv_lock;

/// Each gives its step, if it can run on A and B.
const STEPS: [fn(&Run, &Run) -> Option<NextStep>; 2] = [explain, bisect];

/// What to suggest if `b` turns out to have drifted from `a`.
pub(crate) fn next_steps(a: &Run, b: &Run) -> Vec<NextStep> {
    STEPS.iter().filter_map(|step| step(a, b)).collect()
}

/// How to name `run` in a later command, by when `@` may stand for another.
fn argument(run: &Run) -> String {
    match &run.id {
        Some(id) if !std::path::Path::new(&run.label).is_file() => id.short().to_owned(),
        _ if run.label.starts_with('-') => shell_words(&[format!("./{}", run.label)]),
        _ => shell_words(&[&run.label]),
    }
}

/// `explain` needs tokens and logprobs, and has nothing to find if the two runs' are equal. Beside a run of the exact
/// engine, such as its replay, it is A that may be at fault.
fn explain(a: &Run, b: &Run) -> Option<NextStep> {
    if a.manifest.readouts.is_some() && a.manifest.readouts == b.manifest.readouts {
        return None;
    }
    let is_exact = |run: &Run| run.manifest.facts.value(FactKey::Arithmetic).is_some();
    let run = [b, a].into_iter().find(|run| !is_exact(run))?;
    let is_explainable = |row: &Sequence| {
        let has_prompt = row.prompt_token_ids.is_some() || row.prompt.is_some();
        has_prompt && row.token_ids.is_some() && row.scores().next().is_some()
    };
    if !run.sequences().iter().any(is_explainable) {
        return None;
    }
    let flag = match [run, b].map(|run| run.manifest.facts.text(FactKey::ModelId)) {
        [Some(_), _] => String::new(),
        [None, Some(model)] => format!(" --model {}", shell_words(&[model])),
        [None, None] => " --model MODEL".to_owned(),
    };
    Some(NextStep {
        command: format!("ledger explain {}{flag}", argument(run)),
        purpose: "Find the fault that gives these logprobs, from the model's weights".to_owned(),
    })
}

fn bisect(a: &Run, b: &Run) -> Option<NextStep> {
    let [ours, theirs] = [a, b].map(|run| run.manifest.recipe.as_ref());
    let (ours, theirs) = (ours?, theirs?);
    if ours.command.is_empty() || theirs.command.is_empty() {
        return None;
    }
    let [facts_a, facts_b] = [a, b].map(|run| &run.manifest.facts);
    let differs = |group: Group| facts_a.under(group).ne(facts_b.under(group));
    let needs_sync = differs(Group::Packages) && has_uv_lock(a) && has_uv_lock(b);
    let keys = [
        FactKey::GitCommit,
        FactKey::GitPatch,
        FactKey::Command,
        FactKey::Seed,
        FactKey::Mode,
    ];
    let has_changes = keys
        .iter()
        .any(|key| facts_a.value(key) != facts_b.value(key))
        || differs(Group::CodeFiles)
        || differs(Group::Variables);
    let flag = if needs_sync { " --sync" } else { "" };
    (needs_sync || has_changes).then(|| NextStep {
        command: format!("ledger bisect {} {}{flag}", argument(a), argument(b)),
        purpose: "Find the change that did it, by running A again with some of B's changes"
            .to_owned(),
    })
}
