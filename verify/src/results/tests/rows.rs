use ledger_schemas::{Blob, Meaning, Readouts};

use super::*;

#[test]
fn a_metric_that_moves_beside_equal_values_is_the_scoring_and_names_the_code() {
    let a = stating(correct(200, 0..150), "accuracy", 0.75);
    let b = stating(correct(200, 50..150), "accuracy", 0.5);
    let found = known(Values::Equal)
        .changing("settings.seed", Class::Settings)
        .changing("code.files.grade.py", Class::Code)
        .judge(&a, &b);
    assert_eq!(
        found.moved.unwrap(),
        "accuracy 0.75 → 0.50, 50 broke, 0 fixed: the model's values are equal"
    );
    let cause = found.cause.unwrap();
    assert_eq!(
        (&*cause.id, &*cause.facts[0]),
        ("scoring", "code.files.grade.py")
    );
    let rows = &found.metrics[0];
    assert_eq!(
        (&*rows.name, rows.n, rows.delta),
        ("correct", Some(200), Some(-0.25))
    );
    assert_eq!(
        rows.interval.unwrap().map(|end| (end * 100.0).round()),
        [-31.0, -19.0]
    );
    assert_eq!((rows.flips.len(), &*rows.flips[0].row), (50, "q0"));
}

#[test]
fn beside_equal_values_flips_that_cancel_and_dropped_rows_have_moved_too() {
    let equal = known(Values::Equal);
    let a = correct(200, 0..150);
    assert_eq!(equal.finds(&a, &a), (Equal, false));
    assert_eq!(equal.finds(&a, &correct(200, 1..151)), (Moved, true));
    assert_eq!(equal.finds(&a, &correct(180, 0..150)), (Moved, true));
}

#[test]
fn a_baseline_with_no_results_changes_no_verdict() {
    let new = stating(correct(20, 0..15), "accuracy", 0.75);
    for values in [Values::Equal, Values::WithinNoise, Values::Absent] {
        let found = known(values).judge(&Run::default(), &new);
        assert_eq!(
            (found.moved, found.undecided, found.noise),
            (None, None, None)
        );
        assert_eq!(
            found
                .metrics
                .iter()
                .map(|one| one.finding)
                .collect::<Vec<_>>(),
            [Unknown; 2]
        );
    }
    assert_eq!(
        known(Values::Absent).finds(&new, &Run::default()),
        (Undecided, false)
    );
}

#[test]
fn under_noise_only_a_row_that_diverged_may_flip() {
    let (a, b) = (correct(200, 0..150), correct(200, 2..151));
    let generated = || noisy(200, Origin::Generated, 0.05);
    assert_eq!(generated().finds(&a, &b), (Moved, true));
    assert_eq!(generated().diverging(20..120).finds(&a, &b), (Moved, true));
    assert_eq!(generated().diverging(0..160).finds(&a, &b), (Noise, false));
    let halved = correct(200, 50..150);
    assert_eq!(
        generated().diverging(0..160).finds(&a, &halved),
        (Moved, false)
    );
}

#[test]
fn rows_that_name_no_sequence_may_flip_as_often_as_sequences_diverge() {
    let (a, b) = (correct(200, 0..150), correct(200, 2..151));
    let unnamed = |diverging| {
        let mut known = noisy(200, Origin::Generated, 0.05).diverging(diverging);
        known.sequences[0]
            .iter_mut()
            .for_each(|sequence| sequence.id = None);
        known
    };
    assert_eq!(unnamed(20..23).finds(&a, &b), (Noise, false));
    assert_eq!(unnamed(20..22).finds(&a, &b), (Moved, true));
}

#[test]
fn a_choice_between_scores_flips_in_bfloat16_and_in_float32_only_at_a_tie() {
    let (a, b) = (correct(200, 0..150), correct(200, 1..150));
    assert_eq!(
        noisy(200, Origin::Forced, 0.05).finds(&a, &b),
        (Noise, false)
    );
    let mut fine = noisy(200, Origin::Forced, 1e-6);
    assert_eq!(fine.finds(&a, &b), (Moved, true));
    for (side, sums) in [[-2.0, -2.000_001], [-2.000_001, -2.0]]
        .into_iter()
        .enumerate()
    {
        fine.sequences[side].extend([0, 1].map(|choice| Sequence {
            id: Some(format!("q0/{choice}")),
            logprob_sum: Some(Score::new(sums[choice])),
            ..Sequence::default()
        }));
    }
    assert_eq!(fine.finds(&a, &b), (Noise, false));
}

#[test]
fn a_metric_made_of_logprobs_has_their_noise_and_no_other_metric_does() {
    let known = noisy(200, Origin::Generated, 0.05);
    let perplexities = |side: usize, tokens: f64| {
        let sum = |row: &Sequence| row.scores().map(Score::value).sum::<f64>();
        graded(
            "ppl",
            known.sequences[side]
                .iter()
                .map(|row| (-sum(row) / tokens).exp()),
        )
    };
    let a = perplexities(0, 4.0);
    assert_eq!(known.finds(&a, &perplexities(1, 4.0)), (Noise, false));
    assert_eq!(known.finds(&a, &perplexities(1, 4.1)), (Moved, true));

    let f1 = |fall: fn(usize) -> f64| graded("f1", (0..200).map(|row| 0.8 - fall(row)));
    let a = f1(|_| 0.0);
    assert_eq!(known.finds(&a, &f1(|_| 0.02)), (Moved, true));
    assert_eq!(
        known.finds(&a, &f1(|row| if row < 3 { 0.02 } else { 0.0 })),
        (Moved, true)
    );
}

#[test]
fn with_no_values_changes_one_way_have_moved_and_changes_both_ways_are_undecided() {
    let a = correct(40, 0..30);
    let absent = known(Values::Absent);
    assert_eq!(absent.finds(&a, &correct(40, 4..30)), (Moved, false));
    assert_eq!(absent.finds(&a, &correct(40, 2..33)), (Undecided, false));
    let tolerant = Known {
        tolerance: Some(0.01),
        ..absent
    };
    let gains = |gain| graded("gain", [gain; 20]);
    assert_eq!(tolerant.finds(&gains(0.5), &gains(0.505)), (Noise, false));
    assert_eq!(tolerant.finds(&gains(0.5), &gains(0.52)), (Moved, false));
}

#[test]
fn metric_sequences_are_rows_with_the_text_beside_them_as_output() {
    let run = |reward: f64| {
        let text = Sequence {
            id: Some("set/q0".into()),
            text: Some("Paris".into()),
            ..Sequence::default()
        };
        let metric = Sequence {
            id: Some("set/q0/reward".into()),
            logprob_sum: Some(Score::new(reward)),
            meaning: Some(Meaning::Metric),
            ..Sequence::default()
        };
        Run {
            readouts: Readouts::Held(vec![text, metric]),
            ..Run::default()
        }
    };
    assert_eq!(result_sequences(&run(1.0)), [false, true]);
    let found = known(Values::Equal).judge(&run(1.0), &run(0.0));
    let flip = &found.metrics[0].flips[0];
    assert_eq!(
        (&*flip.row, flip.output_b.as_deref()),
        ("set/q0", Some("Paris"))
    );

    let mut scored = run(1.0);
    let Readouts::Held(held) = &mut scored.readouts else {
        unreachable!()
    };
    held[0].logprob_sum = Some(Score::new(-1.0));
    assert_eq!(result_sequences(&scored), [false, false]);
}

#[test]
fn a_metric_pairs_whatever_the_case_of_its_name_and_the_name_of_its_only_table() {
    let mut b = graded("Correct", [1.0, 0.0]);
    let rows = b.results.tables.remove("rows").unwrap();
    b.results.tables.insert("items".into(), rows);
    assert_eq!(
        known(Values::Equal).finds(&correct(2, 0..2), &b),
        (Moved, true)
    );
}

#[test]
fn withheld_rows_are_undecided_unless_their_digests_are_equal() {
    let withheld = |content: &[u8]| {
        let digest = format!("{:064x}", content.len()).parse().unwrap();
        let blob = Blob {
            blake3: digest,
            bytes: 9,
            local: true,
        };
        let mut run = Run::default();
        run.manifest.blobs.insert(RESULTS_BLOB.into(), blob);
        run
    };
    let equal = known(Values::Equal);
    assert_eq!(
        equal.judge(&withheld(b"a"), &withheld(b"a")).undecided,
        None
    );
    assert_eq!(
        equal.judge(&Run::default(), &withheld(b"a")).undecided,
        None
    );
    assert_eq!(
        equal
            .judge(&withheld(b"a"), &correct(9, 0..5))
            .undecided
            .unwrap(),
        "rows: A's graded rows are withheld"
    );
}

#[test]
fn a_metric_that_the_project_gives_another_class_is_not_judged() {
    let classes = Classes::new(&[("length".to_owned(), Class::Minor)].into());
    let known = Known {
        classes,
        ..known(Values::Equal)
    };
    assert_eq!(
        known
            .judge(&graded("length", [5.0]), &graded("length", [9.0]))
            .metrics,
        []
    );
}
