//! The outline of a comparison of two runs.

use ledger_schemas::{
    Cause, Decision, Finding, Level, Limit, LimitKind, LimitTest, Numbers, Report, Side, Verdict,
};

use super::{
    Body, Note, Outline, Row, Section, Table, Tone, Topic, describe, facts, identify, results,
    speed,
};
use crate::render::diff;
use crate::render::wording::{
    counted, distinct_figures, figure, grouped, percent, quoted, some_of,
};

pub(super) fn outline(report: &Report) -> Outline<'_> {
    let findings: Vec<_> = report.findings.iter().collect();
    let word = word(report.verdict, report.decision);
    Outline {
        name: format!("{} → {}", report.a.label, report.b.label).into(),
        comparison: Some(report),
        ..Outline::new(
            report.decision,
            word,
            &report.reason,
            sections(report, &findings),
        )
    }
}

/// The verdict, and the decision too where a flag has turned it round.
pub(super) fn word(verdict: Verdict, decision: Decision) -> String {
    let turned = match (verdict, decision) {
        (Verdict::Identical | Verdict::Consistent | Verdict::Inconclusive, Decision::Fail) => {
            " (fails)"
        }
        (Verdict::Identical | Verdict::Consistent, Decision::Unchecked) => " (unchecked)",
        (Verdict::Drift, Decision::Pass) => " (passes)",
        _ => "",
    };
    verdict.name().to_uppercase() + turned
}

/// Everything below the verdict. A gate passes in more `findings` than the report's own.
pub(super) fn sections(report: &Report, findings: &[&Finding]) -> Vec<Section> {
    let of_level = |level| Section::of_findings(level, findings.iter().copied());
    let mut sections = vec![
        runs(&report.a, &report.b),
        of_level(Level::Failure),
        results::metrics(report),
        speed::section(&report.speed),
        numbers(&report.numbers),
    ];
    // A limit that decided nothing would only mislead.
    let limit_matters = !matches!(report.verdict, Verdict::Identical | Verdict::Invalid);
    sections.extend(report.limit.as_ref().filter(|_| limit_matters).map(limit));
    sections.extend([
        Section::new(
            Topic::Causes,
            "Likely causes",
            Body::Notes(report.causes.iter().map(cause).collect()),
        ),
        facts::material(&report.changes),
        results::flipped_rows(report),
        outputs(report),
        of_level(Level::Warning),
        facts::measurements(&report.measurements, &report.speed),
        facts::minor(&report.changes),
        facts::unknown(&report.unknown),
        of_level(Level::Note),
    ]);
    sections
}

fn runs(a: &Side, b: &Side) -> Section {
    let (of_a, of_b) = (describe(a), describe(b));
    let shared: Vec<_> = of_a
        .iter()
        .filter(|part| of_b.contains(part))
        .cloned()
        .collect();
    let note = |letter: &str, side: &Side, mut own: Vec<String>| {
        own.retain(|part| !shared.contains(part));
        let colon = if own.is_empty() { "" } else { ": " };
        Note::new(
            letter,
            format!("{}{colon}{}", identify(side), own.join(", ")),
        )
    };
    let mut notes = vec![note("A", a, of_a), note("B", b, of_b)];
    notes.extend((!shared.is_empty()).then(|| Note::new("both", shared.join(", "))));
    Section::new(Topic::Runs, "", Body::Notes(notes))
}

fn numbers(numbers: &Numbers) -> Section {
    let sequences = &numbers.sequences;
    let some = |count: u64, what: &str| (count > 0).then(|| format!("{} {what}", grouped(count)));
    let measured =
        |what: &str, value: Option<f64>| value.map(|value| format!("{what} {}", figure(value)));

    let compared = (numbers.compared > 0).then(|| {
        let differing = match numbers.differing {
            0 => "none differs".to_owned(),
            1 => "1 differs".to_owned(),
            count => format!("{} differ", grouped(count)),
        };
        format!(
            "{} in {}, {differing}",
            counted(numbers.compared, "value"),
            counted(sequences.joined, "sequence")
        )
    });
    let coverage = numbers
        .coverage
        .filter(|&share| share < 1.0 && numbers.compared > 0);
    let extent = [
        compared.or_else(|| {
            (sequences.joined > 0).then(|| {
                format!(
                    "{}, but none of their scores",
                    counted(sequences.joined, "sequence")
                )
            })
        }),
        coverage.map(|share| format!("{} of A's values", percent(share))),
        some(sequences.only_a, "only in A"),
        some(sequences.only_b, "only in B"),
    ];
    let sizes = [
        measured("mean", numbers.mean_abs_delta),
        measured("p99", numbers.p99_abs_delta),
        measured("max", numbers.max_abs_delta).map(|max| max + " nats"),
        numbers
            .top1_agreement
            .map(|share| format!("top-1 agreement {}", percent(share))),
        measured("top-k KL", numbers.topk_kl),
    ];
    let fork = numbers.first_divergence.as_ref().map(|fork| {
        let margin = fork
            .margin
            .map(|margin| format!(", margin {}", figure(margin)))
            .unwrap_or_default();
        let [a, b] = tokens([&fork.a, &fork.b]);
        format!(
            "first in {} at position {}: {a} → {b}{margin}",
            fork.sequence, fork.position
        )
    });
    let forks = [
        (sequences.forked > 0).then(|| counted(sequences.forked, "sequence")),
        fork,
    ];

    let line = |label: &str, parts: &[Option<String>], separator: &str| {
        let parts: Vec<&str> = parts.iter().flatten().map(String::as_str).collect();
        (!parts.is_empty()).then(|| Note::new(label, parts.join(separator)))
    };
    let lines = [
        line("compared", &extent, "; "),
        line("moved by", &sizes, ", ").filter(|_| numbers.differing > 0),
        line("forked", &forks, ", "),
    ];
    Section::new(
        Topic::Numbers,
        "Numbers",
        Body::Notes(lines.into_iter().flatten().collect()),
    )
}

/// Two tokens in quotes, unless they are ids or the end of a sequence. Digits beside other text are text too.
fn tokens(pair: [&str; 2]) -> [String; 2] {
    let are_ids = pair
        .iter()
        .all(|&text| text == "(end)" || text.parse::<u32>().is_ok());
    pair.map(|text| {
        if are_ids || text == "(end)" {
            text.to_owned()
        } else {
            quoted(text)
        }
    })
}

fn limit(limit: &Limit) -> Section {
    let title = match limit.kind {
        LimitKind::Derived | LimitKind::Measured => "Noise limit",
        LimitKind::Tolerance | LimitKind::Exact => "Limit",
    };
    if limit.tests.is_empty() {
        return Section::new(
            Topic::Limit,
            title,
            Body::Notes(vec![Note::new("", limit.why.as_str())]),
        );
    }
    let mut tests: Vec<_> = limit.tests.iter().collect();
    tests.sort_by_key(|test| !test.exceeded);
    let table = Table {
        columns: ["test", "seen", "limit", ""],
        rows: tests.into_iter().map(limit_test).collect(),
    };
    Section::new(Topic::Limit, title, Body::Table(table)).captioned(limit.why.as_str())
}

fn limit_test(test: &LimitTest) -> Row {
    let (value, limit) = distinct_figures(test.value, test.limit);
    let ratio = test.value / test.limit;
    let (tone, standing) = match test.exceeded {
        true if ratio.is_finite() && ratio >= 1.05 => {
            (Tone::Bad, format!("over, {}×", figure(ratio)))
        }
        true => (Tone::Bad, "over".to_owned()),
        false if test.value > test.limit => (Tone::Doubtful, "not decisive".to_owned()),
        false => (Tone::Good, "within".to_owned()),
    };
    Row::new(tone, [test.what.clone(), value, limit, standing])
}

fn cause(cause: &Cause) -> Note {
    Note {
        facts: (!cause.facts.is_empty()).then(|| some_of(&cause.facts, 4).into()),
        advice: (!cause.next_step.is_empty()).then(|| cause.next_step.as_str().into()),
        ..Note::new(cause.id.as_str(), cause.evidence.as_str())
    }
}

fn outputs(report: &Report) -> Section {
    let notes = report.detail.worst.iter().filter_map(|worst| {
        let text = match worst.fork {
            Some(position) => format!("{}, from position {position}", worst.sequence),
            None => worst.sequence.clone(),
        };
        let mut diff = diff::parse(worst.text_diff.as_ref()?);
        // The line numbers of an excerpt say nothing.
        diff.retain(|line| line.kind != diff::Kind::Header);
        Some(Note {
            diff,
            ..Note::new("", text)
        })
    });
    Section::new(
        Topic::Outputs,
        "Changed outputs",
        Body::Notes(notes.collect()),
    )
}
