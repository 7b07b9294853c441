//! `gate`: takes a snapshot of the tree and the ledger, and rules on each name in it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;
use ledger_schemas::{
    Decision, Finding, GateReport, Level, Policy, Progress, Run, matches_pattern,
};
use ledger_store::Place;

use super::advice::{Advisor, baseline_command};
use super::baselines;
use super::commit::{self, Commit, place_of};
use super::error::ReviewError;
use super::git::Repository;
use super::history::{Branch, read_added};
use super::invariant::{Case, Judged, Ruling, missing_run, open_baseline, rule_on};
use super::judgement::{Judge, add};
use super::merge::{Incoming, Merge, merge};
use super::proposal::Versions;
use super::records::MergedRecords;
use super::selection::Candidate;
use super::sharing;
use super::snapshot::{Records, Snapshot};
use super::tree::MergedTree;
use super::wording::some_of;
use crate::{POLICY_FILE, Project};

/// What to gate.
#[derive(Clone, Debug, Default)]
pub struct GateRequest {
    /// The runs to judge. With no base, the default is the latest.
    pub runs: Vec<String>,
    /// The revision that the working tree is to be merged into.
    pub base: Option<String>,
    /// A producer's claim does not pass for scores.
    pub require_scores: bool,
}

/// Runs by name.
type Named = BTreeMap<String, Vec<Rc<Run>>>;

/// Judges the runs of `request`, and under a base all that the branch has done to the ledger.
pub fn gate(
    project: &Project,
    request: &GateRequest,
    progress: &dyn Progress,
) -> Result<GateReport, ReviewError> {
    crate::record::recover(project, progress);
    match &request.base {
        Some(revision) => gate_merge(project, revision, &request.runs, progress),
        None => gate_runs(project, request, progress),
    }
}

/// Judges the tree that merging the working tree into `revision` would give.
fn gate_merge(
    project: &Project,
    revision: &str,
    specs: &[String],
    progress: &dyn Progress,
) -> Result<GateReport, ReviewError> {
    let mut repository = Repository::around(project);
    let base_id = commit::resolve(&repository, revision)?;
    let merge = merge(&mut repository, &base_id)?;
    let (repository, store) = (&repository, project.store());
    let base = Commit::open(repository, &base_id, store)?;
    let fork = merge.fork.as_ref().filter(|id| **id != base_id);
    let fork = fork
        .map(|id| Commit::open(repository, id, store))
        .transpose()?;
    let branch = Branch {
        repository,
        store,
        base: &base,
        fork: fork.as_ref().unwrap_or(&base),
    };
    let changes = branch.changes()?;
    let too_shallow = || ReviewError::NoMergeBase {
        revision: revision.to_owned(),
    };
    if merge.fork.is_none()
        && repository.is_shallow()
        && (!changes.deleted.is_empty() || doubts_a_baseline(&merge, repository))
    {
        return Err(too_shallow());
    }

    // `FETCH_HEAD` and `HEAD~1` may mean another commit by the time that the advice is followed.
    let lasting_name = if revision.contains("HEAD") || revision.starts_with('-') {
        &base_id[..12]
    } else {
        revision
    };
    let advisor = Advisor::new(project, Some(lasting_name.to_owned()));
    let mut findings = branch.findings(&changes, &advisor)?;
    findings.extend(conflicts(&merge, repository, &advisor));
    let mut project = project.clone();
    let proposed_policy = std::mem::replace(project.policy_mut(), base.policy()?);
    findings.extend(policy_change(
        &proposed_policy,
        project.policy(),
        branch.fork,
    ));

    let records = MergedRecords::new(&project, Some(&base), &changes.added)?;
    let tree = MergedTree::new(repository, Some(&base_id), &merge.incoming, progress);
    let mut added = read_added(store, &changes.added, &mut findings, progress);
    for run in added.values_mut().flatten() {
        *run = Rc::new(records.with_patch(std::mem::take(Rc::make_mut(run))));
    }
    let in_base = base.baselines()?;
    let at_fork = branch.fork.baselines()?;
    let here = baselines::in_working_tree(repository, store, &at_fork)?;
    let mut given = resolve(&project, specs, progress)?;

    let gate = Gate::new(
        &project,
        Snapshot {
            files: &tree,
            records: &records,
        },
        &advisor,
        true,
    );
    let required = required_names(project.policy(), &records);
    let names = [&in_base, &at_fork, &here]
        .into_iter()
        .flat_map(BTreeMap::keys);
    let names = names
        .chain(added.keys())
        .chain(given.keys())
        .chain(&required)
        .cloned()
        .collect();
    let mut report = gate.rule_on_all(names, findings, |judge, is_partner| {
        let name = judge.name;
        let mut baselines = Versions::default();
        if judge.rules.retired != Some(true) {
            (baselines.base, baselines.fork, baselines.here) =
                (in_base.get(name), at_fork.get(name), here.get(name));
        }
        if let (Some(old), Some(new)) = (baselines.base, baselines.here) {
            baselines.reason_fits =
                old.run != new.run && baselines::reason_fits(repository, &base, name, old, new);
        }
        let case = Case {
            baselines,
            added: added.get(name).map_or(&[], Vec::as_slice),
            given: given.remove(name).unwrap_or_default(),
            is_required: is_partner || judge.rules.is_required(),
            now: Timestamp::now(),
        };
        rule_on(judge, &case)
    })?;
    if tree.met_undetermined() {
        return Err(too_shallow());
    }

    let added_runs: Vec<&Run> = added
        .values()
        .filter_map(|runs| Some(runs.first()?.as_ref()))
        .collect();
    report
        .findings
        .extend(sharing::warnings(repository, &added_runs));
    report
        .findings
        .extend(sharing::other_projects(repository, &base));
    report
        .findings
        .sort_by_key(|finding| Reverse(finding.level));
    report.base = Some(base_id.clone());
    Ok(report)
}

/// Whether a baseline differs from the base's, in a clone too shallow to show which side moved it.
fn doubts_a_baseline(merge: &Merge, repository: &Repository) -> bool {
    let mut doubtful = merge
        .incoming
        .keys()
        .filter_map(|path| place_of(&repository.project_path(path)));
    doubtful.any(|place| matches!(place, Place::Baseline(_)))
}

fn conflicts(merge: &Merge, repository: &Repository, advisor: &Advisor) -> Option<Finding> {
    let conflicting = merge
        .incoming
        .iter()
        .filter(|(_, incoming)| **incoming == Incoming::Conflict);
    let paths: Vec<String> = conflicting
        .map(|(path, _)| repository.project_path(path))
        .collect();
    if paths.is_empty() {
        return None;
    }
    let warning = Finding::warning(
        "conflict",
        format!("the branch conflicts with its base in {}", some_of(&paths)),
    );
    Some(warning.advise(format!(
        "Merge the base, and gate the result: {}",
        advisor.merge()
    )))
}

fn policy_change(proposed: &Policy, in_base: &Policy, fork: &Commit) -> Option<Finding> {
    if proposed == in_base || !fork.policy().is_ok_and(|at_fork| at_fork != *proposed) {
        return None;
    }
    let warning = Finding::warning(
        "policy-changed",
        format!("this branch changes {POLICY_FILE}; the gate used the base's"),
    );
    Some(warning.advise("A new policy takes effect once it is merged, so propose it by itself."))
}

/// With no base: judges the runs of `request`, or else the latest and the newest of each required name.
fn gate_runs(
    project: &Project,
    request: &GateRequest,
    progress: &dyn Progress,
) -> Result<GateReport, ReviewError> {
    let (repository, advisor) = (Repository::around(project), Advisor::new(project, None));
    let (nothing_added, nothing_incoming) = (BTreeSet::new(), BTreeMap::new());
    let records = MergedRecords::new(project, None, &nothing_added)?;
    let tree = MergedTree::new(&repository, None, &nothing_incoming, progress);

    let mut names = BTreeSet::new();
    let mut specs = request.runs.clone();
    if specs.is_empty() {
        names = required_names(project.policy(), &records);
        // In an empty ledger, a required run's absence says more than that there is no latest.
        if names.is_empty() || !records.heads().is_empty() {
            specs.push("@".to_owned());
        }
    }
    let mut given = resolve(project, &specs, progress)?;
    names.extend(given.keys().cloned());

    let gate = Gate::new(
        project,
        Snapshot {
            files: &tree,
            records: &records,
        },
        &advisor,
        request.require_scores,
    );
    gate.rule_on_all(names, Vec::new(), |judge, _| {
        let mut runs = given.remove(judge.name).unwrap_or_default();
        if runs.is_empty()
            && let Some(newest) = records.heads().iter().find(|head| head.name == judge.name)
        {
            runs.push(Rc::new(records.open(&newest.id)?));
        }
        rule_on_runs(project, judge, runs)
    })
}

/// With no base, a run is held to more than its own scores only if the policy has a table for its name.
fn rule_on_runs(
    project: &Project,
    judge: &Judge,
    runs: Vec<Rc<Run>>,
) -> Result<Ruling, ReviewError> {
    let mut ruling = Ruling::default();
    if runs.is_empty() {
        ruling.findings.push(missing_run(judge));
    }
    let has_rules = project.policy().rules(judge.name).is_some();
    let mut baseline = None;
    if has_rules && let Some(file) = project.store().baseline(judge.name)? {
        baseline = open_baseline(judge, &file.run, &mut ruling.findings);
    }
    for run in runs {
        let mut gated = judge.alone(&run)?;
        let examine = || Candidate::new(judge.snapshot, &judge.rules, run.clone(), true);
        if has_rules {
            let candidate = examine();
            let remedy = format!(
                "Undo the change, or accept it: {}",
                baseline_command(judge.name, run.id.as_ref(), true)
            );
            judge.freshness(&mut gated, &candidate);
            judge.against(&mut gated, &run, baseline.as_deref(), &remedy);
            let uncovered = baseline
                .as_ref()
                .and_then(|baseline| judge.coverage(&candidate, baseline));
            add(&mut gated, uncovered.map(|failure| failure.advise(&remedy)));
        } else if run
            .id
            .as_ref()
            .is_some_and(|id| project.store().contains(id))
        {
            let candidate = examine();
            if candidate.is_stale() {
                add(
                    &mut gated,
                    [Finding {
                        level: Level::Warning,
                        ..judge.stale(&candidate)
                    }],
                );
            }
        }
        ruling.judged.push(Judged { run, gated });
    }
    Ok(ruling)
}

fn resolve(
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
fn required_names(policy: &Policy, records: &MergedRecords) -> BTreeSet<String> {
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
struct Gate<'a> {
    policy: &'a Policy,
    options: ledger_verify::Options<'a>,
    snapshot: Snapshot<'a>,
    advisor: &'a Advisor,
    require_scores: bool,
}

impl<'a> Gate<'a> {
    fn new(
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
    fn rule_on_all(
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
