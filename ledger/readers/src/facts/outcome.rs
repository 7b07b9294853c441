//! What a foreign file says of how its run went: flags, statuses, counts of failures, and numbers that are not finite.

use std::collections::HashMap;

use ledger_schemas::{Class, Field, Finding, Manifest, Name, Outcome, Status};
use serde_json::Value;

use super::naming::{class_of, own_key};
use crate::leaves::{self, Fate, Leaf};
use crate::{json, phrase, wire};

const FAILED: &str =
    "failed failure fail error errored crashed crash oom timeout timed_out aborted incomplete";
const UNFINISHED: &str = "cancelled canceled interrupted killed started running";
const SUCCEEDED: &str =
    "ok success succeeded successful completed complete done finished passed pass";
/// Blocks that speak for the whole run, as its top level does.
const WHOLE_RUN: &str = "run meta metadata summary footer end result outcome final run_end done";
/// Blocks that hold checks, in which a `passed: false` is the run's failure and not one task's result.
const CHECKS: &str = "check checks gate gates fit parity validation sanity guard guards preflight";
/// What a file counts its work in.
const UNITS: &str = "requests samples rows items prompts calls";
/// A block with more fields than this is data, in which no field explains another.
const MOST_SIBLINGS: usize = 200;
/// Each result that is not finite gets its own note, so that a policy can excuse it. Any more share one.
const MOST_NON_FINITE_NOTES: usize = 200;

/// Whether a status says that the work was not done.
pub(crate) fn is_failed_status(status: &str) -> bool {
    Name::new(status).is(FAILED)
}

/// The leaves of one file, by their block.
struct Blocks<'a>(HashMap<&'a [String], Vec<&'a Leaf>>);

impl<'a> Blocks<'a> {
    fn new(leaves: &'a [Leaf]) -> Self {
        let mut blocks: HashMap<_, Vec<_>> = HashMap::new();
        for leaf in leaves {
            blocks.entry(leaf.parent()).or_default().push(leaf);
        }
        Self(blocks)
    }

    /// The least number beside `leaf` whose name is `wanted`.
    fn sibling(&self, leaf: &Leaf, wanted: impl Fn(&Name) -> bool) -> Option<f64> {
        let siblings = self.0.get(leaf.parent())?.iter().take(MOST_SIBLINGS);
        let numbers = siblings
            .filter(|sibling| wanted(sibling.name()))
            .filter_map(|sibling| sibling.value.as_f64());
        numbers.min_by(f64::total_cmp)
    }
}

pub(super) fn judge(leaves: &[Leaf], manifest: &mut Manifest) {
    let blocks = Blocks::new(leaves);
    for leaf in leaves {
        let parents = leaf.parent_names();
        let is_given = parents
            .iter()
            .any(|name| name.is("args config settings tasks"));
        if matches!(leaf.fate, Fate::In(_) | Fate::Of(Class::Incidental)) || is_given {
            continue;
        }
        if let Some(holds) = claim(leaf).filter(|_| class_of(leaf) != Class::Input) {
            *manifest.claims.entry(leaf.dotted()).or_insert(true) &= holds;
        }
        if parents
            .iter()
            .all(|parent| parent.is(WHOLE_RUN) || parent.is("counts stats metrics results"))
        {
            add_status(leaf, manifest);
            add_counts(leaf, &blocks, manifest);
        }
    }
    manifest.notes.extend(non_finite(leaves, &blocks));
    manifest.notes.extend(parts_not_done(leaves));
    manifest.notes.extend(capacity(leaves, &blocks));
}

/// What `leaf` claims, if it is the producer's own word that the run passed or that its scores are finite.
fn claim(leaf: &Leaf) -> Option<bool> {
    // The whole name must be such a statement: `enable_nan_detection` is a setting.
    const ABOUT_SCORES: &str = "has had any all are is n num count found detected contains saw in scores score logprobs \
        logits values outputs output loss losses rows or inf";
    let (key, parents) = (leaf.name(), leaf.parent_names());
    let says = |words: &str| key.has(words) && key.is_made_of(&[words, ABOUT_SCORES]);
    let is_bad_news = says("nan nans nonfinite") || (key.has("non_finite") && says("non finite"));
    match &leaf.value {
        Value::Bool(flag) if is_bad_news => Some(!flag),
        Value::Number(count) if is_bad_news && count.as_f64() > Some(0.0) => Some(false),
        Value::Bool(flag)
            if says("finite")
                || (key.has("no_nan no_nans nan_free") && says("no nan nans free")) =>
        {
            Some(*flag)
        }
        Value::Bool(flag) if key.is("passed pass all_passed gate_passed checks_passed") => {
            let is_of_run = parents.iter().all(|parent| parent.is(WHOLE_RUN));
            let is_failed_check = !flag && parents.iter().any(|parent| parent.has(CHECKS));
            (is_of_run || is_failed_check).then_some(*flag)
        }
        _ => None,
    }
}

fn add_status(leaf: &Leaf, manifest: &mut Manifest) {
    let key = leaf.name();
    let succeeded_if = |is_good| {
        if is_good {
            Status::Succeeded
        } else {
            Status::Failed
        }
    };
    let status = match &leaf.value {
        Value::String(word) if key.is("status state outcome run_status result") => {
            match Name::new(word) {
                word if word.is(FAILED) => Status::Failed,
                word if word.is(UNFINISHED) && leaf.path.len() == 1 => Status::Cancelled,
                word if word.is(SUCCEEDED) => Status::Succeeded,
                _ => return,
            }
        }
        Value::String(_) if key.is("error exception traceback error_message fatal_error") => {
            let is_number = json::float(&leaf.value).is_some();
            if wire::error_text(&leaf.value).is_none() || is_number {
                return;
            }
            Status::Failed
        }
        Value::Bool(flag) if key.is("ok success succeeded completed") => succeeded_if(*flag),
        Value::Bool(true) if key.is("failed crashed aborted interrupted") => Status::Failed,
        Value::Number(code) if key.is("exit_code exitcode returncode return_code exit_status") => {
            succeeded_if(code.as_f64() == Some(0.0))
        }
        _ => return,
    };
    if status.is_failure() {
        manifest.outcome = Outcome::ended(
            status,
            format!("the file has {}: {}", leaf.dotted(), leaf.value),
        );
    } else if manifest.outcome.status == Status::Unstated {
        manifest.outcome.status = status;
    }
}

/// Counts of requests that failed, or that were planned and not made.
fn add_counts(leaf: &Leaf, blocks: &Blocks, manifest: &mut Manifest) {
    let is_count = |name: &Name, words: &str| {
        name.has(words) && name.is_made_of(&[words, UNITS, "n num total count"])
    };
    let Some(count) = leaf.value.as_f64() else {
        return;
    };
    let done = || {
        blocks.sibling(leaf, |name| {
            is_count(name, "completed successful succeeded generated")
        })
    };
    if is_count(leaf.name(), "failed failures errors errored error") && count > 0.0 {
        let total = blocks.sibling(leaf, |name| is_count(name, UNITS) || name.is("total"));
        let message = format!("the file has {}: {count}", leaf.dotted());
        if done() == Some(0.0) || total == Some(count) {
            manifest.outcome =
                Outcome::ended(Status::Failed, format!("every request failed: {message}"));
        } else {
            manifest.notes.push(Finding::warning(
                "some-failed",
                format!("part of the work failed: {message}"),
            ));
        }
    } else if is_count(leaf.name(), "pending expected planned")
        && let Some(done) = done().filter(|&done| done < count)
    {
        let message = format!("only {done} were done of {}: {count}", leaf.dotted());
        manifest
            .notes
            .push(Finding::failure("missing-rows", message));
    }
}

/// A failure for each result that is not finite, and one note for the numbers that may be.
fn non_finite(leaves: &[Leaf], blocks: &Blocks) -> Vec<Finding> {
    let (mut findings, mut excused) = (Vec::new(), Vec::new());
    for leaf in leaves {
        let Some(spelling) = leaves::first_non_finite(&leaf.value) else {
            continue;
        };
        let is_configured = Field::new(&leaf.names, &leaf.value).is_configured()
            || matches!(leaf.fate, Fate::In(_));
        let is_result = match class_of(leaf) {
            Class::Result => !leaf
                .name()
                .ends("text completion response output answer prediction head preview"),
            Class::Measurement => false,
            // An infinite rate or limit is a way to say "none", but nobody chooses NaN.
            Class::Settings | Class::Model | Class::Input
                if spelling == "NaN" && !is_configured =>
            {
                true
            }
            _ => continue,
        };
        let is_of_no_rows = blocks.sibling(leaf, |name| {
            name.is("count coverage support total") || name.starts("n num")
        });
        let words = format!("{} is {spelling}", leaf.dotted());
        if !is_result || is_of_no_rows == Some(0.0) || leaf.name().has("stderr std stddev sem ci") {
            excused.push(words);
        } else if findings.len() < MOST_NON_FINITE_NOTES {
            findings.push(
                Finding::failure("non-finite", format!("a result is not finite: {words}"))
                    .about(own_key(leaf)),
            );
        } else if findings.len() == MOST_NON_FINITE_NOTES {
            findings.push(Finding::failure(
                "non-finite",
                format!("more results are not finite, such as: {words}"),
            ));
        }
    }
    if !excused.is_empty() {
        let message = format!(
            "{}, as a timing, a spread or a mean of no rows may be",
            phrase::list(&excused)
        );
        findings.push(Finding::note("non-finite-aside", message));
    }
    findings
}

/// Workloads or tasks that each have a status.
fn parts_not_done(leaves: &[Leaf]) -> Option<Finding> {
    let (mut parts, mut failed, mut undone) = (0, 0, Vec::new());
    for leaf in leaves
        .iter()
        .filter(|leaf| leaf.path.len() > 2 && leaf.name().is("status"))
    {
        let (Some(part), Some(status)) = (leaf.parent().last(), leaf.value.as_str()) else {
            continue;
        };
        parts += 1;
        failed += usize::from(is_failed_status(status));
        if [FAILED, UNFINISHED, "unsupported skipped"]
            .iter()
            .any(|words| Name::new(status).is(words))
        {
            undone.push(format!("{part} ({status})"));
        }
    }
    let finding = match failed {
        _ if undone.is_empty() => return None,
        0 => Finding::note,
        _ if failed < parts => Finding::warning,
        _ => Finding::failure,
    };
    Some(finding(
        "parts-not-done",
        format!(
            "{} of {parts} parts did not run: {}",
            undone.len(),
            phrase::list(&undone)
        ),
    ))
}

/// Does again the sum behind a flag that says that the requests fitted in the KV cache.
fn capacity(leaves: &[Leaf], blocks: &Blocks) -> Option<Finding> {
    let is_flag = |leaf: &&Leaf| matches!(&leaf.names[..], [.., block, key] if key.is("passed") && block.has("capacity"));
    let mut most_used: Option<f64> = None;
    for flag in leaves.iter().filter(is_flag) {
        let place = flag.parent().join(".");
        let needed = blocks.sibling(flag, |name| name.starts("required needed"));
        let room = blocks.sibling(flag, |name| name.starts("live available"));
        match (needed, room) {
            (Some(needed), Some(room)) if needed > room => {
                let message = format!(
                    "{place} needs {needed} tokens of cache and has {room}; its flag is {}",
                    flag.value
                );
                return Some(Finding::failure("capacity", message));
            }
            _ if flag.value.is_null() => {
                return Some(Finding::warning(
                    "capacity",
                    format!("{place} was not decided"),
                ));
            }
            (Some(needed), Some(room)) => {
                most_used = Some(most_used.unwrap_or(0.0).max(100.0 * needed / room))
            }
            _ => {}
        }
    }
    let message = format!(
        "the requests fitted in the KV cache, needing at most {:.1}% of it",
        most_used?
    );
    Some(Finding::note("capacity", message))
}

/// A finding for a file that says how many rows it has, and has only `found`.
pub(crate) fn short_table(leaves: &[Leaf], found: usize) -> Option<Finding> {
    const EXACT: &str =
        "rows n_rows num_rows total_rows row_count rows_written expected_rows expected_sequences";
    const LIKELY: &str = "n count n_samples num_samples n_prompts num_prompts n_items num_items n_examples num_examples";
    for leaf in leaves {
        let finding = match leaf.path.len() {
            1 | 2 if leaf.name().is(EXACT) => Finding::failure,
            1 if leaf.name().is(LIKELY) => Finding::warning,
            _ => continue,
        };
        if let Some(stated) =
            json::whole(&leaf.value).filter(|&stated| found > 0 && stated as usize > found)
        {
            let message = format!(
                "{} is {stated}, and the file has {}",
                leaf.dotted(),
                phrase::count(found, "row")
            );
            return Some(finding("missing-rows", message));
        }
    }
    None
}
