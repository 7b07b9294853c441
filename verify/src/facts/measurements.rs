//! Latency and speed as ratios, and what may be concluded from them.

use ledger_schemas::{Change, Class, Finding, Measurement};

/// Timings of one program on one machine commonly differ by less than this factor.
const NOTABLE_RATIO: f64 = 1.5;
/// Words that mark a speed, and words that mark a time. The other measurements are counts and sizes.
const SPEED_WORDS: &str = "throughput tps qps rps speed";
const TIME_WORDS: &str =
    "s ts ms us ns sec secs second seconds minutes latency ttft tpot itl duration elapsed time";

pub(super) fn measurement(path: &str, a: f64, b: f64) -> Measurement {
    Measurement {
        path: path.to_owned(),
        a,
        b,
        ratio: Some(b / a).filter(|ratio| ratio.is_finite()),
    }
}

/// Puts speeds before times, and those before counts; within each, the one that moved most.
pub(super) fn sort(measurements: &mut [Measurement]) {
    measurements.sort_by_cached_key(|m| {
        (
            m.a == m.b,
            kind(&m.path),
            std::cmp::Reverse(factor(m).to_bits()),
        )
    });
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Speed,
    Time,
    Other,
}

fn kind(path: &str) -> Kind {
    let name = path.rsplit('.').next().unwrap_or(path).to_ascii_lowercase();
    let has = |list: &str| {
        name.split('_')
            .any(|word| list.split(' ').any(|known| known == word))
    };
    if has("spread stddev std") {
        Kind::Other
    } else if has(SPEED_WORDS)
        || name.contains("per_sec")
        || ["tok_s", "per_s", "_ts"].iter().any(|e| name.ends_with(e))
    {
        Kind::Speed
    } else if has(TIME_WORDS) {
        Kind::Time
    } else {
        Kind::Other
    }
}

/// How many times larger the larger side is; 1 where either is zero.
fn factor(measurement: &Measurement) -> f64 {
    measurement
        .ratio
        .filter(|ratio| *ratio > 0.0)
        .map_or(1.0, |ratio| ratio.max(1.0 / ratio))
}

/// Warns where a ratio invites a wrong conclusion. `measurements` are sorted.
pub(super) fn caution(measurements: &[Measurement], changes: &[Change]) -> Option<Finding> {
    let moved = measurements
        .iter()
        .find(|m| m.a != m.b && kind(&m.path) != Kind::Other)?;
    let name = moved
        .path
        .strip_prefix("measurement.")
        .unwrap_or(&moved.path);
    let ratio = moved.ratio?;
    let stack = changes
        .iter()
        .filter(|change| change.class == Class::Environment)
        .count();
    if stack > 0 && kind(&moved.path) == Kind::Speed {
        let facts = if stack == 1 { "fact" } else { "facts" };
        let message =
            format!("{name} is {ratio:.2} times A's, but the stack changed too ({stack} {facts})");
        let advice = "measure both on one stack before crediting any one change";
        return Some(Finding::warning("stack-changed", message).advise(advice));
    }
    let explained = changes
        .iter()
        .any(|change| change.class.is_material() && change.class != Class::Result);
    (!explained && kind(&moved.path) == Kind::Speed && factor(moved) >= NOTABLE_RATIO).then(|| {
        Finding::warning(
            "unexplained-speed",
            format!("{name} is {ratio:.2} times A's, and no recorded fact says why"),
        )
        .advise(
            "look for what the files leave out: the build, the load on the machine, a cold cache",
        )
    })
}
