//! A result or a speed in a few words, as the verdict's reason and the report both give it.

use ledger_schemas::{Metric, Speed, Statistic};

use super::wording::{distinct_figures, figure, grouped};

/// `accuracy 0.75 → 0.50, 50 broke, 0 fixed`.
pub fn movement(metric: &Metric) -> String {
    let mut text = metric.name.clone();
    if metric.a.is_some() || metric.b.is_some() {
        let (a, b) = both_values(metric);
        text += &format!(" {a} → {b}");
    }
    if let Some(flips) = flips(metric) {
        text += &format!(", {flips}");
    }
    text
}

/// A metric's two values, to the same decimal place. One that is missing or not finite is a dash.
pub(super) fn both_values(metric: &Metric) -> (String, String) {
    let (Some(a), Some(b)) = (metric.a, metric.b) else {
        let or_dash = |value: Option<f64>| value.map_or("–".to_owned(), figure);
        return (or_dash(metric.a), or_dash(metric.b));
    };
    let (short_a, short_b) = distinct_figures(a, b);
    if short_a.contains(['e', ',']) || short_b.contains(['e', ',']) {
        return (short_a, short_b);
    }
    let decimals = |text: &str| text.split_once('.').map_or(0, |(_, tail)| tail.len());
    let places = decimals(&short_a).max(decimals(&short_b));
    (format!("{a:.places$}"), format!("{b:.places$}"))
}

/// `50 broke, 0 fixed`, if any row changed. A metric that is no flag may be better high or low, so it falls and rises.
pub(super) fn flips(metric: &Metric) -> Option<String> {
    let (broke, fixed) = metric.broke.zip(metric.fixed)?;
    let [down, up] = if metric.binary {
        ["broke", "fixed"]
    } else {
        ["fell", "rose"]
    };
    (broke + fixed > 0).then(|| format!("{} {down}, {} {up}", grouped(broke), grouped(fixed)))
}

/// `total_duration_ms of short, warm is 1.6 times as slow (1.55 to 1.64)`.
pub fn slowdown(speed: &Speed) -> String {
    let part = match speed.statistic {
        Statistic::Median => "",
        Statistic::Tail => " in the tail",
        Statistic::P99 => " at p99",
        Statistic::Slowest => " in the slowest call",
    };
    let group = match speed.group.as_str() {
        "" => String::new(),
        group => format!(" of {group}"),
    };
    let interval = match slowdown_interval(speed) {
        Some([low, high]) => format!(" ({} to {})", figure(low), figure(high)),
        None => String::new(),
    };
    let factor = figure(speed.slowdown);
    format!(
        "{}{group} is {factor} times as slow{part}{interval}",
        speed.name
    )
}

/// The interval of a speed's `slowdown`. For a rate, that is the inverse of the interval of its ratio.
pub(super) fn slowdown_interval(speed: &Speed) -> Option<[f64; 2]> {
    let [low, high] = speed.interval?;
    Some(if speed.ratio == speed.slowdown {
        [low, high]
    } else {
        [high.recip(), low.recip()]
    })
}
