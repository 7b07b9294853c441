use ledger_schemas::Call;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use statrs::distribution::{ContinuousCDF, Normal};

use super::*;

const PROMPTS: [(&str, f64); 3] = [("short", 250.0), ("medium", 2_500.0), ("long", 9_000.0)];

fn call(group: &str, measurements: &[(&str, f64)]) -> Call {
    Call {
        group: group.to_owned(),
        measurements: measurements
            .iter()
            .map(|(name, value)| ((*name).to_owned(), *value))
            .collect(),
    }
}

fn run(calls: impl IntoIterator<Item = Call>) -> Run {
    let mut run = Run::default();
    run.results.calls.extend(calls);
    run
}

/// `each` calls for each of three prompts, with 4% noise. `factor` slows a call, by its prompt and a random fraction.
fn log(seed: u64, each: usize, factor: fn(&str, f64) -> f64) -> Run {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut calls = Vec::new();
    for (prompt, usual) in PROMPTS {
        for _ in 0..each {
            let noise = 0.04 * Normal::standard().inverse_cdf(random.random_range(1e-9..1.0));
            let time = usual * (1.0 + noise) * factor(prompt, random.random());
            calls.push(call(
                prompt,
                &[("total_ms", time), ("tokens_per_sec", 1e5 / time)],
            ));
        }
    }
    run(calls)
}

/// A hundred seeded pairs under a bound of 1.2.
fn simulate(each: usize, factor: fn(&str, f64) -> f64) -> impl Iterator<Item = Judgement> {
    (0..100).map(move |seed| {
        judge(
            &log(seed, each, |_, _| 1.0),
            &log(seed + 1000, each, factor),
            Some(1.2),
        )
    })
}

#[test]
fn honest_repeats_pass() {
    for found in simulate(40, |_, _| 1.0) {
        assert_eq!((found.too_slow, found.open), (None, None));
        assert!(
            found
                .speed
                .iter()
                .all(|one| one.finding == SpeedFinding::Same)
        );
    }
}

#[test]
fn one_slow_prompt_fails_and_is_named() {
    for found in simulate(40, |prompt, _| if prompt == "short" { 1.6 } else { 1.0 }) {
        assert!(found.too_slow.unwrap().contains(" of short is 1."));
        let slower =
            |one: &&Speed| one.finding == SpeedFinding::Slower && one.group != Speed::ALL_CALLS;
        assert!(
            found
                .speed
                .iter()
                .filter(slower)
                .all(|one| one.group == "short")
        );
    }
}

#[test]
fn one_slow_call_in_four_fails_in_the_tail() {
    for found in simulate(40, |_, chance| if chance < 0.25 { 3.0 } else { 1.0 }) {
        assert!(found.too_slow.unwrap().contains("in the tail"));
    }
}

#[test]
fn two_calls_a_prompt_leave_it_open_whatever_they_show() {
    for found in simulate(2, |_, _| 1.0).chain(simulate(2, |_, _| 2.0)) {
        assert!(found.too_slow.is_none() && found.open.unwrap().contains("too few calls"));
    }
}

#[test]
fn a_slowdown_near_the_bound_is_open_and_with_no_bound_only_reported() {
    let (a, b) = (log(1, 40, |_, _| 1.0), log(2, 40, |_, _| 1.2));
    assert!(
        judge(&a, &b, Some(1.2))
            .open
            .unwrap()
            .contains("40 calls cannot settle")
    );
    let found = judge(&a, &b, None);
    assert_eq!((found.too_slow, found.open), (None, None));
    assert_eq!(found.speed[0].finding, SpeedFinding::Slower);
    let rate = found
        .speed
        .iter()
        .find(|one| one.name == "tokens_per_sec")
        .unwrap();
    let [low, high] = rate.interval.unwrap();
    assert!(low < rate.ratio && rate.ratio < high && high < 0.9);
    assert_eq!(judge(&b, &a, None).speed[0].finding, SpeedFinding::Faster);
}

#[test]
fn a_lone_cold_call_holds_up_a_pass_only_if_it_is_past_the_bound() {
    let with_cold = |seed, time| {
        let mut run = log(seed, 40, |_, _| 1.0);
        run.results
            .calls
            .push(call("short, cold", &[("total_ms", time)]));
        run
    };
    let a = with_cold(1, 900.0);
    assert_eq!(judge(&a, &with_cold(2, 950.0), Some(1.2)).open, None);
    assert!(
        judge(&a, &with_cold(2, 2000.0), Some(1.2))
            .open
            .unwrap()
            .contains("short, cold")
    );
    assert!(
        judge(&a, &log(2, 40, |_, _| 1.0), Some(1.2))
            .open
            .unwrap()
            .contains("only A timed")
    );
}

#[test]
fn a_bound_with_no_calls_is_open() {
    let found = judge(&Run::default(), &log(1, 40, |_, _| 1.0), Some(1.2));
    assert_eq!(
        found.open.unwrap(),
        "speed has a bound, but only B has a log of timed calls"
    );
}

#[test]
fn many_prompts_with_one_call_each_are_paired() {
    let log = |factor: f64| {
        let time = |prompt: u32| factor * f64::from(100 + prompt * prompt);
        run((0..30).map(|prompt| call(&format!("p{prompt}"), &[("latencyMs", time(prompt))])))
    };
    let passing = judge(&log(1.0), &log(1.05), Some(1.2));
    assert_eq!((passing.too_slow, passing.open), (None, None));
    assert!(
        judge(&log(1.0), &log(1.5), Some(1.2))
            .too_slow
            .unwrap()
            .contains(Speed::ALL_CALLS)
    );
}

#[test]
fn five_calls_a_side_get_the_interval_of_hodges_and_lehmann() {
    // The critical U for 5 and 5 at 5% is 4, so the ends are the fifth ratio from each side.
    let costs = [vec![1.0; 5], vec![1.0, 2.0, 3.0, 4.0, 5.0]];
    assert_eq!(
        ranks::compare(&costs, SURE_ERROR)[0].interval,
        Some([1.0, 5.0])
    );
    let costs = [
        vec![1.0, 2.0, 4.0, 8.0, 16.0],
        vec![1.0, 2.0, 4.0, 8.0, 16.0],
    ];
    assert_eq!(
        ranks::compare(&costs, SURE_ERROR)[0].interval,
        Some([0.25, 4.0])
    );
}

#[test]
fn acceptance_and_time_per_step_are_told_apart_and_pauses_and_clocks_left_out() {
    let log = |accepted: f64, pause: f64| {
        run((0..8).map(|index| {
            let steps = f64::from(100 + index);
            let measurements = [
                ("spec_draft_tokens", 7.0 * steps),
                ("spec_accepted_tokens", accepted * steps),
                ("completion_tokens", (accepted + 1.0) * steps),
                ("first_delta_ms", 100.0),
                ("total_duration_ms", 100.0 + 22.5 * steps),
                ("idle_wait_s", pause),
                ("start_time", pause * steps),
            ];
            call("", &measurements)
        }))
    };
    let found = judge(&log(3.5, 0.1), &log(1.75, 0.5), Some(1.2));
    let median = |name: &str| {
        let one = found
            .speed
            .iter()
            .find(|one| one.name == name && one.statistic == Statistic::Median);
        one.map(|one| (one.a, one.b, one.finding))
    };
    assert_eq!(
        median("draft_acceptance"),
        Some((0.5, 0.25, SpeedFinding::Slower))
    );
    assert_eq!(
        median("time_per_step_ms"),
        Some((22.5, 22.5, SpeedFinding::Same))
    );
    assert_eq!(
        (median("idle_wait_s"), median("start_time"), found.too_slow),
        (None, None, None)
    );
}
