//! The rules of `ledger.toml` that a run's facts decide. A fact that is unknown never satisfies one.

use ledger_schemas::{
    Bounds, Class, Fact, FactKey, FactPath, Finding, Group, Readouts, Report, Rules, Run,
    matches_pattern,
};
use serde_json::Value;

use super::dependencies::strings;
use super::wording::some_of;

/// Git's own shortest abbreviation of a commit.
const SHORTEST_REVISION: usize = 7;

const MEND_OR_RELAX: &str = "Find what moved it, or first merge a new limit in ledger.toml.";

/// The rules that concern `run` alone. `again` is the command that records it anew.
pub(super) fn absolute(run: &Run, rules: &Rules, again: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(rows(run, rules));
    if rules.clean_tree == Some(true) {
        findings.extend(clean_tree(run, again));
    }
    if let Some(revision) = &rules.model_revision {
        findings.extend(model_revision(run, revision));
    }
    for lock in rules.locks.iter().flatten() {
        findings.extend(lock_agreement(run, lock, again));
    }
    for (path, bounds) in &rules.limits {
        findings.extend(limit(run, path, bounds));
    }
    findings
}

/// The limits on the mean of several `attempts`. One of many may keep a limit by luck; their mean seldom does.
pub(super) fn pooled(attempts: &[&Run], baseline: Option<&Run>, rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (path, bounds) in &rules.limits {
        let values: Vec<f64> = attempts
            .iter()
            .filter_map(|run| number(run, path))
            .collect();
        if values.len() < 2 {
            continue;
        }
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let of_ratio = || {
            let bound = breach(
                ratio_of(mean, number(baseline?, path)?),
                bounds.min_ratio,
                bounds.max_ratio,
            )?;
            Some(format!("a ratio to the baseline's of {bound}"))
        };
        if let Some(bound) = breach(mean, bounds.min, bounds.max).or_else(of_ratio) {
            let message = format!(
                "{path} has a mean of {mean:.6} over {} attempts, and the policy asks for {bound}",
                values.len()
            );
            findings.push(Finding::failure("limit", message).advise(MEND_OR_RELAX));
        }
    }
    findings
}

/// The rules on how `run` may differ from `baseline`, which accepting the change sets aside.
pub(super) fn relative(run: &Run, baseline: &Run, report: &Report, rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(allowed) = &rules.allowed_changes {
        findings.extend(changes(report, allowed));
    }
    for (path, bounds) in &rules.limits {
        findings.extend(ratio(run, baseline, path, bounds));
    }
    findings
}

/// Whether any of `rules` cannot be checked without a baseline.
pub(super) fn needs_baseline(rules: &Rules) -> bool {
    rules.exact == Some(true)
        || rules.tolerance.is_some()
        || rules.max_slowdown.is_some()
        || rules.allowed_changes.is_some()
        || rules
            .limits
            .values()
            .any(|bounds| bounds.min_ratio.or(bounds.max_ratio).is_some())
}

/// What `run` has at `path`, as the end of a sentence.
fn describe(run: &Run, path: impl FactPath) -> String {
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
    let wanted = match (rules.rows, rules.min_rows) {
        (Some(exactly), _) if rows != exactly => exactly.to_string(),
        (_, Some(least)) if rows < least => format!("at least {least}"),
        _ => return None,
    };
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

fn clean_tree(run: &Run, again: &str) -> Option<Finding> {
    let facts = &run.manifest.facts;
    let untracked: Vec<String> = strings(facts.value(FactKey::GitUntracked)).collect();
    let problem = match facts.value(FactKey::GitDirty).and_then(Value::as_bool) {
        Some(false) => return None,
        Some(true) if facts.value(FactKey::GitPatch).is_none() && !untracked.is_empty() => {
            format!("the run's had untracked files: {}", some_of(&untracked))
        }
        Some(true) => "the run's had uncommitted changes".to_owned(),
        None => format!("{} {}", FactKey::GitDirty, describe(run, FactKey::GitDirty)),
    };
    let message = format!("the policy asks for a clean tree, and {problem}");
    Some(Finding::failure("dirty-tree", message).advise(format!(
        "Commit or ignore your changes, and then record the run again: {again}"
    )))
}

fn model_revision(run: &Run, wanted: &str) -> Option<Finding> {
    let facts = &run.manifest.facts;
    let on_server = FactKey::ModelRevision.on_server();
    let is_remote =
        facts.value(FactKey::ModelRevision).is_none() && facts.value(&on_server).is_some();
    let key = if is_remote {
        on_server
    } else {
        FactKey::ModelRevision
    };
    if let Some(found) = facts.text(&key)
        && (found == wanted || wanted.len() >= SHORTEST_REVISION && found.starts_with(wanted))
    {
        return None;
    }
    let message = format!(
        "the policy pins the model to revision {wanted}, and the run's {}",
        describe(run, &key)
    );
    let advice = "Load the model at that revision, or first merge a new pin in ledger.toml.";
    Some(Finding::failure("model-revision", message).advise(advice))
}

fn lock_agreement(run: &Run, lock: &str, again: &str) -> Option<Finding> {
    let key = Group::Locks.key(format!("{}.mismatches", lock.trim_start_matches("./")));
    let message = match run.manifest.facts.value(&key) {
        Some(Value::Array(mismatches)) if mismatches.is_empty() => return None,
        Some(mismatches) => {
            let mismatches: Vec<String> = strings(Some(mismatches)).collect();
            format!(
                "the run's packages depart from {lock}: {}",
                some_of(&mismatches)
            )
        }
        None => format!(
            "whether the run's packages agree with {lock} {}",
            describe(run, &key)
        ),
    };
    Some(Finding::failure("lock-mismatch", message).advise(format!(
        "Install from the lock, and then record the run again: {again}"
    )))
}

fn number(run: &Run, path: &str) -> Option<f64> {
    run.manifest.facts.value(path)?.as_f64()
}

/// Which of the two bounds `value` is past. NaN, on either side, is past them.
fn breach(value: f64, least: Option<f64>, most: Option<f64>) -> Option<String> {
    let is_ordered = |low: f64, high: f64| low <= high;
    match (least, most) {
        (Some(least), _) if !is_ordered(least, value) => Some(format!("at least {least}")),
        (_, Some(most)) if !is_ordered(value, most) => Some(format!("at most {most}")),
        _ => None,
    }
}

/// `now` over `then`. Two zeros are no change.
fn ratio_of(now: f64, then: f64) -> f64 {
    if now == then { 1.0 } else { now / then }
}

fn limit(run: &Run, path: &str, bounds: &Bounds) -> Option<Finding> {
    let (message, advice) = match number(run, path) {
        Some(value) => (
            format!(
                "{path} is {value}, and the policy asks for {}",
                breach(value, bounds.min, bounds.max)?
            ),
            MEND_OR_RELAX,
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
    let ratio = ratio_of(now, then);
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
