//! `gate`: takes a snapshot of the tree and the ledger, and rules on each name in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use ledger_schemas::{Finding, GateReport, Policy, Progress, Run};
use ledger_store::{Baseline, Place};

use super::advice::Advisor;
use super::commit::{self, Commit, place_of};
use super::error::ReviewError;
use super::git::Repository;
use super::history::{Branch, Changes, read_added};
use super::invariant::{Case, rule_on};
use super::merge::{Incoming, Merge, merge};
use super::panel::{Panel, required_names, resolve};
use super::proposal::Versions;
use super::records::MergedRecords;
use super::snapshot::Snapshot;
use super::tree::MergedTree;
use super::without_base::gate_runs;
use super::wording::some_of;
use super::{baselines, sharing};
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

/// Judges the runs of `request`, and under a base all that the branch has done to the ledger.
pub fn gate(
    project: &Project,
    request: &GateRequest,
    progress: &dyn Progress,
) -> Result<GateReport, ReviewError> {
    match &request.base {
        Some(revision) => gate_merge(project, revision, &request.runs, progress),
        None => gate_runs(project, &request.runs, request.require_scores, progress),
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
    let is_lasting = !revision.contains("HEAD") && !revision.starts_with('-');
    let base_name = if is_lasting {
        revision.to_owned()
    } else {
        format!("{base_id:.12}")
    };
    let advisor = Advisor::new(project, Some(base_name));
    let mut findings = branch.findings(&changes, &advisor)?;
    findings.extend(conflicts(&merge, repository, &advisor));
    findings.extend(sharing::other_projects(repository, &base));
    let mut project = project.clone();
    let proposed_policy = std::mem::replace(project.policy_mut(), base.policy()?);
    findings.extend(policy_change(
        &proposed_policy,
        project.policy(),
        branch.fork,
    ));
    // The branch that adds the first large run also names the store. That decides nothing: each blob is hashed.
    let remote = &mut project.policy_mut().store.remote;
    *remote = remote.take().or(proposed_policy.store.remote);

    let tree = MergedTree::new(repository, Some(&base_id), &merge.incoming, progress);
    let review = Review {
        project: &project,
        branch: &branch,
        changes: &changes,
        tree: &tree,
        advisor: &advisor,
    };
    let mut report = review.rule_on_names(specs, findings, progress)?;
    if tree.met_undetermined() {
        return Err(too_shallow());
    }
    report.base = Some(base_id.clone());
    Ok(report)
}

/// A branch under review. The project has the base's policy.
struct Review<'a> {
    project: &'a Project,
    branch: &'a Branch<'a>,
    changes: &'a Changes,
    tree: &'a MergedTree<'a>,
    advisor: &'a Advisor,
}

impl Review<'_> {
    /// Rules on each name that has a baseline, an added run or one in `specs`, or that the policy requires.
    fn rule_on_names(
        &self,
        specs: &[String],
        mut findings: Vec<Finding>,
        progress: &dyn Progress,
    ) -> Result<GateReport, ReviewError> {
        let (project, branch) = (self.project, self.branch);
        let records =
            MergedRecords::new(project, Some(branch.base), &self.changes.added, progress)?;
        let mut added = read_added(project, &self.changes.added, &mut findings, progress);
        for run in added.values_mut().flatten() {
            records.add_patch(Rc::make_mut(run));
        }
        let mut given = resolve(project, specs, progress)?;
        let baselines = Baselines::read(branch)?;

        let mut names = required_names(project.policy(), &records);
        names.extend(
            baselines
                .names()
                .chain(added.keys())
                .chain(given.keys())
                .cloned(),
        );
        let snapshot = Snapshot {
            files: self.tree,
            records: &records,
        };
        let panel = Panel::new(project, snapshot, self.advisor, true);
        let mut report = panel.rule_on_all(names, findings, |judge, is_partner| {
            let is_retired = judge.rules.retired == Some(true);
            let case = Case {
                baselines: if is_retired {
                    Versions::default()
                } else {
                    baselines.of(judge.name, branch)
                },
                added: added.get(judge.name).map_or(&[], Vec::as_slice),
                given: given.remove(judge.name).unwrap_or_default(),
                is_required: is_partner || judge.rules.is_required(),
                now: Timestamp::now(),
            };
            rule_on(judge, &case)
        })?;

        let newest_added: Vec<&Run> = added
            .values()
            .filter_map(|runs| runs.first())
            .map(Rc::as_ref)
            .collect();
        report
            .findings
            .extend(sharing::warnings(project, branch.repository, &newest_added));
        report
            .findings
            .sort_by_key(|finding| Reverse(finding.level));
        Ok(report)
    }
}

/// The baselines by name, in the base, at the fork and in the working tree.
struct Baselines {
    base: BTreeMap<String, Baseline>,
    fork: BTreeMap<String, Baseline>,
    here: BTreeMap<String, Baseline>,
}

impl Baselines {
    fn read(branch: &Branch) -> Result<Self, ReviewError> {
        let base = branch.base.baselines()?;
        let fork = if branch.fork.id == branch.base.id {
            base.clone()
        } else {
            branch.fork.baselines()?
        };
        let here = baselines::in_working_tree(branch.repository, branch.store, &fork)?;
        Ok(Self { base, fork, here })
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.base
            .keys()
            .chain(self.fork.keys())
            .chain(self.here.keys())
    }

    fn of(&self, name: &str, branch: &Branch) -> Versions<'_> {
        let (base, here) = (self.base.get(name), self.here.get(name));
        let reason_fits = match (base, here) {
            (Some(old), Some(new)) if old.run != new.run => {
                baselines::reason_fits(branch.repository, branch.base, name, old, new)
            }
            _ => false,
        };
        Versions {
            base,
            fork: self.fork.get(name),
            here,
            reason_fits,
        }
    }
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
