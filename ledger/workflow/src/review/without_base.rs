//! `gate` with no base: runs judged by themselves, and by the working tree's own policy.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ledger_schemas::{Finding, GateReport, Level, Progress, Run};

use super::advice::{Advisor, baseline_command};
use super::error::ReviewError;
use super::git::Repository;
use super::invariant::{Judged, Ruling, missing_run, open_baseline};
use super::judgement::{Judge, add};
use super::panel::{Panel, required_names, resolve};
use super::records::MergedRecords;
use super::selection::Candidate;
use super::snapshot::{Records, Snapshot};
use super::tree::MergedTree;
use crate::Project;

/// Judges the runs that `specs` name, or else the latest and the newest of each required name.
pub(super) fn gate_runs(
    project: &Project,
    specs: &[String],
    require_scores: bool,
    progress: &dyn Progress,
) -> Result<GateReport, ReviewError> {
    let (repository, advisor) = (Repository::around(project), Advisor::new(project, None));
    let (nothing_added, nothing_incoming) = (BTreeSet::new(), BTreeMap::new());
    let records = MergedRecords::new(project, None, &nothing_added, progress)?;
    let tree = MergedTree::new(&repository, None, &nothing_incoming, progress);

    let mut names = BTreeSet::new();
    let mut specs = specs.to_vec();
    if specs.is_empty() {
        names = required_names(project.policy(), &records);
        // In an empty ledger, a required run's absence says more than that there is no latest.
        if names.is_empty() || !records.heads().is_empty() {
            specs.push("@".to_owned());
        }
    }
    let mut given = resolve(project, &specs, progress)?;
    names.extend(given.keys().cloned());

    let panel = Panel::new(
        project,
        Snapshot {
            files: &tree,
            records: &records,
        },
        &advisor,
        require_scores,
    );
    panel.rule_on_all(names, Vec::new(), |judge, _| {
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
