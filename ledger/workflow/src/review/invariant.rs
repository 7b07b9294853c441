//! The gate's one rule, for one name. It is a pure function of a [`Snapshot`](super::snapshot::Snapshot).
//!
//! A name passes only if some run's dependencies are all known and equal those of the tree that the merge would give,
//! and that run agrees with the base's baseline, or with a new one whose reason was given for exactly that move.
//!
//! `proposal` settles which baseline counts, `selection` finds the run, and `judgement` holds it to the rules.

use std::collections::HashSet;
use std::rc::Rc;

use jiff::Timestamp;
use ledger_schemas::{Decision, Digest, Finding, GatedRun, Run};
use ledger_store::Baseline;
use ledger_verify::facts::side;

use super::advice::baseline_command;
use super::attempts::{self, Attempts};
use super::error::ReviewError;
use super::judgement::{Judge, add};
use super::proposal::Versions;
use super::selection::{Candidate, Selection, cannot_supersede, is_same, select};
use super::sharing::altered_in_store;
use super::wording::some_of;
use crate::Error;

/// How many of the newest superseded runs are compared with the baseline, for the report alone.
const SUPERSEDED_COMPARED: usize = 3;

/// What a branch brings for one name.
pub(super) struct Case<'a> {
    pub baselines: Versions<'a>,
    /// The runs that it adds to the ledger, newest first and without their values.
    pub added: &'a [Rc<Run>],
    /// The runs that the user named, with their values.
    pub given: Vec<Rc<Run>>,
    /// Whether the policy asks for a run of this name.
    pub is_required: bool,
    pub now: Timestamp,
}

/// A run with its values, and the judgement on it.
pub(super) struct Judged {
    pub run: Rc<Run>,
    pub gated: GatedRun,
}

/// The judgement on one name.
#[derive(Default)]
pub(super) struct Ruling {
    /// The run that speaks for the tree is the last.
    pub judged: Vec<Judged>,
    /// What concerns no single run.
    pub findings: Vec<Finding>,
}

/// What the runs of a name are held to.
struct Standard<'a> {
    /// The baseline that the merge would leave.
    baseline: Option<Rc<Run>>,
    /// If that is the branch's own: its file, and the base's baseline if that can be read.
    proposal: Option<(&'a Baseline, Option<Rc<Run>>)>,
}

/// Judges the name of `judge`.
pub(super) fn rule_on(judge: &Judge, case: &Case) -> Result<Ruling, ReviewError> {
    let mut findings = Vec::new();
    let standard = standard(judge, case, &mut findings);
    let is_in_use = standard.baseline.is_some()
        || case.is_required
        || !case.added.is_empty()
        || !case.given.is_empty();
    let selection = if is_in_use {
        selection(judge, case, &standard)
    } else {
        Selection::default()
    };
    if selection.speaker.is_none() && case.is_required {
        findings.push(missing_run(judge));
    }

    let mut hearing = Hearing {
        judge,
        case,
        standard: &standard,
        selection: &selection,
        judged: Vec::new(),
    };
    hearing.judge_all()?;
    Ok(Ruling {
        judged: hearing.judged,
        findings,
    })
}

fn standard<'a>(judge: &Judge, case: &Case<'a>, findings: &mut Vec<Finding>) -> Standard<'a> {
    let proposal = case
        .baselines
        .proposal(judge.name, judge.advisor)
        .unwrap_or_else(|failure| {
            findings.push(failure);
            None
        });
    let in_base = case.baselines.base;
    if let Some(proposal) = proposal
        && let Some(proposed) = open_baseline(judge, &proposal.run, findings)
    {
        // Replacing a baseline is also the way out when the old one has been lost.
        let old = in_base.and_then(|old| judge.snapshot.records.open(&old.run).ok());
        return Standard {
            baseline: Some(proposed),
            proposal: Some((proposal, old.map(Rc::new))),
        };
    }
    Standard {
        baseline: in_base.and_then(|baseline| open_baseline(judge, &baseline.run, findings)),
        proposal: None,
    }
}

/// The run `id`, which is a baseline; or else a failure in `findings`.
pub(super) fn open_baseline(
    judge: &Judge,
    id: &Digest,
    findings: &mut Vec<Finding>,
) -> Option<Rc<Run>> {
    match judge.snapshot.records.open(id) {
        Ok(run) => Some(Rc::new(run)),
        Err(ReviewError::Project(Error::AlteredInStore { cause, run })) => {
            findings.push(altered_in_store(&cause, &run));
            None
        }
        Err(error) => {
            let message = format!("the baseline of {} cannot be read: {error}", judge.name);
            let advice = format!(
                "Commit the run's files in runs/, or set another: {}",
                baseline_command(judge.name, None, true)
            );
            findings.push(Finding::failure("missing", message).advise(advice));
            None
        }
    }
}

pub(super) fn missing_run(judge: &Judge) -> Finding {
    let message = format!(
        "the policy requires a run named {}, and there is none",
        judge.name
    );
    let advice = format!(
        "Record it, and commit runs/: {}",
        judge.advisor.record(judge.name, None)
    );
    Finding::failure("missing-run", message).advise(advice)
}

fn selection(judge: &Judge, case: &Case, standard: &Standard) -> Selection {
    // A run in a file, such as the artifact of an earlier CI job, counts as one that the branch adds.
    let is_outside_ledger = |run: &&Rc<Run>| {
        run.id
            .as_ref()
            .is_none_or(|id| !judge.snapshot.records.has(id))
    };
    let mut new = case.added.to_vec();
    new.extend(case.given.iter().filter(is_outside_ledger).cloned());
    select(
        judge.snapshot,
        judge.name,
        &judge.rules,
        &new,
        standard.baseline.as_ref(),
    )
}

/// The judging of the selected runs.
struct Hearing<'a> {
    judge: &'a Judge<'a>,
    case: &'a Case<'a>,
    standard: &'a Standard<'a>,
    selection: &'a Selection,
    judged: Vec<Judged>,
}

impl Hearing<'_> {
    fn judge_all(&mut self) -> Result<(), ReviewError> {
        let Selection { speaker, bystander } = self.selection;
        // Where an import stands in for a stale run, the import is what the user should hear about.
        let stand_in = bystander
            .as_ref()
            .zip(speaker.as_ref())
            .filter(|(_, speaker)| speaker.is_stale() && !speaker.is_added);
        let speaker = speaker.as_ref().filter(|_| stand_in.is_none());

        let proposed = self
            .standard
            .baseline
            .iter()
            .filter(|_| self.standard.proposal.is_some());
        let others = proposed
            .chain(&self.case.given)
            .chain(bystander.iter().map(|bystander| &bystander.run));
        for run in others {
            let is_judged = |other: &Run| is_same(other, run);
            if speaker.is_some_and(|speaker| is_judged(&speaker.run))
                || self.judged.iter().any(|judged| is_judged(&judged.run))
            {
                continue;
            }
            let mut judged = self.judge_other(run)?;
            if let Some((_, stale)) = stand_in.filter(|(bystander, _)| is_judged(&bystander.run)) {
                add(&mut judged.gated, [self.cannot_stand_in(stale)]);
            }
            self.judged.push(judged);
        }
        // The branch's other runs come and go before the speaker is unpacked, so that two runs are in memory and not three.
        let attempts = match speaker {
            Some(speaker) => self.judge_attempts(speaker)?,
            None => Attempts::default(),
        };
        let superseded = self.superseded(speaker.map(Rc::as_ref), &attempts);
        // A comment is enough to make a run of "other code", so a reviewer should see what it left behind.
        let failures: Vec<Finding> = superseded
            .iter()
            .take(SUPERSEDED_COMPARED)
            .filter_map(|run| self.past_failure(run))
            .collect();
        let superseded = superseded.into_iter().map(|run| side(run)).collect();
        if let Some(speaker) = speaker {
            let judged = self.judge_speaker(speaker, attempts)?;
            self.judged.push(judged);
        }
        if let Some(last) = self.judged.last_mut() {
            last.gated.superseded = superseded;
            add(&mut last.gated, failures);
        }
        Ok(())
    }

    fn with_values(&self, run: &Rc<Run>) -> Result<Rc<Run>, ReviewError> {
        let mut whole = self.case.given.iter().chain(&self.standard.baseline);
        match (whole.find(|other| is_same(other, run)), &run.id) {
            (None, Some(id)) => Ok(Rc::new(self.judge.snapshot.records.open(id)?)),
            (found, _) => Ok(found.unwrap_or(run).clone()),
        }
    }

    /// Judges a run that does not speak for the tree: a proposed baseline, an import, or one that the user named.
    fn judge_other(&self, run: &Rc<Run>) -> Result<Judged, ReviewError> {
        let (judge, run) = (self.judge, self.with_values(run)?);
        let mut gated = judge.alone(&run)?;
        let candidate = Candidate::new(judge.snapshot, &judge.rules, run.clone(), true);
        if self.case.given.iter().any(|given| is_same(given, &run)) {
            judge.freshness(&mut gated, &candidate);
        }
        let remedy = match &self.selection.speaker {
            Some(speaker) if !candidate.is_of_the_tree() && speaker.is_of_the_tree() => {
                format!(
                    "Supersede it by a recorded run: {}",
                    judge.advisor.record(judge.name, Some(&speaker.run))
                )
            }
            _ => self.remedy(&candidate),
        };
        self.hold_to_standard(&mut gated, &run, &remedy);
        Ok(Judged { run, gated })
    }

    /// The branch's runs, but for `run`.
    fn added_beside(&self, run: &Run) -> Vec<&Rc<Run>> {
        let added = self.case.added.iter();
        added.filter(|other| !is_same(other, run)).collect()
    }

    /// Judges the branch's other attempts at what `speaker` did.
    fn judge_attempts(&self, speaker: &Candidate) -> Result<Attempts, ReviewError> {
        if !speaker.is_added || speaker.is_stale() {
            return Ok(Attempts::default());
        }
        let others = self.added_beside(&speaker.run).into_iter();
        let alike: Vec<&Run> = others
            .filter(|other| self.is_attempt(other, speaker))
            .map(Rc::as_ref)
            .collect();
        let (baseline, is_chosen) = (
            self.standard.baseline.as_deref(),
            self.standard.proposal.is_some(),
        );
        attempts::judge(self.judge, &speaker.run, &alike, baseline, is_chosen)
    }

    fn judge_speaker(
        &self,
        speaker: &Candidate,
        mut attempts: Attempts,
    ) -> Result<Judged, ReviewError> {
        let (judge, run) = (self.judge, self.with_values(&speaker.run)?);
        let mut gated = judge.alone(&run)?;
        judge.freshness(&mut gated, speaker);
        let remedy = self.remedy(speaker);
        if speaker.is_added {
            let others = self.added_beside(&run);
            add(&mut gated, cannot_supersede(&run, &others, self.case.now));
        }
        let pooled = attempts.pool_with(judge, &run, self.standard.baseline.as_deref());
        self.hold_to_standard(&mut gated, pooled.as_ref().unwrap_or(&run), &remedy);
        attempts.add_to(&mut gated);

        // A reason may say that the evaluation now runs other code. It cannot say that no code need run at all.
        let (to_cover, remedy) = match &self.standard.proposal {
            Some((proposal, old)) if run.id.as_ref() == Some(&proposal.run) => {
                let record = judge.advisor.record(judge.name, old.as_deref());
                (
                    old.as_ref().filter(|_| !speaker.dependencies.has_code),
                    format!("Record a run that uses those files: {record}"),
                )
            }
            _ => (self.standard.baseline.as_ref(), remedy),
        };
        let uncovered = to_cover.and_then(|baseline| judge.coverage(speaker, baseline));
        add(&mut gated, uncovered.map(|failure| failure.advise(remedy)));

        Ok(Judged { run, gated })
    }

    /// Whether `other` tried what `speaker` did, on the same files.
    fn is_attempt(&self, other: &Rc<Run>, speaker: &Candidate) -> bool {
        let (judge, baseline) = (self.judge, self.standard.baseline.as_deref());
        if !attempts::is_attempt_at(other, &speaker.run, baseline, &judge.options.classes) {
            return false;
        }
        let other = Candidate::new(judge.snapshot, &judge.rules, other.clone(), true);
        other
            .freshness
            .differences
            .keys()
            .all(|path| speaker.freshness.differences.contains_key(path))
    }

    /// Compares `run` with the baseline; or, if it is the proposed baseline, shows its reason beside the comparison.
    fn hold_to_standard(&self, gated: &mut GatedRun, run: &Run, remedy: &str) {
        match &self.standard.proposal {
            Some((proposal, old)) if run.id.as_ref() == Some(&proposal.run) => {
                gated.comparison = old.as_ref().map(|old| self.judge.comparison(run, old));
                let first = || format!("the first baseline of {}", self.judge.name);
                gated.accepted = Some(proposal.reason.clone().unwrap_or_else(first));
            }
            _ => self
                .judge
                .against(gated, run, self.standard.baseline.as_deref(), remedy),
        }
    }

    /// What to do if `candidate` disagrees with the baseline.
    fn remedy(&self, candidate: &Candidate) -> String {
        if candidate.is_stale() {
            return "The run is stale, so see to that first.".to_owned();
        }
        let accept = baseline_command(self.judge.name, candidate.run.id.as_ref(), true);
        if self.case.baselines.has_base_moved() || self.judge.is_only_in_base(&candidate.run) {
            let merge = self.judge.advisor.merge();
            return format!(
                "The base has moved on. Merge it, {merge}; then undo the change, or accept it: {accept}"
            );
        }
        format!("Undo the change, or accept it: {accept}")
    }

    fn cannot_stand_in(&self, stale: &Candidate) -> Finding {
        let message = format!(
            "the run hashed none of the project's code, so it cannot stand for run {}, which did; since that was recorded, {}",
            stale.run.label,
            some_of(&stale.freshness.describe())
        );
        Finding::failure("unvouched", message).advise(self.judge.how_to_refresh(stale))
    }

    /// The added runs that are not judged at all.
    fn superseded(&self, speaker: Option<&Candidate>, attempts: &Attempts) -> Vec<&Rc<Run>> {
        let mut judged_ids: HashSet<_> = attempts.ids().collect();
        judged_ids.extend(self.judged.iter().map(|judged| &judged.run.id));
        judged_ids.extend(speaker.map(|speaker| &speaker.run.id));
        let added = self.case.added.iter();
        added.filter(|run| !judged_ids.contains(&run.id)).collect()
    }

    /// A note if the superseded `run` would have failed against a baseline that still stands.
    fn past_failure(&self, run: &Rc<Run>) -> Option<Finding> {
        let baseline = self
            .standard
            .baseline
            .as_ref()
            .filter(|_| self.standard.proposal.is_none())?;
        let report = self
            .judge
            .comparison(&*self.with_values(run).ok()?, baseline);
        let message = format!(
            "the superseded run {} had failed ({}: {})",
            run.label,
            report.verdict.name(),
            report.reason
        );
        (report.decision == Decision::Fail).then(|| Finding::note("superseded-failure", message))
    }
}
