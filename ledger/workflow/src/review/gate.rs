//! `gate`: which runs speak for a change, and what each is held to.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use ledger_schemas::{
    Decision, Digest, Finding, GateReport, GatedRun, Level, Progress, Run, matches_pattern,
};
use ledger_store::{Baseline, Head, Place};

use super::history::Branch;
use super::judgement::{Judge, add, record_command};
use super::{ReviewError, baselines};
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
    crate::record::recover(project, progress);
    let mut branch = request
        .base
        .as_ref()
        .map(|revision| Branch::compare(project, revision, progress))
        .transpose()?;
    let mut findings = branch
        .as_mut()
        .map(|branch| std::mem::take(&mut branch.findings))
        .unwrap_or_default();
    let mut project = project.clone();
    if let Some(branch) = &branch {
        let proposed = std::mem::replace(project.policy_mut(), branch.base.policy()?);
        if proposed != *project.policy()
            && branch
                .fork()
                .policy()
                .is_ok_and(|policy| policy != proposed)
        {
            let warning = Finding::warning(
                "policy-changed",
                format!("this branch changes {POLICY_FILE}; the gate used the base's"),
            );
            findings.push(
                warning.advise(
                    "A new policy takes effect once it is merged, so propose it by itself.",
                ),
            );
        }
    }

    let require_scores = request.require_scores || branch.is_some();
    let mut gate = Gate {
        project: &project,
        branch: branch.as_ref(),
        require_scores,
        progress,
        heads: OnceCell::new(),
        judged: Vec::new(),
        findings,
    };
    let mut given: BTreeMap<String, Vec<Run>> = BTreeMap::new();
    // In an empty ledger, a required run's absence says more than that there is no latest.
    let takes_latest = request.runs.is_empty()
        && branch.is_none()
        && (!gate.heads().is_empty() || gate.required_names().is_empty());
    let latest = takes_latest.then(|| "@".to_owned());
    for spec in request.runs.iter().chain(&latest) {
        for run in project.resolve_all(spec, progress)? {
            given
                .entry(run.manifest.name.clone())
                .or_default()
                .push(run);
        }
    }
    gate.judge_all(given, request.runs.is_empty() || branch.is_some())?;
    Ok(gate.report())
}

struct Gate<'a> {
    project: &'a Project,
    branch: Option<&'a Branch>,
    require_scores: bool,
    progress: &'a dyn Progress,
    /// The whole ledger, newest first, which is listed only if it is needed.
    heads: OnceCell<Vec<Head>>,
    judged: Vec<Judged>,
    findings: Vec<Finding>,
}

/// A run that speaks for a name.
struct Judged {
    name: String,
    run: Run,
    gated: GatedRun,
}

impl<'a> Gate<'a> {
    /// Judges `given`; and with `whole`, every other name that the policy, the baselines or the branch bring in.
    fn judge_all(
        &mut self,
        mut given: BTreeMap<String, Vec<Run>>,
        whole: bool,
    ) -> Result<(), ReviewError> {
        let policy = self.project.policy();
        let mut names: BTreeSet<String> = given.keys().cloned().collect();
        let mut versions = [BTreeMap::new(), BTreeMap::new(), BTreeMap::new()];
        if let Some(branch) = self.branch {
            versions = [
                branch.base.baselines()?,
                branch.fork().baselines()?,
                baselines::all(self.project.store())?,
            ];
            names.extend(
                versions
                    .iter()
                    .flat_map(BTreeMap::keys)
                    .chain(branch.added.keys())
                    .cloned(),
            );
        }
        if whole {
            names.extend(self.required_names());
        }
        let partners = |name: &String| {
            policy
                .rules(name)
                .and_then(|rules| rules.differs_from)
                .unwrap_or_default()
        };
        let needed: BTreeSet<String> = names.iter().flat_map(partners).collect();

        for name in names.union(&needed) {
            let judge = self.judge(name);
            let is_needed = needed.contains(name)
                || judge.rules.required == Some(true) && judge.rules.retired != Some(true);
            let given = given.remove(name).unwrap_or_default();
            match self.branch {
                Some(branch) => self.judge_on_branch(
                    &judge,
                    branch,
                    given,
                    versions.each_ref().map(|all| all.get(name)),
                    is_needed,
                )?,
                None => self.judge_here(&judge, given)?,
            }
        }
        for index in 0..self.judged.len() {
            let Judged { name, run, gated } = &self.judged[index];
            let (judge, mut gated) = (self.judge(name), gated.clone());
            for other in partners(name).iter().filter(|other| *other != name) {
                // A partner that has no run has been reported as missing.
                if let Some(partner) = self.judged.iter().rfind(|judged| judged.name == *other) {
                    judge.differs(&mut gated, run, other, &partner.run);
                }
            }
            self.judged[index].gated = gated;
        }
        Ok(())
    }

    fn judge<'n>(&self, name: &'n str) -> Judge<'n>
    where
        'a: 'n,
    {
        let rules = self.project.policy().rules(name).unwrap_or_default();
        let base = self.branch.map(|branch| &branch.base);
        Judge {
            project: self.project,
            base,
            name,
            rules,
            require_scores: self.require_scores,
            progress: self.progress,
        }
    }

    /// The names that the policy requires. A pattern requires each name in the ledger that it matches, and at least one.
    fn required_names(&self) -> BTreeSet<String> {
        let policy = self.project.policy();
        let mut names = BTreeSet::new();
        for pattern in policy.runs.keys().filter(|pattern| {
            policy
                .rules(pattern)
                .is_some_and(|rules| rules.required == Some(true))
        }) {
            let known = if pattern.contains('*') {
                self.heads()
            } else {
                &[]
            };
            let matching: BTreeSet<&String> = known
                .iter()
                .map(|head| &head.name)
                .filter(|name| matches_pattern(pattern, name))
                .collect();
            names.extend(
                if matching.is_empty() {
                    BTreeSet::from([pattern])
                } else {
                    matching
                }
                .into_iter()
                .cloned(),
            );
        }
        names.retain(|name| {
            policy
                .rules(name)
                .is_some_and(|rules| rules.required == Some(true) && rules.retired != Some(true))
        });
        names
    }

    /// An entry that cannot be read is left out: under a base it has been reported, and it can only cause a failure.
    fn heads(&self) -> &[Head] {
        self.heads.get_or_init(|| {
            self.project
                .store()
                .heads()
                .map(|(heads, _)| heads)
                .unwrap_or_default()
        })
    }

    fn newest(&self, name: &str) -> Result<Option<Run>, ReviewError> {
        self.heads()
            .iter()
            .find(|head| head.name == name)
            .map(|head| self.load(&head.id))
            .transpose()
    }

    /// The run `id`. It is the base's copy if the branch has damaged it, or parted before it was added.
    fn load(&self, id: &Digest) -> Result<Run, ReviewError> {
        let store = self.project.store();
        let here = store.get(id).and_then(|sealed| sealed.open(id.short()));
        let is_whole = |run: &Run| {
            run.manifest
                .blobs
                .values()
                .all(|blob| blob.local || store.path(&Place::Blob(blob.blake3.clone())).is_file())
        };
        match self.branch.filter(|branch| {
            !here.as_ref().is_ok_and(is_whole) && branch.base.has(&Place::Entry(id.clone()))
        }) {
            Some(branch) => Ok(branch.base.run(id)?.open(id.short())?),
            None => Ok(here?),
        }
    }

    fn load_baseline(&mut self, name: &str, baseline: Option<&Baseline>) -> Option<Run> {
        let error = match self.load(&baseline?.run) {
            Ok(run) => return Some(run),
            Err(error) => error,
        };
        let advice = format!(
            "Commit the run's files in runs/, or set another: {}",
            baselines::accept_command(name, None)
        );
        self.findings.push(
            Finding::failure(
                "missing",
                format!("the baseline of {name} cannot be read: {error}"),
            )
            .advise(advice),
        );
        None
    }

    fn report_missing(&mut self, name: &str) {
        let advice = format!(
            "Record it, and commit runs/: {}",
            record_command(name, None)
        );
        self.findings.push(
            Finding::failure(
                "missing-run",
                format!("the policy requires a run named {name}, and there is none"),
            )
            .advise(advice),
        );
    }

    /// With no base, a run is held to more than its own scores only if the policy has a table for its name.
    fn judge_here(&mut self, judge: &Judge, mut runs: Vec<Run>) -> Result<(), ReviewError> {
        let (name, store) = (judge.name, self.project.store());
        if runs.is_empty() {
            runs.extend(self.newest(name)?);
        }
        if runs.is_empty() {
            self.report_missing(name);
        }
        let has_rules = self.project.policy().rules(name).is_some();
        let baseline = if has_rules {
            self.load_baseline(name, store.baseline(name)?.as_ref())
        } else {
            None
        };
        for run in runs {
            let mut gated = judge.alone(&run)?;
            if has_rules {
                judge.freshness(&mut gated, &run)?;
                judge.against(&mut gated, &run, baseline.as_ref());
            } else if run.id.as_ref().is_some_and(|id| store.contains(id)) {
                let findings = judge
                    .tree()
                    .freshness(&run)?
                    .findings(&record_command(name, Some(&run)));
                let stale = findings
                    .into_iter()
                    .filter(|finding| finding.level == Level::Failure);
                add(
                    &mut gated,
                    stale.map(|finding| Finding {
                        level: Level::Warning,
                        ..finding
                    }),
                );
            }
            self.judged.push(Judged {
                name: name.to_owned(),
                run,
                gated,
            });
        }
        Ok(())
    }

    /// `versions` are the name's baseline at the base, at the fork and in the working tree.
    fn judge_on_branch(
        &mut self,
        judge: &Judge,
        branch: &Branch,
        mut runs: Vec<Run>,
        versions: [Option<&Baseline>; 3],
        is_needed: bool,
    ) -> Result<(), ReviewError> {
        let name = judge.name;
        let versions = if judge.rules.retired == Some(true) {
            [None; 3]
        } else {
            versions
        };
        let proposal = baselines::proposed(name, versions)
            .map_err(|finding| self.findings.push(finding))
            .ok()
            .flatten();
        let proposed = self.load_baseline(name, proposal);
        // Replacing a baseline is also the way out when the old one has been lost.
        let old = if proposed.is_some() {
            versions[0].and_then(|old| self.load(&old.run).ok())
        } else {
            self.load_baseline(name, versions[0])
        };
        let baseline = proposed.as_ref().or(old.as_ref());

        let added = branch
            .added
            .get(name)
            .map(Vec::as_slice)
            .unwrap_or_default();
        if let Some(newest) = added
            .first()
            .filter(|newest| runs.iter().all(|run| run.id.as_ref() != Some(&newest.id)))
        {
            runs.push(self.load(&newest.id)?);
        }
        if runs.is_empty() && (baseline.is_some() || is_needed) {
            runs.extend(self.standing(judge, baseline)?);
        }
        if runs.is_empty() && is_needed {
            self.report_missing(name);
        }
        let current: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
        runs.splice(
            ..0,
            proposed
                .iter()
                .filter(|run| !current.contains(&run.id))
                .cloned(),
        );
        let judged: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();

        for run in runs {
            let mut gated = judge.alone(&run)?;
            if current.contains(&run.id) {
                judge.freshness(&mut gated, &run)?;
            }
            match proposal.filter(|proposal| Some(&proposal.run) == run.id.as_ref()) {
                Some(proposal) => {
                    gated.comparison = old.as_ref().map(|old| judge.comparison(&run, old));
                    gated.accepted = Some(
                        proposal
                            .reason
                            .clone()
                            .unwrap_or_else(|| format!("the first baseline of {name}")),
                    );
                }
                None => judge.against(&mut gated, &run, baseline),
            }
            if let Some((newest, older)) = added
                .split_first()
                .filter(|(newest, _)| Some(&newest.id) == run.id.as_ref())
            {
                gated.superseded = older
                    .iter()
                    .filter(|older| !judged.contains(&older.side.id))
                    .map(|older| older.side.clone())
                    .collect();
                add(&mut gated, newest.may_not_supersede(older));
            }
            self.judged.push(Judged {
                name: name.to_owned(),
                run,
                gated,
            });
        }
        Ok(())
    }

    /// The run that speaks for a name to which the branch adds none: its baseline while that is fresh, else its newest.
    fn standing(&self, judge: &Judge, baseline: Option<&Run>) -> Result<Option<Run>, ReviewError> {
        match baseline {
            Some(baseline) if judge.tree().freshness(baseline)?.vouches() => {
                Ok(Some(baseline.clone()))
            }
            _ => {
                let is_later = |run: &Run| {
                    baseline.is_none_or(|baseline| run.manifest.saved > baseline.manifest.saved)
                };
                Ok(self
                    .newest(judge.name)?
                    .filter(is_later)
                    .or(baseline.cloned()))
            }
        }
    }

    fn report(mut self) -> GateReport {
        let runs: Vec<GatedRun> = self.judged.into_iter().map(|judged| judged.gated).collect();
        let failed = self
            .findings
            .iter()
            .any(|finding| finding.level == Level::Failure)
            .then_some(Decision::Fail);
        let decision = runs.iter().map(|run| run.decision).chain(failed).max().unwrap_or_else(|| {
            let warning = Finding::warning(
                "nothing-checked",
                "the branch adds no run, and no name has a baseline or is required",
            );
            self.findings.push(
                warning.advise("Record a run, make it a baseline with `ledger baseline NAME @`, and commit runs/."),
            );
            Decision::Unchecked
        });
        self.findings
            .sort_by_key(|finding| std::cmp::Reverse(finding.level));
        GateReport {
            decision,
            base: self.branch.map(|branch| branch.base.id.clone()),
            runs,
            findings: self.findings,
        }
    }
}
