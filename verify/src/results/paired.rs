//! The paired test and interval for one metric, and the correction for testing several.
//!
//! The unit is the question. Its samples are averaged first, since they are not independent of each other.
//!
//! | Metric | Test | 95% interval |
//! | --- | --- | --- |
//! | 0 or 1, one sample a question | McNemar's, exact | Bonett and Price's |
//! | any other | paired *t*, and never surer than the sign test could be | *t*; where most questions are unchanged, it allows for one more change each way |

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

use super::columns::Column;
use super::digits::same_number;

/// The chance that an honest pair fails a test for a shift, over all metrics of the rows together.
///
/// The promise is 1 in 100. The aggregates and the bound on flips each take as much again, and the rest is held back
/// because the t test is only approximate for skewed metrics.
pub(super) const FALSE_ALARMS: f64 = 0.002;
/// The upper quantile of a two-sided 95% interval.
const INTERVAL_QUANTILE: f64 = 0.975;
/// A difference is decidable if the test would find it this often.
const POWER: f64 = 0.8;

/// B minus A, over the questions that both runs have.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    pub questions: usize,
    pub delta: f64,
    /// `None` if there is only one question.
    pub interval: Option<[f64; 2]>,
    /// Two-sided. `None` if no question differs, so that there is nothing to test.
    pub p_value: Option<f64>,
    standard_error: Option<f64>,
}

/// One question's mean in B minus its mean in A, weighted by its samples as the mean of all rows is.
#[derive(Clone, Copy)]
struct Difference {
    size: f64,
    weight: f64,
}

impl Shift {
    /// `None` if the runs share no question.
    pub fn of(column: &Column) -> Option<Self> {
        let mean = |samples: &[f64]| samples.iter().sum::<f64>() / samples.len() as f64;
        let mut differences = Vec::new();
        for [a, b] in &column.questions {
            if a.is_empty() || b.is_empty() {
                continue;
            }
            let (mean_a, mean_b) = (mean(a), mean(b));
            differences.push(Difference {
                size: if same_number(mean_a, mean_b) {
                    0.0
                } else {
                    mean_b - mean_a
                },
                weight: (a.len() + b.len()) as f64 / 2.0,
            });
        }
        if differences.is_empty() {
            return None;
        }
        let has_one_sample = differences.iter().all(|question| question.weight == 1.0);
        Some(if has_one_sample && column.is_binary() {
            Self::of_flips(&differences)
        } else {
            Self::of_means(&differences, range(column))
        })
    }

    /// McNemar's exact test, with the interval of Bonett and Price.
    fn of_flips(differences: &[Difference]) -> Self {
        let count = |size| differences.iter().filter(|one| one.size == size).count() as u64;
        let (broke, fixed) = (count(-1.0), count(1.0));
        let questions = differences.len() as f64;
        let [falls, rises] = [broke, fixed].map(|flips| (flips + 1) as f64 / (questions + 2.0));
        let centre = rises - falls;
        let standard_error = ((rises + falls - centre * centre) / (questions + 2.0)).sqrt();
        let reach = normal_quantile(INTERVAL_QUANTILE) * standard_error;
        let coin = Binomial::new(0.5, broke + fixed).ok();
        let p_value = coin.map(|coin| (2.0 * coin.cdf(broke.min(fixed))).min(1.0));
        Self {
            questions: differences.len(),
            delta: (fixed as f64 - broke as f64) / questions,
            interval: Some([(centre - reach).max(-1.0), (centre + reach).min(1.0)]),
            p_value: p_value.filter(|_| broke + fixed > 0),
            standard_error: Some(standard_error),
        }
    }

    /// The paired t test. `range` is how far the metric is known to vary.
    fn of_means(differences: &[Difference], range: f64) -> Self {
        let questions = differences.len();
        let total_weight: f64 = differences.iter().map(|one| one.weight).sum();
        let weighted = differences.iter().map(|one| one.weight * one.size);
        let delta = weighted.sum::<f64>() / total_weight;
        let changed = differences.iter().filter(|one| one.size != 0.0).count();
        let mut shift = Self {
            questions,
            delta,
            interval: None,
            p_value: (changed > 0).then_some(1.0),
            standard_error: None,
        };
        let freedom = questions as f64 - 1.0;
        let Ok(student) = StudentsT::new(0.0, 1.0, freedom) else {
            return shift;
        };
        let residual = |one: &Difference| (one.weight * (one.size - delta) / total_weight).powi(2);
        let variance = differences.iter().map(residual).sum::<f64>() * questions as f64 / freedom;
        if !variance.is_finite() {
            return shift;
        }
        if changed > 0 && delta != 0.0 {
            // However alike the changes are, all of them go one way by chance this often.
            let all_one_way = 2.0 * 0.5f64.powf(changed as f64);
            let by_t = 2.0 * student.sf(delta.abs() / variance.sqrt());
            shift.p_value = Some(by_t.max(all_one_way).min(1.0));
        }

        // Where most questions are unchanged, the few changes say little about how large the next may be. As Bonett
        // and Price do, allow for one more change each way: here, of one row across the metric's whole range.
        let unseen = if 2 * changed < questions {
            2.0 * (range / total_weight).powi(2)
        } else {
            0.0
        };
        let standard_error = (variance + unseen).sqrt();
        let reach = student.inverse_cdf(INTERVAL_QUANTILE) * standard_error;
        shift.interval = Some([delta - reach, delta + reach]).filter(|_| reach.is_finite());
        shift.standard_error = Some(standard_error).filter(|error| error.is_finite());
        shift
    }

    /// The smallest true difference that a test at `level` would find four times in five.
    pub fn decidable(&self, level: f64) -> Option<f64> {
        Some(decidable(self.standard_error?, level))
    }
}

/// How far a metric varies among the rows. One that is always 0 or always 1 could have been the other.
fn range(column: &Column) -> f64 {
    let values = || {
        let cells = column.cells(0).iter().chain(column.cells(1));
        cells.map(|cell| cell.value)
    };
    let (least, most) = (
        values().fold(f64::MAX, f64::min),
        values().fold(f64::MIN, f64::max),
    );
    if most > least {
        most - least
    } else {
        most.abs().max(1.0)
    }
}

/// The smallest true difference that a normal test at `level` would find four times in five.
pub(super) fn decidable(standard_error: f64, level: f64) -> f64 {
    (normal_quantile(1.0 - level / 2.0) + normal_quantile(POWER)) * standard_error
}

/// The 95% interval and the p-value of a difference whose standard error is given.
pub(super) fn unpaired(delta: f64, standard_error: f64) -> ([f64; 2], f64) {
    let reach = normal_quantile(INTERVAL_QUANTILE) * standard_error;
    let p_value = 2.0 * Normal::standard().sf(delta.abs() / standard_error);
    ([delta - reach, delta + reach], p_value)
}

pub(super) fn normal_quantile(probability: f64) -> f64 {
    Normal::standard().inverse_cdf(probability)
}

/// Which of `p_values` are significant by Holm's method, with one error rate over all of them.
pub(super) fn significant(p_values: &[Option<f64>], error_rate: f64) -> Vec<bool> {
    let mut tested = Vec::new();
    for (index, p_value) in p_values.iter().enumerate() {
        tested.extend(p_value.map(|p_value| (p_value, index)));
    }
    tested.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut is_significant = vec![false; p_values.len()];
    for (rank, &(p_value, index)) in tested.iter().enumerate() {
        if p_value > error_rate / (tested.len() - rank) as f64 {
            break;
        }
        is_significant[index] = true;
    }
    is_significant
}

/// A p-value to three digits, since the system's `exp` and `ln` may differ in the last bit.
pub(super) fn rounded(p_value: f64) -> f64 {
    format!("{p_value:.2e}").parse().unwrap_or(p_value)
}
