//! Intervals for the ratio of two sets of timings. They use only ranks, so no outlier is dropped and no shape assumed.
//!
//! Each comes from inverting an exact test: it holds the factors by which B could be divided and still pass for A.

use ledger_schemas::Statistic;
use statrs::distribution::{Binomial, Discrete, Hypergeometric};

/// Each end of an interval is passed by chance less often than this, which makes it a 90% interval.
/// Three calls a side reach exactly 1 in 20, and are too few.
const INTERVAL_ERROR: f64 = 0.0499;
/// A tail is judged by at least this many of the slowest calls of both runs. Fewer can never be sure.
const FEWEST_IN_TAIL: usize = 8;
/// Up to this many pairs of calls, the middle is judged by every pair, which needs fewer calls.
const MOST_PAIRS: usize = 400;

/// How one part of B's costs compares with the same part of A's.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub statistic: Statistic,
    pub calls: [usize; 2],
    /// The cost at that part, in A and in B.
    pub costs: [f64; 2],
    /// The 90% interval of B over A.
    pub interval: Option<[f64; 2]>,
    /// The least and the most that B over A surely is, where the calls are enough to say.
    pub sure: [Option<f64>; 2],
}

impl Estimate {
    /// `ends` gives the lower and the upper bound of the ratio at an error rate.
    fn new(
        statistic: Statistic,
        calls: [usize; 2],
        costs: [f64; 2],
        sure_error: f64,
        ends: impl Fn(f64) -> [Option<f64>; 2],
    ) -> Self {
        let ratio = costs[1] / costs[0];
        let [low, high] = ends(INTERVAL_ERROR);
        Self {
            statistic,
            calls,
            costs,
            interval: low
                .zip(high)
                .map(|(low, high)| [low.min(ratio), high.max(ratio)]),
            sure: ends(sure_error),
        }
    }
}

/// Compares the middle of two sets of costs, and as much of the tail as they can show. Neither set is empty.
///
/// A bound is sure if chance passes it less often than `sure_error`.
pub(super) fn compare(costs: &[Vec<f64>; 2], sure_error: f64) -> Vec<Estimate> {
    let [a, b] = costs.each_ref().map(|costs| slowest_first(costs));
    let calls = [a.len(), b.len()];
    let total = a.len() + b.len();
    let at_quantile = |statistic, slowest: usize| {
        let costs = [&a, &b].map(|sorted| quantile(sorted, slowest as f64 / total as f64));
        Estimate::new(statistic, calls, costs, sure_error, |error| {
            let most = least_ratio(&b, &a, slowest, error).map(f64::recip);
            [least_ratio(&a, &b, slowest, error), most]
        })
    };

    let mut estimates = vec![if a.len() * b.len() <= MOST_PAIRS {
        by_every_pair(&a, &b, sure_error)
    } else {
        Estimate {
            costs: [median(&a), median(&b)],
            ..at_quantile(Statistic::Median, total / 2)
        }
    }];
    let tail = (total / 10).max(FEWEST_IN_TAIL);
    if 4 * tail <= total {
        estimates.push(at_quantile(Statistic::Tail, tail));
    } else if total > 2 {
        estimates.push(Estimate::new(
            Statistic::Slowest,
            calls,
            [a[0], b[0]],
            sure_error,
            |_| [None; 2],
        ));
    }
    if total / 100 >= FEWEST_IN_TAIL {
        estimates.push(at_quantile(Statistic::P99, total / 100));
    }
    estimates
}

/// The lower bound of B over A at a quantile, by Mood's test: how many of the `slowest` calls of both runs are B's.
fn least_ratio(a: &[f64], b: &[f64], slowest: usize, error: f64) -> Option<f64> {
    let total = (a.len() + b.len()) as u64;
    let from_b = Hypergeometric::new(total, b.len() as u64, slowest as u64).ok()?;
    let most = slowest.min(b.len());
    let chances = (1..=most)
        .rev()
        .map(|count| from_b.ln_pmf(count as u64).exp());
    let too_many = most - rarest(chances, error)?;
    Some(b[too_many - 1] / a.get(slowest - too_many)?)
}

/// The interval of Hodges and Lehmann, from the ratio of each call of B to each call of A.
fn by_every_pair(a: &[f64], b: &[f64], sure_error: f64) -> Estimate {
    let mut ratios = Vec::new();
    for cost_a in a {
        ratios.extend(b.iter().map(|cost_b| cost_b / cost_a));
    }
    let chances = mann_whitney(a.len(), b.len());
    let calls = [a.len(), b.len()];
    by_order(ratios, &chances, calls, [median(a), median(b)], sure_error)
}

/// The median of the ratios of many groups, with the interval of the sign test.
pub(super) fn middle_ratio(ratios: Vec<f64>, sure_error: f64) -> Estimate {
    let count = ratios.len();
    let coin = Binomial::new(0.5, count as u64).expect("a half is a probability");
    let chances: Vec<f64> = (0..count as u64).map(|below| coin.pmf(below)).collect();
    let costs = [1.0, median(&ratios)];
    by_order(ratios, &chances, [count; 2], costs, sure_error)
}

/// `chances[k]` is the chance that exactly `k` of `ratios` lie below the true ratio.
fn by_order(
    mut ratios: Vec<f64>,
    chances: &[f64],
    calls: [usize; 2],
    costs: [f64; 2],
    sure_error: f64,
) -> Estimate {
    ratios.sort_by(f64::total_cmp);
    Estimate::new(
        Statistic::Median,
        calls,
        costs,
        sure_error,
        |error| match rarest(chances.iter().copied(), error) {
            Some(skipped) => [
                Some(ratios[skipped]),
                Some(ratios[ratios.len() - 1 - skipped]),
            ],
            None => [None; 2],
        },
    )
}

/// The last index up to which `chances` sum to no more than `error`.
fn rarest(chances: impl Iterator<Item = f64>, error: f64) -> Option<usize> {
    let mut sum = 0.0;
    let within = chances.take_while(|chance| {
        sum += chance;
        sum <= error
    });
    within.count().checked_sub(1)
}

/// The distribution of Mann and Whitney's U, as the coefficients of a Gaussian binomial.
fn mann_whitney(m: usize, n: usize) -> Vec<f64> {
    let (m, n) = (m.min(n), m.max(n));
    let mut ways = vec![0.0; m * n + 1];
    ways[0] = 1.0;
    for step in 1..=m {
        // Multiply by 1 - q^(n + step), then divide by 1 - q^step.
        for u in (n + step..ways.len()).rev() {
            ways[u] -= ways[u - n - step];
        }
        for u in step..ways.len() {
            ways[u] += ways[u - step];
        }
    }
    let orders: f64 = ways.iter().sum();
    ways.iter().map(|count| count / orders).collect()
}

fn slowest_first(costs: &[f64]) -> Vec<f64> {
    let mut sorted = costs.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    sorted
}

/// The cost that `fraction` of the calls are slower than.
fn quantile(slowest_first: &[f64], fraction: f64) -> f64 {
    let place = fraction * (slowest_first.len() - 1) as f64;
    let (slower, faster) = (
        slowest_first[place.floor() as usize],
        slowest_first[place.ceil() as usize],
    );
    slower + (faster - slower) * place.fract()
}

pub(super) fn median(costs: &[f64]) -> f64 {
    quantile(&slowest_first(costs), 0.5)
}
