//! One run under the rules of its name.

use std::cmp::Reverse;

use ledger_schemas::{
    Decision, Finding, GatedRun, Level, Progress, Readouts, Report, Rules, Run, Verdict,
};
use ledger_verify::{Options, compare, judge};

use super::baselines::accept_command;
use super::commit::Commit;
use super::freshness::Tree;
use super::signatures::Trusted;
use super::{ReviewError, rules, some_of, word};
use crate::Project;

/// The rules of one name, and what they are checked against.
pub(super) struct Judge<'a> {
    pub project: &'a Project,
    pub base: Option<&'a Commit>,
    pub name: &'a str,
    pub rules: Rules,
    pub require_scores: bool,
    pub progress: &'a dyn Progress,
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

impl Judge<'_> {
    pub fn tree(&self) -> Tree<'_> {
        let unwatched = self.rules.unwatched.as_deref().unwrap_or_default();
        Tree {
            root: self.project.root(),
            base: self.base,
            unwatched,
            progress: self.progress,
        }
    }

    /// Judges what `run` is by itself: its outcome, its scores, its facts and its signatures.
    pub fn alone(&self, run: &Run) -> Result<GatedRun, ReviewError> {
        let mut gated = judge(run, self.require_scores);
        if self.excuses_scores(run) && gated.decision == Decision::Unchecked {
            gated.findings.retain(|finding| finding.id != "no-scores");
            gated.findings.push(Finding::note(
                "no-scores",
                "it holds no scores, and the policy asks for none",
            ));
            gated.decision = Decision::Pass;
        }
        add(
            &mut gated,
            rules::absolute(run, &self.rules)
                .into_iter()
                .chain(self.signatures(run)?),
        );
        Ok(gated)
    }

    fn excuses_scores(&self, run: &Run) -> bool {
        self.rules.scores == Some(false)
            && matches!(run.readouts, Readouts::Held(_))
            && run.manifest.capture_failures.is_empty()
    }

    fn signatures(&self, run: &Run) -> Result<Option<Finding>, ReviewError> {
        let Some(required) = self
            .rules
            .signers
            .as_ref()
            .filter(|signers| !signers.is_empty())
        else {
            return Ok(None);
        };
        let name = &self.project.policy().signing.allowed_signers;
        let trusted = match self.base {
            Some(base) => Trusted {
                name: format!("the base's {name}"),
                file: base.file(name)?,
            },
            None => Trusted {
                name: name.clone(),
                file: Some(self.project.root().join(name)).filter(|file| file.is_file()),
            },
        };
        let mut signatures = Vec::new();
        if let Some(id) = &run.id {
            signatures = self.project.store().signatures(id)?;
            let merged = self
                .base
                .map(|base| base.signatures(id))
                .transpose()?
                .unwrap_or_default();
            let is_here = |copy: &std::path::PathBuf| {
                signatures
                    .iter()
                    .any(|path| path.file_name() == copy.file_name())
            };
            let only_merged: Vec<_> = merged.into_iter().filter(|copy| !is_here(copy)).collect();
            signatures.extend(only_merged);
        }
        Ok(trusted.check(run.id.as_ref(), &signatures, required)?)
    }

    /// Fails `run` if the tree has changed under it.
    pub fn freshness(&self, gated: &mut GatedRun, run: &Run) -> Result<(), ReviewError> {
        let freshness = self.tree().freshness(run)?;
        if !freshness.is_known() {
            gated.decision = gated.decision.max(Decision::Unchecked);
        }
        add(
            gated,
            freshness.findings(&record_command(self.name, Some(run))),
        );
        Ok(())
    }

    fn options(&self) -> Options<'static> {
        Options {
            dtype: self.rules.dtype,
            tolerance: self.rules.tolerance.map(|nats| nats.0),
            ..self.project.options()
        }
    }

    /// How `run` differs from `baseline`, by the limits of the policy.
    pub fn comparison(&self, run: &Run, baseline: &Run) -> Report {
        compare(
            baseline,
            run,
            &Options {
                exact: self.rules.exact == Some(true),
                ..self.options()
            },
        )
    }

    /// Holds `run` to `baseline`.
    pub fn against(&self, gated: &mut GatedRun, run: &Run, baseline: Option<&Run>) {
        let Some(baseline) = baseline else {
            let set = format!(
                "Set one: `ledger baseline {} {}`",
                word(self.name),
                run.id.as_ref().map_or("RUN", |id| id.short())
            );
            if rules::needs_baseline(&self.rules) {
                gated.decision = gated.decision.max(Decision::Unchecked);
            }
            return add(
                gated,
                [Finding::warning(
                    "no-baseline",
                    format!("{} has no baseline, so drift was not checked", self.name),
                )
                .advise(set)],
            );
        };
        if run.id.is_some() && run.id == baseline.id {
            return;
        }
        let mut report = self.comparison(run, baseline);
        // With no values, any material change is drift; `allowed_changes` is then the finer judge.
        let is_facts_only = [run, baseline]
            .iter()
            .all(|side| self.excuses_scores(side) && side.sequences().is_empty());
        if is_facts_only && self.rules.allowed_changes.is_some() && report.verdict == Verdict::Drift
        {
            report.decision = Decision::Pass;
        }
        let mut findings = rules::relative(run, baseline, &report, &self.rules);
        let unvouched = self.tree().unvouched(run, baseline);
        if !unvouched.is_empty() {
            let message = format!(
                "the run does not vouch for {}, which the baseline used and which has changed since",
                some_of(&unvouched)
            );
            findings.push(Finding::failure("unvouched", message));
        }
        let against = format!("against the baseline {}: {}", baseline.label, report.reason);
        match (report.decision, report.verdict) {
            (Decision::Pass, _) => {}
            // The run's own faults have been named, and no reason can excuse them.
            (_, Verdict::Invalid) if gated.decision == Decision::Fail => {}
            (Decision::Unchecked, _) => findings.push(Finding::warning(
                "inconclusive",
                format!("inconclusive {against}"),
            )),
            (Decision::Fail, Verdict::Consistent) => findings.push(Finding::failure(
                "not-exact",
                "the policy asks for the baseline's exact values, and they differ",
            )),
            (Decision::Fail, verdict) => findings.push(Finding::failure(
                verdict.name(),
                format!("{} {against}", verdict.name()),
            )),
        }
        let advice = format!(
            "Undo the change, or accept it: {}",
            accept_command(self.name, run.id.as_ref())
        );
        gated.decision = gated.decision.max(report.decision);
        gated.comparison = Some(report);
        add(
            gated,
            findings.into_iter().map(|finding| finding.advise(&advice)),
        );
    }

    /// Fails `run` unless its values have moved from those of `other`, the run named `name`.
    pub fn differs(&self, gated: &mut GatedRun, run: &Run, name: &str, other: &Run) {
        let report = compare(
            other,
            run,
            &Options {
                expect_change: true,
                ..self.options()
            },
        );
        let message = format!(
            "the policy asks for values that differ from those of {name}, and the two are {}",
            report.verdict.name()
        );
        let finding = match report.decision {
            Decision::Pass => return,
            Decision::Unchecked => {
                Finding::warning("must-differ", format!("{message}: {}", report.reason))
                    .advise("Record both on the same prompts.")
            }
            Decision::Fail => Finding::failure("must-differ", message)
                .advise("Check that the adapter or setting that should move them takes effect."),
        };
        gated.decision = gated.decision.max(report.decision);
        add(gated, [finding]);
    }
}

/// The command that records a run named `name` as `like` was recorded.
pub(super) fn record_command(name: &str, like: Option<&Run>) -> String {
    let start = format!("ledger record --name {}", word(name));
    let Some(recipe) = like.and_then(|run| run.manifest.recipe.as_ref()) else {
        return format!("`{start} -- COMMAND`");
    };
    let flags = [
        ("--input", &recipe.inputs),
        ("--output", &recipe.outputs),
        ("--readout", &recipe.readouts),
    ];
    let flags = flags.into_iter().flat_map(|(flag, paths)| {
        paths
            .iter()
            .map(move |path| format!(" {flag} {}", word(path)))
    });
    let command: Vec<String> = recipe
        .command
        .iter()
        .map(|argument| word(argument))
        .collect();
    format!(
        "`{start}{} -- {}`",
        flags.collect::<String>(),
        command.join(" ")
    )
}
