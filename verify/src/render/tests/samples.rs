//! Reports to render.

use ledger_schemas::*;
use serde_json::{Value, json};

pub fn change(path: &str, class: Class, a: Value, b: Value) -> Change {
    Change {
        path: path.to_owned(),
        class,
        a,
        b,
        diff: None,
    }
}

fn side(label: &str, model: &str) -> Side {
    let summary = Summary {
        model: Some(model.to_owned()),
        sequences: 16,
        logprobs: 2048,
        ..Summary::default()
    };
    Side {
        label: label.to_owned(),
        name: label.to_owned(),
        status: Status::Succeeded,
        summary,
        ..Side::default()
    }
}

/// A comparison with something in every field. Each piece of text passes through `text`.
pub fn drift(text: impl Fn(&str) -> String) -> Report {
    let test = |what: &str, value, limit| LimitTest {
        id: text(what),
        what: text(what),
        value,
        limit,
        exceeded: value > limit,
    };
    let pair = |position, a: &str, b: &str| TokenPair {
        position,
        token_a: Some(text(a)),
        token_b: Some(text(b)),
        a: Some(-0.5),
        b: Some(-0.75),
    };
    let diff = |old: &str, new: &str| {
        Some(format!(
            "@@ -1,2 +1,2 @@\n {}\n-{}\n+{}\n",
            text("same"),
            text(old),
            text(new)
        ))
    };
    Report {
        verdict: Verdict::Drift,
        reason: text("the values moved past the noise limit"),
        decision: Decision::Fail,
        a: side(&text("a.json"), &text("org/model")),
        b: side(&text("b.json"), &text("org/model")),
        numbers: Numbers {
            compared: 2000,
            differing: 1990,
            mean_abs_delta: Some(0.135),
            max_abs_delta: Some(1.2),
            sequences: SequenceCounts {
                joined: 16,
                forked: 1,
                ..SequenceCounts::default()
            },
            first_divergence: Some(Divergence {
                sequence: text("q7"),
                position: 1,
                a: text(" cat"),
                b: text(" dog"),
                margin: Some(0.4),
            }),
            ..Numbers::default()
        },
        metrics: Vec::new(),
        speed: Vec::new(),
        limit: Some(Limit {
            kind: LimitKind::Derived,
            precision: Some(Precision::Float32),
            why: text("A records float32"),
            tests: vec![
                test("largest difference", 1.2, 2.0),
                test("mean difference", 0.135, 0.0001),
            ],
        }),
        next_steps: Vec::new(),
        diagnosis: None,
        causes: vec![Cause {
            id: text("temperature"),
            evidence: text("gaps grew by 1.111"),
            facts: vec![text("code.files.eval.py")],
            next_step: text("undo the edit, then run `ledger rerun @`"),
        }],
        changes: vec![
            Change {
                diff: diff("logits = out", "logits = out / 0.9"),
                ..change(
                    &text("code.files.eval.py"),
                    Class::Code,
                    json!("ab".repeat(32)),
                    json!("cd".repeat(32)),
                )
            },
            change(
                &text("packages.vllm"),
                Class::Environment,
                json!(text("0.24.0")),
                json!([text("0.26.0")]),
            ),
            change(
                &text("packages.rich"),
                Class::Minor,
                Value::Null,
                json!(text("14.0")),
            ),
        ],
        hidden: None,
        unknown: vec![UnknownFact {
            path: text("gpu.driver"),
            class: Class::Environment,
            a: json!(text("550")),
            b: Value::Null,
            reason: text("B does not record it"),
        }],
        measurements: vec![Measurement {
            path: text("measurement.tokens_per_s"),
            a: 40.0,
            b: 100.0,
            ratio: Some(2.5),
        }],
        findings: vec![
            Finding::warning("resumed", text("B was resumed")).advise(text("run it in one go")),
        ],
        detail: Detail {
            mean_limit: Some(0.0001),
            histogram: vec![Bin {
                from: 0.1,
                to: 1.0,
                count: 1990,
            }],
            by_position: vec![Band {
                from: 0,
                to: 128,
                count: 2000,
                mean_abs_delta: 0.135,
                max_abs_delta: 1.2,
            }],
            by_sequence: vec![SequenceDelta {
                sequence: text("q7"),
                compared: 1,
                mean_abs_delta: 0.25,
                limit: Some(0.001),
            }],
            worst: vec![WorstSequence {
                sequence: text("q7"),
                fork: Some(1),
                tokens: vec![pair(0, "A", "A"), pair(1, " cat", " dog")],
                text_diff: diff("A cat", "A dog"),
            }],
        },
    }
}

/// `report` with hundreds of changes, and a changed result after them all.
pub fn crowded(mut report: Report) -> Report {
    for index in 0..400 {
        let class = if index % 2 == 0 {
            Class::Environment
        } else {
            Class::Minor
        };
        report.changes.push(change(
            &format!("packages.p{index}"),
            class,
            json!("1.0"),
            json!("2.0"),
        ));
        report.measurements.push(report.measurements[0].clone());
        report.unknown.push(UnknownFact {
            reason: format!("reason {index}"),
            ..report.unknown[0].clone()
        });
    }
    report.changes.push(change(
        "result.accuracy",
        Class::Result,
        json!(0.8),
        json!(0.6),
    ));
    report
}

pub fn gated(name: &str, decision: Decision) -> GatedRun {
    let failure =
        Finding::failure("non-finite", format!("NaN in {name} at position 3")).advise("fix it");
    GatedRun {
        run: side(name, "org/model"),
        decision,
        claimed: false,
        findings: Vec::from_iter((decision == Decision::Fail).then_some(failure)),
        comparison: None,
        accepted: None,
        vouched: None,
        attempts: Vec::new(),
        superseded: Vec::new(),
    }
}

/// A failed gate of `copies` runs that each drifted as `report` says.
pub fn gate(report: &Report, copies: usize) -> GateReport {
    let run = GatedRun {
        comparison: Some(report.clone()),
        accepted: Some(report.reason.clone()),
        superseded: vec![report.a.clone()],
        ..gated(&report.b.label, Decision::Fail)
    };
    let findings = vec![Finding::failure("deleted", &report.reason)];
    GateReport {
        decision: Decision::Fail,
        base: Some(report.a.label.clone()),
        runs: vec![run; copies],
        findings,
    }
}

/// A group of `copies` stacks and comparisons.
pub fn group(report: &Report, copies: usize) -> GroupReport {
    GroupReport {
        verdict: report.verdict,
        reason: report.reason.clone(),
        decision: report.decision,
        stacks: vec![
            Stack {
                runs: vec![report.b.label.clone()],
                changes: report.changes.clone()
            };
            copies
        ],
        odd_ones_out: vec![report.b.label.clone()],
        comparisons: vec![report.clone(); copies],
        findings: report.findings.clone(),
    }
}

/// The same comparison, with a result of each kind and a slow group of calls.
pub fn graded(text: impl Fn(&str) -> String) -> Report {
    let rows = Metric {
        name: text("correct"),
        a: Some(0.75),
        b: Some(0.5),
        n: Some(200),
        questions: Some(25),
        delta: Some(-0.25),
        interval: Some([-0.31, -0.19]),
        broke: Some(50),
        fixed: Some(0),
        binary: true,
        finding: MetricFinding::Moved,
        why: text("the model's values are equal"),
        ..Metric::default()
    };
    let flip = Flip {
        row: text("q7"),
        a: 1.0,
        b: 0.0,
        output_a: Some(text("It is Paris.")),
        output_b: Some(text("It is Lyon.")),
    };
    let aggregate = |name: &str, b, finding, why: &str| Metric {
        name: text(name),
        a: Some(12.5),
        b,
        finding,
        why: text(why),
        ..Metric::default()
    };
    let slow = Speed {
        name: text("total_ms"),
        group: text("short, warm"),
        statistic: Statistic::Median,
        calls: [40, 40],
        a: 250.0,
        b: 400.0,
        ratio: 1.6,
        interval: Some([1.55, 1.64]),
        slowdown: 1.6,
        finding: SpeedFinding::Slower,
        bound: Some(1.2),
        decision: Some(Decision::Fail),
    };
    let cold = Speed {
        group: text("short, cold"),
        calls: [1, 1],
        b: 275.0,
        ratio: 1.1,
        interval: None,
        slowdown: 1.1,
        finding: SpeedFinding::Undecided,
        decision: None,
        ..slow.clone()
    };
    Report {
        metrics: vec![
            Metric {
                flips: vec![flip],
                ..rows.clone()
            },
            Metric {
                name: text("accuracy"),
                follows: Some(text("correct")),
                ..rows
            },
            aggregate("bleu", None, MetricFinding::Unknown, "only A has it"),
            aggregate("perplexity", Some(12.5), MetricFinding::Equal, ""),
        ],
        speed: vec![slow, cold],
        ..drift(text)
    }
}
