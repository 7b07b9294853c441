//! The ways in which a run's values can be wrong, and a count of each.

use ledger_schemas::{Finding, Level, Score, ScoreKind};

use crate::render::figure;
use crate::values::wording::count;

/// One way in which a run can be wrong.
pub(super) struct Rule {
    pub id: &'static str,
    level: Level,
    /// What is counted, and what is wrong with it.
    noun: &'static str,
    fault: &'static str,
    advice: &'static str,
}

const fn failure(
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

pub(super) const NON_FINITE: Rule = failure(
    "non-finite",
    "value",
    "NaN or infinite",
    "look for float16 overflow, a corrupt weight, or a scored token that top-k or top-p masked",
);
pub(super) const SENTINEL: Rule = failure(
    "sentinel",
    "scored token",
    "given a stand-in for its logprob",
    "ask the engine for raw logprobs, taken before top-k and top-p",
);
pub(super) const NULL: Rule = failure(
    "null-score",
    "scored token",
    "null",
    "many JSON writers turn NaN and infinity into null",
);
pub(super) const POSITIVE: Rule = failure(
    "positive-logprob",
    "logprob",
    "above 0",
    "the engine may be returning logits or probabilities",
);
pub(super) const ZEROS: Rule = failure(
    "placeholder",
    "logprob",
    "in a run of zeros that no alternatives support",
    "record alternatives too; with speculative decoding some servers fill in 0",
);
pub(super) const UNIFORM: Rule = failure(
    "placeholder",
    "logprob",
    "in a run of one very low value",
    "some servers turn NaN logits into a uniform distribution, or clip minus infinity",
);
pub(super) const BAD_ALTERNATIVE: Rule = failure(
    "bad-alternative",
    "alternative",
    "NaN or above 0",
    "the engine may be returning logits, or overflowing",
);
pub(super) const LENGTHS: Rule = failure(
    "lengths",
    "sequence",
    "of unequal lengths",
    "tokens, logprobs and alternatives must run in step",
);
pub(super) const FAILED_ROW: Rule = failure(
    "missing-rows",
    "sequence",
    "lost to an error",
    "run those rows again",
);
pub(super) const EMPTY_ROW: Rule = failure(
    "missing-rows",
    "sequence",
    "without values, unlike the rest",
    "run those rows again",
);
pub(super) const UNSCORED_OUTPUT: Rule = failure(
    "unscored-output",
    "output",
    "without logprobs, unlike the rest",
    "check that each request asks for them",
);
pub(super) const UNLISTED_TOKENS: Rule = Rule {
    level: Level::Warning,
    ..failure(
        "unscored-tokens",
        "sequence",
        "longer than its logprobs",
        "servers leave out reasoning, tool calls and parts of characters; those tokens are not checked",
    )
};

/// A rule that was broken, how often, and where first.
struct Breach {
    rule: &'static Rule,
    times: usize,
    first_place: String,
}

/// The rules that a run broke.
#[derive(Default)]
pub(super) struct Breaches(Vec<Breach>);

impl Breaches {
    pub fn add(&mut self, rule: &'static Rule, times: usize, place: impl FnOnce() -> String) {
        match self
            .0
            .iter_mut()
            .find(|known| known.rule.fault == rule.fault)
        {
            Some(known) => known.times += times,
            None => self.0.push(Breach {
                rule,
                times,
                first_place: place(),
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(
            |Breach {
                 rule,
                 times,
                 first_place,
             }| {
                let (counted, fault) = (count(times, rule.noun), rule.fault);
                let message = match times {
                    1 => format!("{counted} is {fault}: {first_place}"),
                    _ => format!("{counted} are {fault}; first {first_place}"),
                };
                Finding {
                    level: rule.level,
                    ..Finding::note(rule.id, message).advise(rule.advice)
                }
            },
        )
    }
}

/// A score as a message gives it.
pub(super) fn spell(score: Score) -> String {
    match score.kind() {
        ScoreKind::Finite | ScoreKind::Censored => figure(score.value()),
        _ => format!("{score:?}"),
    }
}
