//! Whether a run succeeded, and whether its scores are real.

mod breaches;
mod placeholders;
mod scores;

use std::cmp::Reverse;
use std::collections::HashSet;

use ledger_schemas::{
    Finding, Level, Origin, Readouts, Run, Score, ScoreKind, Sequence, matches_pattern,
};

use self::breaches::{Breaches, EMPTY_ROW, FAILED_ROW, NON_FINITE, UNSCORED_OUTPUT, spell};
use super::rows::{
    has_generation, has_output, has_scores, has_targets, is_metric, metric_name, value_count,
};
use super::wording::count;

/// The id of the finding that a producer's flag is false.
const FALSE_CLAIM: &str = "claim";

/// What is wrong with one run.
pub(crate) struct Inspection {
    /// Worst first. The run's own notes are among them.
    pub findings: Vec<Finding>,
    /// How many logprobs and summed scores are there to check.
    pub scores: usize,
    /// How many finite metrics its rows have.
    pub metrics: usize,
    /// Whether the run has logprobs, all of them null.
    pub only_nulls: bool,
}

impl Inspection {
    /// The first failure that is more than something missing.
    pub fn fault(&self) -> Option<&Finding> {
        let is_lack =
            |finding: &Finding| finding.id == FAILED_ROW.id || finding.id == UNSCORED_OUTPUT.id;
        self.findings
            .iter()
            .find(|finding| finding.level == Level::Failure && !is_lack(finding))
    }

    /// The findings as a comparison reports them. It compares an unscored output as an output, so that is no failure.
    pub fn remarks(&self) -> Vec<Finding> {
        let mut remarks = self.findings.clone();
        for remark in &mut remarks {
            if remark.id == UNSCORED_OUTPUT.id {
                remark.level = Level::Warning;
            }
        }
        remarks
    }

    pub fn missing_rows(&self) -> Option<&Finding> {
        self.findings
            .iter()
            .find(|finding| finding.id == FAILED_ROW.id)
    }
}

/// Checks one run. `optional` has the patterns of the results that may be NaN, and of the flags that may be false.
pub(crate) fn inspect(run: &Run, optional: &[String]) -> Inspection {
    let mut inspection = Inspection {
        findings: Vec::new(),
        scores: 0,
        metrics: 0,
        only_nulls: false,
    };
    let breaches = check_rows(run.sequences(), optional, &mut inspection);
    if inspection.metrics == 0 {
        for row in run.results.tables.values().flatten() {
            inspection.metrics += row
                .metrics
                .values()
                .filter_map(|score| score.finite())
                .count();
        }
    }

    let findings = &mut inspection.findings;
    findings.extend(failed_outcome(run));
    for (path, held) in &run.manifest.claims {
        if !held {
            let message = format!("its producer reports {path} = false");
            findings.push(Finding::failure(FALSE_CLAIM, message).about(path));
        }
    }
    findings.extend(miscount(run));
    findings.extend(breaches.findings());
    findings.extend(run.manifest.notes.iter().cloned());
    for finding in findings.iter_mut() {
        excuse_if_optional(finding, optional);
    }
    findings.sort_by_key(|finding| Reverse(finding.level));
    inspection
}

/// Whether a pattern covers the result at `path`: the whole path, or what follows any of its dots.
fn is_optional(path: &str, optional: &[String]) -> bool {
    let mut tails = std::iter::successors(Some(path), |tail| Some(tail.split_once('.')?.1));
    tails.any(|tail| {
        optional
            .iter()
            .any(|pattern| matches_pattern(pattern, tail))
    })
}

/// Turns the failure of a result into a note if the policy names it, and otherwise says how to name it.
fn excuse_if_optional(finding: &mut Finding, optional: &[String]) {
    let is_of_result = finding.id == FALSE_CLAIM || finding.id == NON_FINITE.id;
    let Some(path) = finding
        .path
        .as_ref()
        .filter(|_| is_of_result && finding.level == Level::Failure)
    else {
        return;
    };
    if is_optional(path, optional) {
        finding.level = Level::Note;
        finding.message += ", which the policy allows";
        finding.advice = None;
    } else if finding.advice.is_none() {
        finding.advice = Some(
            "if that is no fault, list its name as `optional` under [results] in ledger.toml"
                .to_owned(),
        );
    }
}

fn check_rows(rows: &[Sequence], optional: &[String], inspection: &mut Inspection) -> Breaches {
    let scored = rows.iter().filter(|row| !is_metric(row) && has_scores(row));
    let scored_shapes: HashSet<Shape> = scored.map(Shape::of).collect();
    // A field that is null throughout was not requested.
    let logprobs_were_requested = !scored_shapes.is_empty();

    let mut breaches = Breaches::default();
    for (index, row) in rows.iter().enumerate() {
        let length = value_count(row);
        if let Some(error) = &row.error {
            breaches.add(&FAILED_ROW, 1, || format!("{}, {error}", row.label(index)));
        } else if is_metric(row) {
            inspection.metrics += row.scores().filter_map(Score::finite).count();
            check_metric(row, index, optional, &mut breaches);
        } else if has_targets(row) && row.logprobs.is_none() && length == 0 {
            inspection.scores += 1;
            scores::check_alternatives(row, index, &mut breaches);
        } else if !logprobs_were_requested {
            inspection.only_nulls |= row.logprobs.is_some() && length > 0;
        } else if length > 0 {
            inspection.scores += length;
            scores::check_values(row, index, &mut breaches);
            scores::check_lengths(row, index, &mut breaches);
            placeholders::check_sequence(row, index, &mut breaches);
        } else if lacks_scores(row, &scored_shapes) {
            let rule = if has_generation(row) {
                &UNSCORED_OUTPUT
            } else {
                &EMPTY_ROW
            };
            breaches.add(rule, 1, || row.label(index));
        }
    }
    if breaches.is_empty() {
        placeholders::check_run(rows, &mut breaches);
    }
    breaches
}

fn check_metric(row: &Sequence, index: usize, optional: &[String], breaches: &mut Breaches) {
    for score in row.scores() {
        let is_broken = matches!(score.kind(), ScoreKind::NaN | ScoreKind::Infinite);
        if is_broken && !is_optional(metric_name(row), optional) {
            breaches.add(&NON_FINITE, 1, || {
                format!("{} in {}", spell(score), row.label(index))
            });
        }
    }
}

fn failed_outcome(run: &Run) -> Option<Finding> {
    let (outcome, rows) = (&run.manifest.outcome, run.sequences());
    if !outcome.status.is_failure() {
        let all_failed = !rows.is_empty() && rows.iter().all(|row| row.error.is_some());
        return all_failed.then(|| Finding::failure("failed", "every request failed"));
    }
    let mut message = match outcome.status.name() {
        "failed" => "the run failed".to_owned(),
        status => format!("the run was {status}"),
    };
    if let Some(detail) = &outcome.detail {
        message += &format!(": {detail}");
    } else if let Some(code) = outcome.exit_code {
        message += &format!(": exit code {code}");
    }
    Some(Finding::failure("failed", message))
}

/// What the manifest's counts say against the run.
fn miscount(run: &Run) -> Option<Finding> {
    match &run.readouts {
        Readouts::Withheld(_) => {
            let non_finite = run.manifest.readouts.as_ref()?.non_finite;
            let message = format!(
                "its entry counts {} as NaN or infinite",
                count(non_finite, "value")
            );
            (non_finite > 0).then(|| Finding::failure(NON_FINITE.id, message))
        }
        Readouts::Held(rows) => {
            let expected = run.manifest.expected_sequences?;
            let message = format!(
                "it holds {} of the {} that it should",
                rows.len(),
                count(expected, "sequence")
            );
            (expected > rows.len() as u64).then(|| Finding::failure(FAILED_ROW.id, message))
        }
    }
}

/// Rows of one shape came from one stage of a run, so either all have scores or none should.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    is_forced: Option<bool>,
    has_prompt_ids: bool,
    has_token_ids: bool,
    has_text: bool,
}

impl Shape {
    fn of(row: &Sequence) -> Self {
        Self {
            is_forced: row.origin.map(|origin| origin == Origin::Forced),
            has_prompt_ids: row.prompt_token_ids.is_some(),
            has_token_ids: row.token_ids.is_some(),
            has_text: row.text.is_some(),
        }
    }
}

/// Whether a row with no scores should have had some.
fn lacks_scores(row: &Sequence, scored_shapes: &HashSet<Shape>) -> bool {
    // A model may stop at once, and then has nothing to score.
    let stopped_at_once = !has_output(row) && row.finish_reason.is_some();
    let is_blank = row.text.is_none() && !has_output(row);
    !stopped_at_once
        && (is_blank || row.logprobs.is_some() || scored_shapes.contains(&Shape::of(row)))
}
