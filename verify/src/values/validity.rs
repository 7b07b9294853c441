//! Whether a run succeeded, and whether its scores are real.

use std::collections::HashSet;

use ledger_schemas::{
    Finding, Level, Meaning, Origin, Readouts, Run, Score, ScoreKind, Scores, Sequence,
};

use super::alternatives::List;
use super::rows::{
    has_alternatives, has_generation, has_output, has_scores, is_metric, value_count,
};
use super::wording::count;
use crate::render::figure;

/// A float32 softmax can lift a logprob of 0 by about this much.
const LARGEST_LOGPROB: f64 = 1e-4;
/// A confident model copying text can score a few tokens as exactly 0, but seldom this many in a row.
const LONG_STRETCH: usize = 16;
/// Where alternatives were asked for and are missing or contradict the zeros, a few are proof enough.
const SHORT_STRETCH: usize = 4;
/// The last few float32 logprobs before 0 are within this of it.
const NEARLY_CERTAIN: f64 = 1e-6;
/// A uniform distribution over any real vocabulary gives every token less than this.
const UNIFORM_LOGPROB: f64 = -9.0;

/// One way in which a run can be wrong.
struct Rule {
    id: &'static str,
    level: Level,
    /// What is counted, and what is wrong with it.
    noun: &'static str,
    fault: &'static str,
    advice: &'static str,
}

const fn rule(
    id: &'static str,
    noun: &'static str,
    fault: &'static str,
    advice: &'static str,
) -> Rule {
    Rule {
        id,
        level: Level::Failure,
        noun,
        fault,
        advice,
    }
}

const NON_FINITE: Rule = rule(
    "non-finite",
    "value",
    "NaN or infinite",
    "look for float16 overflow, a corrupt weight, or a scored token that top-k or top-p masked",
);
const SENTINEL: Rule = rule(
    "sentinel",
    "scored token",
    "given a stand-in for its logprob",
    "ask the engine for raw logprobs, taken before top-k and top-p",
);
const NULL: Rule = rule(
    "null-score",
    "scored token",
    "null",
    "many JSON writers turn NaN and infinity into null",
);
const POSITIVE: Rule = rule(
    "positive-logprob",
    "logprob",
    "above 0",
    "the engine may be returning logits or probabilities",
);
const ZEROS: Rule = rule(
    "placeholder",
    "logprob",
    "in a stretch of zeros that no alternatives support",
    "record alternatives too; with speculative decoding some servers fill in 0",
);
const UNIFORM: Rule = rule(
    "placeholder",
    "logprob",
    "in a stretch of one very low value",
    "some servers turn NaN logits into a uniform distribution, or clip minus infinity",
);
const BAD_ALTERNATIVE: Rule = rule(
    "bad-alternative",
    "alternative",
    "NaN or above 0",
    "the engine may be returning logits, or overflowing",
);
const LENGTHS: Rule = rule(
    "lengths",
    "sequence",
    "of unequal lengths",
    "tokens, logprobs and alternatives must run in step",
);
const FAILED_ROW: Rule = rule(
    "missing-rows",
    "sequence",
    "lost to an error",
    "run those rows again",
);
const EMPTY_ROW: Rule = rule(
    "missing-rows",
    "sequence",
    "without values, unlike the rest",
    "run those rows again",
);
const UNSCORED_OUTPUT: Rule = rule(
    "unscored-output",
    "output",
    "without logprobs, unlike the rest",
    "check that each request asks for them",
);
const UNLISTED_TOKENS: Rule = Rule {
    level: Level::Warning,
    ..rule(
        "unscored-tokens",
        "sequence",
        "longer than its logprobs",
        "servers leave out reasoning, tool calls and parts of characters; those tokens are not checked",
    )
};

/// How often each rule was broken, and the first place.
#[derive(Default)]
struct Breaches(Vec<(&'static Rule, usize, String)>);

impl Breaches {
    fn add(&mut self, rule: &'static Rule, times: usize, place: impl FnOnce() -> String) {
        match self
            .0
            .iter_mut()
            .find(|(known, ..)| known.fault == rule.fault)
        {
            Some((_, total, _)) => *total += times,
            None => self.0.push((rule, times, place())),
        }
    }

    fn findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(|(rule, times, place)| {
            let (verb, first) = if times == 1 {
                ("is", ":")
            } else {
                ("are", "; first")
            };
            let message = format!(
                "{} {verb} {}{first} {place}",
                count(times, rule.noun),
                rule.fault
            );
            Finding {
                level: rule.level,
                ..Finding::note(rule.id, message).advise(rule.advice)
            }
        })
    }
}

/// What is wrong with one run.
pub(super) struct Inspection {
    /// Worst first. The run's own notes are among them.
    pub findings: Vec<Finding>,
    /// How many logprobs and summed scores are there to check.
    pub scores: usize,
    /// Whether the run has logprobs, all of them null.
    pub only_nulls: bool,
}

impl Inspection {
    /// The first failure that is more than something missing.
    pub fn fault(&self) -> Option<&Finding> {
        let is_lack =
            |finding: &Finding| [FAILED_ROW.id, UNSCORED_OUTPUT.id].contains(&finding.id.as_str());
        self.findings
            .iter()
            .find(|finding| finding.level == Level::Failure && !is_lack(finding))
    }

    /// The findings as a comparison reports them. It compares an unscored output as an output, so that is no failure.
    pub fn remarks(&self) -> impl Iterator<Item = Finding> {
        self.findings
            .iter()
            .cloned()
            .map(|finding| match finding.id == UNSCORED_OUTPUT.id {
                true => Finding {
                    level: Level::Warning,
                    ..finding
                },
                false => finding,
            })
    }

    pub fn missing_rows(&self) -> Option<&Finding> {
        self.findings
            .iter()
            .find(|finding| finding.id == FAILED_ROW.id)
    }
}

pub(super) fn inspect(run: &Run) -> Inspection {
    let rows = run.sequences();

    let scored_shapes: HashSet<_> = rows
        .iter()
        .filter(|row| !is_metric(row) && has_scores(row))
        .map(shape)
        .collect();
    // A field that is null throughout was not requested.
    let requested = !scored_shapes.is_empty();

    let (mut breaches, mut scores, mut nulls) = (Breaches::default(), 0, false);
    for (index, row) in rows.iter().enumerate() {
        let label = || row.label(index);
        let length = value_count(row);
        if let Some(error) = &row.error {
            breaches.add(&FAILED_ROW, 1, || format!("{}, {error}", label()));
        } else if is_metric(row) {
            let wrong = row
                .scores()
                .filter(|score| matches!(score.kind(), ScoreKind::NaN | ScoreKind::Infinite));
            wrong.for_each(|score| {
                breaches.add(&NON_FINITE, 1, || {
                    format!("{} in {}", spell(score), label())
                })
            });
        } else if !requested {
            nulls |= row.logprobs.is_some() && length > 0;
        } else if length > 0 {
            scores += length;
            check_values(row, index, &mut breaches);
            check_lengths(row, index, &mut breaches);
            check_stretches(row, index, &mut breaches);
        } else if is_unscored(row, &scored_shapes) {
            breaches.add(
                if has_generation(row) {
                    &UNSCORED_OUTPUT
                } else {
                    &EMPTY_ROW
                },
                1,
                label,
            );
        }
    }
    check_constant(rows, scores, &mut breaches);

    let mut findings = outcome(run);
    findings.extend(breaches.findings());
    findings.extend(run.manifest.notes.iter().cloned());
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    Inspection {
        findings,
        scores,
        only_nulls: nulls,
    }
}

/// What the manifest says against the run.
fn outcome(run: &Run) -> Vec<Finding> {
    let (manifest, rows) = (&run.manifest, run.sequences());
    let mut findings = Vec::new();
    if manifest.outcome.status.is_failure() {
        let code = manifest
            .outcome
            .exit_code
            .map(|code| format!("exit code {code}"));
        let detail = manifest
            .outcome
            .detail
            .clone()
            .or(code)
            .map(|detail| format!(": {detail}"))
            .unwrap_or_default();
        let status = manifest.outcome.status.name();
        let verb = if status == "failed" { "" } else { "was " };
        findings.push(Finding::failure(
            "failed",
            format!("the run {verb}{status}{detail}"),
        ));
    } else if !rows.is_empty() && rows.iter().all(|row| row.error.is_some()) {
        findings.push(Finding::failure("failed", "every request failed"));
    }
    let denied = manifest.claims.iter().filter(|(_, held)| !**held);
    findings.extend(denied.map(|(path, _)| {
        Finding::failure("claim", format!("its producer reports {path} = false"))
    }));

    match (
        &run.readouts,
        &manifest.readouts,
        manifest.expected_sequences,
    ) {
        (Readouts::Withheld(_), Some(summary), _) if summary.non_finite > 0 => {
            let message = format!(
                "its entry counts {} as NaN or infinite",
                count(summary.non_finite, "value")
            );
            findings.push(Finding::failure(NON_FINITE.id, message));
        }
        (Readouts::Held(_), _, Some(expected)) if expected > rows.len() as u64 => {
            let message = format!(
                "it holds {} of the {} that it should",
                rows.len(),
                count(expected, "sequence")
            );
            findings.push(Finding::failure(FAILED_ROW.id, message));
        }
        _ => {}
    }
    findings
}

/// Rows of one shape came from one stage of a run, so either all have scores or none should.
type Shape = (Option<bool>, bool, bool, bool);

fn shape(row: &Sequence) -> Shape {
    let forced = row.origin.map(|origin| origin == Origin::Forced);
    (
        forced,
        row.prompt_token_ids.is_some(),
        row.token_ids.is_some(),
        row.text.is_some(),
    )
}

fn is_unscored(row: &Sequence, scored_shapes: &HashSet<Shape>) -> bool {
    // A model may stop at once, and then has nothing to score.
    let stopped_at_once = !has_output(row) && row.finish_reason.is_some();
    let is_blank = row.text.is_none() && !has_output(row);
    !stopped_at_once && (is_blank || row.logprobs.is_some() || scored_shapes.contains(&shape(row)))
}

fn spell(score: Score) -> String {
    match score.kind() {
        ScoreKind::Finite | ScoreKind::Censored => figure(score.value()),
        _ => format!("{score:?}"),
    }
}

fn check_values(row: &Sequence, index: usize, breaches: &mut Breaches) {
    // The first token of a scored text has no context, so no logprob.
    let no_context = row.prompt_token_ids.as_ref().is_none_or(Vec::is_empty)
        && row.origin != Some(Origin::Generated);
    let length = row.logprobs.as_ref().map_or(0, Scores::len);
    let may_start_null =
        no_context && (length > 1 || (length == 1 && row.origin == Some(Origin::Forced)));
    let broken_rule = |score: Score| match score.kind() {
        ScoreKind::Finite => (score.value() > LARGEST_LOGPROB).then_some(&POSITIVE),
        ScoreKind::NaN | ScoreKind::Infinite => Some(&NON_FINITE),
        ScoreKind::Censored => Some(&SENTINEL),
        ScoreKind::Absent => Some(&NULL),
    };
    let mut sound = true;
    for (position, score) in row.logprobs.iter().flat_map(Scores::iter).enumerate() {
        if let Some(rule) = broken_rule(score)
            .filter(|_| !(position == 0 && may_start_null && score == Score::ABSENT))
        {
            breaches.add(rule, 1, || {
                format!(
                    "{} at position {position} of {}",
                    spell(score),
                    row.label(index)
                )
            });
            sound = false;
        }
    }
    // A fault in one token spreads to the sum and the alternatives, which then need no mention.
    if !sound {
        return;
    }
    let sum = row
        .logprob_sum
        .filter(|&sum| row.logprobs.is_none() || sum != Score::ABSENT);
    if let Some((rule, sum)) = sum.and_then(|sum| Some((broken_rule(sum)?, sum))) {
        breaches.add(rule, 1, || {
            format!("{} as the summed score of {}", spell(sum), row.label(index))
        });
    }
    let Some((ends, _, values, _)) = row.top_logprobs.as_ref().map(|all| all.columns()) else {
        return;
    };
    let is_wrong =
        |score: &Score| score.value() > 100.0 * LARGEST_LOGPROB || *score == Score::new(f64::NAN);
    values
        .iter()
        .enumerate()
        .filter(|(_, score)| is_wrong(score))
        .for_each(|(entry, score)| {
            let position = ends.partition_point(|&end| end as usize <= entry);
            breaches.add(&BAD_ALTERNATIVE, 1, || {
                format!(
                    "{} at position {position} of {}",
                    spell(score),
                    row.label(index)
                )
            });
        });
}

fn check_lengths(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let Some(length) = row.logprobs.as_ref().map(Scores::len) else {
        return;
    };
    let others = [
        ("token ids", row.token_ids.as_ref().map(Vec::len)),
        ("tokens", row.tokens.as_ref().map(Vec::len)),
        (
            "lists of alternatives",
            row.top_logprobs
                .as_ref()
                .map(|all| all.positions())
                .filter(|&lists| lists > 0),
        ),
    ];
    let place = |other: usize, what: &str| {
        format!(
            "{}, with {other} {what} and {}",
            row.label(index),
            count(length, "logprob")
        )
    };
    if let Some((what, Some(other))) = others
        .into_iter()
        .find(|(_, other)| other.is_some_and(|other| other != length))
    {
        breaches.add(&LENGTHS, 1, || place(other, what));
    } else if let Some(stated) = row
        .token_count
        .filter(|&stated| stated as usize > length + 1)
    {
        // One more is the stop token, which many servers count and do not list.
        breaches.add(&UNLISTED_TOKENS, 1, || place(stated as usize, "tokens"));
    }
}

/// Finds stretches of one value that a server wrote in place of real ones.
fn check_stretches(row: &Sequence, index: usize, breaches: &mut Breaches) {
    let Some(values) = &row.logprobs else { return };

    // Top-p often leaves one token, and a model that comes within rounding of certainty also reaches it.
    let reaches_zero = !has_alternatives(row)
        && (row.meaning == Some(Meaning::Processed)
            || values
                .iter()
                .map(Score::value)
                .any(|value| value != 0.0 && value.abs() < NEARLY_CERTAIN));
    let mut list = List::default();
    let mut is_suspect = |position: usize, value: f64| {
        if value != 0.0 || reaches_zero {
            return value < UNIFORM_LOGPROB && value > -9999.0;
        }
        list.load(row, position);
        // A certain token leaves no probability to the others.
        list.values().len() == 0
            || list
                .values()
                .filter(|&other| other != 0.0)
                .map(f64::exp)
                .sum::<f64>()
                > 0.01
    };
    let (mut start, mut held) = (0, f64::NAN);
    for (position, value) in values
        .iter()
        .map(Score::value)
        .chain([f64::NAN])
        .enumerate()
    {
        let value = if is_suspect(position, value) {
            value
        } else {
            f64::NAN
        };
        if value == held {
            continue;
        }
        let (rule, least) = match held == 0.0 {
            true => (
                &ZEROS,
                if has_alternatives(row) {
                    SHORT_STRETCH
                } else {
                    LONG_STRETCH
                },
            ),
            false => (&UNIFORM, LONG_STRETCH),
        };
        if position - start >= least {
            breaches.add(rule, position - start, || {
                format!("from position {start} of {}", row.label(index))
            });
        }
        (start, held) = (position, value);
    }
}

/// Finds the same placeholder spread over sequences too short to hold a stretch.
fn check_constant(rows: &[Sequence], scores: usize, breaches: &mut Breaches) {
    let scored = || rows.iter().filter(|row| !is_metric(row));
    let mut values = scored()
        .flat_map(Sequence::scores)
        .filter_map(Score::finite);
    let Some(first) = values
        .next()
        .filter(|_| scores >= LONG_STRETCH && breaches.0.is_empty())
    else {
        return;
    };
    let supported = scored().any(has_alternatives);
    if first == 0.0 && !supported && values.all(|value| value == 0.0) {
        breaches.add(&ZEROS, scores, || "in every sequence".to_owned());
    }
}
