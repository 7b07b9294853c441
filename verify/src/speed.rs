//! Whether the calls of run B are slower than those of run A: group by group, in the middle and in the tail.
//!
//! `series` gathers the times and rates, and `ranks` gives each ratio an interval. `docs/reference/results.md` has the rules.
//!
//! | Statistic | Calls a side | 90% interval of B ÷ A |
//! | --- | --- | --- |
//! | `median` | 4; 5 to be sure of a slowdown | Hodges and Lehmann's up to 20 calls, then Mood's |
//! | `tail` (p90; p75 at 16 calls) | 16 | Mood's quantile test |
//! | `p99` | 400 | the same |
//! | `slowest` | fewer than 16 | none |
//!
//! The group `all calls` pools the tails of the others, each as a multiple of its median in A. From 20 groups it also
//! gives the median of their ratios, so one call for each of many prompts will do.

mod kind;
mod ranks;
mod series;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ledger_schemas::{Decision, Run, Speed, SpeedFinding, Statistic};

pub(crate) use kind::{Kind, words};
pub(crate) use series::kind_of_figure;

use crate::render::{counted, slowdown};
use ranks::Estimate;
use series::Series;

/// With no bound, a change of less than this factor is not called one. Two processes on one machine differ as much.
const NOTABLE_FACTOR: f64 = 1.05;
/// `same` needs an interval that rules out a change by this factor.
const WIDEST_SAME: f64 = 1.25;
/// A slowdown is sure if chance gives it less often than this. Five calls a side can just show one.
const SURE_ERROR: f64 = 0.005;
/// Among many groups, chance gives a sure slowdown in any of them less often than this.
const SURE_ERROR_OF_ALL: f64 = 0.05;
/// A group joins the pool if each run has this many calls in it. The median of fewer is no yardstick.
const FEWEST_POOLED_CALLS: usize = 4;
/// This many groups give an interval by themselves, however few calls each has.
const FEWEST_PAIRED_GROUPS: usize = 20;

/// What the timed calls of two runs say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Judgement {
    /// Each time and rate of each group, the worst first.
    pub speed: Vec<Speed>,
    /// Why B is surely slower than the bound allows.
    pub too_slow: Option<String>,
    /// Why the calls cannot show that B keeps within the bound.
    pub open: Option<String>,
}

/// Compares the calls of `b` with those of its baseline `a`. With no `max_slowdown`, speed is only reported.
pub fn judge(a: &Run, b: &Run, max_slowdown: Option<f64>) -> Judgement {
    let all = series::gather([&a.results.calls, &b.results.calls]);
    let mut speed = Vec::new();
    for of_one_field in all.chunk_by(|x, y| x.name == y.name) {
        let shared: Vec<&Series> = of_one_field.iter().filter(|one| one.is_shared()).collect();
        let tested = shared
            .iter()
            .filter(|one| one.fewest_calls() >= FEWEST_POOLED_CALLS);
        let sure_error = SURE_ERROR.min(SURE_ERROR_OF_ALL / tested.count() as f64);
        for series in &shared {
            for estimate in ranks::compare(&series.costs, sure_error) {
                speed.push(entry(series, estimate, max_slowdown));
            }
        }
        speed.extend(pooled(&shared, max_slowdown));
    }
    // A group is named before the pool that it is part of.
    speed.sort_by(|x, y| {
        let rank = |one: &Speed| {
            let objection = one.decision.filter(|&decision| decision != Decision::Pass);
            let notable = matches!(one.finding, SpeedFinding::Slower | SpeedFinding::Faster);
            let finding = notable.then_some(one.finding);
            (
                Reverse((objection, finding)),
                one.group == Speed::ALL_CALLS,
                one.statistic,
            )
        };
        rank(x)
            .cmp(&rank(y))
            .then(y.slowdown.total_cmp(&x.slowdown))
    });

    let Some(bound) = max_slowdown else {
        return Judgement {
            speed,
            ..Judgement::default()
        };
    };
    let first_with = |decision| speed.iter().find(|one| one.decision == Some(decision));
    let too_slow = first_with(Decision::Fail)
        .map(|one| format!("{}, past the bound of {bound}", slowdown(one)));
    let open = gap(&all, &speed).or_else(|| {
        let one = first_with(Decision::Unchecked)?;
        let calls = counted(one.calls[0].min(one.calls[1]), "call");
        Some(format!(
            "{}; {calls} cannot settle the bound of {bound}",
            slowdown(one)
        ))
    });
    Judgement {
        speed,
        too_slow,
        open,
    }
}

/// The entries for all groups of one field together, which show what is too thinly spread to show in any one.
fn pooled(groups: &[&Series], bound: Option<f64>) -> Vec<Speed> {
    let Some(first) = groups.first().filter(|_| groups.len() > 1) else {
        return Vec::new();
    };
    let mut pool = Series {
        group: Speed::ALL_CALLS,
        costs: Default::default(),
        ..**first
    };
    let mut estimates = Vec::new();
    let large = groups
        .iter()
        .filter(|one| one.fewest_calls() >= FEWEST_POOLED_CALLS);
    if large.clone().count() > 1 {
        for series in large {
            let yardstick = ranks::median(&series.costs[0]);
            for (pooled, costs) in pool.costs.iter_mut().zip(&series.costs) {
                pooled.extend(costs.iter().map(|cost| cost / yardstick));
            }
        }
        estimates = ranks::compare(&pool.costs, SURE_ERROR);
        estimates.retain(|one| matches!(one.statistic, Statistic::Tail | Statistic::P99));
    }
    if groups.len() >= FEWEST_PAIRED_GROUPS {
        let ratio = |one: &&Series| ranks::median(&one.costs[1]) / ranks::median(&one.costs[0]);
        let mut estimate = ranks::middle_ratio(groups.iter().map(ratio).collect(), SURE_ERROR);
        estimate.calls = [0, 1].map(|side| groups.iter().map(|one| one.costs[side].len()).sum());
        estimates.push(estimate);
    }
    let entries = estimates.into_iter();
    entries
        .map(|estimate| entry(&pool, estimate, bound))
        .collect()
}

fn entry(series: &Series, estimate: Estimate, bound: Option<f64>) -> Speed {
    let bound = bound.filter(|_| series.is_bounded);
    let slowdown = estimate.costs[1] / estimate.costs[0];
    let surely_over = |factor: f64| estimate.sure[0].is_some_and(|least| least > factor);
    let within = |factor: f64| estimate.interval.is_some_and(|[_, most]| most <= factor);

    let decision = bound.and_then(|bound| match estimate.interval {
        _ if surely_over(bound) => Some(Decision::Fail),
        _ if within(bound) => Some(Decision::Pass),
        // A cold call is made only once. It holds up a pass only if it is itself past the bound.
        None if slowdown <= bound => None,
        _ => Some(Decision::Unchecked),
    });
    let gains_little = estimate
        .interval
        .is_some_and(|[least, _]| least >= 1.0 / WIDEST_SAME);
    let finding = if surely_over(NOTABLE_FACTOR) || decision == Some(Decision::Fail) {
        SpeedFinding::Slower
    } else if estimate.sure[1].is_some_and(|most| most < 1.0 / NOTABLE_FACTOR) {
        SpeedFinding::Faster
    } else if within(bound.map_or(WIDEST_SAME, |bound| bound.min(WIDEST_SAME))) && gains_little {
        SpeedFinding::Same
    } else {
        SpeedFinding::Undecided
    };

    // A rate was turned into a cost by inverting it.
    let is_rate = series.kind == Kind::Rate;
    let as_measured = |cost: f64| if is_rate { cost.recip() } else { cost };
    Speed {
        name: series.name.to_owned(),
        group: series.group.to_owned(),
        statistic: estimate.statistic,
        calls: estimate.calls.map(|calls| calls as u64),
        a: as_measured(estimate.costs[0]),
        b: as_measured(estimate.costs[1]),
        ratio: as_measured(slowdown),
        interval: estimate.interval.map(|interval| {
            let [x, y] = interval.map(as_measured);
            [x.min(y), x.max(y)]
        }),
        slowdown,
        finding,
        bound,
        decision,
    }
}

/// Why the calls do not cover enough for a pass, if they do not.
fn gap(all: &[Series], speed: &[Speed]) -> Option<String> {
    let bounded = || all.iter().filter(|series| series.is_bounded);
    if !bounded().any(Series::is_shared) {
        let timed = [0, 1].map(|side| bounded().any(|series| !series.costs[side].is_empty()));
        let why = match timed {
            [false, false] => "neither run has a log of timed calls",
            [true, false] => "only A has a log of timed calls",
            [false, true] => "only B has a log of timed calls",
            [true, true] => "the runs share no group of timed calls",
        };
        return Some(format!("speed has a bound, but {why}"));
    }
    let shared: BTreeSet<&str> = bounded()
        .filter(|one| one.is_shared())
        .map(|one| one.group)
        .collect();
    let is_lost = |one: &&Series| one.costs[1].is_empty() && !shared.contains(one.group);
    if let Some(lost) = bounded().find(is_lost) {
        return Some(format!(
            "speed has a bound, but only A timed the group {}",
            lost.group
        ));
    }

    // Groups that are too small for an interval pass only beside larger ones, which hold most of the calls.
    let (mut measured, mut unmeasured) = (0, 0);
    for one in speed
        .iter()
        .filter(|one| one.statistic == Statistic::Median)
    {
        let calls = one.calls[0].min(one.calls[1]);
        match one.interval {
            Some(_) => measured += calls,
            None => unmeasured += calls,
        }
    }
    (measured < unmeasured).then(|| {
        "speed has a bound, but most groups have too few calls for an interval: make 5 or more of each".to_owned()
    })
}
