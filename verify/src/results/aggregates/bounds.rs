//! How far values within noise could move an aggregate whose formula is not known.

use ledger_schemas::Name;

use crate::results::digits::{Printed, is_whole};
use crate::results::formulas::is_named_for_logprobs;
use crate::results::paired::FALSE_ALARMS;
use crate::results::reach::Reach;

/// Changes that go either way at random sum to no more than this many standard deviations.
const DEVIATIONS: f64 = 3.5;
/// Noise may tip the last printed digit of a number that has this many. With fewer, that digit is the result.
const FEWEST_DIGITS_TO_TIP: usize = 3;
/// However many generations diverge, honest noise seldom changes the grade of more than this fraction of them all.
const MOST_REGRADED: f64 = 0.25;
/// Words for an aggregate that one row can move by any amount.
const ORDER_STATISTICS: &str =
    "min max minimum maximum median std stddev p50 p90 p95 p99 longest shortest";

/// How far noise could move an aggregate.
pub(super) struct Bounds {
    /// If the changes go either way at random.
    pub likely: f64,
    /// If all go one way.
    pub possible: f64,
}

/// An aggregate that differs, among the others of its run.
pub(super) struct Subject<'a> {
    pub name: &'a str,
    pub stated: [f64; 2],
    /// How many aggregates share its last name. `acc` of 57 subjects is each of a 57th of the questions.
    pub namesakes: usize,
    /// How many aggregates differ. Each may be of its own part of the questions.
    pub differing: usize,
    /// Whether the runs have graded rows, none of which changed.
    pub rows_are_equal: bool,
    /// How many questions it is over, if their values may be missing from the runs.
    pub unseen_questions: Option<u64>,
}

impl Subject<'_> {
    pub fn bounds(&self, reach: &Reach) -> Bounds {
        let (by_grades, by_logprobs) = (self.by_regrading(reach), self.by_logprobs(reach));
        let mut bounds = Bounds {
            likely: by_grades.likely + by_logprobs.likely,
            possible: by_grades.possible + by_logprobs.possible,
        };
        if let Some(questions) = self.unseen_questions {
            // Noise that regrades questions among those that we see may well regrade one that we do not.
            if by_grades.possible > 0.0 && self.size() <= 1.0 {
                bounds.likely = bounds.likely.max(1.0 / questions as f64);
            }
            bounds.possible = f64::INFINITY;
        }
        bounds
    }

    fn size(&self) -> f64 {
        self.stated[0].abs().max(self.stated[1].abs())
    }

    fn is_count(&self) -> bool {
        self.stated.into_iter().all(is_whole)
    }

    /// Each divergence and each near-tie may change the grade of one question.
    fn by_regrading(&self, reach: &Reach) -> Bounds {
        // A near-tie cannot move a loss.
        let ties = match is_named_for_logprobs(self.name) {
            true => 0,
            false => reach.ties + reach.most_unseen_ties(),
        };
        let most_regraded = (reach.divergences + ties) as f64;
        let regraded = if self.rows_are_equal {
            reach.divergences as f64
        } else {
            most_regraded
        };
        let regraded = regraded.min((MOST_REGRADED * reach.questions as f64).max(1.0));
        let parts = self.namesakes as f64;
        let net_regraded = (DEVIATIONS * (regraded / parts).sqrt()).min(regraded);

        // One question is worth all of a fraction. Of anything larger it is worth about twice the mean, or 100 points.
        let (size, questions) = (self.size(), reach.questions.max(1) as f64);
        let (worth, most_worth) = if size <= 1.0 {
            (1.0, 1.0)
        } else {
            (2.0 * size, (2.0 * size).max(100.0))
        };
        let step = (worth * parts / questions).max(f64::from(self.is_count()));
        let largest_step = (most_worth * parts.max(self.differing as f64) / questions).max(step);
        let is_unbounded = size > 100.0 || Name::new(self.name).has(ORDER_STATISTICS);
        Bounds {
            likely: net_regraded * step,
            possible: match is_unbounded && reach.divergences > 0 {
                true => f64::INFINITY,
                false => most_regraded * largest_step,
            },
        }
    }

    /// An aggregate that is made of logprobs moves a little with them.
    fn by_logprobs(&self, reach: &Reach) -> Bounds {
        if self.is_count() || reach.differing == 0 {
            return Bounds {
                likely: 0.0,
                possible: 0.0,
            };
        }
        let scatter = (reach.sums.squares * self.namesakes as f64).sqrt();
        let total = reach.sums.sum.abs() + DEVIATIONS * scatter;
        // A loss moves in proportion to the total logprob, and a perplexity by its own logarithm times that.
        let proportion = total / reach.totals[0].logprob.abs().max(f64::MIN_POSITIVE);
        let mut as_loss = proportion * self.size() * self.size().ln().max(1.0);
        let printed = Printed::of_both(self.stated[0], self.stated[1]);
        let may_tip = as_loss > FALSE_ALARMS * printed.unit;
        if may_tip && printed.significant_digits >= FEWEST_DIGITS_TO_TIP {
            as_loss += printed.one_step();
        }
        // A mean margin or probability moves as far as the mean sum does, and a worst case as far as any.
        let as_margin = match Name::new(self.name).has(ORDER_STATISTICS) {
            true => reach.largest * self.size().max(1.0),
            false => total / reach.questions.max(1) as f64,
        };
        Bounds {
            likely: as_loss,
            possible: as_loss.max(as_margin),
        }
    }
}
