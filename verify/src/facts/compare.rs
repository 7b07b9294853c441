//! The facts of two runs, side by side.

mod locks;
mod rows;

use std::collections::BTreeSet;

use ledger_schemas::{
    Change, Class, Classes, Fact, FactKey, Finding, Group, Measurement, PRODUCER_LOCK, Run,
    UnknownFact, is_covered_by_contents, recorders_differ_on, split_stage,
};
use serde_json::Value;

use super::agreement::{Agreement, across_readers, agreement};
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
    /// Every other difference: incidental facts, and measurements that have no ratio.
    pub hidden: Vec<Change>,
    /// What the comparison itself shows. The runs' own notes are not among these.
    pub findings: Vec<Finding>,
    /// How many material or minor facts both sides know.
    pub shared: usize,
}

impl FactComparison {
    /// The changes in columns of the rows that no reader understood.
    pub fn changed_residue(&self) -> impl Iterator<Item = &Change> {
        let is_residue =
            |change: &&Change| FactKey::parse(&change.path).general().is_in(Group::Residue);
        self.changes
            .iter()
            .filter(|change| change.class.is_material())
            .filter(is_residue)
    }
}

/// Compares every fact of `a` and `b`.
pub fn compare_facts(a: &Run, b: &Run, classes: &Classes) -> FactComparison {
    let pair = Pair::new(a, b, classes);
    let mut found = FactComparison::default();
    let mut paths = BTreeSet::new();
    for facts in [&a.manifest.facts, &b.manifest.facts] {
        paths.extend(facts.seen().map(|(path, _)| path));
        paths.extend(facts.unknown().map(|(path, _)| path));
    }
    // Where a run's stages differ, each is compared with the other run's common value, which then needs no row.
    let staged: BTreeSet<&str> = paths
        .iter()
        .filter_map(|path| Some(split_stage(path)?.1))
        .collect();
    for path in paths {
        let is_on_both = [a, b]
            .iter()
            .all(|run| !matches!(run.manifest.facts.get(path), Fact::Absent));
        if is_on_both || !staged.contains(path) {
            pair.compare(path, &mut found);
        }
    }
    rows::compare(&pair, &mut found);

    found
        .changes
        .sort_by_cached_key(|change| (change.class, FactKey::parse(&change.path).rank()));
    found
        .unknown
        .sort_by_cached_key(|fact| (fact.class, FactKey::parse(&fact.path).rank()));
    measurements::sort(&mut found.measurements);
    found
        .findings
        .extend(measurements::caution(&found.measurements, &found.changes));
    found.findings.extend(locks::findings(&pair, &found));
    found.findings.extend(residue_advice(&found));
    found
}

/// Says which line of `ledger.toml` would settle what a changed column is.
fn residue_advice(found: &FactComparison) -> Option<Finding> {
    let change = found.changed_residue().next()?;
    let column = change.path.rsplit('.').next()?;
    let message = format!("the column `{column}` changed, and it is not known what it holds");
    let field = Value::from(column);
    let advice = format!(
        "under [read] in ledger.toml, add `metrics = [{field}]` if it is a score, `output = [{field}]` if the model \
         wrote it, or `hidden = [{field}]` if it may differ between honest runs"
    );
    Some(
        Finding::note("unread-column", message)
            .advise(advice)
            .about(&change.path),
    )
}

/// The fact at `path`. A stage that does not differ from the others has the one that they share.
fn lookup<'a>(run: &'a Run, path: &str) -> Fact<'a> {
    match (run.manifest.facts.get(path), split_stage(path)) {
        (Fact::Absent, Some((_, shared))) if !Group::Measurement.covers(shared) => {
            run.manifest.facts.get(shared)
        }
        (fact, _) => fact,
    }
}

fn value_or_null(fact: Fact) -> Value {
    match fact {
        Fact::Seen(value) => value.clone(),
        Fact::Unknown(_) | Fact::Absent => Value::Null,
    }
}

/// Two runs, and what about them decides how their facts are compared.
struct Pair<'a> {
    a: &'a Run,
    b: &'a Run,
    classes: &'a Classes,
    /// Whether one program wrote both, so that it spells each value in one way.
    one_producer: bool,
    /// Whether one version of the readers read both, so that each field has one path.
    one_reader: bool,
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
            let has_digests = facts.under(Group::Code).next().is_some()
                || facts.value(FactKey::Arithmetic).is_some();
            !run.manifest.imported
                && has_digests
                && !matches!(facts.get(Group::CodeFiles), Fact::Unknown(_))
        };
        let lists_packages = |run: &Run| run.manifest.facts.under(Group::Packages).next().is_some();
        let locked = match [a, b].map(|run| run.manifest.producer == PRODUCER_LOCK) {
            [true, false] => Some((a, b)),
            [false, true] => Some((b, a)),
            _ => None,
        };
        Self {
            a,
            b,
            classes,
            one_producer: a.manifest.shares_producer_with(&b.manifest),
            one_reader: a.manifest.reader_version() == b.manifest.reader_version(),
            code_is_hashed: is_hashed(a) && is_hashed(b),
            lists_packages: lists_packages(a) && lists_packages(b),
            locked,
        }
    }

    fn class(&self, key: &FactKey, facts: [Fact; 2]) -> Class {
        if let Some(chosen) = self.classes.chosen(key) {
            return chosen;
        }
        // The first readers hid a field for one word of its name, so what they stored is classed again.
        for (run, fact) in [self.a, self.b].into_iter().zip(facts) {
            if let (Some(1), Fact::Seen(value)) = (run.manifest.reader_version(), fact)
                && key.class_afresh(value).is_material()
            {
                return key.class_afresh(value);
            }
        }
        match key.class() {
            Class::Result if is_covered_by_contents(&self.a.manifest, &self.b.manifest, key) => {
                Class::Incidental
            }
            Class::Minor if !self.code_is_hashed && key.general().is_in(Group::Git) => Class::Code,
            // With no list of packages, the lock's hash is all that is known of them.
            Class::Minor if !self.lists_packages && key.general().is_in(Group::Locks) => {
                Class::Environment
            }
            class => class,
        }
    }

    fn compare(&self, path: &str, found: &mut FactComparison) {
        let key = FactKey::parse(path);
        let is_package = key.general().is_in(Group::Packages);
        if self.locked.is_some() && !is_package && !key.is_in(Group::Crates) {
            return;
        }
        let (a, b) = (lookup(self.a, path), lookup(self.b, path));
        let class = self.class(&key, [a, b]);
        match (a, b) {
            // A null says that something was not in use, as does leaving it out.
            (Fact::Seen(Value::Null) | Fact::Absent, Fact::Seen(Value::Null) | Fact::Absent) => {}
            _ if matches!(class, Class::Incidental | Class::Measurement) => {
                self.compare_aside(path, class, a, b, found)
            }
            (Fact::Seen(a), Fact::Seen(b)) if self.locked.is_some() && is_package => {
                found.shared += 1;
                if !locks::allows(&key, a, b) {
                    let class = self.classes.chosen(&key).unwrap_or(Class::Environment);
                    found.changes.push(self.change(path, class, a, b));
                }
            }
            (Fact::Seen(a), Fact::Seen(b)) => {
                found.shared += 1;
                match self.agreement(&key, a, b) {
                    Agreement::Same => {}
                    Agreement::Different => found.changes.push(self.change(path, class, a, b)),
                    Agreement::Vague => {
                        let reason = "they agree, but one side gives less detail".to_owned();
                        let (path, a, b) = (path.to_owned(), a.clone(), b.clone());
                        found.unknown.push(UnknownFact {
                            path,
                            class,
                            a,
                            b,
                            reason,
                        });
                    }
                }
            }
            _ => self.compare_one_sided(path, class, a, b, found),
        }
    }

    fn agreement(&self, key: &FactKey, a: &Value, b: &Value) -> Agreement {
        let respelt = match [self.a, self.b].map(|run| run.manifest.reader_version()) {
            _ if self.one_reader => None,
            [Some(1), _] => across_readers(a, b),
            [_, Some(1)] => across_readers(b, a),
            _ => None,
        };
        respelt.unwrap_or_else(|| agreement(key, a, b, self.one_producer))
    }

    /// Gives two measurements their ratio. Any other difference of this class is only listed.
    fn compare_aside(
        &self,
        path: &str,
        class: Class,
        a: Fact,
        b: Fact,
        found: &mut FactComparison,
    ) {
        let (a, b) = (value_or_null(a), value_or_null(b));
        match (class, a.as_f64(), b.as_f64()) {
            (Class::Measurement, Some(a), Some(b)) => found
                .measurements
                .push(measurements::measurement(path, a, b)),
            _ if a != b => found.hidden.push(Change {
                path: path.to_owned(),
                class,
                a,
                b,
                diff: None,
            }),
            _ => {}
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
        let (a_value, b_value) = (value_or_null(a), value_or_null(b));
        if a_value != b_value && self.is_lack_a_change(path, a, b) {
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

    /// Whether the side that lacks the fact would have had it, had it applied.
    fn is_lack_a_change(&self, path: &str, a: Fact, b: Fact) -> bool {
        if let Some((lock, _)) = self.locked {
            let is_unlocked = matches!(lock.manifest.facts.get(path), Fact::Absent);
            return is_unlocked && Group::Packages.member(path).is_some();
        }
        let (lacking, fact) = match (a, b) {
            (Fact::Seen(_), fact) => (self.b, fact),
            (fact, Fact::Seen(_)) => (self.a, fact),
            _ => return false,
        };
        // A foreign harness that leaves a field blank only in one run has recorded a difference.
        let is_left_out = matches!(fact, Fact::Absent) || lacking.manifest.imported;
        let one_recorder = || !recorders_differ_on(&self.a.manifest, &self.b.manifest, path);
        is_left_out && self.one_producer && self.one_reader && one_recorder()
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
}
