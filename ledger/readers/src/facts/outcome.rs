//! What a foreign file says of how its run went: flags, statuses, counts of failures, and numbers that are not finite.

use std::collections::HashMap;

use ledger_schemas::{Class, Finding, Manifest, Outcome, Status};
use serde_json::Value;

use super::{Leaf, classify};
use crate::name::Name;
use crate::phrase;

const FAILED: &str =
    "failed failure fail error errored crashed crash oom timeout timed_out aborted incomplete";
const UNFINISHED: &str = "cancelled canceled interrupted killed started running";
const SUCCEEDED: &str =
    "ok success succeeded successful completed complete done finished passed pass";
/// Blocks that speak for the whole run, as its top level does.
const WHOLE_RUN: &str = "run meta metadata summary footer end result outcome final run_end done";
/// Blocks that hold checks, in which a `passed: false` is the run's failure and not one task's result.
const CHECKS: &str = "check checks gate gates fit parity validation sanity guard guards preflight";

/// A block with more fields than this is data, in which no field explains another.
const MOST_SIBLINGS: usize = 200;

/// Whether a status says that the work was not done.
pub(crate) fn is_failed_status(status: &str) -> bool {
    Name::new(status).is(FAILED)
}

/// The leaves of one file, with each one's siblings at hand.
struct Fields<'a> {
    all: Vec<(&'a Leaf, Vec<Name>)>,
    by_parent: HashMap<&'a [String], Vec<(Name, &'a Value)>>,
}

impl<'a> Fields<'a> {
    fn new(leaves: &'a [Leaf]) -> Self {
        let mut by_parent: HashMap<_, Vec<_>> = HashMap::new();
        for leaf in leaves {
            by_parent
                .entry(leaf.parent())
                .or_default()
                .push((Name::new(leaf.key()), &leaf.value));
        }
        Self {
            all: leaves.iter().map(|leaf| (leaf, leaf.names())).collect(),
            by_parent,
        }
    }

    fn sibling(&self, leaf: &Leaf, wanted: impl Fn(&Name) -> bool) -> Option<f64> {
        let siblings = self
            .by_parent
            .get(leaf.parent())?
            .iter()
            .take(MOST_SIBLINGS)
            .filter(|(name, _)| wanted(name));
        siblings
            .filter_map(|(_, value)| value.as_f64())
            .min_by(f64::total_cmp)
    }
}

pub(super) fn judge(leaves: &[Leaf], manifest: &mut Manifest) {
    let fields = Fields::new(leaves);
    for (leaf, names) in &fields.all {
        let Some((key, parents)) = names.split_last() else {
            continue;
        };
        if classify(names, &leaf.value) == Class::Input
            || parents
                .iter()
                .any(|name| name.is("args config settings tasks"))
        {
            continue;
        }
        claim(leaf, key, parents, manifest);
        if parents
            .iter()
            .all(|parent| parent.is(WHOLE_RUN) || parent.is("counts stats metrics results"))
        {
            status(leaf, key, &fields, manifest);
        }
    }
    manifest.notes.extend(non_finite(&fields, classify));
    manifest.notes.extend(parts_not_done(&fields));
    manifest.notes.extend(capacity(&fields));
}

fn claim(leaf: &Leaf, key: &Name, parents: &[Name], manifest: &mut Manifest) {
    let is_bad_news = key.has("nan nans nonfinite non_finite") && !key.has("no free allow check");
    let holds = match &leaf.value {
        Value::Bool(flag) if is_bad_news => !flag,
        Value::Number(count) if is_bad_news && count.as_f64() > Some(0.0) => false,
        Value::Bool(flag)
            if key.has("finite no_nan no_nans nan_free") && !key.has("require check") =>
        {
            *flag
        }
        Value::Bool(flag) if key.is("passed pass all_passed gate_passed checks_passed") => {
            let is_check = parents.iter().any(|parent| parent.has(CHECKS));
            if !(parents.iter().all(|parent| parent.is(WHOLE_RUN)) || (is_check && !flag)) {
                return;
            }
            *flag
        }
        _ => return,
    };
    manifest.claims.insert(leaf.dotted(), holds);
}

fn status(leaf: &Leaf, key: &Name, fields: &Fields, manifest: &mut Manifest) {
    let said = || format!("the file has {}: {}", leaf.dotted(), leaf.value);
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
            crate::wire::error_text(&leaf.value).map_or(Status::Unstated, |_| Status::Failed)
        }
        Value::Bool(flag) if key.is("ok success succeeded completed") => {
            if *flag {
                Status::Succeeded
            } else {
                Status::Failed
            }
        }
        Value::Bool(true) if key.is("failed crashed aborted interrupted") => Status::Failed,
        Value::Number(code) if key.is("exit_code exitcode returncode return_code exit_status") => {
            if code.as_f64() == Some(0.0) {
                Status::Succeeded
            } else {
                Status::Failed
            }
        }
        Value::Number(number) => {
            return counts(
                leaf,
                key,
                number.as_f64().unwrap_or_default(),
                fields,
                manifest,
            );
        }
        _ => return,
    };
    if status.is_failure() {
        manifest.outcome = Outcome::ended(status, said());
    } else if manifest.outcome.status == Status::Unstated {
        manifest.outcome.status = status;
    }
}

fn counts(leaf: &Leaf, key: &Name, count: f64, fields: &Fields, manifest: &mut Manifest) {
    const UNITS: &str = "requests samples rows items prompts calls";
    let is_count = |name: &Name, words: &str| {
        name.has(words)
            && name
                .as_str()
                .split('_')
                .all(|word| Name::new(word).is(&format!("{words} {UNITS} n num total count")))
    };
    let done = fields.sibling(leaf, |name| {
        is_count(name, "completed successful succeeded generated")
    });
    if is_count(key, "failed failures errors errored error") && count > 0.0 {
        let total = fields.sibling(leaf, |name| is_count(name, UNITS) || name.is("total"));
        let message = format!("the file has {}: {count}", leaf.dotted());
        if done == Some(0.0) || total == Some(count) {
            manifest.outcome =
                Outcome::ended(Status::Failed, format!("every request failed: {message}"));
        } else {
            manifest.notes.push(Finding::warning(
                "some-failed",
                format!("part of the work failed: {message}"),
            ));
        }
    } else if is_count(key, "pending expected planned")
        && let Some(done) = done.filter(|&done| done < count)
    {
        let message = format!("only {done} were done of {}: {count}", leaf.dotted());
        manifest
            .notes
            .push(Finding::failure("missing-rows", message));
    }
}

fn non_finite(fields: &Fields, classify: fn(&[Name], &Value) -> Class) -> Vec<Finding> {
    fn spelling(value: &Value) -> Option<&str> {
        match value {
            Value::Array(items) => items.iter().find_map(spelling),
            other => other
                .as_str()
                .filter(|text| text.parse::<f64>().is_ok_and(|number| !number.is_finite())),
        }
    }
    let (mut bad, mut odd) = (Vec::new(), Vec::new());
    for (leaf, names) in &fields.all {
        let (Some(word), Some(key)) = (spelling(&leaf.value), names.last()) else {
            continue;
        };
        let is_empty_mean = fields.sibling(leaf, |name| {
            name.is("n count coverage support total") || name.starts("n num")
        }) == Some(0.0);
        let is_configured = names
            .iter()
            .any(|name| name.ends("args config kwargs settings params"));
        // An infinite rate or limit is a way to say "none", but nobody chooses NaN.
        let is_result = match classify(names, &leaf.value) {
            Class::Result => {
                !key.ends("text completion response output answer prediction head preview")
            }
            Class::Measurement => false,
            Class::Settings | Class::Model if word == "NaN" && !is_configured => true,
            _ => continue,
        };
        let list = if is_result && !is_empty_mean && !key.has("stderr std stddev sem ci") {
            &mut bad
        } else {
            &mut odd
        };
        list.push(format!("{} is {word}", leaf.dotted()));
    }
    let failure = (!bad.is_empty()).then(|| {
        Finding::failure(
            "non-finite",
            format!("a result is not finite: {}", phrase::list(bad)),
        )
    });
    let message = format!(
        "{}, as a timing, a spread or a mean of no rows may be",
        phrase::list(&odd)
    );
    failure
        .into_iter()
        .chain((!odd.is_empty()).then(|| Finding::note("non-finite-aside", message)))
        .collect()
}

/// Workloads or tasks that each have a status.
fn parts_not_done(fields: &Fields) -> Option<Finding> {
    let parts = fields.all.iter().filter(|(leaf, names)| {
        leaf.path.len() > 2 && names.last().is_some_and(|key| key.is("status"))
    });
    let statuses: Vec<(&String, &str)> = parts
        .filter_map(|(leaf, _)| Some((leaf.parent().last()?, leaf.value.as_str()?)))
        .collect();
    let undone: Vec<_> = statuses
        .iter()
        .filter(|(_, status)| {
            [FAILED, UNFINISHED, "unsupported skipped"]
                .iter()
                .any(|words| Name::new(status).is(words))
        })
        .collect();
    let listed = phrase::list(
        undone
            .iter()
            .map(|(part, status)| format!("{part} ({status})")),
    );
    let finding = match undone
        .iter()
        .filter(|(_, status)| is_failed_status(status))
        .count()
    {
        0 => Finding::note,
        failed if failed < statuses.len() => Finding::warning,
        _ => Finding::failure,
    };
    undone.first().map(|_| {
        finding(
            "parts-not-done",
            format!(
                "{} of {} parts did not run: {listed}",
                undone.len(),
                statuses.len()
            ),
        )
    })
}

/// Does again the sum behind a flag that says that the requests fitted in the cache.
fn capacity(fields: &Fields) -> Option<Finding> {
    let flags = fields
        .all
        .iter()
        .filter(|(_, names)| matches!(&names[..], [.., block, key] if block.has("capacity") && key.is("passed")));
    let mut shares = Vec::new();
    for (flag, _) in flags {
        let place = flag.parent().join(".");
        let needed = fields.sibling(flag, |name| name.starts("required needed"));
        match (
            needed,
            fields.sibling(flag, |name| name.starts("live available")),
        ) {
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
            (Some(needed), Some(room)) => shares.push(100.0 * needed / room),
            _ => {}
        }
    }
    let most = shares.into_iter().max_by(f64::total_cmp)?;
    Some(Finding::note(
        "capacity",
        format!("the requests fitted in the KV cache, needing at most {most:.1}% of it"),
    ))
}

/// Judges `leaves` that are known to be results, whatever they are called.
pub(crate) fn judge_results(leaves: &[Leaf]) -> Vec<Finding> {
    non_finite(&Fields::new(leaves), |_, _| Class::Result)
}
