//! The report as JUnit XML: a test case for each comparison or gated run.

use std::collections::BTreeMap;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::outline::{Outline, Tone, Topic};
use super::{Document, Style, text};

pub(super) fn render(document: Document, style: &Style) -> String {
    let command = document.command();
    let mut whole = Outline::of(document);
    let parts = std::mem::take(&mut whole.parts);
    // The whole fails as a case of its own only where no part carries the failure.
    if whole.notes(Topic::Failures).next().is_none()
        && parts.iter().any(|part| part.tone == whole.tone)
    {
        whole.tone = Tone::Good;
    }

    let mut suite = TestSuite::new(format!("ledger {command}"));
    let mut uses_of_name = BTreeMap::<&str, usize>::new();
    for outline in [&whole].into_iter().chain(&parts) {
        // CI systems merge cases of one name, which could hide a failure behind a pass.
        let uses = *uses_of_name
            .entry(&outline.name)
            .and_modify(|uses| *uses += 1)
            .or_insert(1);
        let name = if uses == 1 {
            outline.name.to_string()
        } else {
            format!("{} ({uses})", outline.name)
        };
        let mut case = case(name, outline, style);
        case.set_classname(format!("ledger.{command}"));
        suite.add_test_case(case);
    }
    let mut report = Report::new("ledger");
    report.add_test_suite(suite);
    report.to_string().expect("writing to memory cannot fail")
}

fn case(name: String, outline: &Outline, style: &Style) -> TestCase {
    // quick-junit removes the text's ANSI styles.
    let details = text::render(
        outline,
        &Style {
            all: style.all,
            ..Style::default()
        },
    );
    let kind = match outline.tone {
        Tone::Bad => NonSuccessKind::Failure,
        // Not `skipped`, which CI systems count as a pass.
        Tone::Doubtful => NonSuccessKind::Error,
        Tone::Good | Tone::Neutral => {
            let mut case = TestCase::new(name, TestCaseStatus::success());
            case.set_system_out(details);
            return case;
        }
    };
    let message = outline
        .notes(Topic::Failures)
        .next()
        .map_or(&outline.reason, |failure| &failure.text);
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(outline.word.to_lowercase())
        .set_message(&**message)
        .set_description(details);
    TestCase::new(name, status)
}
