//! From facts and values to one verdict: the first rule that applies.

use std::cmp::Reverse;
use std::collections::HashMap;

use ledger_schemas::{
    Change, Decision, Finding, LimitKind, Numbers, PRODUCER_LOCK, Readouts, Report, Run, Verdict,
};

use super::Options;
use super::fork::Kind;
use super::gate::gap;
use super::join::Pair;
use super::measure::Measured;
use super::rows::{has_generation, has_scores};
use super::validity::{Inspection, inspect};
use super::wording::{count, some_of};
use crate::facts::{FactComparison, compare_facts, side};
use crate::render::figure;

/// Generations that fork are judged on what precedes the forks, if that is this many tokens or half of them all.
const ENOUGH_TOKENS: u64 = 32;
const SIDES: [&str; 2] = ["A", "B"];

/// Compares the candidate `b` with its baseline `a`.
pub fn compare(a: &Run, b: &Run, options: &Options<'_>) -> Report {
    let case = Case {
        runs: [a, b],
        inspections: [inspect(a), inspect(b)],
        facts: compare_facts(a, b, &options.classes),
        values: Measured::new(a, b, options),
    };
    let (verdict, mut reason) = case.verdict();
    let (decision, objection) = case.decide(verdict, options);
    reason.extend(objection.map(|objection| format!("; {objection}")));
    let explain = verdict == Verdict::Drift && case.has_values() != [false; 2];
    let causes = if explain {
        case.values
            .causes(&case.facts.changes, case.rewritten_prompts())
    } else {
        Vec::new()
    };
    let (findings, detail, has_lock) = (case.findings(), case.values.detail(), case.has_lock());
    let Case {
        mut facts, values, ..
    } = case;
    if let Some(cause) = causes.first() {
        let ranks: HashMap<&String, usize> = cause.facts.iter().zip(0..).collect();
        facts
            .changes
            .sort_by_key(|change| ranks.get(&change.path).copied().unwrap_or(usize::MAX));
    }
    Report {
        verdict,
        reason,
        decision,
        a: side(a),
        b: side(b),
        numbers: if has_lock {
            Numbers::default()
        } else {
            values.numbers
        },
        metrics: Vec::new(),
        speed: Vec::new(),
        limit: values.limit,
        causes,
        changes: facts.changes,
        unknown: facts.unknown,
        measurements: facts.measurements,
        findings,
        detail,
    }
}

/// All that is known about two runs.
struct Case<'a> {
    runs: [&'a Run; 2],
    inspections: [Inspection; 2],
    facts: FactComparison,
    values: Measured<'a>,
}

/// Gives the reason, if the rule applies.
type Rule<'a> = fn(&Case<'a>) -> Option<String>;

impl<'a> Case<'a> {
    const RULES: [(Verdict, Rule<'a>); 12] = [
        (Verdict::Invalid, Self::invalid_side),
        (Verdict::Drift, Self::other_inputs),
        (Verdict::Drift, Self::past_limit),
        (Verdict::Drift, Self::other_outputs),
        (Verdict::Drift, Self::other_facts_alone),
        (Verdict::Inconclusive, Self::unseen_values),
        (Verdict::Inconclusive, Self::one_sided),
        (Verdict::Inconclusive, Self::missing_sequences),
        (Verdict::Inconclusive, Self::unexplained_forks),
        (Verdict::Inconclusive, Self::too_little),
        (Verdict::Consistent, Self::same_facts_alone),
        (Verdict::Consistent, Self::within_limit),
    ];

    fn verdict(&self) -> (Verdict, String) {
        let applies = Self::RULES
            .iter()
            .find_map(|(verdict, rule)| Some((*verdict, rule(self)?)));
        applies.unwrap_or_else(|| {
            (
                Verdict::Identical,
                format!("no difference in {}", self.compared()),
            )
        })
    }

    fn decide(&self, verdict: Verdict, options: &Options<'_>) -> (Decision, Option<String>) {
        let fail = |objection: &str| (Decision::Fail, Some(objection.to_owned()));
        let material = self.material_changes().count();
        let values_drifted = self.past_limit().or_else(|| self.other_outputs()).is_some();
        match verdict {
            Verdict::Invalid => (Decision::Fail, None),
            Verdict::Drift if !options.expect_change => (Decision::Fail, None),
            _ if options.strict && material > 0 => fail(&format!(
                "--strict fails on the {}",
                count(material, "material change")
            )),
            Verdict::Inconclusive => (Decision::Unchecked, None),
            _ if options.exact && verdict != Verdict::Identical => {
                fail("--exact passes only identical values")
            }
            Verdict::Drift if values_drifted => {
                (Decision::Pass, Some("a change was expected".to_owned()))
            }
            _ if options.expect_change => fail("--expect-change passes only if the values drift"),
            _ => (Decision::Pass, None),
        }
    }

    fn has_lock(&self) -> bool {
        self.runs
            .iter()
            .any(|run| run.manifest.producer == PRODUCER_LOCK)
    }

    /// Whether each side has values. A lock file says nothing of them, so beside one they do not count.
    fn has_values(&self) -> [bool; 2] {
        self.runs.map(|run| {
            let mut rows = run.sequences().iter();
            let held = rows.any(|row| has_scores(row) || has_generation(row));
            !self.has_lock() && (held || matches!(run.readouts, Readouts::Withheld(_)))
        })
    }

    fn material_changes(&self) -> impl Iterator<Item = &Change> + Clone {
        self.facts
            .changes
            .iter()
            .filter(|change| change.class.is_material())
    }

    fn forks(&self, kind: Kind) -> usize {
        self.values
            .tally
            .forks()
            .filter(|(_, fork)| fork.kind == kind)
            .count()
    }

    /// Whether both sides have prompts that the other lacks, and what turns text into prompts has changed.
    fn rewritten_prompts(&self) -> bool {
        let joined = &self.values.joined;
        let rewrites = |change: &Change| {
            change.path.contains("chat_template") || change.path.contains("files.tokenizer")
        };
        !joined.only_a.is_empty()
            && !joined.only_b.is_empty()
            && self.material_changes().any(rewrites)
    }

    /// "512 values, 4 outputs".
    fn compared(&self) -> String {
        let (tally, metrics) = (&self.values.tally, &self.values.metrics);
        let parts = [
            (tally.total.scored.count, "value"),
            (tally.outputs, "output"),
            (metrics.total.scored.count, "metric"),
        ];
        let parts = parts
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun));
        parts.collect::<Vec<_>>().join(", ")
    }

    /// The first side of which `find` has something to say.
    fn either_side(&self, find: impl Fn(&Run, &Inspection) -> Option<String>) -> Option<String> {
        (0..2).find_map(|at| {
            Some(format!(
                "{}: {}",
                SIDES[at],
                find(self.runs[at], &self.inspections[at])?
            ))
        })
    }

    fn invalid_side(&self) -> Option<String> {
        self.either_side(|_, inspection| Some(inspection.fault()?.message.clone()))
    }

    fn other_inputs(&self) -> Option<String> {
        let (prompts, forced) = (
            self.values.tally.other_prompts.len(),
            self.forks(Kind::Forced),
        );
        let joined = count(self.values.joined.pairs.len(), "sequence");
        match (prompts, forced) {
            (0, 0) => self
                .rewritten_prompts()
                .then(|| "the prompts differ, after a change of tokenizer or template".into()),
            (0, _) => Some(format!("other tokens were scored in {forced} of {joined}")),
            _ => Some(format!("the prompts differ in {prompts} of {joined}")),
        }
    }

    fn past_limit(&self) -> Option<String> {
        let test = self.values.exceeded().next()?;
        Some(format!(
            "the {} is {}, past the limit of {}",
            test.what,
            figure(test.value),
            figure(test.limit)
        ))
    }

    fn other_outputs(&self) -> Option<String> {
        let changed = self.forks(Kind::Output);
        let outputs = count(self.values.tally.outputs as usize + changed, "output");
        (changed > 0).then(|| format!("{changed} of {outputs} changed"))
    }

    fn other_facts_alone(&self) -> Option<String> {
        let changes = self.material_changes().count();
        (self.has_values() == [false; 2] && changes > 0).then(|| {
            format!(
                "{} changed; no number was compared",
                count(changes, "material fact")
            )
        })
    }

    fn unseen_values(&self) -> Option<String> {
        self.either_side(|run, inspection| Some(gap(run, inspection)?.message))
            .filter(|_| !self.has_lock())
    }

    fn one_sided(&self) -> Option<String> {
        let pairs = [
            &self.values.tally.one_sided[..],
            &self.values.metrics.one_sided,
        ]
        .concat();
        match self.has_values() {
            [true, false] => Some("only A has values".to_owned()),
            [false, true] => Some("only B has values".to_owned()),
            _ => (!pairs.is_empty()).then(|| {
                format!(
                    "only one side has values for {}",
                    some_of(pairs.iter().map(Pair::label))
                )
            }),
        }
    }

    fn missing_sequences(&self) -> Option<String> {
        let (joined, cut) = (&self.values.joined, &self.values.tally.cut_short);
        let alone = [&joined.only_a, &joined.only_b]
            .into_iter()
            .zip(self.runs)
            .zip(SIDES);
        let alone =
            alone.filter(|((rows, _), _)| !rows.is_empty() && self.has_values() == [true; 2]);
        let alone = alone.map(|((rows, run), side)| {
            let names = some_of(rows.iter().map(|&row| run.sequences()[row].label(row)));
            format!(
                "only {side} has {} ({names})",
                count(rows.len(), "sequence")
            )
        });
        let alone = Some(alone.collect::<Vec<_>>().join("; ")).filter(|reason| !reason.is_empty());
        let lost =
            || self.either_side(|_, inspection| Some(inspection.missing_rows()?.message.clone()));
        let cut = || {
            (!cut.is_empty()).then(|| {
                format!(
                    "one side is cut short in {}",
                    some_of(cut.iter().map(Pair::label))
                )
            })
        };
        alone.or_else(lost).or_else(cut)
    }

    fn unexplained_forks(&self) -> Option<String> {
        let random = self.forks(Kind::RandomOutput);
        if random > 0 {
            let outputs = count(random, "output");
            return Some(format!(
                "{outputs} changed, but sampling was random, with another or an unknown seed"
            ));
        }
        let forked = count(self.values.too_many_forks()?, "sequence");
        Some(format!(
            "{forked} forked, more than rounding explains: the seed, the sampler or the scored text differs"
        ))
    }

    fn too_little(&self) -> Option<String> {
        let (numbers, tally) = (&self.values.numbers, &self.values.tally);
        if self.has_values() == [false; 2] {
            return (self.facts.shared == 0)
                .then(|| "the files hold no values and share no known fact".to_owned());
        }
        let thin =
            numbers.compared < ENOUGH_TOKENS && numbers.coverage.is_some_and(|share| share < 0.5);
        if thin && tally.forks().next().is_some() {
            return Some(format!(
                "the generations fork after only {} in all",
                count(numbers.compared, "token")
            ));
        }
        self.compared()
            .is_empty()
            .then(|| "no value could be compared".to_owned())
    }

    fn same_facts_alone(&self) -> Option<String> {
        (self.has_values() == [false; 2]).then(|| {
            format!(
                "no material change in {}; no number was compared",
                count(self.facts.shared, "shared fact")
            )
        })
    }

    fn within_limit(&self) -> Option<String> {
        let Measured {
            tally,
            metrics,
            numbers,
            limit,
            ..
        } = &self.values;
        let limit = limit.as_ref().filter(|_| tally.moved || metrics.moved)?;
        let within = match (limit.kind, limit.precision) {
            (LimitKind::Derived, Some(precision)) => format!("{precision} noise"),
            (LimitKind::Tolerance, _) => "the tolerance".to_owned(),
            (LimitKind::Exact, _) => {
                return Some("the tokens are equal, though their text differs".to_owned());
            }
            _ => "the measured noise".to_owned(),
        };
        Some(match numbers.differing {
            0 => format!("the scored values are equal, and all else is within {within}"),
            differing => format!(
                "{differing} of {} moved, within {within}",
                count(numbers.compared, "value")
            ),
        })
    }

    fn findings(&self) -> Vec<Finding> {
        let [a, b] = [0, 1].map(|at| {
            let inspection = &self.inspections[at];
            inspection
                .remarks()
                .chain(gap(self.runs[at], inspection))
                .collect::<Vec<_>>()
        });
        let of = |side: &str, finding: &Finding| Finding {
            message: format!("{side}: {}", finding.message),
            ..finding.clone()
        };
        let mut all: Vec<_> = a
            .iter()
            .map(|finding| of(if b.contains(finding) { "both" } else { "A" }, finding))
            .collect();
        all.extend(
            b.iter()
                .filter(|finding| !a.contains(finding))
                .map(|finding| of("B", finding)),
        );
        all.extend(
            self.facts
                .findings
                .iter()
                .chain(&self.values.findings)
                .cloned(),
        );

        let Measured { tally, numbers, .. } = &self.values;
        if !tally.other_text.is_empty() {
            let names = some_of(tally.other_text.iter().map(Pair::label));
            all.push(Finding::warning(
                "text",
                format!("equal tokens were decoded to other text in {names}"),
            ));
        }
        let meanings = |pair: &Pair<'_>| pair.a.meaning.zip(pair.b.meaning);
        if self
            .values
            .joined
            .pairs
            .iter()
            .filter_map(meanings)
            .any(|(a, b)| a != b)
        {
            let message = "one side's logprobs are raw, and the other's were taken after temperature or truncation";
            all.push(Finding::warning("meaning", message));
        }
        if let Some(share) = numbers
            .coverage
            .filter(|&share| share < 0.5 && numbers.sequences.forked > 0)
        {
            let message = format!(
                "only the {:.0}% of A's values that precede the forks could be compared",
                share * 100.0
            );
            all.push(
                Finding::warning("coverage", message)
                    .advise("`ledger replay` scores every recorded token"),
            );
        }
        all.sort_by_key(|finding| Reverse(finding.level));
        all
    }
}
