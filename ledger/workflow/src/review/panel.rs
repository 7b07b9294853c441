//! Which names a gate rules on, and the report that gathers the rulings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ledger_schemas::{
    Decision, Finding, GateReport, Level, Policy, Progress, Run, matches_pattern,
};

use super::advice::Advisor;
use super::error::ReviewError;
use super::invariant::{Judged, Ruling};
use super::judgement::Judge;
use super::records::MergedRecords;
use super::snapshot::Snapshot;
use crate::Project;

/// Runs by name.
type Named = BTreeMap<String, Vec<Rc<Run>>>;

/// The runs that the user named.
pub(super) fn resolve(
    project: &Project,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<Named, ReviewError> {
    let mut named = Named::new();
    for spec in specs {
        for run in project.resolve_all(spec, progress)? {
            named
                .entry(run.manifest.name.clone())
                .or_default()
                .push(Rc::new(run));
        }
    }
    Ok(named)
}

/// The names that the policy requires. A pattern requires each name in the ledger that it matches, and at least one.
pub(super) fn required_names(policy: &Policy, records: &MergedRecords) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for pattern in policy.runs.keys() {
        if policy.rules(pattern).and_then(|rules| rules.required) != Some(true) {
            continue;
        }
        let known = if pattern.contains('*') {
            records.heads()
        } else {
            &[]
        };
        let mut matching = known
            .iter()
            .map(|head| &head.name)
            .filter(|name| matches_pattern(pattern, name))
            .peekable();
        if matching.peek().is_none() {
            names.insert(pattern.clone());
        }
        names.extend(matching.cloned());
    }
    names.retain(|name| policy.rules(name).is_some_and(|rules| rules.is_required()));
    names
}

/// What the judges of all names share.
pub(super) struct Panel<'a> {
    policy: &'a Policy,
    options: ledger_verify::Options<'a>,
    snapshot: Snapshot<'a>,
    advisor: &'a Advisor,
    require_scores: bool,
}

impl<'a> Panel<'a> {
    pub fn new(
        project: &'a Project,
        snapshot: Snapshot<'a>,
        advisor: &'a Advisor,
        require_scores: bool,
    ) -> Self {
        Self {
            policy: project.policy(),
            options: project.options(),
            snapshot,
            advisor,
            require_scores,
        }
    }

    fn judge<'j>(&'j self, name: &'j str) -> Judge<'j> {
        Judge {
            snapshot: self.snapshot,
            advisor: self.advisor,
            name,
            rules: self.policy.rules(name).unwrap_or_default(),
            options: &self.options,
            require_scores: self.require_scores,
        }
    }

    /// The names from whose runs those of `name` must differ.
    fn partners(&self, name: &str) -> Vec<String> {
        self.policy
            .rules(name)
            .and_then(|rules| rules.differs_from)
            .unwrap_or_default()
    }

    /// Rules on `names` and on their partners by `rule`, which is told whether a name is another's partner.
    pub fn rule_on_all(
        &self,
        names: BTreeSet<String>,
        mut findings: Vec<Finding>,
        mut rule: impl FnMut(&Judge, bool) -> Result<Ruling, ReviewError>,
    ) -> Result<GateReport, ReviewError> {
        let partners: BTreeSet<String> =
            names.iter().flat_map(|name| self.partners(name)).collect();
        let mut rulings = BTreeMap::new();
        for name in names.union(&partners) {
            let ruling = rule(&self.judge(name), partners.contains(name))?;
            findings.extend(ruling.findings);
            rulings.insert(name, ruling.judged);
        }

        let mut runs = Vec::new();
        for (name, judged) in &rulings {
            for Judged { run, gated } in judged {
                let mut gated = gated.clone();
                for other in self.partners(name).iter().filter(|other| other != name) {
                    // A partner that has no run has been reported as missing.
                    if let Some(partner) = rulings.get(other).and_then(|judged| judged.last()) {
                        self.judge(name)
                            .differs(&mut gated, run, other, &partner.run);
                    }
                }
                runs.push(gated);
            }
        }

        let has_failure = findings
            .iter()
            .any(|finding| finding.level == Level::Failure);
        let worst = runs
            .iter()
            .map(|run| run.decision)
            .chain(has_failure.then_some(Decision::Fail))
            .max();
        if worst.is_none() {
            let warning = Finding::warning(
                "nothing-checked",
                "the branch adds no run, and no name has a baseline or is required",
            );
            findings.push(warning.advise(
                "Record a run, make it a baseline with `ledger baseline NAME @`, and commit runs/.",
            ));
        }
        findings.sort_by_key(|finding| Reverse(finding.level));
        Ok(GateReport {
            decision: worst.unwrap_or(Decision::Unchecked),
            base: None,
            runs,
            findings,
        })
    }
}
