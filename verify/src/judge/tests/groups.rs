//! Folders, and more than two runs.

use ledger_schemas::{Decision, Verdict};
use serde_json::json;

use super::*;
use crate::{compare_by_name, compare_folder, compare_many};

fn member(label: &str, model: &str, driver: &str, logprob: Option<f64>) -> Run {
    let rows = logprob.map_or(json!([]), |logprob| json!([{"logprobs": [logprob]}]));
    let mut run = with_facts(parse(rows), &[("model.id", model), ("gpu.driver", driver)]);
    (run.label, run.manifest.name) = (label.to_owned(), label.to_owned());
    run
}

#[test]
fn a_folder_of_different_models_passes_if_it_has_one_stack() {
    let folder = |stale: &str| {
        [
            member("a", "m", stale, None),
            member("b", "n", "570", None),
            member("c", "o", "570", None),
        ]
    };
    assert_eq!(
        compare_folder(&folder("570"), &Options::default()).decision,
        Decision::Pass
    );
    let report = compare_folder(&folder("550"), &Options::default());
    assert_eq!(
        (report.verdict, report.odd_ones_out),
        (Verdict::Drift, vec!["a".to_owned()])
    );
    assert_eq!(
        compare_many(&folder("570"), &Options::default()).verdict,
        Verdict::Drift
    );
}

#[test]
fn the_odd_one_out_may_be_the_baseline() {
    for (values, odd) in [([-1.1, -1.1, -9.1], "c"), ([-9.1, -1.1, -1.1], "a")] {
        let runs: Vec<Run> = ["a", "b", "c"]
            .iter()
            .zip(values)
            .map(|(label, v)| member(label, "m", "570", Some(v)))
            .collect();
        assert_eq!(compare_many(&runs, &Options::default()).odd_ones_out, [odd]);
        assert_eq!(
            compare_folder(&runs, &Options::default()).decision,
            Decision::Fail
        );
    }
}

#[test]
fn a_run_with_no_partner_is_not_a_pass() {
    let runs = ["a", "b", "c"].map(|label| member(label, label, "570", None));
    assert_eq!(
        compare_by_name(&runs, &runs, &Options::default()).decision,
        Decision::Pass
    );
    assert_eq!(
        compare_by_name(&runs, &runs[1..], &Options::default()).verdict,
        Verdict::Inconclusive
    );
}

#[test]
fn runs_of_one_model_on_the_same_rows_are_compared_whatever_their_settings() {
    let folder = |model: &str, logprob: f64| {
        let runs = [
            with_facts(
                member("a", "m", "570", Some(-1.5)),
                &[("settings.batch_size", "1")],
            ),
            with_facts(
                member("b", model, "570", Some(logprob)),
                &[("settings.batch_size", "2")],
            ),
        ];
        let report = compare_folder(&runs, &Options::default());
        (report.verdict, report.comparisons.len())
    };
    assert_eq!(folder("m", -6.5), (Verdict::Drift, 1));
    assert_eq!(folder("m", -1.5), (Verdict::Identical, 1));
    assert_eq!(folder("another", -6.5), (Verdict::Consistent, 0));
}

#[test]
fn a_folder_is_as_bad_as_its_worst_pair_or_run() {
    let mut runs = ["a", "b", "c"].map(|label| member(label, "m", "570", Some(-1.5)));
    let verdict = |runs: &[Run]| compare_folder(runs, &Options::default()).verdict;
    assert_eq!(verdict(&runs), Verdict::Identical);
    runs[1] = member("b", "m", "570", Some(-1.500_001));
    assert_eq!(verdict(&runs), Verdict::Consistent);
    runs[2] = member("c", "another", "570", Some(0.5));
    assert_eq!(verdict(&runs), Verdict::Invalid);
}

#[test]
fn many_stacks_are_all_told_apart() {
    let runs: Vec<Run> = (0..120)
        .map(|index| member(&index.to_string(), "m", &(index % 40).to_string(), None))
        .collect();
    let stacks = compare_folder(&runs, &Options::default()).stacks;
    assert!(stacks.len() == 40 && stacks.iter().all(|stack| stack.runs.len() == 3));
}
