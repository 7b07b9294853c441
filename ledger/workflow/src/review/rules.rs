//! The rules of `ledger.toml` that a run's facts decide. A fact that is unknown never satisfies one.

use ledger_schemas::{Bounds, Class, Fact, Finding, Readouts, Report, Rules, Run, matches_pattern};
use serde_json::Value;

use super::some_of;

const SHORTEST_REVISION: usize = 7;

/// The rules that concern `run` alone.
pub(super) fn absolute(run: &Run, rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::from_iter(
        [
            rows(run, rules),
            clean_tree(run, rules),
            model_revision(run, rules),
        ]
        .into_iter()
        .flatten(),
    );
    findings.extend(
        rules
            .locks
            .iter()
            .flatten()
            .filter_map(|lock| lock_agreement(run, lock)),
    );
    findings.extend(
        rules
            .limits
            .iter()
            .filter_map(|(path, bounds)| limit(run, path, bounds)),
    );
    findings
}

/// The rules on how `run` may differ from `baseline`, which accepting the change sets aside.
pub(super) fn relative(run: &Run, baseline: &Run, report: &Report, rules: &Rules) -> Vec<Finding> {
    let ratios = rules
        .limits
        .iter()
        .filter_map(|(path, bounds)| ratio(run, baseline, path, bounds));
    rules
        .allowed_changes
        .iter()
        .filter_map(|allowed| changes(report, allowed))
        .chain(ratios)
        .collect()
}

/// Whether any of `rules` cannot be checked without a baseline.
pub(super) fn needs_baseline(rules: &Rules) -> bool {
    rules.exact == Some(true)
        || rules.tolerance.is_some()
        || rules.allowed_changes.is_some()
        || rules
            .limits
            .values()
            .any(|bounds| bounds.min_ratio.or(bounds.max_ratio).is_some())
}

/// What `run` has at `path`, as the end of a sentence.
fn describe(run: &Run, path: &str) -> String {
    match run.manifest.facts.get(path) {
        Fact::Seen(Value::String(text)) => format!("is {text}"),
        Fact::Seen(value) => format!("is {value}"),
        Fact::Unknown(reason) => format!("is unknown: {reason}"),
        Fact::Absent => "was not recorded".to_owned(),
    }
}

fn rows(run: &Run, rules: &Rules) -> Option<Finding> {
    let rows = match (&run.readouts, &run.manifest.readouts) {
        (Readouts::Withheld(_), Some(summary)) => summary.sequences,
        _ => run.sequences().len() as u64,
    };
    let exactly = rules
        .rows
        .filter(|&wanted| rows != wanted)
        .map(|wanted| wanted.to_string());
    let wanted = exactly.or_else(|| {
        rules
            .min_rows
            .filter(|&least| rows < least)
            .map(|least| format!("at least {least}"))
    })?;
    let advice =
        "Record the whole evaluation, or first merge a change to the row count in ledger.toml.";
    Some(
        Finding::failure(
            "rows",
            format!("the policy asks for {wanted} rows, and the run has {rows}"),
        )
        .advise(advice),
    )
}

fn clean_tree(run: &Run, rules: &Rules) -> Option<Finding> {
    let facts = &run.manifest.facts;
    let problem = match facts.value("git.dirty") {
        _ if rules.clean_tree != Some(true) => return None,
        Some(Value::Bool(false)) => return None,
        Some(Value::Bool(true))
            if facts.value("git.patch").is_none() && facts.value("git.untracked").is_some() =>
        {
            format!(
                "the run's had untracked files: {}",
                some_of(&strings(facts.value("git.untracked")))
            )
        }
        Some(Value::Bool(true)) => "the run's had uncommitted changes".to_owned(),
        _ => format!("git.dirty {}", describe(run, "git.dirty")),
    };
    let finding = Finding::failure(
        "dirty-tree",
        format!("the policy asks for a clean tree, and {problem}"),
    );
    Some(finding.advise("Commit or ignore your changes, and then record the run again."))
}

fn strings(list: Option<&Value>) -> Vec<&str> {
    list.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}

fn model_revision(run: &Run, rules: &Rules) -> Option<Finding> {
    let wanted = rules.model_revision.as_ref()?;
    let facts = &run.manifest.facts;
    let path = ["model.revision", "server.model.revision"]
        .into_iter()
        .find(|path| facts.value(path).is_some())
        .unwrap_or("model.revision");
    if facts.text(path).is_some_and(|found| {
        found == wanted || wanted.len() >= SHORTEST_REVISION && found.starts_with(wanted)
    }) {
        return None;
    }
    let message = format!(
        "the policy pins the model to revision {wanted}, and the run's {}",
        describe(run, path)
    );
    Some(
        Finding::failure("model-revision", message)
            .advise("Load the model at that revision, or first merge a new pin in ledger.toml."),
    )
}

fn lock_agreement(run: &Run, lock: &str) -> Option<Finding> {
    let path = format!("locks.{}.mismatches", lock.trim_start_matches("./"));
    let message = match run.manifest.facts.value(&path) {
        Some(Value::Array(mismatches)) if mismatches.is_empty() => return None,
        mismatches @ Some(_) => format!(
            "the run's packages depart from {lock}: {}",
            some_of(&strings(mismatches))
        ),
        None => format!(
            "whether the run's packages agree with {lock} {}",
            describe(run, &path)
        ),
    };
    Some(
        Finding::failure("lock-mismatch", message)
            .advise("Install from the lock, and then record the run again."),
    )
}

fn number(run: &Run, path: &str) -> Option<f64> {
    run.manifest.facts.value(path)?.as_f64()
}

/// Which of the two bounds `value` is past. NaN, on either side, is past them.
fn breach(value: f64, least: Option<f64>, most: Option<f64>) -> Option<String> {
    let is_ordered = |low: f64, high: f64| low <= high;
    let below = least
        .filter(|&least| !is_ordered(least, value))
        .map(|least| format!("at least {least}"));
    below.or_else(|| {
        most.filter(|&most| !is_ordered(value, most))
            .map(|most| format!("at most {most}"))
    })
}

fn limit(run: &Run, path: &str, bounds: &Bounds) -> Option<Finding> {
    let (message, advice) = match number(run, path) {
        Some(value) => (
            format!(
                "{path} is {value}, and the policy asks for {}",
                breach(value, bounds.min, bounds.max)?
            ),
            "Find what moved it, or first merge a new limit in ledger.toml.",
        ),
        None => (
            format!("the policy limits {path}, which {}", describe(run, path)),
            "`ledger show RUN --all` lists the facts of a run.",
        ),
    };
    Some(Finding::failure("limit", message).advise(advice))
}

fn ratio(run: &Run, baseline: &Run, path: &str, bounds: &Bounds) -> Option<Finding> {
    bounds.min_ratio.or(bounds.max_ratio)?;
    let now = number(run, path)?;
    let Some(then) = number(baseline, path) else {
        return Some(Finding::failure(
            "limit",
            format!(
                "the policy limits the change in {path}, and the baseline's {}",
                describe(baseline, path)
            ),
        ));
    };
    let ratio = if now == then { 1.0 } else { now / then };
    let bound = breach(ratio, bounds.min_ratio, bounds.max_ratio)?;
    Some(Finding::failure(
        "limit",
        format!(
            "{path} went from {then} to {now}, a ratio of {ratio:.3}; the policy asks for {bound}"
        ),
    ))
}

fn changes(report: &Report, allowed: &[String]) -> Option<Finding> {
    let is_forbidden = |path: &str, class: Class| {
        class.is_material()
            && !allowed
                .iter()
                .any(|pattern| pattern == class.name() || matches_pattern(pattern, path))
    };
    let changed = report
        .changes
        .iter()
        .filter(|change| is_forbidden(&change.path, change.class))
        .map(|change| change.path.clone());
    // What the baseline knew and the run does not may have changed too.
    let lost = report
        .unknown
        .iter()
        .filter(|fact| !fact.a.is_null() && is_forbidden(&fact.path, fact.class));
    let paths: Vec<String> = changed
        .chain(lost.map(|fact| format!("{} (now unknown)", fact.path)))
        .collect();
    (!paths.is_empty()).then(|| {
        Finding::failure(
            "forbidden-change",
            format!("the policy does not allow a change in {}", some_of(&paths)),
        )
    })
}
