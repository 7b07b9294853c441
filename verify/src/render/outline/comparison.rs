//! The outline of a comparison of two runs.

use ledger_schemas::{
    Cause, Decision, Finding, Level, Limit, LimitKind, LimitTest, Metric, Numbers, Report, Side,
    Verdict,
};

use super::{
    Body, Note, Outline, Row, Section, Table, Tone, Topic, describe, diagnosis, facts, identify,
    results, speed,
};
use crate::render::diff;
use crate::render::wording::{
    counted, distinct_figures, figure, grouped, percent, quoted, some_of,
};

/// A cause names this many of the facts that could explain it.
const FACTS_NAMED: usize = 4;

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
    sections.extend(
        report
            .limit
            .as_ref()
            .filter(|limit| had_a_say(limit, report))
            .map(limit),
    );
    sections.extend(causes(report));
    sections.extend([
        facts::material(&report.changes),
        next_steps(report),
        results::flipped_rows(report),
        outputs(report),
        of_level(Level::Warning),
        facts::measurements(&report.measurements, &report.speed),
        facts::minor(&report.changes),
        facts::unknown(&report.unknown),
        facts::hidden(report.hidden.as_deref().unwrap_or_default()),
        of_level(Level::Note),
    ]);
    sections
}

/// Whether the limit bears on the verdict. One that decided nothing would only mislead.
fn had_a_say(limit: &Limit, report: &Report) -> bool {
    if matches!(report.verdict, Verdict::Identical | Verdict::Invalid) {
        return false;
    }
    let has_diverged = report.numbers.sequences.forked > 0;
    if limit.tests.is_empty() {
        // Outputs that were sampled afresh need not be equal: their results are judged instead.
        let was_tested = |metric: &Metric| metric.p_value.is_some();
        return has_diverged && !report.metrics.iter().any(was_tested);
    }
    has_diverged || limit.tests.iter().any(|test| test.value != 0.0)
}

pub(super) fn runs(a: &Side, b: &Side) -> Section {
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
    let mut notes = Vec::new();
    let lines = [
        ("compared", extent(numbers).join("; ")),
        ("moved by", sizes(numbers).join(", ")),
        ("forked", divergences(numbers).join(", ")),
    ];
    for (label, text) in lines {
        if !text.is_empty() {
            notes.push(Note::new(label, text));
        }
    }
    Section::new(Topic::Numbers, "Numbers", Body::Notes(notes))
}

/// How much was compared, and what was left over.
fn extent(numbers: &Numbers) -> Vec<String> {
    let sequences = &numbers.sequences;
    let joined = counted(sequences.joined, "sequence");
    let mut clauses = Vec::new();
    if numbers.compared > 0 {
        let differing = match numbers.differing {
            0 => "none differs".to_owned(),
            1 => "1 differs".to_owned(),
            count => format!("{} differ", grouped(count)),
        };
        let values = counted(numbers.compared, "value");
        clauses.push(format!("{values} in {joined}, {differing}"));
        if let Some(coverage) = numbers.coverage.filter(|&coverage| coverage < 1.0) {
            clauses.push(format!("{} of A's values", percent(coverage)));
        }
    } else if sequences.joined > 0 {
        clauses.push(format!("{joined}, but none of their scores"));
    }
    for (side, count) in [("A", sequences.only_a), ("B", sequences.only_b)] {
        if count > 0 {
            clauses.push(format!("{} only in {side}", grouped(count)));
        }
    }
    clauses
}

/// How far the values moved, if any did.
fn sizes(numbers: &Numbers) -> Vec<String> {
    if numbers.differing == 0 {
        return Vec::new();
    }
    let sizes = [
        numbers
            .mean_abs_delta
            .map(|mean| format!("mean {}", figure(mean))),
        numbers
            .p99_abs_delta
            .map(|p99| format!("p99 {}", figure(p99))),
        numbers
            .max_abs_delta
            .map(|max| format!("max {} nats", figure(max))),
        numbers
            .top1_agreement
            .map(|fraction| format!("top-1 agreement {}", percent(fraction))),
        numbers.topk_kl.map(|kl| format!("top-k KL {}", figure(kl))),
    ];
    sizes.into_iter().flatten().collect()
}

/// How many generations diverge, and where the first does.
fn divergences(numbers: &Numbers) -> Vec<String> {
    let mut clauses = Vec::new();
    if numbers.sequences.forked > 0 {
        clauses.push(counted(numbers.sequences.forked, "sequence"));
    }
    if let Some(first) = &numbers.first_divergence {
        let [a, b] = tokens([&first.a, &first.b]);
        let (sequence, position) = (&first.sequence, first.position);
        clauses.push(format!(
            "first in {sequence} at position {position}: {a} → {b}"
        ));
        clauses.extend(
            first
                .margin
                .map(|margin| format!("margin {}", figure(margin))),
        );
    }
    clauses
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
    // A smaller excess would be printed as `1×` or so.
    const NOTABLE_EXCESS: f64 = 1.05;
    let ratio = test.value / test.limit;
    let (tone, standing) = match test.exceeded {
        true if ratio.is_finite() && ratio >= NOTABLE_EXCESS => {
            (Tone::Bad, format!("over, {}×", figure(ratio)))
        }
        true => (Tone::Bad, "over".to_owned()),
        false if test.value > test.limit => (Tone::Doubtful, "not decisive".to_owned()),
        false => (Tone::Good, "within".to_owned()),
    };
    Row::new(tone, [test.what.clone(), value, limit, standing])
}

/// What experiments show comes before what the differences merely look like.
fn causes(report: &Report) -> Vec<Section> {
    let notes = report.causes.iter().map(cause).collect();
    let likely = Section::new(Topic::Causes, "Likely causes", Body::Notes(notes));
    match &report.diagnosis {
        None => vec![likely],
        Some(found) if found.explanations.is_empty() => vec![likely, diagnosis::others(found)],
        Some(found) => vec![diagnosis::explanations(found), diagnosis::others(found)],
    }
}

fn cause(cause: &Cause) -> Note {
    Note {
        facts: (!cause.facts.is_empty()).then(|| some_of(&cause.facts, FACTS_NAMED).into()),
        advice: (!cause.next_step.is_empty()).then(|| cause.next_step.as_str().into()),
        ..Note::new(cause.id.as_str(), cause.evidence.as_str())
    }
}

fn next_steps(report: &Report) -> Section {
    let mut notes = Vec::new();
    for step in &report.next_steps {
        notes.push(Note {
            advice: Some(format!("`{}`", step.command).into()),
            ..Note::new("", step.purpose.as_str())
        });
    }
    Section::new(Topic::Next, "To find the cause", Body::Notes(notes))
}

fn outputs(report: &Report) -> Section {
    let mut notes = Vec::new();
    for worst in &report.detail.worst {
        let Some(text_diff) = &worst.text_diff else {
            continue;
        };
        let text = match worst.fork {
            Some(position) => format!("{}, from position {position}", worst.sequence),
            None => worst.sequence.clone(),
        };
        let mut note = Note::new("", text);
        note.diff = diff::parse(text_diff);
        // The line numbers of an excerpt say nothing.
        note.diff.retain(|line| line.kind != diff::Kind::Header);
        notes.push(note);
    }
    Section::new(Topic::Outputs, "Changed outputs", Body::Notes(notes))
}
