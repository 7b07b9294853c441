//! All that is known about two runs, before any verdict.

use ledger_schemas::{
    Change, Diagnosis, FactKey, Finding, Group, PRODUCER_LOCK, Readouts, Run, Sequence,
};

use super::gate::gap;
use super::options::Options;
use super::replay::{Choices, Replay};
use crate::facts::{FactComparison, compare_facts};
use crate::results::{self, Values};
use crate::speed;
use crate::values::{
    DivergenceKind, Inspection, LimitRequest, ValueComparison, has_values, inspect, is_metric,
};

/// What reports call the two runs.
pub(super) const SIDES: [&str; 2] = ["A", "B"];

/// The findings on two runs: of facts, values, results and speed.
pub(super) struct Case<'a> {
    pub runs: [&'a Run; 2],
    pub options: &'a Options<'a>,
    /// Whether one of them is a lock file, which is compared by facts alone.
    pub has_lock: bool,
    /// Whether each has logprobs or outputs, here or withheld.
    pub has_values: [bool; 2],
    pub inspections: [Inspection; 2],
    pub facts: FactComparison,
    pub values: ValueComparison<'a>,
    /// Why values past the limit may be noise all the same.
    pub doubt: Option<String>,
    pub results: results::Judgement,
    pub speed: speed::Judgement,
    /// Whether B replays a run of the exact engine, so that no bit may differ.
    pub must_be_exact: bool,
    /// What a replay found of A's choices of token.
    pub choices: Choices,
    /// What else a replay noticed.
    pub replay_findings: Vec<Finding>,
    /// If B replays only a random part of A, its size.
    pub part: Option<String>,
}

impl<'a> Case<'a> {
    pub fn new(
        runs: [&'a Run; 2],
        options: &'a Options<'a>,
        replay: Option<&'a Replay<'a>>,
    ) -> Self {
        let [a, b] = runs;
        let mut request = LimitRequest {
            dtype: options.dtype,
            experts: options.experts,
            tolerance: options.tolerance,
            repeats: if options.noise.is_empty() {
                &a.repeats
            } else {
                options.noise
            },
            calibration: None,
            optional: &options.optional,
        };
        let mut facts = compare_facts(a, b, &options.classes);
        if let Some(replay) = replay {
            request = replay.limit_request(request, options);
            facts.unknown.retain(|fact| replay.concerns(&fact.path));
        }
        let values = ValueComparison::new(runs, request);
        let has_lock = runs
            .iter()
            .any(|run| run.manifest.producer == PRODUCER_LOCK);
        let holds_values = |run: &Run| {
            matches!(run.readouts, Readouts::Withheld(_)) || run.sequences().iter().any(has_values)
        };
        let whole_a = replay.and_then(Replay::sampled_whole).unwrap_or(a);

        let mut case = Self {
            runs,
            options,
            has_lock,
            has_values: runs.map(|run| !has_lock && holds_values(run)),
            inspections: [whole_a, b].map(|run| inspect(run, &options.optional)),
            facts,
            doubt: values
                .doubt
                .clone()
                .or_else(|| replay?.doubt(&values))
                .or_else(|| doubt_of_prompts(options.diagnosis?, &values)),
            values,
            results: results::Judgement::default(),
            speed: speed::judge(a, b, options.max_slowdown),
            must_be_exact: replay.is_some_and(Replay::is_exact) && request.tolerance == Some(0.0),
            choices: Choices::default(),
            replay_findings: replay.map(Replay::findings).unwrap_or_default(),
            part: replay.and_then(Replay::size_of_part),
        };
        if let Some(replay) = replay {
            case.choices = replay.choices(request.dtype, case.values_drifted());
        }
        if !has_lock {
            case.results = case.judge_results();
        }
        case
    }

    fn judge_results(&self) -> results::Judgement {
        let pairs = self
            .values
            .joined
            .pairs
            .iter()
            .filter(|pair| !is_metric(pair.a));
        let pairs: Vec<_> = pairs.map(|pair| (pair.a, pair.b)).collect();
        let context = results::Context {
            values: self.state_of_values(),
            pairs: &pairs,
            changes: &self.facts.changes,
            classes: &self.options.classes,
            margin: self.options.margin,
            tolerance: self.options.tolerance,
            allows: &|change| self.options.allows(change),
        };
        results::judge(self.runs[0], self.runs[1], &context)
    }

    /// What the values say of whether a result could have moved.
    pub fn state_of_values(&self) -> Values {
        if self.values_drifted() {
            Values::Drifted
        } else if self.withheld_and_equal() {
            Values::Equal
        } else if self.values_are_partial() {
            Values::Unseen
        } else if self.values.were_resampled() {
            Values::Resampled
        } else if self.has_values == [false; 2] {
            Values::Absent
        } else if self.values.logprobs.moved {
            Values::WithinNoise
        } else {
            Values::Equal
        }
    }

    fn withheld_and_equal(&self) -> bool {
        let [a, b] = self.runs;
        let is_withheld = |run: &Run| matches!(run.readouts, Readouts::Withheld(_));
        (is_withheld(a) || is_withheld(b))
            && a.manifest.readouts.is_some()
            && a.manifest.readouts == b.manifest.readouts
    }

    /// Whether some values could not be seen, or have no match on the other side.
    fn values_are_partial(&self) -> bool {
        let (joined, all) = (&self.values.joined, &self.values.logprobs);
        let has_gap = |side: usize| {
            let inspection = &self.inspections[side];
            gap(self.runs[side], inspection).is_some() || inspection.missing_rows().is_some()
        };
        let unmatched =
            joined.only_a.len() + joined.only_b.len() + all.one_sided.len() + all.cut_short.len();
        has_gap(0)
            || has_gap(1)
            || self.has_values[0] != self.has_values[1]
            || (self.has_values[0] && unmatched > 0)
    }

    /// Whether a test found drift, under a limit that is not in doubt.
    pub fn is_past_limit(&self) -> bool {
        self.doubt.is_none() && self.values.exceeded().next().is_some()
    }

    pub fn changed_outputs(&self) -> usize {
        self.values
            .logprobs
            .count_divergences(DivergenceKind::Output)
    }

    pub fn has_other_inputs(&self) -> bool {
        let all = &self.values.logprobs;
        let other = all.other_prompts.len()
            + all.other_targets.len()
            + all.count_divergences(DivergenceKind::Forced);
        other > 0 || self.rewritten_prompts()
    }

    /// Whether the logprobs, the outputs or what the model was given show drift.
    pub fn values_drifted(&self) -> bool {
        self.is_past_limit() || self.changed_outputs() > 0 || self.has_other_inputs()
    }

    /// Whether there was no logprob, output or graded row to compare.
    pub fn has_only_facts(&self) -> bool {
        self.has_values == [false; 2] && self.results.compared == 0
    }

    pub fn material_changes(&self) -> impl Iterator<Item = &Change> {
        self.facts
            .changes
            .iter()
            .filter(|change| change.class.is_material())
    }

    /// Whether both sides have prompts that the other lacks, and what turns text into prompts has changed.
    pub fn rewritten_prompts(&self) -> bool {
        let joined = &self.values.joined;
        let rewrites = |change: &Change| match FactKey::parse(&change.path).general() {
            FactKey::Member(Group::ModelFiles, name) => {
                name.contains("tokenizer") || name.contains("chat_template")
            }
            FactKey::Member(Group::Tokenizer, _) => true,
            _ => change.path.contains("chat_template"),
        };
        let both_give = |has: fn(&Sequence) -> bool| {
            let [a, b] = self.runs.map(Run::sequences);
            joined.only_a.iter().any(|&row| has(&a[row]))
                && joined.only_b.iter().any(|&row| has(&b[row]))
        };
        // Ids on one side and text on the other could not have matched, whatever the template.
        let in_one_form = both_give(|row| row.prompt_token_ids.is_some())
            || both_give(|row| row.prompt.is_some());
        in_one_form && self.material_changes().any(rewrites)
    }
}

/// Prompts that were made again may not be the engine's. Only values that agree, or a fault that reproduces them,
/// show that they are.
fn doubt_of_prompts(diagnosis: &Diagnosis, values: &ValueComparison<'_>) -> Option<String> {
    let is_open = diagnosis.prompts_rebuilt && diagnosis.reproduction().is_none();
    (is_open && values.exceeded().next().is_some()).then(|| {
        "the values differ by more than rounding, but the run holds its prompts as text, and its engine may have made other tokens of them".to_owned()
    })
}
