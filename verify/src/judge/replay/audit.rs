//! Whether sampled tokens fall as their recorded sampler would have them fall.
//!
//! Each test gives nats of evidence against the sampler: minus the logarithm of a bound on the chance that it strays
//! so far. Each first takes off what rounding can do, which grows with the run as a fault does, so length alone raises
//! no alarm.

use ledger_schemas::{Audit, Cut, Tail, Tilt};

use crate::render::figure;

/// The chance of a false alarm that all tests of all samplers share.
const FALSE_ALARM: f64 = 1e-3;
/// Three tilts, each in two directions.
const TILT_TESTS: usize = 6;
/// The size of one token's step in a sum, in Bernstein's bound. It is the usual large step, not the largest.
const STEP: f64 = 2.0;
/// Repeated tokens tend to be the likeliest, so rounding tilts their count too: by up to this many times as much.
const REPEAT_ROUNDING: f64 = 2.0;
/// Rounding moves tokens over a cut in both directions. It is allowed to leave only this fraction of a tail.
const LEAST_OF_TAIL: f64 = 0.8;
/// With fewer clusters than this, how far the sequences shared their random numbers cannot be estimated.
const FEWEST_CLUSTERS: f64 = 12.0;
/// An audit passes only with this many independent tokens,
const FEWEST_TOKENS: f64 = 200.0;
/// and only if it would have found a temperature that is wrong by this fraction.
const COARSEST_TEMPERATURE: f64 = 0.4;

/// One audit, ready to be judged.
pub(super) struct Weighed<'a> {
    audit: &'a Audit,
    /// How many tokens count as one independent token.
    dependence: f64,
    /// The evidence at which a test objects.
    threshold: f64,
}

impl<'a> Weighed<'a> {
    /// `samplers` is how many audits the run has.
    pub fn new(audit: &'a Audit, samplers: usize) -> Self {
        let tests = (TILT_TESTS + audit.tails.len()) * samplers;
        let dependence = dependence(audit);
        Self {
            audit,
            dependence,
            threshold: dependence * (tests as f64 / FALSE_ALARM).ln(),
        }
    }

    /// The strongest evidence against the sampler, as a clause, if it is strong enough.
    pub fn objection(&self) -> Option<String> {
        let audit = self.audit;
        let repeat_rounding = REPEAT_ROUNDING * audit.rounding;
        let mut tests = vec![
            (against(&audit.depth, audit.rounding), depth_clause(audit)),
            (
                against(&audit.repeats, repeat_rounding),
                count_clause(&audit.repeats, "repeat an earlier one"),
            ),
            (
                against(&audit.echoes, repeat_rounding),
                count_clause(&audit.echoes, "are in their prompt"),
            ),
        ];
        for tail in &audit.tails {
            tests.push((against_tail(tail), tail_clause(tail)));
        }
        let (nats, clause) = tests.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        (nats > self.threshold).then_some(clause)
    }

    /// Whether the absence of an objection means anything.
    pub fn is_enough(&self) -> bool {
        self.audit.depth.tokens as f64 / self.dependence >= FEWEST_TOKENS
            && self.temperature_resolution() <= COARSEST_TEMPERATURE
    }

    /// The error in the temperature, as a fraction of it, that would be found half of the time.
    pub fn temperature_resolution(&self) -> f64 {
        self.resolution(&self.audit.depth, self.audit.rounding)
    }

    /// The same for the presence penalty, in nats.
    pub fn penalty_resolution(&self) -> f64 {
        let audit = self.audit;
        let tilt = self.resolution(&audit.repeats, REPEAT_ROUNDING * audit.rounding);
        tilt * audit.sampling.temperature.unwrap_or(1.0)
    }

    /// Solves [`against`] for the tilt at which it reaches the threshold.
    fn resolution(&self, tilt: &Tilt, rounding: f64) -> f64 {
        let linear = self.threshold * STEP / 3.0;
        let excess = linear + (linear.powi(2) + 2.0 * self.threshold * tilt.variance).sqrt();
        rounding + excess / tilt.variance
    }
}

/// Bernstein's bound. Tilting the probabilities by `rounding` times a feature moves its sum by as many variances.
fn against(tilt: &Tilt, rounding: f64) -> f64 {
    let excess = tilt.excess().abs() - rounding * tilt.variance;
    if excess <= 0.0 {
        return 0.0;
    }
    excess.powi(2) / (2.0 * (tilt.variance + STEP * excess / 3.0))
}

/// Chernoff's bound on a count that is too low. One that is too high is left to the check of each token.
fn against_tail(tail: &Tail) -> f64 {
    let (observed, least) = (tail.observed as f64, LEAST_OF_TAIL * tail.expected);
    match tail.observed {
        _ if observed >= least => 0.0,
        0 => least,
        _ => least - observed + observed * (observed / least).ln(),
    }
}

/// The design effect: how much more the sums by position vary than those of independent tokens would.
///
/// Sequences that were each given the same seed draw the same random number at one position.
fn dependence(audit: &Audit) -> f64 {
    let whole = &audit.depth;
    if whole.variance <= 0.0 {
        return 1.0;
    }
    let slope = whole.excess() / whole.variance;
    let (mut scatter, mut concentration) = (0.0, 0.0);
    for cluster in &audit.clusters {
        scatter += (cluster.excess() - slope * cluster.variance).powi(2);
        concentration += (cluster.variance / whole.variance).powi(2);
    }
    let dependence = if 1.0 / concentration < FEWEST_CLUSTERS {
        whole.tokens as f64 * concentration
    } else {
        scatter / (whole.variance * (1.0 - concentration))
    };
    dependence.max(1.0)
}

fn depth_clause(audit: &Audit) -> String {
    let depth = &audit.depth;
    let per_token = audit.sampling.temperature.unwrap_or(1.0) / depth.tokens as f64;
    format!(
        "the chosen tokens lie {} nats below the best on average, where {} is expected",
        figure(depth.observed * per_token),
        figure(depth.expected * per_token)
    )
}

fn count_clause(tilt: &Tilt, what: &str) -> String {
    format!(
        "{:.0} of {} tokens {what}, where {:.0} are expected",
        tilt.observed, tilt.tokens, tilt.expected
    )
}

fn tail_clause(tail: &Tail) -> String {
    let place = match tail.cut {
        Cut::Rank(1) => "are not the likeliest".to_owned(),
        Cut::Rank(rank) => format!("lie outside the {rank} likeliest"),
        Cut::Mass(mass) => format!("lie outside the likeliest {:.0}%", mass * 100.0),
        Cut::Ratio(ratio) => format!("are less than {ratio} times as likely as the best"),
    };
    format!(
        "{} tokens {place}, where {:.0} are expected",
        tail.observed, tail.expected
    )
}
