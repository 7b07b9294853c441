use serde_json::json;

use super::*;

#[test]
fn an_off_by_one_in_the_mean_is_the_scoring_whatever_the_values_did() {
    let a = stating(correct(200, 0..150), "accuracy", 0.75);
    let same_rows = stating(correct(200, 0..150), "accuracy", 150.0 / 199.0);
    let other_rows = stating(correct(200, 2..151), "accuracy", 149.0 / 199.0);
    let diverging = noisy(200, Origin::Generated, 0.05).diverging(0..160);
    for known in [known(Values::Equal), known(Values::Absent), diverging] {
        assert_eq!(known.finds(&a, &same_rows), (Moved, true));
    }
    let found = known(Values::Resampled).judge(&a, &other_rows);
    assert_eq!(
        found.cause.unwrap().evidence,
        "accuracy moved, though it follows from the rows' correct in A, and the same formula gives 0.745 in B"
    );
}

#[test]
fn an_aggregate_of_the_rows_takes_their_finding_at_its_own_scale() {
    let run = |right: std::ops::Range<usize>| {
        let count = right.len() as f64;
        let run = stating(correct(300, right), "percent", (count / 0.3).round() / 10.0);
        stating(stating(run, "wrong", 300.0 - count), "total", 300)
    };
    let known = Known {
        margin: Some(0.1),
        ..known(Values::Resampled)
    };
    let found = known.judge(&run(0..200), &run(9..205));
    assert!(found.within_margin);
    let interval = |name: &str| {
        let metric = found
            .metrics
            .iter()
            .find(|metric| metric.name == name)
            .unwrap();
        assert_eq!(metric.finding, Noise);
        metric.interval.unwrap()
    };
    let [low, high] = interval("correct");
    assert_eq!(interval("percent"), [100.0 * low, 100.0 * high]);
    assert_eq!(interval("wrong"), [-300.0 * high, -300.0 * low]);
}

#[test]
fn a_subject_that_equals_the_whole_by_chance_is_no_alarm() {
    let a = stating(correct(200, 0..100), "by_subject.law.correct", 0.5);
    let b = stating(correct(200, 4..108), "by_subject.law.correct", 0.45);
    assert_eq!(known(Values::Resampled).finds(&a, &b), (Undecided, false));
}

#[test]
fn printed_digits_and_the_order_of_a_sum_are_allowed_for_and_nothing_more() {
    let finding = |a: f64, b: f64| {
        known(Values::Equal)
            .finds(&summary("f1", a), &summary("f1", b))
            .0
    };
    assert_eq!(finding(0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1), Noise);
    assert_eq!(finding(2.0 / 3.0, 0.6667), Noise);
    assert_eq!(finding(0.75, 150.0 / 199.0), Moved);
    assert_eq!(finding(0.6667, 0.6668), Moved);
    assert_eq!(finding(16_000_000.0, 16_000_001.0), Moved);
    assert_eq!(finding(0.5, 0.5), Equal);
}

#[test]
fn a_perplexity_may_follow_honest_noise_but_not_a_new_divisor() {
    let known = noisy(200, Origin::Forced, 0.05);
    let perplexity = |side: usize, tokens: f64| {
        let scores = known.sequences[side].iter().flat_map(Sequence::scores);
        (-scores.map(Score::value).sum::<f64>() / tokens).exp()
    };
    let finds = |a: f64, b: f64| known.finds(&summary("perplexity", a), &summary("perplexity", b));
    let a = perplexity(0, 800.0);
    assert_eq!(finds(a, perplexity(1, 800.0)), (Noise, false));
    assert_eq!(finds(a, perplexity(1, 799.0)), (Moved, true));
    // By the word, which no formula here gives.
    let by_word = perplexity(0, 610.0);
    assert_eq!(finds(by_word, perplexity(1, 610.0)), (Noise, false));
    assert_eq!(finds(by_word, by_word * 1.04), (Moved, true));
    assert_eq!(finds(12.34, 12.35), (Noise, false));
}

#[test]
fn an_accuracy_with_no_rows_may_move_as_far_as_its_divergences_allow() {
    let finds = |diverging: usize, b: f64| {
        let known = noisy(200, Origin::Generated, 0.05).diverging(0..diverging);
        known.finds(&summary("accuracy", 0.75), &summary("accuracy", b))
    };
    assert_eq!(finds(0, 0.7), (Moved, true));
    assert_eq!(finds(4, 0.74), (Noise, false));
    assert_eq!(finds(4, 0.5), (Moved, true));
    assert_eq!(finds(100, 0.7), (Noise, false));
    assert_eq!(finds(100, 0.5), (Undecided, false));
    let float32 = noisy(200, Origin::Forced, 1e-6);
    assert_eq!(
        float32.finds(&summary("accuracy", 0.755), &summary("accuracy", 0.75)),
        (Moved, true)
    );
}

#[test]
fn with_no_rows_a_divisor_that_is_one_off_shows_and_a_longest_answer_may_jump() {
    let known = noisy(200, Origin::Generated, 0.05).diverging(0..20);
    let finds = |name, a: f64, b: f64| known.finds(&summary(name, a), &summary(name, b));
    assert_eq!(finds("accuracy", 0.75, 149.0 / 200.0), (Noise, false));
    assert_eq!(finds("accuracy", 0.75, 149.0 / 199.0), (Moved, true));
    assert_eq!(finds("max_length", 30.0, 90.0), (Undecided, false));
}

#[test]
fn equal_text_does_not_blame_the_scoring_for_a_perplexity() {
    let text = vec![Sequence {
        text: Some("A".into()),
        ..Sequence::default()
    }];
    let known = Known {
        sequences: [text.clone(), text],
        ..known(Values::Equal)
    };
    assert_eq!(
        known.finds(&summary("ppl", 1.48), &summary("ppl", 1.54)),
        (Moved, false)
    );
    assert_eq!(
        known.finds(&graded("PPL", [1.48; 20]), &graded("PPL", [1.54; 20])),
        (Moved, false)
    );
    assert_eq!(
        known.finds(&graded("PPL", [1.48, 1.5]), &graded("PPL", [1.481, 1.499])),
        (Undecided, false)
    );
    assert_eq!(
        known.finds(&summary("f1", 0.48), &summary("f1", 0.54)),
        (Moved, true)
    );
}

#[test]
fn a_task_whose_samples_are_missing_may_move_by_one_row_and_is_never_blamed_on_the_scoring() {
    let run = |f1: f64| {
        let mut run = summary("story.f1", f1);
        for task in ["choice", "story"] {
            run.manifest
                .facts
                .set(format!("input.tasks.{task}.samples.effective"), 20);
        }
        stating(
            Run {
                results: correct(20, 0..9).results,
                ..run
            },
            "choice.acc",
            0.45,
        )
    };
    let bfloat16 = noisy(20, Origin::Forced, 0.05);
    assert_eq!(bfloat16.finds(&run(0.252), &run(0.24)), (Noise, false));
    assert_eq!(bfloat16.finds(&run(0.252), &run(0.1)), (Undecided, false));
    assert_eq!(
        noisy(20, Origin::Forced, 1e-6).finds(&run(0.252), &run(0.24)),
        (Undecided, false)
    );
    let equal = Known {
        values: Values::Equal,
        ..noisy(20, Origin::Forced, 0.0)
    };
    assert_eq!(equal.finds(&run(0.252), &run(0.24)), (Moved, false));
}

#[test]
fn a_bare_summary_that_changed_has_moved_unless_the_policy_allows_it() {
    let (a, b) = (summary("navigate", 0.82), summary("navigate", 0.11));
    for values in [Values::Absent, Values::Resampled] {
        assert_eq!(known(values).finds(&a, &b), (Moved, false));
    }
    assert_eq!(known(Values::Unseen).finds(&a, &b), (Undecided, false));
    let allowing = Known {
        allows: true,
        ..known(Values::Absent)
    };
    let found = allowing
        .changing("result.navigate", Class::Result)
        .judge(&a, &b);
    assert_eq!((found.moved, found.metrics[0].finding), (None, Moved));
}

#[test]
fn standard_errors_give_a_summary_an_interval() {
    let run = |accuracy: f64, error: f64| {
        stating(
            summary("quiz.acc,none", accuracy),
            "quiz.acc_stderr,none",
            error,
        )
    };
    let known = |margin| Known {
        margin: Some(margin),
        ..known(Values::Absent)
    };
    let (a, near, far) = (run(0.7, 0.02), run(0.69, 0.021), run(0.5, 0.022));
    let found = known(0.1).judge(&a, &near);
    assert_eq!(
        (found.within_margin, found.metrics.len(), found.paths.len()),
        (true, 1, 2)
    );
    assert_eq!(known(0.05).finds(&a, &near), (Undecided, false));
    assert_eq!(known(0.1).finds(&a, &far), (Moved, false));
}

#[test]
fn lists_flags_and_text_count_beside_equal_values() {
    let finding = |a: Value, b: Value| {
        known(Values::Equal)
            .finds(&summary("x", a), &summary("x", b))
            .0
    };
    assert_eq!(finding(json!([0.5, 0.7]), json!([0.5, 0.6])), Moved);
    assert_eq!(finding(json!("75%"), json!("50%")), Moved);
    assert_eq!(finding(json!(false), json!(true)), Moved);
    assert_eq!(finding(json!("NaN"), json!("NaN")), Equal);
    assert_eq!(finding(json!(0.5), json!("NaN")), Moved);
    assert_eq!(finding(json!("grade A"), json!("grade B")), Moved);
    let graded = |word: &str| stating(correct(9, 0..5), "verdict", word);
    assert_eq!(
        known(Values::Absent).finds(&graded("good"), &graded("bad")),
        (Moved, false)
    );
}
