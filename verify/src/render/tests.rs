//! What every format promises.

mod samples;

use ledger_schemas::{Decision, Digest, GateReport, Report, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_width::UnicodeWidthStr;

use super::printable::is_hidden;
use super::*;

const FORMATS: [Format; 5] = [
    Format::Text,
    Format::Json,
    Format::Markdown,
    Format::Junit,
    Format::Html,
];
const HOSTILE: &str = "::error::a <script>b</script> | `c` ``` ]]> \x1b[2J\r\n::error::d ##[error]\u{202e}\0\u{9b} %0A";
const ALL: Style = Style {
    all: true,
    width: 100,
};

fn drift() -> Report {
    samples::drift(str::to_owned)
}

/// Calls `check` on `report`, and on a gate and a group made of `copies` of it.
fn each_document(report: &Report, copies: usize, check: impl Fn(Document)) {
    check(Document::Comparison(report));
    check(Document::Gate(&samples::gate(report, copies)));
    check(Document::Group(&samples::group(report, copies)));
}

/// The text report without the styles that it sets itself. Any other escape is left in.
fn plain(document: Document, style: &Style) -> String {
    let styles = ["0", "1", "2", "31", "32", "33"].map(|code| format!("\x1b[{code}m"));
    styles
        .iter()
        .fold(render(document, Format::Text, style), |text, style| {
            text.replace(style, "")
        })
}

fn assert_fits(text: &str, width: usize) {
    assert!(
        text.lines().count() <= 40 && text.lines().all(|line| line.width() <= width),
        "{text}"
    );
}

fn assert_inert(text: &str) {
    assert_eq!(
        text.chars().find(|&c| c != '\n' && is_hidden(c)),
        None,
        "{text}"
    );
    assert!(
        !text.contains("##[") && !text.lines().any(|line| line.trim_start().starts_with("::")),
        "{text}"
    );
}

#[test]
fn the_text_gives_verdict_numbers_causes_and_changes_in_that_order() {
    insta::assert_snapshot!(plain(Document::Comparison(&drift()), &ALL));
}

#[test]
fn the_markdown_of_a_gate_leads_with_its_failures() {
    insta::assert_snapshot!(step_summary(Document::Gate(&samples::gate(&drift(), 1))));
}

#[test]
fn results_and_speed_come_before_the_numbers() {
    let text = plain(Document::Comparison(&samples::graded(str::to_owned)), &ALL);
    insta::assert_snapshot!(text.split_once("\nNumbers").unwrap().0);
}

#[test]
fn every_format_shows_results_and_speed_even_when_crowded() {
    let report = samples::crowded(samples::graded(str::to_owned));
    each_document(&report, 1, |document| {
        for format in [Format::Text, Format::Markdown, Format::Junit, Format::Html] {
            let text = render(document, format, &Style::default());
            for wanted in [
                "accuracy",
                "50 broke, 0 fixed",
                "-0.31 to -0.19",
                "short, warm",
                "1.55 to 1.64",
            ] {
                assert!(text.contains(wanted), "{wanted} is not in\n{text}");
            }
        }
    });
}

#[test]
fn a_command_is_never_wrapped_or_cut() {
    let command = format!(
        "`ledger record --name eval -- python eval.py{}`",
        " --flag a/b".repeat(12)
    );
    let mut report = drift();
    report.causes[0].next_step =
        format!("record it again with {command}, or else {command}; then {command}");
    for width in [60, 80, 100, 250] {
        let text = plain(Document::Comparison(&report), &Style { all: false, width });
        assert_eq!(text.matches(&command).count(), 3, "{text}");
    }
    report.causes[0].next_step = report.causes[0].next_step.repeat(9);
    for format in [Format::Text, Format::Markdown] {
        let text = render(Document::Comparison(&report), format, &Style::default());
        assert_eq!(
            text.matches("ledger record").count(),
            text.matches(&command).count(),
            "{text}"
        );
    }
}

#[test]
fn a_crowded_report_fits_one_screen_and_keeps_what_matters() {
    let report = samples::crowded(drift());
    let text = plain(Document::Comparison(&report), &Style::default());
    for wanted in [
        "DRIFT",
        "mean 0.135",
        "temperature",
        "logits = out / 0.9",
        "result.accuracy",
        "unknown (401)",
        "--all",
    ] {
        assert!(text.contains(wanted), "{wanted} is not in\n{text}");
    }
    each_document(&report, 30, |document| {
        assert_fits(&plain(document, &Style::default()), 100)
    });
}

#[test]
fn all_leaves_no_change_out() {
    let report = samples::crowded(drift());
    for format in FORMATS {
        let text = render(Document::Comparison(&report), format, &ALL);
        assert!(
            report
                .changes
                .iter()
                .all(|change| text.contains(&change.path)),
            "{format:?}"
        );
    }
}

#[test]
fn a_failure_is_not_crowded_out_by_runs_that_pass() {
    let mut runs: Vec<_> = (0..200)
        .map(|index| samples::gated(&format!("fine{index}"), Decision::Pass))
        .collect();
    runs.extend(["x", "y", "z"].map(|name| samples::gated(name, Decision::Fail)));
    let gate = GateReport {
        decision: Decision::Fail,
        runs,
        findings: Vec::new(),
        ..samples::gate(&drift(), 0)
    };
    for format in FORMATS {
        let text = render(Document::Gate(&gate), format, &Style::default());
        assert!(
            ["x", "y", "z"]
                .iter()
                .all(|name| text.contains(&format!("NaN in {name}"))),
            "{text}"
        );
    }
}

#[test]
fn a_run_called_by_its_id_is_shown_with_its_name() {
    let id = Digest::of(b"run");
    let mut run = samples::gated("eval", Decision::Fail);
    (run.run.label, run.run.id) = (id.short().to_owned(), Some(id.clone()));
    let gate = GateReport {
        runs: vec![run],
        ..samples::gate(&drift(), 0)
    };
    assert!(
        plain(Document::Gate(&gate), &ALL)
            .contains(&format!("FAIL  eval ({}): non-finite", id.short()))
    );
}

#[test]
fn a_verdict_that_a_flag_turned_round_says_so() {
    let report = Report {
        verdict: Verdict::Consistent,
        ..drift()
    };
    assert!(plain(Document::Comparison(&report), &ALL).starts_with("CONSISTENT (fails)"));
    assert!(annotations(Document::Comparison(&report)).starts_with("::error "));
    let report = Report {
        decision: Decision::Pass,
        findings: Vec::new(),
        ..drift()
    };
    assert!(plain(Document::Comparison(&report), &ALL).starts_with("DRIFT (passes)"));
    assert_eq!(annotations(Document::Comparison(&report)), "");
}

#[test]
fn junit_passes_only_what_passed() {
    let counts = |decision, runs| {
        let gate = GateReport {
            decision,
            runs,
            findings: Vec::new(),
            ..samples::gate(&drift(), 0)
        };
        let xml = render(Document::Gate(&gate), Format::Junit, &Style::default());
        ["<testcase ", "<failure ", "<error ", "name=\"same (2)\""]
            .map(|element| xml.matches(element).count())
    };
    let namesakes = |second| {
        vec![
            samples::gated("same", Decision::Pass),
            samples::gated("same", second),
        ]
    };
    assert_eq!(
        counts(Decision::Pass, namesakes(Decision::Pass)),
        [3, 0, 0, 1]
    );
    assert_eq!(
        counts(Decision::Fail, namesakes(Decision::Fail)),
        [3, 1, 0, 1]
    );
    assert_eq!(
        counts(Decision::Unchecked, namesakes(Decision::Unchecked)),
        [3, 0, 1, 1]
    );
    assert_eq!(
        counts(Decision::Fail, namesakes(Decision::Pass)),
        [3, 1, 0, 1]
    );
    assert_eq!(counts(Decision::Unchecked, Vec::new()), [1, 0, 1, 0]);
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let report = samples::graded(|text| format!("{HOSTILE}{text}"));
    each_document(&report, 2, |document| {
        for style in [Style::default(), ALL] {
            assert_inert(&plain(document, &style));
            FORMATS[1..]
                .iter()
                .for_each(|&format| assert_inert(&render(document, format, &style)));
            for format in [Format::Html, Format::Junit] {
                let markup = render(document, format, &style);
                assert!(
                    !markup.contains("<script") && markup.contains("&lt;script&gt;"),
                    "{markup}"
                );
            }
            let markdown = render(document, Format::Markdown, &style);
            let outside_fences: String = markdown.split("````").step_by(2).collect();
            assert!(!outside_fences.contains("<script"), "{markdown}");
            assert!(
                outside_fences
                    .lines()
                    .all(|line| matches!(line.matches('|').count(), 0 | 5)),
                "{markdown}"
            );
        }
        for line in annotations(document).lines() {
            let (title, message) = line
                .split_once(" title=")
                .unwrap()
                .1
                .split_once("::")
                .unwrap();
            assert!(
                !title.contains([':', ',']) && message.contains("%250A"),
                "{line}"
            );
        }
    });
}

#[test]
fn json_parses_to_the_exact_text() {
    let report = samples::graded(|_| format!("{HOSTILE}\u{e0041}\\##["));
    let json = render(
        Document::Comparison(&report),
        Format::Json,
        &Style::default(),
    );
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&json).unwrap(),
        serde_json::to_value(&report).unwrap()
    );
}

#[test]
fn github_gets_no_more_than_it_accepts() {
    let report = samples::graded(|text| format!("{text}{}", "|<&".repeat(400)));
    each_document(&report, 12, |document| {
        assert!(step_summary(document).len() < 65_536);
        let annotations = annotations(document);
        assert!(
            (1..=10).contains(
                &annotations
                    .lines()
                    .filter(|line| line.starts_with("::error "))
                    .count()
            )
        );
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_and_number_fit_the_screen(
        noise in "(::| |##|\\[|東京|é|\n|\x1b|x{30}|\\PC){0,24}",
        number in proptest::num::f64::ANY,
        width in 60..140usize,
    ) {
        let mut report = samples::graded(|text| format!("{noise}{text}{noise}"));
        (report.numbers.mean_abs_delta, report.detail.mean_limit, report.measurements[0].b) = (Some(number), Some(number), number);
        (report.metrics[1].a, report.metrics[1].delta, report.speed[0].slowdown) = (Some(number), Some(number), number);
        each_document(&report, 3, |document| {
            let text = plain(document, &Style { all: false, width });
            assert_fits(&text, width);
            assert_inert(&text);
            assert_inert(&render(document, Format::Html, &Style::default()));
        });
    }
}
