//! Seeded simulations of a sampled eval: 63 questions of unequal difficulty, with 8 samples each.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Each question's chance of a right answer. Many are nearly always right or nearly always wrong.
fn chances(random: &mut impl Rng) -> Vec<f64> {
    let chance = |_| (random.random::<f64>() * 1.6 - 0.1).clamp(0.02, 0.98);
    (0..63).map(chance).collect()
}

/// Five metrics that are independent of each other, which is the hardest case for one error rate.
fn sample(chances: &[f64], skill: f64, random: &mut impl Rng) -> Run {
    let mut rows = Vec::new();
    for (question, chance) in chances.iter().enumerate() {
        for sample in 0..8 {
            let metrics = [
                ("correct", f64::from(random.random_bool(chance * skill))),
                ("formatted", f64::from(random.random_bool(0.97))),
                ("refused", f64::from(random.random_bool(0.1))),
                ("reward", chance * random.random::<f64>()),
                ("penalty", random.random::<f64>().powi(8)),
            ];
            rows.push(ResultRow {
                id: format!("q{question}"),
                sample,
                output: None,
                metrics: metrics
                    .map(|(name, value)| (name.to_owned(), Score::new(value)))
                    .into(),
            });
        }
    }
    let right: f64 = rows.iter().map(|row| row.metrics["correct"].value()).sum();
    let mut run = summary("accuracy", right / 504.0);
    run.results.tables.insert("rows".into(), rows);
    run
}

/// The judgement of each of `pairs` pairs, where B answers right `skill` times as often.
fn simulate(pairs: u64, skill: f64, margin: Option<f64>) -> impl Iterator<Item = Judgement> {
    (0..pairs).map(move |seed| {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let chances = chances(random);
        let (a, b) = (
            sample(&chances, 1.0, random),
            sample(&chances, skill, random),
        );
        Known {
            margin,
            ..known(Values::Absent)
        }
        .judge(&a, &b)
    })
}

#[test]
fn honest_pairs_alarm_at_most_once_in_a_hundred_and_are_otherwise_undecided() {
    let mut alarms = 0;
    for found in simulate(400, 1.0, None) {
        alarms += usize::from(found.moved.is_some());
        assert!(found.undecided.is_some() && !found.within_margin);
    }
    assert!(alarms <= 4, "{alarms} of 400");
}

#[test]
fn a_wide_margin_is_met_and_a_narrow_one_is_not() {
    let met = |margin| {
        simulate(50, 1.0, Some(margin))
            .filter(|found| found.within_margin)
            .count()
    };
    assert!(met(0.15) >= 49);
    assert_eq!(met(0.02), 0);
}

#[test]
fn a_fall_of_a_third_has_moved_whatever_the_margin() {
    for found in simulate(100, 2.0 / 3.0, Some(0.5)) {
        assert!(found.moved.unwrap().starts_with("accuracy"));
        assert!(!found.within_margin && found.cause.is_none());
    }
}

#[test]
fn samples_of_one_question_count_once() {
    // Three questions went from always right to always wrong. As 24 rows, that would be sure.
    let run = |right: std::ops::Range<usize>| {
        let mut run = correct(504, right);
        for (index, row) in run
            .results
            .tables
            .get_mut("rows")
            .unwrap()
            .iter_mut()
            .enumerate()
        {
            (row.id, row.sample) = (format!("q{}", index / 8), index as u32 % 8);
        }
        run
    };
    let found = known(Values::Resampled).judge(&run(0..400), &run(24..400));
    let metric = &found.metrics[0];
    assert_eq!(
        (metric.n, metric.questions, metric.broke),
        (Some(504), Some(63), Some(24))
    );
    assert_eq!((metric.finding, metric.p_value), (Undecided, Some(0.25)));
}

#[test]
fn flips_get_mcnemars_test_and_the_interval_of_bonett_and_price() {
    let found = known(Values::Resampled).judge(&correct(504, 0..353), &correct(504, 15..358));
    let metric = &found.metrics[0];
    assert_eq!(
        (metric.broke, metric.fixed, metric.p_value),
        (Some(15), Some(5), Some(0.0414))
    );
    assert_eq!(
        metric.interval.unwrap().map(|end| (end * 1e3).round()),
        [-38.0, -2.0]
    );
    assert_eq!(
        found.undecided.unwrap(),
        "correct 0.700 → 0.681, 15 broke, 5 fixed: no shift was found, but 504 questions can show only a \
         difference of 0.0363 or more; two samplings pass only within a --margin"
    );
}

#[test]
fn a_tiny_eval_and_one_that_lost_questions_meet_no_margin() {
    let known = Known {
        margin: Some(0.1),
        ..known(Values::Resampled)
    };
    let meets = |a: &Run, b: &Run| known.judge(a, b).within_margin;
    assert!(meets(&correct(500, 0..400), &correct(500, 3..402)));
    assert!(!meets(&correct(500, 0..400), &correct(499, 3..402)));
    assert!(!meets(&correct(5, 0..5), &correct(5, 0..5)));
    assert!(!meets(
        &graded("reward", [0.5; 5]),
        &graded("reward", [0.5; 5])
    ));
    assert!(!meets(&Run::default(), &Run::default()));
}
