//! Finds how an aggregate was computed, by working out the usual formulas from the rows and from the logprobs.

use std::f64::consts::LN_2;

use ledger_schemas::Name;

use super::columns::Column;
use super::digits::{Printed, states};
use super::paired::FALSE_ALARMS;
use super::reach::Totals;

/// A mean is printed to two decimals at least, so that `0.5` does not stand for anything from 0.45 to 0.55.
const COARSEST_FRACTION: f64 = 0.01;
/// A match of this many significant digits is no coincidence.
const TELLING_DIGITS: usize = 5;
/// A loss that a run's own code sums in float32 may be off by this fraction.
const LOSS_ERROR: f64 = 1e-5;
/// A loss that is off by this many times more was computed otherwise.
const CLEAR_MISS: f64 = 10.0;

/// Words for a result that is made of logprobs. Such a name never lets a change pass that would otherwise not.
const LOGPROB_WORDS: &str = "perplexity ppl loss nll logprob logprobs loglikelihood likelihood bits entropy prob probability confidence";

/// The usual aggregates of one metric of the rows, in A and in B.
pub(super) struct Formulas {
    formulas: Vec<Formula>,
    /// The mean with one row too few or too many in its divisor.
    off_by_one: Vec<[f64; 2]>,
    is_constant: bool,
}

struct Formula {
    values: [f64; 2],
    /// How far it moves when the mean moves by 1, if it follows the mean.
    slope: Option<f64>,
    /// The largest unit to which it would be printed.
    coarsest: f64,
}

/// How an aggregate stands to one metric of the rows.
#[derive(Clone, Copy)]
pub(super) enum Link {
    /// One formula gives it in both runs. The slope is `None` if that formula does not follow the mean.
    Holds { slope: Option<f64> },
    /// A formula gives it in the run on `side`, and not in the other, whose rows give `expected`.
    Breaks {
        side: usize,
        expected: f64,
        /// Whether the numbers alone rule out a coincidence.
        is_telling: bool,
    },
}

impl Formulas {
    /// `None` unless both runs have the metric in some row.
    pub fn of(column: &Column) -> Option<Self> {
        let means = [column.mean(0)?, column.mean(1)?];
        let sums = [column.sum(0), column.sum(1)];
        let rows = [0, 1].map(|side| column.cells(side).len() as f64);
        let over_questions = |reduce: fn(&[f64]) -> f64| {
            [0, 1].map(|side| {
                let samples = column.questions.iter().map(|question| &question[side]);
                let held = samples.filter(|samples| !samples.is_empty());
                held.clone().map(|samples| reduce(samples)).sum::<f64>() / held.count() as f64
            })
        };
        let macro_means =
            over_questions(|samples| samples.iter().sum::<f64>() / samples.len() as f64);
        let best_of = over_questions(|samples| samples.iter().copied().fold(f64::MIN, f64::max));

        let mut fractions = vec![
            (means, Some(1.0)),
            (macro_means, Some(1.0)),
            (best_of, None),
        ];
        let mut counts = vec![(sums, rows[0])];
        if column.is_binary() {
            fractions.push((means.map(|mean| 1.0 - mean), Some(-1.0)));
            counts.push(([rows[0] - sums[0], rows[1] - sums[1]], -rows[0]));
        }
        let mut formulas = Vec::new();
        let mut off_by_one = Vec::new();
        for scale in [1.0, 100.0] {
            for (values, slope) in &fractions {
                formulas.push(Formula {
                    values: values.map(|value| value * scale),
                    slope: slope.map(|slope| slope * scale),
                    coarsest: COARSEST_FRACTION * scale,
                });
            }
            for step in [-1.0, 1.0] {
                off_by_one.push([0, 1].map(|side| scale * sums[side] / (rows[side] + step)));
            }
        }
        formulas.extend(counts.into_iter().map(|(values, slope)| Formula {
            values,
            slope: Some(slope),
            coarsest: COARSEST_FRACTION,
        }));
        let first = column.cells(0)[0].value;
        Some(Self {
            formulas,
            off_by_one,
            is_constant: column.cells(0).iter().all(|cell| cell.value == first),
        })
    }

    /// How the aggregate whose values are `stated` stands to this metric, if it does.
    pub fn link(&self, stated: [f64; 2], printed: Printed) -> Option<Link> {
        let mut broken = None;
        for formula in &self.formulas {
            let unit = printed.unit.min(formula.coarsest);
            let fits = [0, 1].map(|side| states(stated[side], unit, formula.values[side]));
            let side = match fits {
                [true, true] => {
                    return Some(Link::Holds {
                        slope: formula.slope,
                    });
                }
                [true, false] => 0,
                [false, true] => 1,
                [false, false] => continue,
            };
            let other = 1 - side;
            let is_off_by_one = printed.significant_digits >= TELLING_DIGITS - 1
                && (self.off_by_one.iter()).any(|means| states(stated[other], unit, means[other]));
            // Many things are 0 or 1, so a match with a metric that never varies says nothing.
            let rows_stand_still = formula.values[0] == formula.values[1] && !self.is_constant;
            broken = broken.or(Some(Link::Breaks {
                side,
                expected: formula.values[other],
                is_telling: is_off_by_one || rows_stand_still,
            }));
        }
        broken
    }
}

/// How the aggregate whose values are `stated` stands to the logprobs of the two runs, if it does.
pub(super) fn link_to_logprobs(stated: [f64; 2], totals: &[Totals; 2]) -> Option<Link> {
    let printed = Printed::of_both(stated[0], stated[1]);
    let [of_a, of_b] = totals.each_ref().map(losses);
    let mut broken = None;
    for exact in of_a.into_iter().zip(of_b).map(<[f64; 2]>::from) {
        let misses = [0, 1].map(|side| {
            let allowed = printed.unit / 2.0 + LOSS_ERROR * exact[side].abs();
            (stated[side].abs() - exact[side].abs()).abs() / allowed
        });
        if misses.iter().all(|&miss| miss <= 1.0)
            && printed.significant_digits >= TELLING_DIGITS - 1
        {
            return Some(Link::Holds { slope: None });
        }
        for side in [0, 1] {
            if misses[side] <= 1.0 && misses[1 - side] > CLEAR_MISS {
                broken = Some(Link::Breaks {
                    side,
                    expected: exact[1 - side].copysign(stated[side]),
                    is_telling: printed.significant_digits >= TELLING_DIGITS,
                });
            }
        }
    }
    broken
}

/// Whether the name of a result says that it is made of logprobs.
pub(super) fn is_named_for_logprobs(name: &str) -> bool {
    let own = name.strip_suffix(".mean").unwrap_or(name);
    Name::new(own.rsplit('.').next().unwrap_or(own)).has(LOGPROB_WORDS)
}

/// The run whose fraction is a count over one question too few or too many, where the other's is over all `questions`.
pub(super) fn side_with_other_divisor(stated: [f64; 2], questions: usize) -> Option<usize> {
    let unit = Printed::of_both(stated[0], stated[1]).unit;
    let questions = questions as f64;
    // With fewer digits, some count fits any divisor.
    if questions < 2.0 || unit * questions > FALSE_ALARMS {
        return None;
    }
    let is_count_over = |fraction: f64, divisor: f64| {
        (0.0..=1.0).contains(&fraction)
            && states(fraction, unit, (fraction * divisor).round() / divisor)
    };
    (0..2).find(|&side| {
        is_count_over(stated[1 - side], questions)
            && !is_count_over(stated[side], questions)
            && [-1.0, 1.0]
                .iter()
                .any(|step| is_count_over(stated[side], questions + step))
    })
}

/// The usual losses and perplexities.
fn losses(totals: &Totals) -> [f64; 7] {
    let per_token = -totals.logprob / totals.tokens;
    let mean_of_means = -totals.means / totals.sequences;
    [
        -totals.logprob,
        -totals.logprob / totals.sequences,
        per_token,
        per_token / LN_2,
        per_token.exp(),
        mean_of_means,
        mean_of_means.exp(),
    ]
}
