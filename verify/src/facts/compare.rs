//! The facts of two runs, side by side.

use std::collections::BTreeSet;

use ledger_schemas::{
    Change, Class, Fact, Facts, Finding, Measurement, PRODUCER_LOCK, Run, UnknownFact,
};
use serde_json::Value;

use super::agreement::{Agreement, agreement};
use super::classes::{Classes, built_in, general_form, without_stage};
use super::{diff, measurements};

/// How the facts of run B differ from those of run A.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FactComparison {
    /// Material and minor changes, likeliest cause of drift first.
    pub changes: Vec<Change>,
    /// What could not be compared, in the same order.
    pub unknown: Vec<UnknownFact>,
    /// Measurements that both give: speeds, then times, then counts.
    pub measurements: Vec<Measurement>,
    /// What the comparison itself shows. The runs' own notes are not among these.
    pub findings: Vec<Finding>,
    /// How many material or minor facts both sides know.
    pub shared: usize,
}

/// Compares every fact of `a` and `b`.
pub fn compare_facts(a: &Run, b: &Run, classes: &Classes) -> FactComparison {
    let pair = Pair::new(a, b, classes);
    let mut found = FactComparison::default();
    let paths: BTreeSet<&str> = paths(&a.manifest.facts)
        .chain(paths(&b.manifest.facts))
        .collect();
    // Where a run's stages differ, each is compared with the other run's common value, which then needs no row.
    let staged: BTreeSet<&str> = paths
        .iter()
        .filter_map(|path| without_stage(path))
        .collect();
    for path in paths {
        let on_both = [a, b]
            .iter()
            .all(|run| !matches!(run.manifest.facts.get(path), Fact::Absent));
        if on_both || !staged.contains(path) {
            pair.compare(path, &mut found);
        }
    }
    found
        .changes
        .sort_by_cached_key(|change| (change.class, built_in(&change.path).1));
    found
        .unknown
        .sort_by_cached_key(|fact| (fact.class, built_in(&fact.path).1));
    measurements::sort(&mut found.measurements);
    found
        .findings
        .extend(measurements::caution(&found.measurements, &found.changes));
    found.findings.extend(pair.lock_summary(&found));
    found
        .findings
        .extend(pair.hidden_by_lock_hash(&found.changes));
    found
}

fn paths(facts: &Facts) -> impl Iterator<Item = &str> {
    facts
        .seen()
        .map(|(path, _)| path)
        .chain(facts.unknown().map(|(path, _)| path))
}

/// The fact at `path`; for a stage that does not differ from the others, the one that they share.
fn lookup<'a>(run: &'a Run, path: &str) -> Fact<'a> {
    match (run.manifest.facts.get(path), without_stage(path)) {
        (Fact::Absent, Some(shared)) if !shared.starts_with("measurement.") => {
            run.manifest.facts.get(shared)
        }
        (fact, _) => fact,
    }
}

struct Pair<'a> {
    a: &'a Run,
    b: &'a Run,
    classes: &'a Classes,
    one_producer: bool,
    /// Whether digests of the code that ran make the commit a mere label.
    code_is_hashed: bool,
    lists_packages: bool,
    /// A lock file and the run that is checked against it.
    locked: Option<(&'a Run, &'a Run)>,
}

impl<'a> Pair<'a> {
    fn new(a: &'a Run, b: &'a Run, classes: &'a Classes) -> Self {
        // A foreign harness hashes the files that its author thought of, which need not be all that ran.
        let is_hashed = |run: &Run| {
            let facts = &run.manifest.facts;
            let has_digests =
                facts.under("code").next().is_some() || facts.value("engine.arithmetic").is_some();
            !run.manifest.imported
                && has_digests
                && !matches!(facts.get("code.files"), Fact::Unknown(_))
        };
        let locked = match [a, b].map(|run| run.manifest.producer == PRODUCER_LOCK) {
            [true, false] => Some((a, b)),
            [false, true] => Some((b, a)),
            _ => None,
        };
        let one_producer = a.manifest.shares_producer_with(&b.manifest);
        let lists_packages = [a, b]
            .iter()
            .all(|run| run.manifest.facts.under("packages").next().is_some());
        Self {
            a,
            b,
            classes,
            one_producer,
            lists_packages,
            code_is_hashed: is_hashed(a) && is_hashed(b),
            locked,
        }
    }

    fn class(&self, path: &str) -> Class {
        self.classes
            .chosen(path)
            .unwrap_or_else(|| match built_in(path).0 {
                Class::Minor if !self.code_is_hashed && general_form(path).starts_with("git.") => {
                    Class::Code
                }
                // With no list of packages, the lock's hash is all that is known of them.
                Class::Minor
                    if !self.lists_packages && general_form(path).starts_with("locks.") =>
                {
                    Class::Environment
                }
                class => class,
            })
    }

    fn compare(&self, path: &str, found: &mut FactComparison) {
        let class = self.class(path);
        match (class, lookup(self.a, path), lookup(self.b, path)) {
            (Class::Measurement, Fact::Seen(a), Fact::Seen(b)) => {
                let both = a.as_f64().zip(b.as_f64());
                found
                    .measurements
                    .extend(both.map(|(a, b)| measurements::measurement(path, a, b)));
            }
            (Class::Incidental | Class::Measurement, ..) => {}
            _ if self.locked.is_some()
                && !general_form(path).starts_with("packages")
                && !path.starts_with("code.crates") => {}
            // A null says that something was not in use, as does leaving it out.
            (_, Fact::Seen(Value::Null) | Fact::Absent, Fact::Seen(Value::Null) | Fact::Absent) => {
            }
            (_, Fact::Seen(a), Fact::Seen(b)) => self.compare_seen(path, class, a, b, found),
            (_, a, b) => self.compare_one_sided(path, class, a, b, found),
        }
    }

    fn compare_seen(
        &self,
        path: &str,
        class: Class,
        a: &Value,
        b: &Value,
        found: &mut FactComparison,
    ) {
        found.shared += 1;
        if self.locked.is_some() && general_form(path).starts_with("packages.") {
            // A lock may allow several versions, one for each platform. Any package that is off it is material.
            let versions = |value: &'_ Value| {
                value
                    .as_array()
                    .cloned()
                    .unwrap_or_else(|| vec![value.clone()])
            };
            let fits = |a: &Value| {
                versions(b)
                    .iter()
                    .any(|b| agreement(path, a, b, false) != Agreement::Different)
            };
            if !versions(a).iter().any(fits) {
                found.changes.push(self.change(
                    path,
                    self.classes.chosen(path).unwrap_or(Class::Environment),
                    a,
                    b,
                ));
            }
            return;
        }
        match agreement(path, a, b, self.one_producer) {
            Agreement::Same => {}
            Agreement::Different => found.changes.push(self.change(path, class, a, b)),
            Agreement::Vague => {
                let reason = "they agree, but one side gives less detail".to_owned();
                found.unknown.push(UnknownFact {
                    path: path.to_owned(),
                    class,
                    a: a.clone(),
                    b: b.clone(),
                    reason,
                });
            }
        }
    }

    fn compare_one_sided(
        &self,
        path: &str,
        class: Class,
        a: Fact,
        b: Fact,
        found: &mut FactComparison,
    ) {
        let value = |fact| {
            if let Fact::Seen(value) = fact {
                value.clone()
            } else {
                Value::Null
            }
        };
        let (a_value, b_value) = (value(a), value(b));
        // A foreign harness that leaves a field blank only in one run has recorded a difference.
        let is_lack = |run: &Run, fact| matches!(fact, Fact::Absent) || run.manifest.imported;
        let is_change = match (self.locked, a, b) {
            (Some((lock, _)), ..) => {
                matches!(lock.manifest.facts.get(path), Fact::Absent)
                    && path.starts_with("packages.")
            }
            (None, Fact::Seen(_), other) => self.one_producer && is_lack(self.b, other),
            (None, other, Fact::Seen(_)) => self.one_producer && is_lack(self.a, other),
            _ => false,
        };
        if is_change && a_value != b_value {
            return found
                .changes
                .push(self.change(path, class, &a_value, &b_value));
        }
        let reason = match (a, b) {
            (Fact::Unknown(a), Fact::Unknown(b)) if a == b => format!("unknown in both: {a}"),
            (Fact::Unknown(a), Fact::Unknown(b)) => format!("unknown in A: {a}; unknown in B: {b}"),
            (Fact::Unknown(why), _) => format!("unknown in A: {why}"),
            (_, Fact::Unknown(why)) => format!("unknown in B: {why}"),
            (Fact::Absent, _) => "not recorded in A".to_owned(),
            _ => "not recorded in B".to_owned(),
        };
        found.unknown.push(UnknownFact {
            path: path.to_owned(),
            class,
            a: a_value,
            b: b_value,
            reason,
        });
    }

    fn change(&self, path: &str, class: Class, a: &Value, b: &Value) -> Change {
        let diff = diff::unified(path, (self.a, a), (self.b, b));
        Change {
            path: path.to_owned(),
            class,
            a: a.clone(),
            b: b.clone(),
            diff,
        }
    }

    /// Says in one sentence whether a run matched the lock file that it is compared with.
    fn lock_summary(&self, found: &FactComparison) -> Option<Finding> {
        let (lock, run) = self.locked?;
        let (lock, run) = (&lock.manifest.facts, &run.manifest.facts);
        let packages = found
            .changes
            .iter()
            .filter(|change| general_form(&change.path).starts_with("packages."));
        let (extra, wrong): (Vec<_>, Vec<_>) =
            packages.partition(|change| change.a.is_null() || change.b.is_null());
        let listed = run.under("packages").count();
        let agree = listed.saturating_sub(extra.len() + wrong.len());
        let unlisted = found
            .unknown
            .iter()
            .filter(|fact| lock.value(&fact.path).is_some())
            .count();
        let mut message = format!("{agree} of the run's {listed} packages match the lock");
        let counts = [
            (wrong.len(), "at another version"),
            (extra.len(), "not in it"),
            (unlisted, "locked but not listed"),
        ];
        message.extend(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("; {count} {what}")),
        );
        let recorded = lock_hashes(run);
        if !recorded.is_empty() {
            let is_same = !recorded.is_disjoint(&lock_hashes(lock));
            message += if is_same {
                "; the run names this lock by its hash"
            } else {
                "; the run names another lock"
            };
        }
        let finding = if listed > 0 && agree == listed {
            Finding::note
        } else {
            Finding::warning
        };
        Some(finding("lock", message))
    }

    /// An equal lock hash is often taken for an equal environment.
    fn hidden_by_lock_hash(&self, changes: &[Change]) -> Option<Finding> {
        let hashes = lock_hashes(&self.a.manifest.facts);
        let changed = changes
            .iter()
            .filter(|change| change.path.starts_with("packages."))
            .count();
        let same_lock = self.locked.is_none()
            && !hashes.is_empty()
            && hashes == lock_hashes(&self.b.manifest.facts);
        (same_lock && changed > 0).then(|| {
            let packages = if changed == 1 {
                "package differs"
            } else {
                "packages differ"
            };
            Finding::warning(
                "same-lock",
                format!("both runs name the same lock, yet {changed} installed {packages}"),
            )
            .advise("`ledger verify LOCK RUN` shows which run departs from it")
        })
    }
}

fn lock_hashes(facts: &Facts) -> BTreeSet<&str> {
    facts
        .under("locks")
        .filter(|(path, _)| path.ends_with("sha256"))
        .filter_map(|(_, hash)| hash.as_str())
        .collect()
}
