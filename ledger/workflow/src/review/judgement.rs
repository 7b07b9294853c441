//! One run under the rules of its name.

use std::cmp::Reverse;

use ledger_schemas::{Decision, Finding, GatedRun, Level, Report, Rules, Run, Verdict};
use ledger_verify::{GateOptions, Options, check_run, compare};

use super::advice::{Advisor, baseline_command};
use super::dependencies::{ANY_PYTHON_FILE, Dependencies};
use super::error::ReviewError;
use super::freshness::{Difference, uncovered_changes};
use super::rules;
use super::selection::{Candidate, is_same};
use super::snapshot::Snapshot;
use super::wording::some_of;

/// The rules of one name, and what they are checked against.
pub(super) struct Judge<'a> {
    pub snapshot: Snapshot<'a>,
    pub advisor: &'a Advisor,
    pub name: &'a str,
    pub rules: Rules,
    /// What the policy says about all comparisons.
    pub options: &'a Options<'a>,
    pub require_scores: bool,
}

/// Adds `findings` to a judgement. A failure among them fails it.
pub(super) fn add(gated: &mut GatedRun, findings: impl IntoIterator<Item = Finding>) {
    gated.findings.extend(findings);
    gated.findings.sort_by_key(|finding| Reverse(finding.level));
    if gated
        .findings
        .first()
        .is_some_and(|worst| worst.level == Level::Failure)
    {
        gated.decision = Decision::Fail;
    }
}

/// Adds `warning`, which tells of something that could not be checked. The judgement can then no longer be a pass.
pub(super) fn leave_unchecked(gated: &mut GatedRun, warning: Finding) {
    gated.decision = gated.decision.max(Decision::Unchecked);
    add(gated, [warning]);
}

impl Judge<'_> {
    /// Judges the outcome and the scores of `run`.
    pub fn validity(&self, run: &Run) -> GatedRun {
        let options = GateOptions {
            require_scores: self.require_scores,
            scores_optional: self.rules.scores == Some(false),
            optional: &self.options.optional,
        };
        check_run(run, &options)
    }

    /// Judges what `run` is by itself: its outcome, its scores, its facts and its signatures.
    pub fn alone(&self, run: &Run) -> Result<GatedRun, ReviewError> {
        let mut gated = self.validity(run);
        add(
            &mut gated,
            rules::absolute(run, &self.rules, &self.advisor.record(self.name, Some(run))),
        );
        if let Some(signers) = self
            .rules
            .signers
            .as_ref()
            .filter(|signers| !signers.is_empty())
        {
            add(
                &mut gated,
                self.snapshot
                    .records
                    .check_signers(run.id.as_ref(), signers)?,
            );
        }
        Ok(gated)
    }

    /// Fails `candidate` if the tree has changed under it, and says what could not be watched.
    pub fn freshness(&self, gated: &mut GatedRun, candidate: &Candidate) {
        let freshness = &candidate.freshness;
        if candidate.is_stale() {
            add(gated, [self.stale(candidate)]);
        } else if let Some(reason) = &candidate.vouched {
            gated.vouched = Some(reason.clone());
            let message = format!(
                "since the run was recorded, {}; that was vouched for",
                some_of(&freshness.describe())
            );
            add(gated, [Finding::note("vouched", message)]);
        }
        if !freshness.unknown.is_empty() {
            leave_unchecked(gated, self.unknown_freshness(candidate));
        }

        let unwatched = if !freshness.not_here.is_empty() {
            format!(
                "not checked for changes, being ignored by git and not here: {}",
                some_of(&freshness.not_here)
            )
        } else if freshness.is_stale() || !freshness.unknown.is_empty() {
            return;
        } else if freshness.intact == 0 {
            "the run hashed no watched file of this project, so no change can make it stale"
                .to_owned()
        } else if candidate.run.manifest.recipe.is_some() && !candidate.dependencies.was_traced {
            let watched: Vec<&String> = candidate.dependencies.hashed.keys().collect();
            format!(
                "only what its command names or declares is watched ({}); declare any other file that it reads with --input",
                some_of(&watched)
            )
        } else {
            return;
        };
        add(gated, [Finding::note("not-watched", unwatched)]);
    }

    pub fn is_only_in_base(&self, run: &Run) -> bool {
        run.id
            .as_ref()
            .is_some_and(|id| self.snapshot.records.is_only_in_base(id))
    }

    pub fn stale(&self, candidate: &Candidate) -> Finding {
        let message = format!(
            "the run is stale: since it was recorded, {}",
            some_of(&candidate.freshness.describe())
        );
        Finding::failure("stale", message).advise(self.how_to_refresh(candidate))
    }

    /// What to do about the staleness of `candidate`.
    pub fn how_to_refresh(&self, candidate: &Candidate) -> String {
        let files = self.snapshot.files;
        let differences = &candidate.freshness.differences;
        let record = self.advisor.record(self.name, Some(&candidate.run));
        let mut paths = differences
            .keys()
            .chain(candidate.dependencies.hashed.keys());
        if paths.any(|path| files.is_behind(path)) {
            // A run of the branch's own tree would be stale on the merge too.
            let merge = self.advisor.merge();
            return format!(
                "The base has changed what it uses. Merge the base, {merge}; then record it again, and commit runs/: {record}"
            );
        }
        if differences
            .values()
            .any(|difference| *difference == Difference::Unpinned)
        {
            return "Commit the submodule as it is checked out, or check out the pinned commit: `git submodule update`".to_owned();
        }
        if differences
            .values()
            .any(|difference| matches!(difference, Difference::Repinned(_)))
        {
            return format!(
                "Check out the pinned commit, `git submodule update --init`; then record it again, and commit runs/: {record}"
            );
        }
        let mut advice = if self.rules.clean_tree == Some(true) {
            format!("Commit your changes; then record it again, and commit runs/: {record}")
        } else {
            format!("Record it again, and commit runs/ with the files that it used: {record}")
        };
        if let Some(id) = candidate
            .run
            .id
            .as_ref()
            .filter(|_| self.rules.allow_vouch() && !self.is_only_in_base(&candidate.run))
        {
            advice += &format!(
                ". Only if the edit cannot move its numbers: `ledger vouch {} --reason \"why\"`",
                id.short()
            );
        }
        advice
    }

    fn unknown_freshness(&self, candidate: &Candidate) -> Finding {
        let unknown = &candidate.freshness.unknown;
        let (cause, advice) = if unknown.iter().any(|path| path == ANY_PYTHON_FILE) {
            (
                "a Python ran without the hook, so the files that it used were not seen".to_owned(),
                "Record it again, and let the hook in: add to PYTHONPATH, do not replace it; drop -I, -E and -S; in a container, \
                 run ledger inside. Or name every file that it uses, its Python sources too, with --input.".to_owned(),
            )
        } else {
            let record = self.advisor.record(self.name, Some(&candidate.run));
            (
                format!("it has no digest of {}", some_of(unknown)),
                format!(
                    "Record it again: {record}. If the command itself changes such a file, have git ignore it, or list it under unwatched in ledger.toml."
                ),
            )
        };
        Finding::warning(
            "freshness-unknown",
            format!("it cannot be told whether the run is fresh: {cause}"),
        )
        .advise(advice)
    }

    fn options(&self) -> Options<'_> {
        Options {
            dtype: self.rules.dtype,
            experts: self.rules.experts == Some(true),
            margin: self.rules.margin.map(|margin| margin.0),
            max_slowdown: self.rules.max_slowdown.map(|ratio| ratio.0),
            allowed_changes: self.rules.allowed_changes.clone(),
            tolerance: self.rules.tolerance.map(|nats| nats.0),
            ..self.options.clone()
        }
    }

    /// How `run` differs from `baseline`, by the limits of the policy.
    pub fn comparison(&self, run: &Run, baseline: &Run) -> Report {
        let options = Options {
            exact: self.rules.exact == Some(true),
            ..self.options()
        };
        compare(baseline, run, &options)
    }

    /// Holds `run` to `baseline`. `remedy` is what to do if they disagree.
    pub fn against(&self, gated: &mut GatedRun, run: &Run, baseline: Option<&Run>, remedy: &str) {
        let Some(baseline) = baseline else {
            let message = format!("{} has no baseline, so drift was not checked", self.name);
            let advice = format!(
                "Set one: {}",
                baseline_command(self.name, run.id.as_ref(), false)
            );
            let warning = Finding::warning("no-baseline", message).advise(advice);
            if rules::needs_baseline(&self.rules) {
                return leave_unchecked(gated, warning);
            }
            return add(gated, [warning]);
        };
        if is_same(run, baseline) {
            return;
        }
        let report = self.comparison(run, baseline);
        let mut findings = rules::relative(run, baseline, &report, &self.rules);
        // The run's own faults have been named, and no reason can excuse them.
        if report.verdict != Verdict::Invalid || gated.decision != Decision::Fail {
            findings.extend(self.disagreement(&report));
        }
        gated.decision = gated.decision.max(report.decision);
        gated.comparison = Some(report);
        add(
            gated,
            findings.into_iter().map(|finding| finding.advise(remedy)),
        );
    }

    /// The finding for a comparison with the baseline that did not pass.
    fn disagreement(&self, report: &Report) -> Option<Finding> {
        let verdict = report.verdict.name();
        let message = format!(
            "{verdict} against the baseline {}: {}",
            report.a.label, report.reason
        );
        Some(match (report.decision, report.verdict) {
            (Decision::Pass, _) => return None,
            (Decision::Unchecked, _) => Finding::warning("inconclusive", message),
            (Decision::Fail, Verdict::Consistent) if self.rules.exact == Some(true) => {
                Finding::failure(
                    "not-exact",
                    "the policy asks for the baseline's exact values, and they differ",
                )
            }
            (Decision::Fail, Verdict::Drift | Verdict::Invalid) => {
                Finding::failure(verdict, message)
            }
            (Decision::Fail, _) => Finding::failure(
                "slowdown",
                format!("against the baseline {}: {}", report.a.label, report.reason),
            ),
        })
    }

    /// A failure if files that `baseline` used have changed, and `candidate` does not show what they now do.
    pub fn coverage(&self, candidate: &Candidate, baseline: &Run) -> Option<Finding> {
        let files = self.snapshot.files;
        let used = Dependencies::of(
            baseline,
            files,
            self.rules.unwatched.as_deref().unwrap_or_default(),
        );
        let uncovered = uncovered_changes(&candidate.dependencies, &used, files);
        if uncovered.is_empty() {
            return None;
        }
        let message = format!(
            "the run says nothing about {}, which the baseline used and which has changed since",
            some_of(&uncovered)
        );
        Some(Finding::failure("unvouched", message))
    }

    /// Fails `run` unless its values have moved from those of `other`, the run named `name`.
    pub fn differs(&self, gated: &mut GatedRun, run: &Run, name: &str, other: &Run) {
        let options = Options {
            expect_change: true,
            max_slowdown: None,
            ..self.options()
        };
        let report = compare(other, run, &options);
        let message = format!(
            "the policy asks for values that differ from those of {name}, and the two are {}",
            report.verdict.name()
        );
        match report.decision {
            Decision::Pass => {}
            Decision::Unchecked => {
                let warning =
                    Finding::warning("must-differ", format!("{message}: {}", report.reason));
                leave_unchecked(gated, warning.advise("Record both on the same prompts."));
            }
            Decision::Fail => {
                let advice =
                    "Check that the adapter or setting that should move them takes effect.";
                add(
                    gated,
                    [Finding::failure("must-differ", message).advise(advice)],
                );
            }
        }
    }
}
