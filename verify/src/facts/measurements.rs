//! Latency and speed as ratios, and what may be concluded from them.

use std::cmp::Reverse;

use ledger_schemas::{Change, Class, Finding, Group, Measurement};

use crate::speed::Kind;

/// Timings of one program on one machine commonly differ by less than this factor.
const NOTABLE_RATIO: f64 = 1.5;

pub(super) fn measurement(path: &str, a: f64, b: f64) -> Measurement {
    Measurement {
        path: path.to_owned(),
        a,
        b,
        ratio: Some(b / a).filter(|ratio| ratio.is_finite()),
    }
}

/// Puts rates before times, and those before counts; within each, the one that moved most.
pub(super) fn sort(measurements: &mut [Measurement]) {
    measurements.sort_by_cached_key(|measurement| {
        let is_equal = measurement.a == measurement.b;
        // The bits of positive numbers are ordered as the numbers are.
        let size = factor(measurement).to_bits();
        (is_equal, Kind::of(&measurement.path), Reverse(size))
    });
}

/// How many times larger the larger side is; 1 where either is zero.
fn factor(measurement: &Measurement) -> f64 {
    match measurement.ratio {
        Some(ratio) if ratio > 0.0 => ratio.max(1.0 / ratio),
        _ => 1.0,
    }
}

/// Warns where the rate that moved most invites a wrong conclusion. `measurements` are sorted.
pub(super) fn caution(measurements: &[Measurement], changes: &[Change]) -> Option<Finding> {
    let rate = measurements.first()?;
    if rate.a == rate.b || Kind::of(&rate.path) != Kind::Rate {
        return None;
    }
    let name = Group::Measurement.member(&rate.path).unwrap_or(&rate.path);
    let moved = format!("{name} is {:.2} times A's", rate.ratio?);

    let of_stack = |change: &&Change| change.class == Class::Environment;
    let stack = changes.iter().filter(of_stack).count();
    if stack > 0 {
        let facts = if stack == 1 { "fact" } else { "facts" };
        let message = format!("{moved}, but the stack changed too ({stack} {facts})");
        let advice = "measure both on one stack before crediting any one change";
        return Some(Finding::warning("stack-changed", message).advise(advice));
    }
    let could_explain =
        |change: &Change| change.class.is_material() && change.class != Class::Result;
    if changes.iter().any(could_explain) || factor(rate) < NOTABLE_RATIO {
        return None;
    }
    let message = format!("{moved}, and no recorded fact says why");
    let advice =
        "look for what the files leave out: the build, the load on the machine, a cold cache";
    Some(Finding::warning("unexplained-speed", message).advise(advice))
}
